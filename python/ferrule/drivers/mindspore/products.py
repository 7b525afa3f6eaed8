"""Products of matrices."""

from typing import Any

from mindspore import ops

from ferrule.drivers import Call, Op

from .tensors import REALS, Tensor, like

# By whether each factor is transposed.
_PRODUCTS = {(a, b): ops.BatchMatMul(a, b) for a in (False, True) for b in (False, True)}


def _as_stored(call: Call) -> Call:
    """Reads each factor as it lies in memory, without a copy, and passes the operator for that."""
    inputs: list[Any] = list(call.inputs)
    are_transposed = tuple(factor.strides[2] != 1 for factor in inputs[:2])
    for i, factor in enumerate(inputs[:2]):
        if are_transposed[i]:
            sizes, strides = ((of[0], of[2], of[1]) for of in (factor.sizes, factor.strides))
            inputs[i] = factor._replace(sizes=sizes, strides=strides, shape=sizes)
    return call._replace(inputs=(_PRODUCTS[are_transposed[0], are_transposed[1]], *inputs))


def _gemm(
    call: Call, multiply: Any, a: Tensor, b: Tensor, alpha: float, beta: float, c: Tensor
) -> Tensor:
    y = multiply(a, b)
    if alpha != 1:
        y = y * like(alpha, y)
    return y if beta == 0 else y + (c if beta == 1 else c * like(beta, c))


OPS = {"gemm": Op(_gemm, REALS, _as_stored)}
