"""Ops that make, reshape or combine whole blocks."""

import math
import re

from ferrule.triton import elements, ir
from ferrule.triton.emitter import Emitter, handles
from ferrule.triton.writer import Held


@handles("arith.constant", "ub.poison")
def _constant(emitter: Emitter, op: ir.Op) -> None:
    element = op.results[0].type.element
    text = "0" if op.name == "ub.poison" else str(op.attributes["value"])
    if not (match := re.fullmatch(r"(?:dense<)?([\w.+-]+)>?", text)):
        raise ir.Unsupported("a constant whose elements differ")
    emitter.bind(op.results, [emitter.out.scalar(element, elements.constant(element, match[1]))])


@handles("tt.get_program_id", "tt.get_num_programs")
def _place_in_grid(emitter: Emitter, op: ir.Op) -> None:
    field = "id" if op.name == "tt.get_program_id" else "grid"
    emitter.bind(
        op.results, [emitter.out.scalar("i32", f"program->{field}[{op.attributes['axis']}]")]
    )


@handles("tt.make_range")
def _range(emitter: Emitter, op: ir.Op) -> None:
    out, start, (result,) = emitter.out, op.attributes["start"], op.results
    if result.type.size == 1:
        emitter.bind([result], [out.scalar("i32", str(start))])
    else:
        emitter.bind([result], [out.generate(result.type, f"{start} + i", result.use_count)])


@handles("tt.splat", "tt.unsplat", "tt.reshape", "tt.expand_dims")
def _same_elements(emitter: Emitter, op: ir.Op) -> None:
    held = emitter.held(op.operands[0])
    held.uses_left += op.results[0].use_count - 1
    emitter.bind(op.results, [held])


@handles("tt.broadcast", "tt.trans")
def _rearrange(emitter: Emitter, op: ir.Op) -> None:
    (source,), (result,) = op.operands, op.results
    if emitter.held(source).size == 1:
        return _same_elements(emitter, op)
    shape = source.type.shape
    strides = [math.prod(shape[dim + 1 :]) if size > 1 else 0 for dim, size in enumerate(shape)]
    order = op.attributes.get("order", range(len(shape)))
    dims = [(size, strides[dim]) for size, dim in zip(result.type.shape, order, strict=True)]
    address = emitter.array(source)
    return emitter.out.rearrange(emitter.declare([result])[0], address, dims)


@handles("tt.split")
def _split(emitter: Emitter, op: ir.Op) -> None:
    address = emitter.array(op.operands[0])
    for start, half in enumerate(emitter.declare(op.results)):
        emitter.out.rearrange(half, f"{address} + {start}", [(half.size, 2)])


@handles("tt.join", "tt.cat")
def _join(emitter: Emitter, op: ir.Op) -> None:
    out, size, (whole,) = emitter.out, op.operands[0].type.size, emitter.declare(op.results)
    with out.each(size) as i:
        for side, half in enumerate(emitter.all_held(op.operands)):
            index = f"2 * {i} + {side}" if op.name == "tt.join" else f"{side * size} + {i}"
            out.line(f"{whole.at(index)} = {half.at(i)};")


def _around_axis(op: ir.Op, value: ir.Value) -> tuple[int, int, int]:
    """The numbers of elements before, along and after the op's axis."""
    shape, axis = value.type.shape, op.attributes["axis"]
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


@handles("tt.gather")
def _gather(emitter: Emitter, op: ir.Op) -> None:
    source, indices = emitter.all_held(op.operands)
    _, length, inner = _around_axis(op, op.operands[0])
    taken = _around_axis(op, op.operands[1])[1]
    (result,) = emitter.declare(op.results)
    with emitter.out.each(result.size) as i:
        # An index that is out of range gets some element, as on a GPU.
        row = f"{i} / {taken * inner} * {length} + {indices.at(i)} % {length}"
        emitter.out.line(f"{result.at(i)} = {source.at(f'({row}) * {inner} + {i} % {inner}')};")


@handles("tt.histogram")
def _histogram(emitter: Emitter, op: ir.Op) -> None:
    out, (bins,) = emitter.out, emitter.declare(op.results)
    values, *mask = emitter.all_held(op.operands)
    out.copy(bins, out.scalar(bins.element, "0"))
    with out.each(op.operands[0].type.size) as i:
        tests = [f"{values.at(i)} < {bins.size}", *(held.at(i) for held in mask)]
        out.line(f"if ({' && '.join(tests)}) {bins.at(values.at(i))}++;")


def _apply(emitter: Emitter, op: ir.Op, arguments: list[str], targets: list[str]) -> None:
    """Runs the op's region on single elements."""
    body, out = op.regions[0], emitter.out
    pairs = zip(body[0].arguments, arguments, strict=True)
    results = emitter.run_region(body, [out.scalar(a.type.element, text) for a, text in pairs])
    for target, result in zip(targets, results, strict=True):
        out.line(f"{target} = {result.scalar};")


def _is_pure(op: ir.Op) -> bool:
    return all(inner.name.startswith(("arith.", "math.", op.name)) for inner in op.walk())


@handles("tt.reduce")
def _reduce(emitter: Emitter, op: ir.Op) -> None:
    """Combines neighbours, level by level. That errs as little as a GPU's tree, and keeps order."""
    out, (outer, length, inner) = emitter.out, _around_axis(op, op.operands[0])
    if length == 1:
        out.flush()
        return emitter.bind(op.results, emitter.all_held(op.operands))
    addresses = [emitter.array(operand) for operand in op.operands]
    levels = [out.variable(operand.type) for operand in op.operands]
    cursors = [(out.name("from"), out.name("to")) for _ in levels]
    for (source, target), address, level in zip(cursors, addresses, levels, strict=True):
        out.line(
            f"{elements.c_type(level.element)} *{source} = {address}, *{target} = {level.address};"
        )
    pairs = out.name("pairs")
    with out.block(f"for (int {pairs} = {outer * length // 2}; {pairs} >= {outer}; {pairs} /= 2)"):
        hint = "TT_INDEPENDENT" if _is_pure(op) else ""
        out.line(hint if inner == 1 else "")
        with out.each(pairs) as i:
            out.line(hint if inner > 1 else "")
            with out.each(inner) as j:
                arguments = [
                    f"{source}[(2 * {i} + {side}) * {inner} + {j}]"
                    for side in (0, 1)
                    for source, _ in cursors
                ]
                _apply(emitter, op, arguments, [f"{to}[{i} * {inner} + {j}]" for _, to in cursors])
        for source, target in cursors:
            out.line(f"{source} = {target}, {target} += {pairs} * {inner};")
    out.keep_alive(addresses)
    for result, level in zip(emitter.declare(op.results), levels, strict=True):
        start = str(outer * inner * (length - 2))
        if result.size == 1:
            out.line(f"{result.scalar} = {level.at(start)};")
        else:
            out.rearrange(result, f"{level.address} + {start}", [(result.size, 1)])
    return None


@handles("tt.scan")
def _scan(emitter: Emitter, op: ir.Op) -> None:
    out, (outer, length, inner) = emitter.out, _around_axis(op, op.operands[0])
    results = emitter.declare(op.results)
    out.assign(results, emitter.all_held(op.operands))
    is_reverse = op.attributes["reverse"]
    with out.each(outer) as i, out.each(length - 1) as step, out.each(inner) as j:
        position = f"{length - 2} - {step}" if is_reverse else f"{step} + 1"
        index = f"({i} * {length} + {position}) * {inner} + {j}"
        earlier = [held.at(f"{index} {'+' if is_reverse else '-'} {inner}") for held in results]
        current = [held.at(index) for held in results]
        _apply(emitter, op, earlier + current, current)


def packs(held: list[Held], index: str, pack: int) -> list[str]:
    return [each.at(f"{index} + {offset}") for each in held for offset in range(pack)]


@handles("tt.map_elementwise")
def _map(emitter: Emitter, op: ir.Op) -> None:
    pack, results = op.attributes["pack"], emitter.declare(op.results)
    with emitter.out.each(results[0].size, pack) as i:
        _apply(emitter, op, packs(emitter.all_held(op.operands), i, pack), packs(results, i, pack))
