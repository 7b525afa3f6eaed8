"""Ops that Paddle treats in another way on a GPU."""

import numpy as np
import paddle
import pytest


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_lerp_takes_a_weight_in_float64(dtype):
    a, b = (paddle.ones(shape, dtype, requires_grad=True) for shape in ([2, 3], [1]))
    paddle.lerp(a, b, 0.25).sum().backward()
    assert a.grad.dtype == a.dtype
    assert (a.grad.tolist(), b.grad.tolist()) == ([[0.75] * 3] * 2, [1.5])


@pytest.mark.parametrize("dtype", ["bool", "int32", "float64"])
def test_assigning_a_fed_value(dtype):
    x = np.array([1, 0, 1], dtype)
    paddle.enable_static()
    try:
        with paddle.static.program_guard(paddle.static.Program()):
            y = paddle.assign(paddle.static.data("x", [3], dtype))
            (result,) = paddle.static.Executor(paddle.CUDAPlace(0)).run(
                feed={"x": x}, fetch_list=[y]
            )
    finally:
        paddle.disable_static()
    np.testing.assert_array_equal(result, x)


def test_poisson_gives_the_numbers_that_paddletest_recorded_on_a_gpu():
    paddle.seed(33)
    assert paddle.poisson(paddle.to_tensor([0.4, 0.5], "float64")).tolist() == [1, 1]
    rates = paddle.to_tensor([[0.4, 0.1], [0.5, 0.2]], "float64")
    assert paddle.poisson(rates).tolist() == [[1, 0], [0, 0]]


@pytest.mark.parametrize("rate", [0, 3, 64, 200, 1e5])
def test_poisson_has_its_rate_as_mean_and_variance(rate):
    counts = paddle.poisson(paddle.full([10000], rate, "float32")).numpy()
    assert abs(counts.mean(dtype="float64") - rate) <= 0.04 * rate**0.5
    assert abs(counts.var(dtype="float64") - rate) <= 0.06 * rate
