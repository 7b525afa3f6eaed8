"""From which of the kernel's arguments each pointer may come.

That tells which tensors a launch reads and writes, and within which an access must stay.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from ferrule.triton import ir

# A pointer that was loaded, or made from an integer. The same as TT_ANYWHERE.
ANYWHERE = -1


def _reads_memory(op: ir.Op) -> bool:
    return op.name == "tt.load" or op.name.startswith("tt.atomic_")


def _flows(op: ir.Op, module: ir.Module) -> Iterator[Iterable[tuple[ir.Value, ir.Value]]]:
    """Pairs of a value and one that it becomes."""
    entries = [region[0].arguments for region in op.regions if region]
    exits = [region[-1].ops[-1].operands for region in op.regions if region]
    if op.name == "scf.for":
        for passed in (op.operands[3:], exits[0]):
            yield zip(passed, entries[0][1:], strict=True)
            yield zip(passed, op.results, strict=True)
    elif op.name == "scf.while":
        yield from (zip(passed, entries[0], strict=True) for passed in (op.operands, exits[1]))
        yield from (zip(exits[0][1:], taken, strict=True) for taken in (entries[1], op.results))
    elif op.name == "scf.if":
        yield from (zip(passed, op.results, strict=True) for passed in exits)
    elif op.name == "tt.call":
        body = module.functions[op.attributes["callee"]].regions[0]
        yield zip(op.operands, body[0].arguments, strict=True)
        returns = (block.ops[-1] for block in body if block.ops[-1].name == "tt.return")
        yield from (zip(end.operands, op.results, strict=True) for end in returns)
    elif op.successors:
        yield from (zip(passed, to.arguments, strict=True) for to, passed in ir.branches(op))
    elif not _reads_memory(op):
        made = op.results + [value for arguments in entries for value in arguments]
        yield ((operand, value) for operand in op.operands for value in made)


def trace(module: ir.Module, pointers: list[ir.Value]) -> dict[ir.Value, set[int]]:
    """For each value, positions in `pointers`, or ANYWHERE."""
    pending = [(value, position) for position, value in enumerate(pointers)]
    heirs = defaultdict(list)
    for function in module.functions.values():
        for op in function.walk():
            for pairs in _flows(op, module):
                for source, heir in pairs:
                    heirs[source].append(heir)
            if op.name == "tt.int_to_ptr" or _reads_memory(op):
                pending += [(v, ANYWHERE) for v in op.results if v.type.element.startswith("*")]
    origins: dict[ir.Value, set[int]] = defaultdict(set)
    while pending:
        value, origin = pending.pop()
        if origin not in origins[value]:
            origins[value].add(origin)
            pending += [(heir, origin) for heir in heirs[value]]
    return origins
