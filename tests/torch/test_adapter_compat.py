"""A test for each trick in adapters/torch/compat, where a comment names it."""

import re
from pathlib import Path

import pytest
import torch
import torchgen
import yaml
from torch.testing import assert_close

from support import ROOT, run_under_ferrule

COMPAT = ROOT / "adapters/torch/compat"
aten = torch.ops.aten


def test_no_other_folder_asks_for_the_version():
    gate = re.compile(r"TORCH_VERSION|TORCH_AT_LEAST|torch/version\.h")
    sources = [
        file for suffix in ("h", "c", "cpp") for file in ROOT.glob(f"adapters/**/*.{suffix}")
    ]
    assert {file.parent for file in sources if gate.search(file.read_text())} == {COMPAT}


def test_every_named_test_exists():
    names = re.findall(r"Test: (\w+)\.", "".join(file.read_text() for file in COMPAT.iterdir()))
    assert len(names) > 10
    assert [name for name in names if f"test_{name}" not in globals()] == []


def test_tensors_change_device():
    x = torch.randn(3, 2, dtype=torch.complex64)
    for _ in range(2):  # The second result is computed in place.
        product = x.cuda().mH @ x.cuda()
        assert torch._C._dispatch_keys(product) == torch._C._dispatch_keys(x.cuda())
        assert product.untyped_storage().device == product.device == torch.device("cuda:0")
        assert_close(product.cpu(), x.mH @ x)
        assert product.resize_(64).is_cuda


def test_tensors_are_rebuilt_from_parts():
    x = torch.eye(3)
    for layout in (torch.sparse_coo, torch.sparse_csr):
        sparse = x.cuda().to_sparse(layout=layout)
        assert sparse.is_cuda and torch.equal((sparse @ x.cuda()).cpu(), x)


def test_kernels_are_covered_silently():
    code = "import torch; print(torch._C._dispatch_dump('aten::add.Tensor'))"
    done = run_under_ferrule(code)
    assert "\nCUDA: registered by Ferrule" in done.stdout and "Overriding" not in done.stderr


def test_plain_functions_take_a_stack():
    x = torch.arange(6.0, device="cuda").view(2, 3)
    assert x.record_stream(torch.cuda.current_stream()) is None
    assert x.is_set_to(x) is True
    assert x.unfold(1, 2, 1).tolist() == x.cpu().unfold(1, 2, 1).tolist()
    other = torch.empty(0, device="cuda")
    assert other.set_(x.untyped_storage(), 1, (2,), (3,)) is other and other.tolist() == [1, 4]
    ours, theirs = (torch.native_layer_norm(each, (3,), None, None, 0.1) for each in (x, x.cpu()))
    torch.testing.assert_close(ours, theirs, check_device=False)


def test_python_kernels_are_told_from_compiled_ones():
    with torch.library._scoped_library("compat", "DEF") as library:
        library.define("where(Tensor x) -> bool")
        library.impl("where", lambda x: x.is_cuda, "CUDA")
        assert torch.ops.compat.where(torch.ones(1, device="cuda"))
    compiled = torch._C._dispatch_dump("aten::add.Tensor")
    assert re.search(r"\nCPU: registered at [^<\n]*\.cpp:", compiled)


def test_structured_meta_takes_real_tensors():
    x, out = torch.eye(3, device="cuda"), torch.empty(0, device="cuda")
    row_major = torch.empty(3, 3, device="cuda"), torch.empty((), dtype=torch.int32, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        torch.sin(x, out=out)
        torch.linalg.cholesky_ex(x, out=row_major)
        # Python's meta kernels look at no address.
        with pytest.raises(RuntimeError, match="single memory location"):
            x.view(-1)[1:].add_(x.view(-1)[:-1])
    assert out.shape == (3, 3)
    graph.replay()
    assert torch.equal(row_major[0], x)


def test_structured_ops_with_other_meta_kernels():
    source = (COMPAT / "dispatcher.cpp").read_text()
    known = set(map(".".join, re.findall(r'"aten::(\w+)", "(\w+)"', source)))
    description = Path(torchgen.__path__[0], "packaged/ATen/native/native_functions.yaml")
    for op in yaml.load(description.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        keys = {key.strip() for keys in op.get("dispatch", {}) for key in keys.split(",")}
        if "Meta" in keys and ("structured" in op or "structured_delegate" in op):
            assert op["func"].partition("(")[0] in known


BAD_VALUES = {
    "index": lambda x, i: x[i],
    "index_select": lambda x, i: x.index_select(0, i),
    "gather": lambda x, i: x.gather(0, i[None]),
    "take": lambda x, i: x.take(i),
    "masked_scatter": lambda x, i: x.masked_scatter(x > 0, x[0]),
    "repeat_interleave": lambda x, i: aten.repeat_interleave(i, output_size=1),
    "embedding_renorm": lambda x, i: torch.embedding_renorm_(x, i, 1, 2),
    "embedding_bag": lambda x, i: torch.nn.functional.embedding_bag(i[None], x),
    "max_unpool2d": lambda x, i: aten.max_unpool2d(x[None], i.expand(1, 2, 2), [2, 2]),
    "nll_loss": lambda x, i: torch.nn.functional.nll_loss(x, i),
    "multi_margin_loss": lambda x, i: torch.nn.functional.multi_margin_loss(x, i),
    "binary_cross_entropy": lambda x, i: torch.nn.functional.binary_cross_entropy(x + 1, x),
    "poisson": lambda x, i: torch.poisson(-x),
}


@pytest.mark.usefixtures("halts_the_device")
@pytest.mark.parametrize("name", BAD_VALUES)
def test_the_cpus_words_for_device_asserts(name):
    with pytest.raises(torch.AcceleratorError, match="device-side assert"):
        BAD_VALUES[name](torch.ones(2, 2, device="cuda"), torch.full([2], 9, device="cuda"))


def test_the_cpus_words_for_a_missing_dtype():
    with pytest.raises(RuntimeError, match="not implemented for '"):
        torch.ones(1, dtype=torch.bool).floor()


def test_the_cpu_generators_state_is_replaced():
    rates = torch.full([64], 100.0, device="cuda")
    draws = [torch.poisson(rates) for _ in range(2)]
    torch.manual_seed(0)
    assert torch.equal(torch.poisson(rates), draws[0]) and not torch.equal(*draws)


def test_stubs_take_our_kernels():
    assert torch.tensor([0.0, 1.0], device="cuda").multinomial(3, True).tolist() == [1] * 3
    repeated = torch.sparse_coo_tensor([[1, 1], [0, 0]], [1.0, 2.0], device="cuda")
    assert repeated.coalesce().values().tolist() == [3]


def test_host_calls_alone_take_diverted_stubs():
    x = torch.tensor(41.0)
    assert (x / 41).item() == 1 > (x.cuda() / 41).item()


def test_cuda_hooks_are_replaced():
    assert "CUDA is emulated by Ferrule" in torch.__config__.show()


def test_the_device_guard_is_replaced():
    with torch.cuda.Stream() as _, torch.cuda.device(1):
        assert torch.empty(1, device="cuda").device.index == 1
        assert torch.accelerator.current_stream().device_index == 1


def test_event_flags():
    events = [torch.Event("cuda", enable_timing=True) for _ in range(2)]
    for event in events:
        event.record()
        event.synchronize()
    assert events[0].elapsed_time(events[1]) >= 0


def test_attention_rules():
    query = torch.ones(1, 4, 8, 8, dtype=torch.half, device="cuda")
    key = query[:, :2]
    for has_groups in (False, True):
        call = torch.backends.cuda.SDPAParams(query, key, key, None, 0.0, False, has_groups)
        assert torch.backends.cuda.can_use_flash_attention(call) == has_groups


@pytest.fixture(scope="module")
def under_another_name():
    """What only a process of its own can show."""
    code = """
        import torch, torch.distributed as dist
        x = torch.ones(2, 2, device="npu")
        with torch.autocast("npu", torch.bfloat16):
            print("autocast", (x @ x).dtype)
        dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2).to("npu"))
        for _ in range(3):
            model(x).sum().backward()
        print("timed", model._get_ddp_logging_data()["avg_forward_compute_time"] >= 0)
        dist.all_reduce(x, dist._make_nccl_premul_sum(0.5))
        print("factor", x[0, 0].item())
    """
    return run_under_ferrule(code, "--as", "npu", check=False)


def test_autocast_is_linked(under_another_name):
    assert "autocast torch.bfloat16" in under_another_name.stdout, under_another_name.stderr


def test_ddp_has_a_timer(under_another_name):
    assert "timed True" in under_another_name.stdout, under_another_name.stderr


def test_the_factor_of_a_premul_sum(under_another_name):
    assert "factor 0.5" in under_another_name.stdout, under_another_name.stderr
