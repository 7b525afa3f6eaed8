"""Elementwise ops. Each wrapper mends a case where MindSpore departs from ferrule/ops.h."""

import math
from collections.abc import Callable, Collection
from typing import Any

import mindspore as ms
from mindspore import ops

from ferrule.drivers import ITEM_BYTES, Call, Op, View

from .tensors import (
    BITS,
    FLOATS,
    INTEGERS,
    REALS,
    Tensor,
    cast,
    constant,
    flat_inputs,
    like,
    select,
)

_HALVES = ("float16", "bfloat16")
_WHOLE = tuple(name for name in ITEM_BYTES if "int" in name)
_NUMBERS = _WHOLE + FLOATS


def _map(function: Callable[..., Tensor], dtypes: Collection[str]) -> Op:
    return Op(
        lambda call, *xs: function(*(constant(x, call.dtype) for x in xs)), dtypes, flat_inputs
    )


def _to_integer(x: Tensor, dtype: str) -> Tensor:
    """Saturates, where MindSpore's cast is C's, and so undefined."""
    is_signed = dtype.startswith("int") or dtype == "uint8"
    bits = 64 if dtype in ("uint8", "int64", "uint64") else 32
    through = f"{'int' if is_signed else 'uint'}{bits}"
    low, end = (-(2 ** (bits - 1)), 2 ** (bits - 1)) if is_signed else (0, 2**bits)
    of_nan = 2 ** (bits - 1) if bits == 64 or x.dtype == ms.float64 else 0
    y = select(x > like(low, x), cast(x, through), constant(low, through))
    y = select(x >= like(end, x), constant(end - 1, through), y)
    return cast(select(ops.isnan(x), constant(of_nan, through), y), dtype)


def convert(x: Tensor, dtype: str) -> Tensor:
    if x.dtype in (ms.float16, ms.bfloat16) or dtype in _HALVES:
        x = cast(x, "float32")
    return _to_integer(x, dtype) if x.dtype in BITS and dtype in _WHOLE else cast(x, dtype)


def _copy(call: Call, x: Any) -> Tensor:
    source = call.inputs[0]
    if isinstance(source, View) and source.dtype == call.output.dtype:
        return x
    own = "float32" if call.dtype in _HALVES else call.dtype
    return convert(constant(x, own), call.output.dtype)


def _where(call: Call, condition: Any, a: Any, b: Any) -> Tensor:
    return select(constant(condition, "bool"), constant(a, call.dtype), constant(b, call.dtype))


def _has_sign(x: Tensor) -> Tensor:
    return x.view(BITS[x.dtype]) < 0


def _divide(a: Tensor, b: Tensor) -> Tensor:
    """MindSpore's quotient ignores the sign of a zero."""
    quotient = ops.div(a, b)
    is_zero = b == like(0, b)
    infinity = select(_has_sign(b), like(-math.inf, b), like(math.inf, b))
    return select(is_zero, a * infinity, quotient)


def _precise(function: Callable[[Tensor], Tensor]) -> Op:
    """MindSpore's kernels for float32 are several units in the last place out."""
    return _map(lambda x: ops.cast(function(cast(x, "float64")), x.dtype), FLOATS)


def _log1p(x: Tensor) -> Tensor:
    """MindSpore's is log(1 + x). This adds what that sum loses, as the next does for exp(x) - 1."""
    total = x + 1
    lost = (x - (total - 1)) / total
    return ops.log(total) + select(ops.logical_and(total > 0, ops.isfinite(x)), lost, like(0, x))


def _expm1(x: Tensor) -> Tensor:
    power = ops.exp(x)
    near = select(power == 1, x, (power - 1) * (x / ops.log(power)))
    return select(ops.abs(x) < 1, near, power - 1)


def floor_divide(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The quotient and rest of integers. MindSpore divides in float64, so this takes two steps."""
    quotient = ops.TruncateDiv()(a, b)
    quotient = quotient + ops.TruncateDiv()(a - quotient * b, b)
    rest = a - quotient * b
    is_above = ops.logical_and(rest != 0, (rest < 0) != (b < 0))
    return select(is_above, quotient - like(1, a), quotient), select(is_above, rest + b, rest)


def _integer_division(rounds_down: bool, gives_rest: bool) -> Callable[[Tensor, Tensor], Tensor]:
    def run(a: Tensor, b: Tensor) -> Tensor:
        zero, one, minus_one = (like(value, a) for value in (0, 1, -1))
        # A CPU traps on the lowest integer over -1.
        is_zero, is_minus_one = b == zero, b == minus_one
        quotient, rest = floor_divide(a, select(ops.logical_or(is_zero, is_minus_one), one, b))
        if not rounds_down:
            quotient = select(
                ops.logical_and(rest != zero, quotient < zero), quotient + one, quotient
            )
        quotient = select(is_minus_one, -a, quotient)
        low_bits = like(2**32 - 1, a)
        over_zero = select(ops.bitwise_and(a, low_bits) == a, low_bits, minus_one)
        if gives_rest:
            return select(is_zero, over_zero, a - quotient * b)
        return select(is_zero, zero if rounds_down else over_zero, quotient)

    return run


def _truncated_quotient(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype in BITS:
        return ops.trunc(_divide(a, b))
    return _integer_division(rounds_down=False, gives_rest=False)(a, b)


def _extreme(is_first: Callable[[Tensor, Tensor], Tensor], is_negative: bool) -> Op:
    def choose(a: Tensor, b: Tensor) -> Tensor:
        if a.dtype not in BITS:
            return select(is_first(a, b), a, b)
        wins_tie = _has_sign(a) if is_negative else _has_sign(b)
        wins = ops.logical_or(is_first(a, b), ops.logical_and(a == b, wins_tie))
        return select(ops.logical_or(wins, ops.isnan(a)), a, b)

    return _map(choose, _NUMBERS)


def _logical(function: Callable[..., Tensor]) -> Op:
    return _map(lambda *xs: function(*(cast(x, "bool") for x in xs)), ("bool", *_NUMBERS))


def _rounding(function: Callable[[Tensor], Tensor]) -> Op:
    return _map(lambda x: function(x) if x.dtype in BITS else x, _NUMBERS)


OPS = {
    "copy": Op(_copy, tuple(ITEM_BYTES), flat_inputs),
    "where": Op(_where, ("bool", *_NUMBERS), flat_inputs),
    "neg": _map(ops.neg, _NUMBERS),
    "abs": _map(ops.abs, REALS),
    "sign": _map(lambda x: ops.cast(x > 0, x.dtype) - ops.cast(x < 0, x.dtype), REALS),
    "floor": _rounding(ops.floor),
    "ceil": _rounding(ops.ceil),
    "round": _rounding(ops.Rint()),
    "trunc": _rounding(ops.trunc),
    "relu": _map(lambda x: select(x < 0, like(0, x), x), REALS),
    "bitwise_not": _map(ops.invert, _WHOLE),
    "not": _logical(ops.logical_not),
    "isnan": _map(ops.isnan, FLOATS),
    "isfinite": _map(ops.isfinite, FLOATS),
    "sqrt": _map(ops.sqrt, FLOATS),
    "rsqrt": _map(ops.rsqrt, FLOATS),
    "exp": _precise(ops.exp),
    "expm1": _precise(_expm1),
    "log": _precise(ops.log),
    "log1p": _precise(_log1p),
    "sin": _map(ops.sin, FLOATS),
    "cos": _map(ops.cos, FLOATS),
    "tan": _map(ops.tan, FLOATS),
    "tanh": _precise(ops.tanh),
    "erf": _map(ops.erf, FLOATS),
    "sigmoid": _precise(ops.sigmoid),
    "gelu_tanh": _map(ops.GeLU(), ("float32",)),
    "add": _map(ops.add, _NUMBERS),
    "sub": _map(ops.sub, REALS),
    "mul": _map(ops.mul, _NUMBERS),
    "div": _map(_divide, FLOATS),
    "floor_div": _map(_integer_division(rounds_down=True, gives_rest=False), INTEGERS),
    "trunc_div": _map(_truncated_quotient, REALS),
    "remainder": _map(_integer_division(rounds_down=True, gives_rest=True), INTEGERS),
    "fmod": _map(_integer_division(rounds_down=False, gives_rest=True), INTEGERS),
    "pow": _map(ops.pow, FLOATS),
    "atan2": _map(ops.atan2, FLOATS),
    "maximum": _extreme(ops.gt, is_negative=False),
    "minimum": _extreme(ops.less, is_negative=True),
    "bitwise_and": _map(ops.bitwise_and, ("bool", *_WHOLE)),
    "bitwise_or": _map(ops.bitwise_or, ("bool", *_WHOLE)),
    "bitwise_xor": _map(ops.bitwise_xor, ("bool", *_WHOLE)),
    "eq": _map(ops.equal, ("bool", *_NUMBERS)),
    "ne": _map(ops.not_equal, ("bool", *_NUMBERS)),
    "lt": _map(ops.less, _NUMBERS),
    "le": _map(ops.le, _NUMBERS),
    "gt": _map(ops.gt, _NUMBERS),
    "ge": _map(ops.ge, _NUMBERS),
    "and": _logical(ops.logical_and),
    "or": _logical(ops.logical_or),
    "add_scaled": _map(lambda a, b, alpha: a + alpha * b, REALS),
    "addcmul": _map(lambda a, b, c, alpha: a + alpha * (b * c), REALS),
    "relu_backward": _map(lambda grad, x: select(x <= 0, like(0, grad), grad), REALS),
}
