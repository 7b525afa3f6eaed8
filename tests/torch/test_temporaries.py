"""What CUDA's kernels allocate beside their results counts here too."""

import json
from pathlib import Path

import pytest
import torch

import drivers
from cuda_doubles import HAS_CUDA_BUILD
from support import ferrule_command, run_under_ferrule

LARGE_CALLS = Path(__file__).parent / "opinfo" / "large_calls.py"


def large_calls(*flags):
    lines = ferrule_command("run", *flags, LARGE_CALLS).stdout.splitlines()
    return {call: seen for call, _, _, seen in map(json.loads, lines)}


@pytest.mark.skipif(not HAS_CUDA_BUILD, reason="needs PyTorch's CUDA build")
@pytest.mark.parametrize("card", ["h100", "t4", "a100-80gb", "l4"])
def test_large_calls_allocate_and_wait_as_pytorchs_cuda_code_does(card):
    cudas, ours = large_calls("--dry", "--gpu", card), large_calls("--gpu", card)
    assert len(cudas) > 200
    assert ours == cudas


# Each call's results would fit in the 24 MiB that are left, and its temporaries do not.
UNDER_A_CAP = """
    import json, torch
    N = 1 << 20
    x, ids = torch.ones(N, device="cuda"), torch.arange(N, device="cuda")
    flags, rows = torch.ones(4 * N, dtype=torch.bool, device="cuda"), x[:, None].expand(N, 4)
    table = torch.zeros(N, device="cuda")
    calls = {
        "sort": lambda: x.sort(),
        "sort, out=": lambda: torch.sort(ids, out=(ids.new_empty(0), ids.new_empty(0))),
        "median": lambda: x.median(),
        "unique": lambda: ids.unique(return_inverse=True),
        "sum": lambda: flags.sum(),
        "count_nonzero": lambda: flags.count_nonzero(),
        "index_put_": lambda: table.index_put_((ids,), x, accumulate=True),
        "embedding": lambda: torch.ops.aten.embedding_dense_backward(rows, ids, N, -1, False),
    }
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 24 * N) / total)
    fitted = []
    for name, call in calls.items():
        try:
            call()
            fitted.append(name)
        except torch.OutOfMemoryError:
            pass
    print(json.dumps([fitted, table.max().item()]))
"""


@pytest.mark.parametrize("is_translated", [False, True])
def test_memory_runs_out_where_only_the_results_would_fit(is_translated):
    variables = drivers.with_kernels("host") if is_translated else {}
    fitted, largest = json.loads(run_under_ferrule(UNDER_A_CAP, env=variables).stdout)
    assert fitted == []
    assert largest == 0  # What works in place has changed nothing.


@pytest.mark.parametrize(
    "call",
    [
        lambda x, ids: x.masked_fill(x > 0, x[0]),
        lambda x, ids: x.index_put_((ids,), torch.tensor(1.0)),
        lambda x, ids: x.index_put_((x > 0,), x[:1].clone(), accumulate=True),
        lambda x, ids: torch.isin(ids, ids.repeat(20)),
        lambda x, ids: torch.searchsorted(x, x, sorter=ids),
    ],
)
def test_what_waits_cannot_be_captured(call):
    x, ids = torch.ones(4, device="cuda"), torch.arange(4, device="cuda")
    call(x, ids)
    with pytest.raises(RuntimeError, match="captur"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        call(x, ids)


def test_a_plan_that_values_sized_is_not_kept():
    def peak(values):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        torch.isin(values, candidates)
        return torch.cuda.max_memory_allocated() - before

    distinct = torch.arange(10_000, device="cuda")
    candidates, equal = distinct[:5000], torch.zeros_like(distinct)
    assert peak(equal) < peak(distinct) > peak(equal)


def test_dtypes_that_only_cuda_takes():
    numbers = torch.tensor([[1 + 2j, complex("nan")], [3j, 4]], device="cuda")
    assert numbers.nansum(1).tolist() == [1 + 2j, 4 + 3j]
    assert torch.nansum(numbers, (0, 1), out=numbers.new_empty(())).item() == 5 + 5j
    flags = torch.tensor([True, False, True], device="cuda")
    assert flags.median().item() is True and (~flags).nanmedian().item() is False
