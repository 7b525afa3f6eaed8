"""Triton's language, op by op, against PyTorch's CPU kernels and Python's own arithmetic."""

# Triton has no starred expressions.
# ruff: noqa: RUF005

import contextvars
import inspect
import math
import re

import pytest
import torch

from support import ROOT, execute

triton = pytest.importorskip("triton", reason="Triton is not installed")

import triton.language as tl  # noqa: E402
from triton.language.extra import libdevice  # noqa: E402
from triton.tools.tensor_descriptor import TensorDescriptor  # noqa: E402

slow = pytest.mark.slow


@triton.jit
def _indices(shape: tl.constexpr, count: tl.constexpr):
    return tl.arange(0, count).reshape(shape)


@triton.jit
def _apply(function: tl.constexpr, inputs, outputs, shape: tl.constexpr, count: tl.constexpr):
    blocks = ()
    for i in tl.static_range(len(inputs)):
        blocks += (tl.load(inputs[i] + _indices(shape, count)),)
    results = function(*blocks)
    for i in tl.static_range(len(outputs)):
        if len(results[i].shape) == 0:
            tl.store(outputs[i], results[i])
        else:
            tl.store(outputs[i] + _indices(results[i].shape, results[i].numel), results[i])


def check(function, inputs, wanted, **tolerances):
    """`function` takes a block for each input, and returns one for each wanted tensor."""
    outputs = tuple(torch.zeros(w.shape, dtype=w.dtype, device="cuda") for w in wanted)
    given = tuple(tensor.cuda() for tensor in inputs)
    _apply[(1,)](function, given, outputs, tuple(inputs[0].shape), inputs[0].numel())
    got = [output.cpu() for output in outputs]
    torch.testing.assert_close(
        got, list(wanted), **{"rtol": 0, "atol": 0} | tolerances, equal_nan=True
    )


def integers(dtype, *shape):
    return torch.randint(-(2**63), 2**63 - 1, shape).to(dtype)


@pytest.mark.parametrize(
    "dtype",
    [torch.int8, *(pytest.param(d, marks=slow) for d in (torch.uint8, torch.int32, torch.int64))],
    ids=str,
)
def test_integers(dtype):
    @triton.jit
    def function(a, b, s):
        sums = (a + b, a - b, a * b, a // b, a % b, tl.abs(a), tl.minimum(a, b), tl.maximum(a, b))
        return sums + (a ^ b, a << s, a >> s, a < b, a >= b, (a > 0) ^ (b > 0), a.to(tl.float32))

    (a, b), s = integers(dtype, 2, 256), torch.randint(0, 7, (256,), dtype=dtype)
    b = (b >> s).masked_fill(b >> s == 0, 3)
    wanted = [a + b, a - b, a * b, a.div(b, rounding_mode="trunc"), a.fmod(b), a.abs()]
    wanted += [a.minimum(b), a.maximum(b), a ^ b, a << s, a >> s, a < b, a >= b]
    check(function, [a, b, s], [*wanted, (a > 0) ^ (b > 0), a.float()])


def test_what_would_trap_or_be_undefined_in_c():
    @triton.jit
    def function(a, b, x):
        return tl.where(b == 0, 0, a // b), tl.where(b == 0, 0, a % b), x.to(tl.int32)

    low, high = -(2**31), 2**31 - 1
    a, b = torch.tensor([[low, 5, 7, -7], [-1, 0, 2, 2]], dtype=torch.int32)
    wanted = torch.tensor([[low, 0, 3, -3], [0, 0, 1, -1], [high, low, 0, -2]], dtype=torch.int32)
    check(function, [a, b, torch.tensor([1e20, -math.inf, math.nan, -2.9])], wanted)


@pytest.mark.parametrize(
    "dtype",
    [
        torch.bfloat16,
        *(pytest.param(d, marks=slow) for d in (torch.half, torch.float, torch.double)),
    ],
    ids=str,
)
def test_floats(dtype):
    @triton.jit
    def function(a, b):
        lowest = tl.minimum(a, b, tl.PropagateNan.ALL)
        return a + b, a * b, -a, tl.abs(a), tl.maximum(a, b), lowest, a < b, a != b, a == b

    a, b = torch.randn(2, 256, dtype=dtype)
    a[:2], b[1:4] = math.nan, torch.tensor([math.nan, math.nan, math.inf])
    wanted = [a + b, a * b, -a, a.abs(), a.fmax(b), a.minimum(b), a < b, a != b, a == b]
    check(function, [a, b], wanted)


def test_narrowing():
    @triton.jit
    def function(x):
        cut = x.to(tl.bfloat16, fp_downcast_rounding="rtz")
        return x.to(tl.float16), x.to(tl.bfloat16), cut, x.to(tl.float64).to(tl.float16)

    x = integers(torch.int32, 4096).view(torch.float32).nan_to_num(math.inf)
    x[:2048] = torch.randn(2048) * 10.0 ** torch.randint(-8, 6, (2048,))
    cut = (x.view(torch.int32) >> 16).short().view(torch.bfloat16)
    check(function, [x], [x.half(), x.bfloat16(), cut, x.half()])


@pytest.fixture
def hopper(monkeypatch):
    monkeypatch.setenv("TRITON_OVERRIDE_ARCH", "sm90")


def test_float8(hopper):
    @triton.jit
    def function(x, bits):
        kinds: tl.constexpr = (tl.float8e4nv, tl.float8e5)
        widened = (
            bits.to(kinds[0], bitcast=True).to(tl.float32),
            bits.to(kinds[1], bitcast=True).to(tl.float32),
        )
        return (x.to(kinds[0]).to(tl.float32), x.to(kinds[1]).to(tl.float32)) + widened

    x = (torch.randn(1024) * 10.0 ** torch.randint(-6, 6, (1024,))).bfloat16().float()
    bits, kinds = torch.arange(1024).byte(), (torch.float8_e4m3fn, torch.float8_e5m2)
    wanted = [x.clamp(torch.finfo(k).min, torch.finfo(k).max).to(k).float() for k in kinds]
    check(function, [x, bits], wanted + [bits.view(kind).float() for kind in kinds])


def test_ptx():
    @triton.jit
    def function(x):
        bent = tl.inline_asm_elementwise(
            "tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1
        )
        text: tl.constexpr = "cvt.rn.bf16x2.f32 $0, $2, $1;"
        narrow = tl.inline_asm_elementwise(text, "=r,r,r", [x], tl.bfloat16, True, 2)
        # Triton's own conversions of this type are PTX.
        return bent, narrow, x.to(tl.float8e4b15).to(tl.float32)

    x = torch.arange(-16, 16) / 8
    check(function, [x], [x.tanh(), x.bfloat16(), x.clamp(-1.75, 1.75)], atol=2e-7)


def test_mathematics():
    @triton.jit
    def function(x):
        size = tl.abs(x)
        growth = (tl.exp(x), tl.exp2(x), tl.log(size), tl.log2(size), tl.sqrt(size), tl.rsqrt(size))
        rest = (tl.sin(x), tl.erf(x), tl.sigmoid(x), tl.floor(x), tl.clamp(x, -1, 2), x % 3)
        return growth + rest

    x = torch.randn(512) * 20
    x[:3] = torch.tensor([math.nan, -200, 200])
    wide, size = x.double(), x.double().abs()
    wanted = [wide.exp(), wide.exp2(), size.log(), size.log2(), size.sqrt(), size.rsqrt()]
    wanted += [wide.sin(), wide.erf(), wide.sigmoid(), wide.floor()]
    wanted += [wide.clamp(-1, 2).nan_to_num(-1), wide.fmod(3)]
    check(function, [x], [each.float() for each in wanted], rtol=4e-7, atol=1e-37)


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.float64, marks=slow)], ids=str)
def test_libdevice(dtype):
    @triton.jit
    def function(x, p):
        special = (
            libdevice.erfinv(2 * p - 1),
            libdevice.normcdfinv(p),
            libdevice.erfcx(x * 9 + 20),
        )
        bessel = (libdevice.cyl_bessel_i0(x), libdevice.cyl_bessel_i1(x), libdevice.sinpi(p / 2))
        plain = (libdevice.pow(p, x), libdevice.atan2(x, p), libdevice.log1p(p), libdevice.expm1(x))
        rounded = (
            libdevice.add_ru(x, p) >= libdevice.add_rd(x, p),
            libdevice.div_ru(x, p) > libdevice.div_rd(x, p),
        )
        return (
            special + bessel + plain + rounded + (libdevice.llrint(x), libdevice.isinf(1 / (p - p)))
        )

    x, p = torch.randn(64, dtype=dtype).double(), torch.randint(1, 2**16, (64,)).double() / 2**16
    x = (x * 1024).round() / 1024
    special = torch.special
    wanted = [
        (2 * p - 1).erfinv(),
        special.ndtri(p),
        special.erfcx(x * 9 + 20),
        x.i0(),
        special.i1(x),
    ]
    wanted += [(p * math.pi / 2).sin(), p**x, x.atan2(p), p.log1p(), x.expm1()]
    true = torch.ones(64, dtype=torch.bool)
    wanted = [*(each.to(dtype) for each in wanted), true, true, x.round().long(), true]
    check(function, [x.to(dtype), p.to(dtype)], wanted, rtol=40 * torch.finfo(dtype).eps)


def test_all_of_libdevice_compiles():
    from triton.language.extra.cuda import libdevice as nvidias

    from ferrule.triton import arithmetic, elements, ir

    def values(text):
        kinds = re.findall(r'"(fp|u?int)(\d+)"', text)
        return [ir.Value("", ir.Type(("f" if k == "fp" else "i") + bits)) for k, bits in kinds]

    source = re.sub(r"\s", "", inspect.getsource(nvidias))
    rows = re.findall(r'\(((?:core.dtype\("\w+"\),?)+)\):\("(\w+)",(.*?)\)', source)
    assert {row[1] for row in rows} == set(re.findall(r'"(__nv_\w+)"', source)) and len(rows) > 300
    lines = ['#include "libdevice.h"']
    for number, (takes, symbol, gives) in enumerate(rows):
        op = ir.Op("tt.extern_elementwise", [], [], {"symbol": symbol}, values(gives))
        op.operands = values(takes)
        kinds = [elements.c_type(value.type.element) for value in op.operands]
        names = list("abcd"[: len(kinds)])
        parameters = ", ".join(f"const {k} {n}" for k, n in zip(kinds, names, strict=True))
        lines.append(
            f"double f{number}({parameters}) {{ return {arithmetic.expression(op, names)}; }}"
        )
    flags = ("-D_GNU_SOURCE", "-Iadapters/triton/include", "-Isrc", "-Werror", "-Wunused-parameter")
    execute("cc", *flags, "-fsyntax-only", "-xc", "-", input="\n".join(lines), cwd=ROOT)


def test_random_numbers_are_philoxs():
    @triton.jit
    def function(zero):
        return tl.randint4x(0, zero)

    # The first of Random123's known answers.
    words = torch.tensor([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]).int()
    check(function, [torch.zeros(2, dtype=torch.int32)], words[:, None].expand(4, 2))


@triton.jit
def _compose(scale, shift, next_scale, next_shift):
    return scale * next_scale, shift * next_scale + next_shift


@triton.jit
def _larger(a, b):
    if a > b:
        return a
    return b


def test_reductions_and_scans():
    @triton.jit
    def function(a, b):
        sums = (tl.sum(a, 0), tl.sum(a, 1), tl.sum(a), tl.argmax(a, 2), tl.reduce(a, 2, _larger))
        _, forward = tl.associative_scan((a, b), 1, _compose)
        _, backward = tl.associative_scan((a, b), 1, _compose, reverse=True)
        return sums + (forward, backward, tl.cumsum(a, 2))

    a, b = torch.randint(-5, 5, (2, 4, 8, 16))

    def recur(steps):
        states, state = torch.empty_like(a), 0
        for i in steps:
            state = states[:, i] = state * a[:, i] + b[:, i]
        return states

    wanted = [a.sum(0), a.sum(1), a.sum(), a.argmax(2), a.amax(2)]
    check(function, [a, b], [*wanted, recur(range(8)), recur(range(7, -1, -1)), a.cumsum(2)])


def test_rearranging():
    @triton.jit
    def function(a, b):
        even, odd = a.reshape(4, 8, 2).split()
        cube = a.reshape(2, 4, 8).permute(2, 0, 1)
        both = tl.sort(tl.cat(a.ravel(), b.ravel(), can_reorder=True))
        counts = tl.histogram(a.ravel(), 16)
        return even, odd, cube, tl.join(a, b), tl.gather(a, b, 1), tl.flip(a, 1), both, counts

    a, b = torch.randint(0, 16, (2, 4, 16), dtype=torch.int32)
    wanted = [a[:, ::2], a[:, 1::2], a.view(2, 4, 8).permute(2, 0, 1), torch.stack([a, b], 2)]
    wanted += [a.gather(1, b.long()), a.flip(1), torch.cat([a, b]).ravel().sort()[0]]
    check(function, [a, b], [*wanted, a.ravel().bincount(minlength=16).int()])


@triton.jit(noinline=True)
def _steps_to_one(n):
    if n < 1:
        return -1
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def test_control_flow():
    @triton.jit
    def function(a, b):
        count, trail = tl.max(a), tl.zeros_like(a)
        for i in range(count, 0, -2):
            a, b = b, a + b
            for _ in tl.range(i, loop_unroll_factor=2):
                if i % 3 == 0:
                    trail += a
                else:
                    a, b = b, a
        return (
            a,
            b,
            trail,
            _steps_to_one(count),
            _steps_to_one(-count),
            tl.map_elementwise(_larger, a, b),
        )

    a, b = first = torch.stack([torch.arange(2, 10), torch.arange(8) * 3]).int()
    trail = torch.zeros_like(a)
    for i in range(9, 0, -2):
        a, b = b, a + b
        for _ in range(i):
            trail, a, b = (trail + a, a, b) if i % 3 == 0 else (trail, b, a)
    check(function, first, [a, b, trail, *torch.tensor([19, -1]).int(), a.maximum(b)])


def test_products():
    @triton.jit
    def function(a, b):
        whole = tl.dot((a * 20).to(tl.int8), (b * 20).to(tl.int8))
        narrow = tl.dot(
            tl.floor(a).to(tl.float16), tl.floor(b).to(tl.float16), out_dtype=tl.float16
        )
        return tl.dot(a, b, input_precision="ieee"), tl.dot(a, b), whole, narrow

    a, b = pair = torch.randn(2, 2, 32, 32)
    cut = (pair.view(torch.int32) & -(2**13)).view(torch.float32)
    wanted = [
        a @ b,
        cut[0] @ cut[1],
        (a * 20).int() @ (b * 20).int(),
        (a.floor() @ b.floor()).half(),
    ]
    check(function, pair, wanted, atol=2e-5)


@slow
def test_a_scaled_product(hopper):
    @triton.jit
    def function(packed, scales, right):
        scales = tl.max(scales.reshape(32, 2, 16), 2).to(tl.uint8)
        right = tl.join(right, -right).permute(0, 2, 1).reshape(64, 32)
        return (tl.dot_scaled(packed, scales, "e2m1", right, None, "bf16"),)

    packed, right = integers(torch.uint8, 32, 32), torch.randint(-4, 4, (32, 32)).bfloat16()
    scales = torch.randint(125, 130, (32, 2), dtype=torch.uint8)
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    left = torch.cat([sizes, -sizes])[
        torch.stack([packed & 15, packed >> 4], 2).view(32, 64).long()
    ]
    left *= (scales.float() - 127).exp2().repeat_interleave(32, 1)
    wanted = left @ torch.stack([right, -right], 1).view(64, 32).float()
    check(function, [packed, scales.repeat_interleave(16, 1), right], [wanted])


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.int64, marks=slow)], ids=str)
def test_atomics(dtype):
    @triton.jit
    def kernel(values, totals, halves, tickets):
        at = tl.program_id(0) * 16 + tl.arange(0, 16)
        block = tl.load(values + at)
        tl.atomic_add(totals + at % 2, block, at % 4 < 2)
        tl.atomic_max(totals + 2 + at * 0, block)
        tl.atomic_min(totals + 3 + at * 0, block)
        tl.atomic_add(halves, 0.5)
        tl.store(tickets + 1 + tl.atomic_add(tickets, 1), 1)

    values, totals = (
        torch.randint(-99, 99, (128,)).to("cuda", dtype),
        torch.zeros(4).to("cuda", dtype),
    )
    halves, tickets = (
        torch.zeros(1).to("cuda", torch.bfloat16),
        torch.zeros(9).to("cuda", torch.int32),
    )
    kernel[(8,)](values, totals, halves, tickets)
    assert totals.tolist() == [values[::4].sum(), values[1::4].sum(), values.max(), values.min()]
    assert halves.item() == 4 and tickets.tolist() == [8] + [1] * 8


@pytest.mark.skipif(not hasattr(tl, "atomic_poll"), reason="this Triton cannot poll")
def test_polling():
    @triton.jit
    def kernel(turn, order):
        own = 3 - tl.program_id(0)
        tl.atomic_poll(turn, own)
        tl.store(order + tl.atomic_load(turn), tl.program_id(0))
        tl.atomic_store(turn, own + 1)

    turn, order = (torch.zeros(n, dtype=torch.int32, device="cuda") for n in (1, 4))
    kernel[(4,)](turn, order)
    assert order.tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize("arch", ["sm80", pytest.param("sm90", marks=slow)])
def test_tensor_descriptors(arch, monkeypatch):
    @triton.jit
    def kernel(source, target):
        made = tl.make_tensor_descriptor(target, [24, 20], [20, 1], [16, 16])
        row, column = tl.program_id(0) * 16, tl.program_id(1) * 16
        made.store([column, row], source.load([row, column]).T + 1)

    monkeypatch.setenv("TRITON_OVERRIDE_ARCH", arch)
    source, target = torch.randn(18, 24, device="cuda"), torch.zeros(24, 20, device="cuda")
    described = TensorDescriptor.from_tensor(source, [16, 16])
    context = contextvars.Context()  # It holds Triton's allocator.
    if arch == "sm90":
        with pytest.raises(RuntimeError, match="no allocator was set"):
            context.run(kernel[(2, 2)], described, target)
        context.run(triton.set_allocator, lambda size, *_: torch.empty(size, device="cuda"))
    context.run(kernel[(2, 2)], described, target)
    assert torch.equal(target, torch.nn.functional.pad(source.T, (0, 2)) + 1)


def test_block_pointers():
    @triton.jit
    def kernel(source, target):
        window = tl.make_block_ptr(source, (5, 6), (6, 1), (0, 0), (4, 4), (1, 0))
        block = tl.load(tl.advance(window, (2, 4)), boundary_check=(0, 1), padding_option="zero")
        tl.store(tl.make_block_ptr(target, (4, 4), (4, 1), (0, 0), (4, 4), (1, 0)), block)

    if "removed" in inspect.getsource(tl.make_block_ptr):
        pytest.skip("this Triton has no block pointers")
    source, target = torch.randn(5, 6, device="cuda"), torch.empty(4, 4, device="cuda")
    kernel[(1,)](source, target)
    assert torch.equal(target, torch.nn.functional.pad(source[2:, 4:], (0, 2, 0, 1)))


def test_scalar_arguments():
    @triton.jit
    def kernel(out, flag, pair, huge, exact: tl.float64, narrow: tl.bfloat16, absent):
        tl.store(out + 0, flag)
        tl.store(out + 1, pair[0] * pair[1])
        tl.store(out + 2, huge)
        tl.store(out + 3, exact)
        tl.store(out + 4, narrow)

    out = torch.zeros(5, dtype=torch.float64, device="cuda")
    kernel[(1,)](out, True, (-3, 0.5), 2**63 + 2**40, 0.1, 1.5, None)
    assert out.tolist() == [1, -1.5, 2**63 + 2**40, 0.1, 1.5]
