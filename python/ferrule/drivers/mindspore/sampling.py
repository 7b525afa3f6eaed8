"""Random numbers, bit for bit those of src/ops/random.

MindSpore's own generators would give other numbers than CUDA does for a seed. Words of 32 bits are
held in int64, and each step on floats is rounded as it is there."""

import math
from typing import Any

import mindspore as ms
from mindspore import ops

from ferrule.drivers import Call, Distribution, Op, Sampling

from .elementwise import convert, floor_divide
from .tensors import Tensor, cast, constant, flat_inputs, holds_anywhere, positions, select

_WORD = 0xFFFFFFFF
_EPSILON = 2.0**-23
# Past this range an integer takes two words.
_LONGEST_RANGE = 2**28 - 1
# The dtypes on offer, and how many integers from 0 on each holds without a gap.
_NATURAL_RANGES = {"bool": 2, "int64": 2**63, "float32": 2**24 + 1}

_and, _xor, _shift = ops.BitwiseAnd(), ops.BitwiseXor(), ops.RightShift()


def _whole(value: int) -> Tensor:
    return constant(value, "int64")


def _real(value: float) -> Tensor:
    return constant(value, "float32")


def _rounded(value: float) -> float:
    return float(_real(value).asnumpy()[0])


def _philox(seed: int, block: Tensor, subsequence: Tensor) -> list[Tensor]:
    """Philox4x32-10. Bits above a word's 32 are dropped only where they would matter."""
    mask, half = _whole(_WORD), _whole(32)
    a, b, c, d = block, _shift(block, half), subsequence, _shift(subsequence, half)
    for turn in range(10):
        of_a, of_c = _and(a, mask) * _whole(0xD2511F53), _and(c, mask) * _whole(0xCD9E8D57)
        a = _xor(_xor(_shift(of_c, half), b), _whole((seed + turn * 0x9E3779B9) & _WORD))
        c = _xor(_xor(_shift(of_a, half), d), _whole(((seed >> 32) + turn * 0xBB67AE85) & _WORD))
        b, d = of_c, of_a
    return [_and(word, mask) for word in (a, b, c, d)]


def _spread_words(sampling: Sampling, count: int, lane_count: int) -> list[Tensor]:
    """The four words of each round and thread, where a thread's values lie a whole grid apart."""
    threads = sampling.gpu_thread_count
    rounds = -(-count // (threads * lane_count))
    blocks = (positions(rounds) + _whole(sampling.offset // 4)).reshape(-1, 1)
    return _philox(sampling.seed, blocks, positions(min(threads, count)).reshape(1, -1))


def _interleave(lanes: list[Tensor], count: int) -> Tensor:
    return ops.stack(lanes, 1).reshape(-1)[:count]


def _words(sampling: Sampling, count: int) -> Tensor:
    """One for each element."""
    first_block, skipped = divmod(sampling.offset, 4)
    if sampling.distribution == Distribution.ATTENTION_DROPOUT:
        blocks = positions((count + skipped + 3) // 4) + _whole(first_block)
        return _interleave(_philox(sampling.seed, blocks, _whole(0)), count + skipped)[skipped:]
    width = {Distribution.DROPOUT: sampling.vector_width, Distribution.BERNOULLI_EACH: 4}.get(
        sampling.distribution, 1
    )
    if width == 1:
        return _interleave(_spread_words(sampling, count, 4), count)
    # A thread's values are neighbours.
    threads, block_count = sampling.gpu_thread_count, (width + 3) // 4
    draws = -(-count // width)
    rounds = positions(-(-draws // threads)).reshape(-1, 1)
    subsequences = positions(min(threads, draws)).reshape(1, -1)
    words = []
    for block in range(first_block, first_block + block_count):
        words += _philox(sampling.seed, rounds * _whole(block_count) + _whole(block), subsequences)
    return _interleave([word.reshape(-1) for word in words[:width]], count)


def _unit(words: Tensor) -> Tensor:
    """In (0, 1]."""
    return cast(words, "float32") * _real(2.0**-32) + _real(2.0**-33)


def _fma(a: Tensor, b: float, c: float) -> Tensor:
    """The product is exact in float64. Rounding the sum twice changes about one result in 2^29."""
    factor, term = (constant(_rounded(value), "float64") for value in (b, c))
    return cast(cast(a, "float64") * factor + term, "float32")


def _series(x: Tensor, *coefficients: float) -> Tensor:
    total = _real(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = _real(coefficient) + x * total
    return total


def _log(x: Tensor) -> Tensor:
    """`fe_log`, as the two below are `fe_sincos` and `exp_float`."""
    root_of_half = 0x3F3504F3
    shifted = cast(x.view(ms.int32), "int64") + _whole(0x3F800000 - root_of_half)
    exponent = cast(_shift(shifted, _whole(23)) - _whole(127), "float32")
    bits = _and(shifted, _whole(0x7FFFFF)) + _whole(root_of_half)
    mantissa = cast(bits, "int32").view(ms.float32)
    s = (mantissa - _real(1)) / (mantissa + _real(1))
    tail = s * s * _series(s * s, 2 / 3, 2 / 5, 2 / 7, 2 / 9)
    return exponent * _real(0.69314718) + (_real(2) * s + s * tail)


def _sine_and_cosine(turns: Tensor) -> tuple[Tensor, Tensor]:
    axis = cast(turns * _real(4) + _real(0.5), "int64")
    x = (turns - cast(axis, "float32") * _real(0.25)) * _real(6.2831853)
    square = x * x
    sine = x + x * square * _series(square, -1 / 6, 1 / 120, -1 / 5040, 1 / 362880)
    cosine = _series(square, 1, -1 / 2, 1 / 24, -1 / 720, 1 / 40320)
    is_odd = cast(_and(axis, _whole(1)), "bool")

    def signed(value: Tensor, quarter: Tensor) -> Tensor:
        return select(cast(_and(quarter, _whole(2)), "bool"), -value, value)

    return (
        signed(select(is_odd, cosine, sine), axis),
        signed(select(is_odd, sine, cosine), axis + _whole(1)),
    )


def _exp(x: Tensor) -> Tensor:
    def power_of_two(exponent: Tensor) -> Tensor:
        return cast((exponent + _whole(127)) * _whole(2**23), "int32").view(ms.float32)

    bounded = ops.minimum(ops.maximum(x, _real(-104)), _real(89))
    n = ops.Rint()(bounded * _real(1.44269504))
    r = bounded - n * _real(float.fromhex("1.62e4p-1")) - n * _real(float.fromhex("1.7f7d1cp-20"))
    square = r * r
    high = _series(r, 0.0416672006, 0.00836653821) + square * _real(0.00138825155)
    tail = r + square * (_series(r, 0.49999997, 0.166665435) + square * high)
    power = cast(n, "int64")
    part = _shift(power, _whole(1))
    scale = power_of_two(part)
    return select(x < _real(-104), _real(0), (scale + scale * tail) * power_of_two(power - part))


def _normal(sampling: Sampling, count: int) -> Tensor:
    """Box and Muller's transform: two words give two values."""
    words = _spread_words(sampling, count, 4)
    radius = ops.sqrt(_real(-2) * _log(_unit(ops.stack(words[0::2], 1))))
    sine, cosine = _sine_and_cosine(_unit(ops.stack(words[1::2], 1)))
    standard = ops.stack([radius * sine, radius * cosine], 2).reshape(-1)[:count]
    return _fma(standard, sampling.b, sampling.a)


def _unsigned_rest(bits: Tensor, span: int) -> Tensor:
    """Of 64 bits, which the highest may make negative here."""
    divisor, lowest = _whole(span), _whole(-(2**63))
    if span < 2**63:
        halves = _and(_shift(bits, _whole(1)), _whole(2**63 - 1))
        bits = floor_divide(halves, divisor)[1] * _whole(2) + _and(bits, _whole(1))
    return select(_xor(bits, lowest) >= _xor(divisor, lowest), bits - divisor, bits)


def _integers(sampling: Sampling, count: int, dtype: str) -> Tensor:
    is_natural = sampling.distribution == Distribution.NATURALS
    base, span = (0, _NATURAL_RANGES[dtype]) if is_natural else (sampling.base, sampling.range)
    if 0 < span <= _LONGEST_RANGE:
        return floor_divide(_words(sampling, count), _whole(span))[1] + _whole(base)
    words = _spread_words(sampling, count, 2)
    bits = _interleave([high * _whole(2**32) + low for high, low in (words[:2], words[2:])], count)
    return (_unsigned_rest(bits, span) if span else bits) + _whole(base)


def _from_unit(distribution: Distribution, unit: Tensor, a: float, b: float) -> Tensor:
    if distribution == Distribution.UNIFORM:
        value = _fma(unit, b - a, a)
        return select(value == _real(b), _real(a), value)
    if distribution == Distribution.EXPONENTIAL:
        is_one = unit >= _real(1 - _EPSILON / 2)
        return _real(-1 / a) * select(is_one, _real(-_EPSILON / 2), _log(unit))
    if distribution == Distribution.CAUCHY:
        inside = ops.minimum(ops.maximum(unit, _real(_EPSILON)), _real(1 - _EPSILON))
        sine, cosine = _sine_and_cosine(inside * _real(0.5))
        return _fma(-cosine / sine, b, a)
    if distribution == Distribution.GEOMETRIC:
        return ops.ceil(_log(unit) / _real(math.log1p(-a) if a < 1 else -math.inf))
    if distribution == Distribution.ATTENTION_DROPOUT:
        return select(unit > _real(a), _real(1 / (1 - a) if a < 1 else math.inf), _real(0))
    return cast(unit < _real(a), "float32")


def _draw(call: Call, x: Tensor, mask: Tensor) -> Any:
    sampling, count = call.sampling, math.prod(call.output.sizes)
    assert sampling
    distribution, a, b = sampling.distribution, _rounded(sampling.a), _rounded(sampling.b)
    if distribution in (Distribution.INTEGERS, Distribution.NATURALS):
        return _integers(sampling, count, call.dtype)
    if distribution == Distribution.NORMAL:
        return _normal(sampling, count)
    if distribution == Distribution.LOG_NORMAL:
        return _exp(_normal(sampling, count))
    if distribution == Distribution.DROPOUT_GRADIENT:
        return x * cast(mask, "float32") * _real(a)
    unit = _unit(_words(sampling, count))
    if distribution == Distribution.DROPOUT:
        mask = unit < _real(a)
        return x * cast(mask, "float32") * _real(1 / a if a else math.inf), mask
    if distribution == Distribution.BERNOULLI_EACH:
        if holds_anywhere(ops.logical_not(ops.logical_and(x >= _real(0), x <= _real(1)))):
            raise IndexError("a probability is not between 0 and 1")
        return cast(unit <= x, "float32")
    return _from_unit(distribution, unit, a, b)


def _sample(call: Call, x: Tensor, mask: Tensor) -> Any:
    drawn = _draw(call, x, mask)
    return drawn if isinstance(drawn, tuple) else convert(drawn, call.dtype)


OPS = {"sample": Op(_sample, tuple(_NATURAL_RANGES), flat_inputs)}
