"""The formulas of PyTorch's CUDA kernels and PTX's conversions, worked out in exact fractions."""

import itertools
import math
import os
from fractions import Fraction

import torch
from torch import bfloat16, float16, float32, float64

from ranks import run_checks

FLOATS = (float16, bfloat16, float32, float64)
HALVES = (float16, bfloat16)
COUNT = 75  # Whole vectors and a tail.


def nearest(number, dtype):
    """Ties go to even."""
    number, facts = Fraction(number), torch.finfo(dtype)
    if not number:
        return number
    power = Fraction(2) ** (math.frexp(number)[1] - 1)
    power /= 2 if power > abs(number) else 1
    unit = max(power, Fraction(facts.tiny)) * Fraction(facts.eps)
    return round(number / unit) * unit


def wide(dtype):
    return float64 if dtype == float64 else float32


def sample(dtype, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(COUNT, generator=generator, dtype=float64).mul(4).to(dtype).cuda()


def expect(result, formula, *inputs, what=""):
    """The formula's value is rounded to the wide dtype, and then to the result's."""
    columns = [map(Fraction, each.flatten().tolist()) for each in inputs]
    dtype = result.dtype
    expected = [
        float(nearest(nearest(each, wide(dtype)), dtype)) for each in map(formula, *columns)
    ]
    assert result.flatten().tolist() == expected, (what, dtype)


def host_scalars(number):
    return number, torch.tensor(number, dtype=float64)


def check_division_by_a_number_multiplies_by_its_reciprocal():
    for dtype, number in itertools.product(FLOATS, (3, 41, 0.1, 100000.0)):
        x, factor = sample(dtype), nearest(1 / number, wide(dtype))
        for divisor in host_scalars(number):
            for result in (x / divisor, x.clone().div_(divisor), torch.div(x, divisor, out=x * 0)):
                expect(result, lambda a, factor=factor: a * factor, x, what=divisor)
        expect(x[::2] / number, lambda a, factor=factor: a * factor, x[::2])
        assert (x.repeat(200) / number).equal((x / number).repeat(200))
    counts = torch.arange(COUNT, device="cuda")
    expect(counts / 41, lambda a: a * nearest(1 / 41, float32), counts)


def check_division_by_a_tensor_divides():
    for dtype in FLOATS:
        x, y = sample(dtype), sample(dtype, 1)
        expect(x / y, lambda a, b: a / b, x, y)
        expect(x / x.new_tensor(41), lambda a: a / 41, x)


def check_a_list_of_divisors_divides():
    for dtype in FLOATS:
        x, y = sample(dtype), sample(dtype, 1)
        results = [*torch._foreach_div([x, y], [41, 0.3]), x.clone()]
        torch._foreach_div_(results[2:], [41])
        for result, given, number in zip(results, (x, y, x), (41, 0.3, 41), strict=True):
            divisor = nearest(number, wide(dtype))
            expect(result, lambda a, divisor=divisor: a / divisor, given)
        assert results[2]._version == 1


def check_truncated_division_by_a_number_truncates_the_product():
    for dtype, number in itertools.product(FLOATS, (41, 49, 0.1)):
        x = torch.arange(COUNT).mul(number).to("cuda", dtype)
        d = wide(dtype)
        factor = nearest(1 / nearest(number, d), d)
        result = x.div(number, rounding_mode="trunc")
        expect(result, lambda a, f=factor, d=d: int(nearest(a * f, d)), x)
    assert torch.tensor(41.0).cuda().div(41, rounding_mode="trunc").item() == 0


def check_sums_and_products_keep_numbers_in_float32():
    number = nearest(0.1, float32)
    for dtype, given in itertools.product(HALVES, host_scalars(0.1)):
        x = sample(dtype)
        expect(x + given, lambda a: a + number, x)
        expect(x - given, lambda a: a - number, x)
        expect(given - x, lambda a: number - a, x)
        expect(x * given, lambda a: a * number, x)
        expect(given * x, lambda a: a * number, x)
    assert (torch.tensor([-60000.0]).to("cuda", float16) + 70000).item() == 10000


def check_a_scalar_on_the_device_is_rounded_first():
    for dtype in HALVES:
        x, scalar, number = sample(dtype), torch.tensor(0.1).cuda(), nearest(0.1, dtype)
        expect(x * scalar, lambda a, n=number: a * n, x)
        expect(x / scalar, lambda a, n=number: a / n, x)
    scale = torch.tensor(65536.0).cuda()
    assert (torch.tensor([0.5]).to("cuda", float16) * scale).item() == math.inf


def check_other_ops_round_numbers_first():
    for dtype in HALVES:
        x, number = sample(dtype), nearest(0.3, dtype)
        expect(x % 0.3, lambda a, n=number: a % n, x)
        expect(x.fmod(0.3), lambda a, n=number: a - int(a / n) * n, x)
        expect(torch.div(torch.tensor(0.3), x), lambda a, n=number: n / a, x)
        edge = torch.tensor([0.3]).to("cuda", dtype)
        assert torch.threshold(edge, 0.3, 7).item() == 7
        assert x.abs().pow(2.3).equal(x.abs().pow(float(nearest(2.3, dtype))))


def check_scaled_sums_round_once():
    for dtype, step in itertools.product(FLOATS, (1, 2)):
        x, y, z = (sample(dtype, seed)[::step] for seed in range(3))
        d = wide(dtype)
        k = nearest(0.3, d)
        for result, formula in (
            (x.add(y, alpha=0.3), lambda a, b, c, k=k: a + k * b),
            (x.clone().sub_(y, alpha=0.3), lambda a, b, c, k=k: a - k * b),
            (x.addcmul(y, z), lambda a, b, c: a + b * c),
            (x.addcmul(y, z, value=0.3), lambda a, b, c, k=k, d=d: a + k * nearest(b * c, d)),
            (x.addcdiv(y, z, value=0.3), lambda a, b, c, k=k, d=d: a + k * nearest(b / c, d)),
            (x.lerp(y, 0.3), lambda a, b, c, k=k, d=d: a + k * nearest(b - a, d)),
            (x.lerp(y, 0.75), lambda a, b, c, d=d: b - nearest(b - a, d) / 4),
        ):
            expect(result, formula, x, y, z, what=formula.__code__.co_firstlineno)


def check_factors_and_bounds_need_only_fit_float32():
    x = torch.tensor([-2, 2**-10, math.inf]).to("cuda", float16)
    assert x.clamp(max=1e9).tolist() == x.clamp(-1e9, 1e9).tolist() == x.tolist()
    assert x.clamp_min(1e9).tolist() == [math.inf] * 3
    assert x[1].add(x[1], alpha=2**20 - 1).item() == 1024


def check_adam_computes_narrow_states_in_float32():
    if torch.__version__ < "2.12":
        return
    outcomes = []
    for dtype in (float32, bfloat16):
        weight, grad, count = sample(float32), sample(float32, 1), torch.ones((), device="cuda")
        mean, variance = sample(bfloat16, 2).to(dtype), sample(bfloat16, 3).abs().to(dtype)
        settings = {"lr": 0.1, "beta1": 0.9, "beta2": 0.99, "weight_decay": 0.1, "eps": 1e-8}
        lists = [weight], [grad], [mean], [variance], [], [count]
        torch._fused_adamw_(*lists, **settings, amsgrad=False, maximize=False)
        outcomes.append([each.tolist() for each in (weight, mean.bfloat16(), variance.bfloat16())])
    assert outcomes[0] == outcomes[1]


def check_float8_is_moved_as_it_is():
    x = sample(float32).to(torch.float8_e4m3fn)
    places = torch.arange(COUNT, device="cuda").flip(0)
    for result in (x.gather(0, places), x.scatter(0, places, x)):
        assert result.dtype == x.dtype and result.float().equal(x.float().flip(0))
    assert x.equal(x.clone()) and not x.equal(result)


def check_minus_zero_is_the_lesser():
    for dtype in FLOATS:
        plus = torch.zeros(COUNT, dtype=dtype, device="cuda")
        minus = -plus
        for a, b in ((plus, minus), (minus, plus)):
            assert not a.maximum(b).cpu().signbit().any() and a.minimum(b).cpu().signbit().all()
        assert minus.maximum(minus).cpu().signbit().all()
        assert not plus.minimum(plus).cpu().signbit().any()
        assert minus.clamp_min(0).cpu().signbit().all() and minus.relu().cpu().signbit().all()


def truncated(real, source, target):
    """PTX's `cvt.rzi`, into the type that c10 goes by way of, and then the low bits."""
    by_way_of = {torch.uint8: torch.int64, torch.uint16: torch.uint32}
    by_way_of |= dict.fromkeys((torch.int8, torch.int16), torch.int32)
    first, last = torch.iinfo(by_way_of.get(target, target)), torch.iinfo(target)
    if math.isnan(real):
        whole = 1 << first.bits - 1 if first.bits == 64 or source == float64 else 0
    else:
        whole = int(min(max(real, first.min), first.max))
    return (whole - last.min) % 2**last.bits + last.min


def check_conversions_to_integers_saturate():
    sizes = (0.9, 1.5, 200, 300, 40000, 2**31 - 128, 2**31, 3e9, 2**32, 1e12, 2**63, 1.5e19, 2**64)
    reals = [math.nan, *(sign * size for size in (*sizes, 1e30, math.inf) for sign in (1, -1))] * 3
    signed = (torch.int8, torch.int16, torch.int32, torch.int64)
    unsigned = (torch.uint8, torch.uint16, torch.uint32, torch.uint64)
    for source, target in itertools.product(FLOATS, signed + unsigned):
        x = torch.tensor(reals, dtype=float64).to(source)
        expected = [truncated(each, source, target) for each in x.tolist()]
        assert x.cuda().to(target).tolist() == expected, (source, target)
    x = torch.tensor(reals)
    expected = [truncated(each, float32, torch.int32) for each in x.tolist()]
    assert x.cuda()[::2].int().tolist() == expected[::2]
    assert x.cuda().cfloat().int().tolist() == expected


def check_a_transfer_converts_on_the_host_if_it_blocks():
    x = torch.tensor([math.nan, 1e20, -1e20, 2.5])
    on_host, on_device = x.int().tolist(), [0, 2**31 - 1, -(2**31), 2]
    for is_non_blocking, expected in ((False, on_host), (True, on_device)):
        up = x.to("cuda", torch.int32, is_non_blocking)
        down = x.cuda().to("cpu", torch.int32, is_non_blocking)
        torch.cuda.synchronize()
        assert up.tolist() == down.tolist() == expected


def check_integers_over_zero():
    """PTX leaves these to the machine. PyTorch's own tests have the remainders."""
    for dtype in (torch.uint8, torch.int8, torch.int32, torch.int64):
        x = torch.tensor([5, 0, -5]).to("cuda", dtype)
        ones = {torch.uint8: [255] * 3, torch.int64: [2**32 - 1, 2**32 - 1, -1]}.get(
            dtype, [-1] * 3
        )
        for zero in (0, x * 0):
            assert (x % zero).tolist() == x.fmod(zero).tolist() == ones
            assert x.div(zero, rounding_mode="trunc").tolist() == ones
            assert (x // zero).tolist() == (ones if dtype == torch.uint8 else [0] * 3)


def check_ranges_count_in_float32():
    places = torch.arange(COUNT)
    for dtype in FLOATS:
        d = wide(dtype)
        result = torch.arange(0.3, 7.75, 0.1, dtype=dtype, device="cuda")
        expect(result, lambda i, d=d: nearest(0.3, d) + i * nearest(0.1, d), places)
        start, end = nearest(0.3, dtype), nearest(9.1, dtype)
        step = nearest(nearest(end - start, d) / (COUNT - 1), d)

        def spaced(i, start=start, end=end, step=step):
            return start + i * step if i < COUNT // 2 else end - (COUNT - 1 - i) * step

        expect(torch.linspace(0.3, 9.1, COUNT, dtype=dtype, device="cuda"), spaced, places)
    step = nearest(Fraction(1000, 30), float32)
    reals = [i * step if i < 15 else 1000 - (30 - i) * step for i in range(31)]
    result = torch.linspace(0, 1000, 31, dtype=torch.long, device="cuda")
    assert result.tolist() == [int(nearest(each, float32)) for each in reals]


def check_scans_of_several_rows_round_at_each_step():
    if "FERRULE_DRIVER" in os.environ:
        return  # The op layer's scans keep a wider total.
    ones = torch.ones(300, 2, dtype=bfloat16, device="cuda")
    assert ones.cumsum(0)[-1].tolist() == [256, 256]
    for dtype in (float16, bfloat16, float32):
        x = torch.stack([sample(dtype, seed) for seed in range(3)])

        def plus(a, b, dtype=dtype):
            return nearest(nearest(a + b, float32), dtype)

        def by_halves(terms, plus=plus):
            half = 1 << (len(terms) - 1).bit_length() >> 1
            if not half:
                return terms
            left = by_halves(terms[:half])
            return left + [plus(each, left[-1]) for each in by_halves(terms[half:])]

        rows = [list(map(Fraction, row)) for row in x.tolist()]
        in_order = [list(itertools.accumulate(row, plus)) for row in rows]
        assert x.t().cumsum(0).t().tolist() == in_order
        assert x.cumsum(1).tolist() == x.clone().cumsum_(1).tolist() == list(map(by_halves, rows))


if __name__ == "__main__":
    run_checks(globals())
