"""Usage: narrow_products.py hopper|blackwell

Prints the errors of products against float64, and the words of refusals.
"""

import json
import sys

import torch
from torch.nn.functional import ScalingType, scaled_mm

aten, E4, BF = torch.ops.aten, torch.float8_e4m3fn, torch.bfloat16
torch.manual_seed(0)
seen = {}


def drawn(*shape, dtype=E4):
    return torch.randn(shape).to(dtype).cuda()


def scales(*shape):
    return torch.rand(shape).add(0.5).cuda()


def spread(scale, rows, columns, like):
    wide = scale.cpu().double().repeat_interleave(rows, 0).repeat_interleave(columns, 1)
    return like.cpu().double() * wide[: like.size(0), : like.size(1)]


def error(name, result, exact):
    seen[name] = ((result.cpu().double() - exact).norm() / exact.norm()).item()


def refusal(name, function, *arguments, **options):
    try:
        function(*arguments, **options)
        torch.cuda.synchronize()
        seen[name] = None
    except (RuntimeError, ValueError) as failure:
        seen[name] = str(failure)


def hopper():
    a, b, one = drawn(144, 384), drawn(272, 384), scales()
    rows, columns, bias = scales(144, 1), scales(272, 1), drawn(272, dtype=BF)
    runs_a, runs_b, squares = scales(3, 144).t(), scales(3, 272).t(), scales(3, 4)
    exact = a.cpu().double() @ b.cpu().double().t()
    full = {"out_dtype": torch.float32}
    error("tensor", torch._scaled_mm(a, b.t(), one, one, **full), exact * one.item() ** 2)
    by_rows = exact * rows.cpu() * columns.cpu().t()
    error("rows", torch._scaled_mm(a, b.t(), rows, columns.t(), **full), by_rows)
    error(
        "bias, bf16",
        torch._scaled_mm(a, b.t(), rows, columns.t(), bias, None, BF),
        by_rows + bias.cpu(),
    )
    by_runs = spread(runs_a, 1, 128, a) @ spread(runs_b, 1, 128, b).t()
    by_squares = spread(runs_a, 1, 128, a) @ spread(squares, 128, 128, b).t()
    packed_squares = squares[:, :3].contiguous().t()
    error("squares", torch._scaled_mm(a, b.t(), runs_a, packed_squares, **full), by_squares)
    run, square = ScalingType.BlockWise1x128, ScalingType.BlockWise128x128
    full = {"output_dtype": torch.float32}
    error("runs, newer", scaled_mm(a, b.t(), runs_a, run, runs_b, run, **full), by_runs)
    error(
        "squares, newer", scaled_mm(a, b.t(), runs_a, run, squares.t(), square, **full), by_squares
    )
    seen["saturated"] = torch._scaled_mm(a, b.t(), one * 1e4, one).float().abs().max().item()

    x, w, ends = (
        drawn(48, 32),
        drawn(3, 64, 32),
        torch.tensor([16, 16, 48], dtype=torch.int32).cuda(),
    )
    sx, sw = scales(48), scales(3, 64)
    wide_x, wide_w = x.cpu().double() * sx.cpu()[:, None], w.cpu().double() * sw.cpu()[..., None]
    exact = torch.cat([wide_x[:16] @ wide_w[0].t(), wide_x[16:] @ wide_w[2].t()])
    error("groups of rows, bf16", torch._scaled_grouped_mm(x, w.mT, sx, sw, ends), exact)
    x, w, y = x.to(BF), w.to(BF), drawn(48, 64, dtype=BF)
    wide_x, wide_w, wide_y = (each.cpu().double() for each in (x, w, y))
    exact = torch.cat([wide_w[0] @ wide_x[:16].t(), wide_w[2] @ wide_x[16:].t()], 1)
    error("groups of columns, bf16", torch._grouped_mm(w, x.t(), ends), exact)
    exact = torch.stack([wide_x[i:j].t() @ wide_y[i:j] for i, j in [(0, 16), (16, 16), (16, 48)]])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = torch._grouped_mm(x.t(), y, ends)
    graph.replay()
    error("groups of terms, captured, bf16", result, exact)

    levels = torch.randint(16, (16, 256))
    packed = aten._convert_weight_to_int4pack(
        (levels[:, ::2] * 16 + levels[:, 1::2]).byte().cuda(), 4
    )
    seen["levels"], seen["packed"] = levels.tolist(), packed.tolist()
    x, pairs = drawn(5, 256, dtype=BF), drawn(8, 16, 2, dtype=BF)
    steps, zeros = pairs.cpu().double().repeat_interleave(32, 0).unbind(2)
    exact = x.cpu().double() @ ((levels.t() - 8) * steps + zeros)
    error("int4, bf16", aten._weight_int4pack_mm(x, packed, 32, pairs), exact)
    x, w, steps = drawn(3, 20, dtype=torch.float32), torch.randint(-128, 128, (5, 20)), scales(5)
    error(
        "int8",
        aten._weight_int8pack_mm(x, w.char().cuda(), steps),
        x.cpu().double() @ w.double().t() * steps.cpu(),
    )

    ints = torch.ones(64, 17, dtype=torch.int8).cuda()
    refusal("multiples of 4 bytes", torch._int_mm, ints.t(), ints.new_ones(64, 8))
    refusal("multiples of 16 bytes", torch._scaled_mm, drawn(32, 392)[:, :384], b.t(), one, one)
    refusal("Invalid scaling configuration", torch._scaled_mm, a, b.t(), rows, one)
    refusal("cannot be float8", torch._scaled_mm, a, b.t(), rows, columns.t())
    refusal(
        "A.dtype() == at::kBFloat16",
        aten._weight_int4pack_mm,
        drawn(5, 256).half(),
        packed,
        32,
        pairs,
    )
    refusal(
        "qScaleAndZeros", aten._weight_int4pack_mm, drawn(5, 256, dtype=BF), packed, 32, pairs[:4]
    )
    refusal("device-side assert", torch._grouped_mm, y, y.new_ones(3, 64, 8), ends + 1)


def blackwell():
    from torch.testing._internal.common_quantized import to_blocked

    a, b, full = drawn(160, 192), drawn(144, 192), {"out_dtype": torch.float32}
    powers = [torch.randint(-3, 4, (len(each), 6)).exp2() for each in (a, b)]
    tiled = [to_blocked(each.to(torch.float8_e8m0fnu)).cuda() for each in powers]
    exact = spread(powers[0], 1, 32, a) @ spread(powers[1], 1, 32, b).t()
    error("float8", torch._scaled_mm(a, b.t(), *tiled, **full), exact)

    codes = [torch.randint(16, (count, 96)) for count in (160, 144)]
    exponents = [each >> 1 & 3 for each in codes]
    values = [
        (1 - 2 * (c >> 3)) * ((e > 0) + (c & 1) / 2) * 2.0 ** (e - 1).clamp(0)
        for c, e in zip(codes, exponents, strict=True)
    ]
    a, b = (
        (each[:, ::2] + 16 * each[:, 1::2]).byte().cuda().view(torch.float4_e2m1fn_x2)
        for each in codes
    )
    tiled = [to_blocked(each.to(E4)).cuda() for each in powers]
    exact = spread(powers[0], 1, 16, values[0]) @ spread(powers[1], 1, 16, values[1]).t()
    error("float4", torch._scaled_mm(a, b.t(), *tiled, **full), exact)


globals()[sys.argv[1]]()
print(json.dumps(seen))
