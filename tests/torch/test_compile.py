"""torch.compile and TorchScript. Each C++ kernel takes seconds to build, so graphs are few."""

import copy

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters
from torch.testing import assert_close

import ferrule
from ferrule import _core
from support import run_under_ferrule

pytestmark = pytest.mark.filterwarnings(
    "error:Ferrule runs this graph", "ignore:.*(TensorFloat32|jit)"
)
needs_torchscript = pytest.mark.skipif(
    torch.__version__ >= "2.16", reason="PyTorch 2.16 removed torch.jit.script and trace"
)


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch._dynamo.reset()


def kernels_run_by(function, *arguments):
    with torch.autograd.profiler.profile(use_device="cuda") as profiler:
        function(*arguments)
    return [e.name.split()[0] for e in profiler.function_events if e.name.endswith(" kernel")]


def blend(x, y):
    return (x.sin() * y).sum(1) + x.shape[0]


def test_training_gives_eagers_results():
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.Tanh(), nn.Dropout(0.3))
    model.to("cuda:1", memory_format=torch.channels_last)
    twin, data = copy.deepcopy(model), torch.randn(2, 2, 5, 5, device="cuda:1")
    results = []
    for module in (model, torch.compile(twin, mode="reduce-overhead", fullgraph=True)):
        torch.manual_seed(1)
        torch.compiler.cudagraph_mark_step_begin()
        output = module(data)
        output.square().sum().backward()
        results.append(
            [output, *(p.grad for p in module.parameters()), torch.cuda.get_rng_state(1)]
        )
    assert_close(*results, check_stride=True)
    assert "ferrule::launch" in kernels_run_by(module, data)


def test_attention_and_reductions_under_autocast():
    def loss(table, tokens):
        x = nn.functional.layer_norm(table[tokens], (8,))[None, None]
        x = nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)
        return nn.functional.cross_entropy(x[0, 0] @ table.t(), tokens)

    table = torch.randn(6, 8, device="cuda", requires_grad=True)
    tokens, results = torch.tensor([1, 4, 4, 0], device="cuda"), []
    for function in (loss, torch.compile(loss, fullgraph=True)):
        with torch.autocast("cuda"):
            value = function(table, tokens)
        results.append([value, *torch.autograd.grad(value, table)])
    assert_close(*results, atol=1e-2, rtol=1e-2)


def test_one_kernel_serves_all_sizes_and_behaves_as_an_op():
    compiled = torch.compile(blend, dynamic=True, mode="max-autotune-no-cudagraphs")
    scale = torch.tensor(2.0)
    for rows, stance in ((3, "default"), (300, "fail_on_recompile")):
        data = torch.randn(rows, 5, device="cuda")
        with torch.compiler.set_stance(stance):
            assert_close(compiled(data, scale), blend(data, scale))
    assert kernels_run_by(compiled, data, scale) == ["ferrule::launch"]

    before = torch.cuda.memory_allocated()
    result = compiled(data, scale)
    assert torch.cuda.memory_allocated() - before == 1536

    torch.cuda._sleep(50_000_000)
    data.copy_(torch.ones(300, 5).pin_memory(), non_blocking=True)
    assert_close(compiled(data, scale), blend(torch.ones_like(data), scale))

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = compiled(data, scale)
    data.normal_()
    graph.replay()
    assert_close(result, blend(data, scale))


@pytest.mark.usefixtures("halts_the_device")
@torch._inductor.config.patch({"cpp.threads": 2})
def test_failed_checks_halt_the_device_from_any_thread():
    @torch.compile(dynamic=False)
    def look_up(table, index, signs):
        torch._assert_async((signs > 0).all(), "a sign is wrong")
        return table[index] * 2, table[index, 0].sum()

    table = torch.ones(10, 64, device="cuda")
    index, signs = torch.zeros(1 << 14, dtype=torch.long).cuda(), torch.ones(1 << 14).cuda()
    assert look_up(table, index, signs)[1] == 1 << 14
    shrunk = table.clone()
    shrunk.untyped_storage().resize_(16)
    last = torch.arange(1 << 14, device="cuda") == (1 << 14) - 1
    for words, arguments in [
        ("device-side assert.*\n.*out of bounds", (table, index + last * 2**40, signs)),
        ("device-side assert.*\n.*a sign is wrong", (table, index, signs - 2 * last)),
        ("illegal memory access", (shrunk, index, signs)),
    ]:
        with pytest.raises(torch.AcceleratorError, match=words):
            look_up(*arguments)
        with pytest.raises(torch.AcceleratorError, match=words):
            table.cpu()
        ferrule.reset_device()


def test_cpu_graphs_are_left_alone():
    data = torch.randn(4)
    compiled = torch.compile(lambda x: x.cos() + 1)
    assert_close(compiled(data), data.cos() + 1)
    assert kernels_run_by(compiled, data) == []


def test_results_in_another_layout_are_put_right():
    @torch.library.custom_op("ferrule_test::flip_layout", mutates_args=(), device_types="cuda")
    def flip_layout(x: torch.Tensor) -> torch.Tensor:
        return x.t().contiguous().t()

    flip_layout.register_fake(torch.empty_like)
    data = torch.randn(2, 3, device="cuda")
    assert_close(torch.compile(lambda x: flip_layout(x).view(-1))(data), data.view(-1))


def test_cache_keys_differ_from_cudas():
    from torch._inductor.codecache import CacheBase

    assert CacheBase.get_system()["hash"] != CacheBase.get_system.__wrapped__()["hash"]


def test_a_warm_cache_serves_a_distributed_job():
    """On a hit, Inductor asks each group for more time, since other ranks may miss."""
    code = """
        import torch, torch.distributed as dist
        from torch._dynamo.utils import counters
        from torch.distributed._functional_collectives import all_reduce

        dist.init_process_group("nccl", rank=0, world_size=1, store=dist.HashStore())
        dist.new_group(backend="cpu:gloo,cuda:nccl")
        data = torch.arange(4.0, device="cuda")
        for _ in range(2):
            torch._dynamo.reset()  # Only the cache on disk is left.
            step = torch.compile(lambda x: all_reduce(x * 2, "sum", dist.group.WORLD) + 1)
            assert step(data).tolist() == [1, 3, 5, 7]
        assert counters["inductor"]["fxgraph_cache_hit"]
        dist.destroy_process_group()
    """
    run_under_ferrule(code)


def test_memory_the_host_cannot_address_runs_eagerly(monkeypatch):
    facts = _core.device_properties(0) | {"is_host_addressable": False}
    monkeypatch.setattr(_core, "device_properties", lambda index: facts)
    data = torch.randn(3, 5, device="cuda")
    compiled = torch.compile(blend)
    assert_close(compiled(data, data), blend(data, data))
    assert kernels_run_by(compiled, data, data)[0] == "aten::sin"


def test_a_graph_that_inductor_cannot_build_runs_with_a_warning():
    data = torch.randn(3, device="cuda")
    options = {"cpp.inject_relu_bug_TESTING_ONLY": "compile_error"}
    with pytest.warns(UserWarning, match="could not compile it to C"):
        assert_close(torch.compile(lambda x: x.relu() + 1, options=options)(data), data.relu() + 1)


def test_cuda_calls_break_no_graph():
    side = torch.cuda.Stream()
    traces_synchronize = bool(torch.__version__ >= "2.13")  # 2.10 breaks there on CUDA too.

    def step(x):
        if torch.cuda.is_available() and torch.cuda.get_device_properties(0).major >= 3:
            x = x * torch.cuda.get_per_process_memory_fraction() + torch.cuda.current_device()
        torch.cuda.set_per_process_memory_fraction(1.0)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side), torch.autocast("cuda"):
            x = x @ x
        if traces_synchronize:
            torch.cuda.synchronize()
        with torch.cuda.device(1):
            return x.to("cuda") + torch.cuda.get_device_capability()[0]

    data = torch.ones(2, 2, device="cuda")
    assert_close(torch.compile(step, backend="eager", fullgraph=True)(data), step(data))


def test_bindings_are_not_compiled_after_a_break():
    def step(x):
        torch.cuda.nvtx.range_push("step")
        used = torch.cuda.memory_allocated()
        torch.cuda.nvtx.range_pop()
        return x + (used > 0)

    counters.clear()
    assert torch.compile(step, backend="eager")(torch.ones(1, device="cuda")).item() == 2
    assert not [reason for reason in counters["graph_break"] if "ferrule" in reason]


def test_the_cudagraphs_backend():
    data = torch.randn(3, 5, device="cuda")
    assert_close(torch.compile(blend, backend="cudagraphs")(data, data), blend(data, data))


@needs_torchscript
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript_runs_past_its_warm_up():
    def gate(x, y):
        return (x * y).sigmoid() * y + 1

    data = torch.randn(8, device="cuda", requires_grad=True)
    expected = torch.autograd.grad(gate(data, data).sum(), data)
    with torch.jit.fuser("fuser1"):
        for function in (torch.jit.script(gate), torch.jit.trace(gate, (data, data))):
            for _ in range(4):
                assert_close(torch.autograd.grad(function(data, data).sum(), data), expected)


@needs_torchscript
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript_optimized_for_inference():
    class Residual(nn.Sequential):
        def forward(self, x):
            return (self[1](self[0](x).relu()) + x).relu()

    model = Residual(nn.Conv2d(2, 2, 1), nn.Conv2d(2, 2, 3, padding=1)).cuda().eval()
    data = torch.randn(1, 2, 4, 4, device="cuda")
    traced = torch.jit.trace(model, torch.zeros_like(data))
    assert_close(traced(data), model(data))
    assert_close(torch.jit.optimize_for_inference(traced)(data), model(data))
    host_layer = nn.Conv2d(2, 2, 1)
    assert_close(torch.jit.trace(host_layer, data.cpu() * 0)(data.cpu()), host_layer(data.cpu()))
    weight, ones = model[0].weight.detach(), (1, 1)
    fused = torch.cudnn_convolution_add_relu(data, weight, data, 2, None, ones, (0, 0), ones, 1)
    assert_close(fused, (torch.conv2d(data, weight) + 2 * data).relu())


def test_integer_division_does_not_trap():
    def divide(a, b):
        quotients = [torch.div(a, b, rounding_mode=mode) for mode in ("trunc", "floor")]
        return torch.stack([*quotients, a % b, a.fmod(b), a // -1])

    a, b = torch.tensor([[7, -(2**63), -7], [0, -1, 2]], device="cuda")
    results = torch.compile(divide, fullgraph=True)(a, b)[:, 1:].tolist()
    assert results == [[-(2**63), -3], [-(2**63), -4], [0, 1], [0, -1], [-(2**63), 7]]
