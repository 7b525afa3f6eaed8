"""Products of matrices."""

from typing import Any

from mindspore import ops

from ferrule.drivers import Call, Op, View, Window, in_rows

from .tensors import FLOATS, REALS, Tensor, cast, constant, like

_SWAPPED = (0, 2, 1)


def _is_transposed(view: Any) -> bool:
    return bool(view.strides[2] != 1)


def _arrange_gemm(call: Call) -> Call:
    """Reads each factor as it lies in memory, which needs no copy."""

    def as_stored(view: Any) -> Any:
        if not isinstance(view, View) or not _is_transposed(view):
            return view
        sizes, strides = (tuple(of[dim] for dim in _SWAPPED) for of in (view.sizes, view.strides))
        return view._replace(sizes=sizes, strides=strides, shape=sizes)

    flags = tuple(map(_is_transposed, call.inputs[:2]))
    return call._replace(inputs=(*map(as_stored, call.inputs), *flags))


def _gemm(
    call: Call, a: Tensor, b: Tensor, alpha: float, beta: float, flips_a: bool, flips_b: bool, c: Tensor
) -> Tensor:
    y = _PRODUCTS[flips_a, flips_b](a, b)
    if alpha != 1:
        y = y * like(alpha, y)
    return y if beta == 0 else y + (c if beta == 1 else c * like(beta, c))


_PRODUCTS = {(a, b): ops.BatchMatMul(a, b) for a in (False, True) for b in (False, True)}

OPS = {
    "gemm": Op(_gemm, REALS, _arrange_gemm),
}
