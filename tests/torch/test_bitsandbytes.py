"""bitsandbytes' code for CUDA, over the stand-in for its binary."""

import copy

import pytest
import torch
from torch.testing import assert_close

bnb = pytest.importorskip("bitsandbytes")
F = bnb.functional

DTYPES = [torch.float16, torch.bfloat16, torch.float32]


def nearest(values, table, block_size):
    """What quantizing and dequantizing should give, by search in float64."""
    table = table.cpu().double()
    blocks = values.cpu().double().flatten().split(block_size)
    scaled = [(each / each.abs().max(), each.abs().max()) for each in blocks]
    found = [table[(each[:, None] - table).abs().argmin(1)] * peak for each, peak in scaled]
    return torch.cat(found).view(values.shape)


def agree(got, wanted, tolerance=None):
    assert got.is_cuda
    tolerance = tolerance or max(2 * torch.finfo(got.dtype).eps, 1e-5)
    assert_close(got.cpu().double(), wanted, rtol=tolerance, atol=tolerance * wanted.std().item())


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", ["nf4", "fp4"])
@pytest.mark.parametrize(("shape", "block_size"), [((8, 64), 64), ((7, 33), 32), ((3, 2001), 4096)])
def test_four_bits_hold_the_nearest_value(dtype, kind, shape, block_size):
    # No quotient of these lies midway between two of FP4's values.
    weight = (torch.randint(-127, 128, shape) / 128).to(dtype)
    weight.view(-1)[::block_size] = 127 / 128
    packed, state = F.quantize_4bit(weight.cuda(), blocksize=block_size, quant_type=kind)
    assert packed.shape == ((weight.numel() + 1) // 2, 1) and packed.dtype == torch.uint8
    agree(F.dequantize_4bit(packed, state), nearest(weight, state.code, block_size), 2e-2)
    on_cpu, _ = F.quantize_4bit(weight, blocksize=block_size, quant_type=kind)
    assert torch.equal(packed.cpu(), on_cpu)


def test_eight_bits_keep_the_smallest_values():
    values = (10 ** torch.linspace(0, -7, 1000)).cuda()
    codes, state = F.quantize_blockwise(values, blocksize=4096)
    wanted = nearest(values, state.code, 4096)
    assert_close(F.dequantize_blockwise(codes, state).cpu().double(), wanted, rtol=1e-6, atol=0)
    with pytest.raises(ValueError, match="blocksize"):  # The CPU takes it, and CUDA does not.
        F.quantize_blockwise(values, blocksize=32)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rows", [1, 5, 1600])
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_layer_of_four_bits(dtype, rows, is_nested):
    settings = {"compute_dtype": dtype, "compress_statistics": is_nested, "quant_type": "nf4"}
    layer = bnb.nn.Linear4bit(128, 192, **settings, quant_storage=dtype).to(dtype).cuda()
    weight = F.dequantize_4bit(layer.weight, layer.weight.quant_state).cpu().double()
    x = torch.randn(rows, 128, dtype=dtype, device="cuda", requires_grad=True)
    out = layer(x)
    agree(out, x.cpu().double() @ weight.T + layer.bias.cpu().double())
    agree(torch.autograd.grad(out.sum(), x)[0], weight.sum(0).expand(rows, -1))
    saved = {name.removeprefix("weight."): each for name, each in layer.state_dict().items()}
    del saved["bias"]
    loaded = bnb.nn.Params4bit.from_prequantized(saved.pop("weight").cpu(), saved)
    row = x[:1].detach()
    agree(F.gemv_4bit(row, loaded.t(), state=loaded.quant_state), row.cpu().double() @ weight.T)


@pytest.mark.parametrize("threshold", [0.0, 6.0])
def test_a_layer_of_eight_bits(threshold):
    plain = torch.nn.Linear(128, 40).half()
    layer = bnb.nn.Linear8bitLt(128, 40, has_fp16_weights=False, threshold=threshold)
    layer.load_state_dict(plain.state_dict())
    layer.cuda()
    assert layer.weight.dtype == torch.int8 and "SCB" in layer.state_dict()
    x = torch.randn(2, 3, 128).half()
    x[0, 1, 7] = 10 * threshold
    given = x.cuda().requires_grad_()
    out = layer(given)
    agree(out, plain.double()(x.double()), 0.08)
    agree(torch.autograd.grad(out.sum(), given)[0], plain.weight.sum(0).expand(2, 3, -1), 0.03)
    with pytest.raises(ValueError, match="must be float16"):
        F.int8_vectorwise_quant(given.detach().float())


def test_a_product_of_bytes_is_exact():
    left, right = (torch.randint(100, 128, (rows, 4100), dtype=torch.int8) for rows in (3, 5))
    product = F.int8_linear_matmul(left.cuda(), right.cuda())
    assert torch.equal(product.cpu().long(), left.long() @ right.long().T)


def train(make, start, grads):
    param = torch.nn.Parameter(start.clone())
    optimizer = make([param])
    for grad in grads:
        param.grad = grad.to(param)
        optimizer.step()
    return param.detach() - start, optimizer.state[param]


@pytest.mark.parametrize(
    ("name", "plain", "settings"),
    [
        *((each, "AdamW", {}) for each in ("AdamW", "AdamW8bit", "PagedAdamW", "PagedAdamW8bit")),
        *((each, "SGD", {"momentum": 0.9, "weight_decay": 0.1}) for each in ("SGD", "SGD8bit")),
        *((each, "RMSprop", {}) for each in ("RMSprop", "RMSprop8bit")),
        *((each, "Adagrad", {}) for each in ("Adagrad", "Adagrad8bit")),
    ],
)
def test_an_optimizer_follows_pytorchs(name, plain, settings):
    start, grads = torch.randn(100_003), torch.randn(4, 100_003)
    ours, theirs = getattr(bnb.optim, name), getattr(torch.optim, plain)
    got, state = train(lambda each: ours(each, lr=0.01, **settings), start.cuda(), grads)
    wanted, _ = train(lambda each: theirs(each, lr=0.01, **settings), start.double(), grads)
    assert (got.cpu() - wanted).norm() < (0.03 if "8bit" in name else 1e-4) * wanted.norm()
    assert state["state1"].dtype == (torch.uint8 if "8bit" in name else torch.float32)
    # As on CUDA, PyTorch takes managed memory for the CPU's.
    assert state["state1"].is_cpu == name.startswith("Paged")


@pytest.mark.parametrize("name", ["Lion", "PagedLion8bit", "AdEMAMix", "PagedAdEMAMix8bit"])
def test_an_optimizer_follows_its_own_for_cpus(name):
    start, grads = torch.randn(400, 256), torch.randn(3, 400, 256)
    got, _ = train(getattr(bnb.optim, name), start.cuda(), grads)
    wanted, _ = train(getattr(bnb.optim, name.removeprefix("Paged")), start, grads)
    assert (got.cpu() - wanted).norm() < 0.03 * wanted.norm()


def test_lamb_keeps_its_step_within_the_parameters_norm():
    start = torch.randn(5000, device="cuda") / 100
    step, _ = train(lambda each: bnb.optim.LAMB(each, lr=0.1), start, torch.randn(1, 5000))
    assert step.norm().item() == pytest.approx(0.1 * start.norm().item(), rel=1e-3)


def test_an_infinite_gradient_spoils_no_block():
    grads = torch.randn(2, 5000)
    grads[0, 3] = torch.inf
    step, _ = train(bnb.optim.Adam8bit, torch.randn(5000, device="cuda"), grads)
    assert step.isfinite().all()


def test_a_paged_optimizer_resumes():
    param = torch.nn.Parameter(torch.randn(100_000, device="cuda", dtype=torch.bfloat16))
    param.grad = torch.randn_like(param)
    first = bnb.optim.PagedAdamW8bit([param], lr=0.1)
    first.step()
    twin = copy.deepcopy(param)
    twin.grad = param.grad
    second = bnb.optim.PagedAdamW8bit([twin])
    second.load_state_dict(first.state_dict())
    first.step()
    second.step()
    assert torch.equal(param, twin)


def test_a_layer_is_captured():
    layer, graph = bnb.nn.Linear4bit(64, 8).cuda(), torch.cuda.CUDAGraph()
    x = torch.zeros(2, 64, device="cuda")
    with torch.no_grad():
        layer(x)
        with torch.cuda.graph(graph):
            out = layer(x)
        x.normal_()
        graph.replay()
        assert torch.equal(out, layer(x))


def test_a_pointer_to_the_hosts_memory_is_refused():
    packed, state = F.quantize_4bit(torch.randn(64, 64, device="cuda"))
    state.absmax = state.absmax.cpu()
    with pytest.raises(RuntimeError, match="illegal memory access"):
        F.dequantize_4bit(packed, state)
