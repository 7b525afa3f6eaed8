"""Matrix products. Narrow factors are widened first, which loses nothing."""

import math

from ferrule.triton import elements, ir
from ferrule.triton.emitter import Emitter, handles
from ferrule.triton.writer import Held

_TF32 = 0  # Of Triton's input precisions. The others are taken as exact.
_E2M1 = 4  # Of the formats of `tl.dot_scaled`. Two share a byte.


def _multiply(emitter: Emitter, op: ir.Op, left: Held, right: Held, depth: int, wide: str) -> None:
    out, (result,) = emitter.out, op.results
    *batch_sizes, rows, columns = result.type.shape
    batches = math.prod(batch_sizes)
    addend = emitter.widen(op.operands[2], wide)
    arrays = [
        out.array(left, batches * rows * depth),
        out.array(right, batches * depth * columns),
        out.array(addend, result.type.size),
    ]
    sums = out.variable(ir.Type(wide, result.type.shape))
    shape = f"(tt_product){{{batches}, {rows}, {columns}, {depth}}}"
    out.line(f"tt_dot_{wide}({shape}, {', '.join(arrays)}, {sums.address});")
    if (element := result.type.element) != wide:
        sums = out.map(
            result.type, [sums], lambda s: elements.narrowed(element, s[0]), result.use_count
        )
    emitter.bind([result], [sums])


@handles("tt.dot")
def _dot(emitter: Emitter, op: ir.Op) -> None:
    kind, element = op.operands[0].type, op.results[0].type.element
    wide = element if element in ("f64", "i32") else "f32"
    is_tf32 = (
        kind.element == "f32"
        and op.attributes["inputPrecision"] == _TF32
        and emitter.capability >= 80
    )
    left, right = (
        emitter.out.map(factor.type, [emitter.held(factor)], lambda x: f"tt_to_tf32({x[0]})")
        if is_tf32
        else emitter.widen(factor, wide)
        for factor in op.operands[:2]
    )
    _multiply(emitter, op, left, right, kind.shape[-1], wide)


def _unpack(emitter: Emitter, op: ir.Op, side: int, scale: ir.Value | None) -> tuple[Held, int]:
    """A factor of a scaled product as floats, and the product's depth."""
    factor, out = op.operands[side], emitter.out
    source, (*batch_sizes, height, width) = emitter.held(factor), factor.type.shape
    is_packed = op.attributes[f"{'ab'[side]}_elem_type"] == _E2M1
    packs_depth = op.attributes.get(f"{'lr'[side]}hs_k_pack", True)
    packs_width = is_packed and packs_depth == (side == 0)
    packs_height = is_packed and not packs_width
    rows, columns = height << packs_height, width << packs_width
    depth = rows if side else columns
    floats = out.variable(ir.Type("f32", (*batch_sizes, rows, columns)))
    with out.each(floats.size // columns) as i, out.each(columns) as j:
        item = source.at(f"({i} >> {packs_height:d}) * {width} + ({j} >> {packs_width:d})")
        if is_packed:
            value = f"tt_from_e2m1({item} >> {j if packs_width else i} % 2 * 4)"
        else:
            value = elements.widened(source.element, item)
        if scale:
            # Either factor's scales have a row for each line along the depth.
            groups = scale.type.shape[-1]
            line, k = (f"({i} / {rows} * {columns} + {j})", f"{i} % {rows}") if side else (i, j)
            item = emitter.held(scale).at(f"{line} * {groups} + {k} / {depth // groups}")
            if elements.is_float(scale.type.element):
                value += f" * {elements.widened(scale.type.element, item)}"
            else:
                value += f" * tt_from_e8m0({item})"
        out.line(f"{floats.at(f'{i} * {columns} + {j}')} = {value};")
    return floats, depth


@handles("tt.dot_scaled")
def _dot_scaled(emitter: Emitter, op: ir.Op) -> None:
    scales = [next(iter(group), None) for group in op.operand_groups()[3:]]
    (left, depth), (right, _) = (_unpack(emitter, op, side, scales[side]) for side in (0, 1))
    _multiply(emitter, op, left, right, depth, "f32")
