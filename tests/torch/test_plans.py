"""An op's results and allocations are its plan's, however it is executed.

FERRULE_OPINFO chooses other entries of PyTorch's OpInfo database, as for test_opinfo.py.
"""

import json
import os
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import drivers
from cuda_doubles import HAS_CUDA_BUILD
from support import ferrule_command, run_under_ferrule

WAYS = Path(__file__).parent / "opinfo" / "ways.py"
DRY = ("--dry", "--gpu", "h100")
needs_dry_run = pytest.mark.skipif(not HAS_CUDA_BUILD, reason="needs PyTorch's CUDA build")


def observe(selection, *ways, flags=(), env=None):
    """For each entry and sample, what each way gave."""
    # cuBLAS's workspace is a thread's, and which thread inherits one is a matter of timing.
    variables = {"CUBLAS_WORKSPACE_CONFIG": ":0:0"} if not flags else {}
    variables["PYTHONHASHSEED"] = 0  # Some entries take their samples from a set.
    words = "run", *flags, WAYS, selection, *ways
    done = ferrule_command(*words, env=variables | (env or {}), timeout=4 * 3600)
    return {
        (entry, sample): seen for entry, sample, seen in map(json.loads, done.stdout.splitlines())
    }


@pytest.fixture(scope="module")
def selection():
    return os.environ.get("FERRULE_OPINFO") or "40"


@pytest.fixture(scope="module")
def on_host(selection):
    """Run until plans are kept and used, then captured with them and without."""
    observed = observe(selection, "run", "run", "run", "captured", "cold", "captured")
    return {call: seen for call, seen in observed.items() if "error" not in seen[0]}


def test_run_and_captured_agree(on_host):
    faults = []
    for call, (cold, *warm, captured, captured_cold) in on_host.items():
        captures = [captured, captured_cold]
        is_refused = all("error" in each for each in captures)
        # As on CUDA, a captured call of this keeps its seed on the device.
        may_differ = is_refused or call[0].endswith("_efficient_attention_forward")
        if any(each != cold for each in (warm if may_differ else warm + captures)):
            faults.append(f"{call}: {[cold, *warm, *captures]}")
    assert sum("error" not in seen[-1] for seen in on_host.values()) > len(on_host) / 2
    assert not faults, "\n".join(faults)


def test_translated_results_are_laid_out_alike(on_host, selection):
    translated = observe(selection, "run", env=drivers.with_kernels("host"))
    faults = [
        f"{call}: {seen[0]['layouts']}, but translated {translated[call][0]}"
        for call, seen in on_host.items()
        if translated[call][0].get("layouts") != seen[0]["layouts"]
    ]
    assert not faults, "\n".join(faults)


@needs_dry_run
def test_what_cuda_captures_we_do(on_host):
    refused = {call: seen[-1]["error"] for call, seen in on_host.items() if "error" in seen[-1]}
    names = {entry for entry, _ in refused} | {"add"}
    on_cuda = observe(",".join(names), "run", "captured", flags=DRY)
    captured = {call for call, seen in on_cuda.items() if "error" not in seen[-1]}
    faults = [f"{call}: {error}" for call, error in refused.items() if call in captured]
    assert captured
    assert not faults, "\n".join(faults)


@needs_dry_run
def test_tensors_made_of_parts_are_captured_where_cuda_captures_them():
    program = Path(__file__).parent / "programs" / "captured_parts.py"
    ours, cudas = (json.loads(ferrule_command("run", *each, program).stdout) for each in ((), DRY))
    # How many entries these have depends on where both operands have theirs.
    for name in ("coo + coo", "coo * coo", "csr @ csr"):
        assert "cannot replay" in ours.pop(name)
    # CUDA's own way to add these waits, and ours does not.
    assert ours.pop("dense + csr") is True
    for name, outcome in ours.items():
        assert outcome is True if isinstance(cudas[name], bool) else "capturing" in outcome, name


LIKE_CUDA = """
    import json, torch, torch.nn.functional as F
    def seen(call):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        result = call()
        peak = torch.cuda.max_memory_allocated() - before
        return peak, [result.stride(), result.untyped_storage().nbytes()]
    x, long = torch.zeros(64, 32, device="cuda"), torch.zeros(1 << 20, device="cuda")
    last = torch.zeros(2, 4, 8, 8, device="cuda").contiguous(memory_format=torch.channels_last)
    weight = torch.zeros(4, 4, 3, 3, device="cuda")
    print(json.dumps({
        "peaks": [seen(call)[0] for call in (
            lambda: x.sort()[0], lambda: long.sort()[0], lambda: long.view(128, -1).sort()[0],
            lambda: x.t().cumsum(0), lambda: x.cumprod(0),
        )],
        "layouts": [seen(call)[1] for call in (
            lambda: F.mse_loss(x, x), lambda: F.binary_cross_entropy(x, x), lambda: x.t().sort()[0],
            lambda: F.conv2d(last, weight), lambda: F.group_norm(last, 2),
            lambda: F.pad(last, (1, 1, 1, 1), "reflect"), lambda: F.max_pool2d(last, 2),
            lambda: torch.fft.rfft(x, dim=0), lambda: F.layer_norm(x.t(), (64,)),
            lambda: torch.native_batch_norm(last.mT, None, None, None, None, True, 0.1, 0.1)[0],
        )],
    }))
"""


@needs_dry_run
def test_rules_follow_pytorchs_cuda_code():
    ours, theirs = (json.loads(run_under_ferrule(LIKE_CUDA, *flags).stdout) for flags in ((), DRY))
    assert ours["layouts"] == theirs["layouts"]
    assert ours["peaks"] == pytest.approx(theirs["peaks"], rel=0.01)


def test_ops_without_a_meta_kernel_replay():
    norm = torch.nn.RMSNorm(7).cuda()
    x = torch.zeros(3, 7, device="cuda", requires_grad=True)

    def step():
        return torch.autograd.grad(torch.nn.functional.mish(norm(x)).sum(), x)[0]

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        gradient = step()
    x.detach().normal_()
    graph.replay()
    assert torch.equal(gradient, step())


def test_a_rehearsal_neither_draws_nor_halts_the_device():
    counts, rates = torch.tensor([2, 3], device="cuda"), torch.ones(11, device="cuda")
    offset = torch.cuda.default_generators[0].get_offset()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        torch.poisson(rates)
        repeated = counts.repeat_interleave(counts, output_size=5)
        with pytest.raises(IndexError, match="supposed to be a vector"):
            torch.ops.aten.index_select(rates, 0, counts.view(1, 2).expand(2, 2))
    assert torch.cuda.default_generators[0].get_offset() == offset
    graph.replay()
    assert repeated.tolist() == [2, 2, 3, 3, 3]


def test_a_kept_plan_follows_global_settings():
    whole, image = torch.ones(2, 3, dtype=torch.long, device="cuda"), torch.ones(1, 3, 3).cuda()
    for _ in range(2):
        assert whole.t()[::2].sin().dtype == torch.float32
        torch.ops.aten._adaptive_avg_pool2d_backward(image[:, :2, :2], image)
    try:
        torch.set_default_dtype(torch.float64)
        torch.use_deterministic_algorithms(True)
        assert whole.t()[::2].sin().dtype == torch.float64
        with pytest.raises(RuntimeError, match="deterministic"):
            torch.ops.aten._adaptive_avg_pool2d_backward(image[:, :2, :2], image)
    finally:
        torch.set_default_dtype(torch.float32)
        torch.use_deterministic_algorithms(False)


def test_a_block_that_scratch_took_still_gets_the_result():
    # The input is converted first, into scratch as large as the result.
    whole = torch.arange(2 * 77, dtype=torch.int32)
    for _ in range(3):
        assert_close(whole.cuda()[::2].sin().cpu(), whole[::2].sin())


def test_a_mask_on_the_host_is_read_at_each_call():
    x = torch.arange(3, device="cuda")
    for mask in ([True, False, False], [False, True, True]) * 3:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            picked = x[torch.tensor(mask)]
        graph.replay()
        assert picked.tolist() == x[torch.tensor(mask)].tolist() == torch.arange(3)[mask].tolist()


def test_no_index_is_no_change():
    x, nowhere = torch.ones(2, 3, device="cuda"), torch.zeros(0, dtype=torch.long, device="cuda")
    assert torch.equal(x.index_add(0, nowhere, x[:0]), x.index_copy(0, nowhere, x[:0]))
