import pytest
import torch
from torch.cuda.jiterator import _create_jit_fn, _create_multi_output_jit_fn
from torch.testing import assert_close


def test_inputs_are_broadcast_and_promoted():
    blend = _create_jit_fn(
        "template <typename T> T f(T x, T y, T alpha) { return ::max(x, 0) + alpha * ::exp(y); }",
        alpha=1.0,
    )
    x = torch.randint(-3, 3, (4, 3), device="cuda:1").t()
    y = torch.randn(4, device="cuda:1", dtype=torch.half)
    assert_close(blend(x, y, alpha=0.5), (x.relu() + 0.5 * y.float().exp()).half())
    assert blend(y, y[0].double()).dtype == torch.half and blend(y[:0], y[:0]).shape == (0,)
    with pytest.raises(RuntimeError, match="cuda:1, cpu"):
        blend(y, y.cpu())


def test_only_the_result_is_allocated():
    add = _create_jit_fn("template <typename T> T add(T x, T y) { return x + y; }")
    x = torch.randn(300, 4, device="cuda").bfloat16()[:, ::2]
    y = torch.arange(2, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    result = add(x, y)
    assert torch.cuda.max_memory_allocated() == torch.cuda.memory_allocated()
    assert result.equal(x + y)


def test_results_by_reference_are_captured_in_a_graph():
    both = _create_multi_output_jit_fn(
        "template <typename T> void both(T x, int n, T& a, T& b) { a = x + n; b = x * n; }", 2, n=3
    )
    x, graph = torch.zeros(2, dtype=torch.long, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = both(x)
    x += 2
    graph.replay()
    assert [result.tolist() for result in results] == [[5, 5], [6, 6]]


def test_the_compiler_s_complaint_is_passed_on():
    broken = _create_jit_fn("template <typename T> T broken(T x) { return __shfl_sync(0, x, 0); }")
    with pytest.raises(RuntimeError, match="__shfl_sync"):
        broken(torch.ones(1, device="cuda"))
