"""Ops that reach outside a program: memory, asserts and printing."""

from ferrule.triton import elements, ir
from ferrule.triton.emitter import Emitter, handles
from ferrule.triton.writer import integers

_ADD_FLOAT = 5  # Of Triton's updates.


def _padded(values: list[ir.Value], count: int) -> list[ir.Value | None]:
    return [*values, *[None] * (count - len(values))]


def _access(emitter: Emitter, op: ir.Op, mask: ir.Value | None, uses: str) -> str:
    """The first arguments of a function of kernel.h that takes a `tt_access`."""
    pointers = op.operands[0]
    sources = sorted(emitter.origins[pointers])
    emitter.read.update(sources if "r" in uses else ())
    emitter.written.update(sources if "w" in uses else ())
    item_bytes = elements.size_bytes(pointers.type.element[1:])
    fields = [emitter.site(op, sources), emitter.array(pointers), emitter.array(mask)]
    return f"program, &(tt_access){{{', '.join(fields)}, {pointers.type.size}, {item_bytes}}}"


@handles("tt.load")
def _load(emitter: Emitter, op: ir.Op) -> None:
    (_, mask, other), (result,) = _padded(op.operands, 3), op.results
    access = _access(emitter, op, mask, "r")
    (loaded,) = emitter.declare([result])
    emitter.out.line(f"tt_load({access}, {loaded.address});")
    if mask and other:
        choices = [emitter.held(mask), loaded, emitter.held(other)]
        chosen = emitter.out.map(
            result.type, choices, lambda c: "{} ? {} : {}".format(*c), result.use_count
        )
        emitter.bind([result], [chosen])


@handles("tt.store")
def _store(emitter: Emitter, op: ir.Op) -> None:
    _, values, mask = _padded(op.operands, 3)
    emitter.out.line(f"tt_store({_access(emitter, op, mask, 'w')}, {emitter.array(values)});")


@handles("tt.atomic_rmw", "tt.atomic_cas", "tt.atomic_load", "tt.atomic_store")
def _atomic(emitter: Emitter, op: ir.Op) -> None:
    _, values, mask = _padded(op.operands, 3)
    kind = ir.Type(op.operands[0].type.element[1:], op.operands[0].type.shape)
    update, expected = op.attributes.get("atomic_rmw_op", "TT_EXCHANGE"), None
    if op.name == "tt.atomic_cas":
        update, expected, values, mask = "TT_EXCHANGE_IF_EQUAL", values, mask, None
    elif op.name == "tt.atomic_load":
        update, values, mask = "TT_READ", None, values
    elif update == _ADD_FLOAT and kind.element == "bf16":
        update = "TT_ADD_BFLOAT16"
    access = _access(emitter, op, mask, "rw" if values else "r")
    arrays = f"{emitter.array(values)}, {emitter.array(expected)}"
    previous = emitter.out.variable(kind)
    emitter.out.line(f"tt_atomic({access}, {update}, {arrays}, {previous.address});")
    emitter.bind(op.results, [previous] * len(op.results))


@handles("tt.atomic_poll")
def _poll(emitter: Emitter, op: ir.Op) -> None:
    _, expected, timeout = _padded(op.operands, 3)
    timeout_ns = emitter.held(timeout).scalar if timeout else "UINT64_MAX"
    arguments = f"{_access(emitter, op, None, 'r')}, {emitter.array(expected)}, {timeout_ns}"
    emitter.out.line(f"tt_poll({arguments}, {emitter.declare(op.results)[0].address});")


@handles("tt.assert")
def _assert(emitter: Emitter, op: ir.Op) -> None:
    held, message = emitter.held(op.operands[0]), emitter.text(op.attributes["message"])
    conditions = emitter.out.array(held, held.size)
    emitter.out.line(
        f"tt_assert(program, {emitter.site(op)}, {conditions}, {held.size}, {message});"
    )


@handles("tt.print")
def _print(emitter: Emitter, op: ir.Op) -> None:
    out, prefix = emitter.out, op.attributes["prefix"]
    if not op.operands:
        out.line(f"tt_print(program, {emitter.text(prefix)}, 0, NULL, 0, 0, NULL);")
    for position, value in enumerate(op.operands):
        held, (element, shape) = emitter.held(value), value.type
        if elements.is_pointer(element):
            conversion = "p"
        elif op.attributes["hex"]:
            conversion = "x"
        elif elements.is_float(element):
            conversion = "f"
            if element != "f64":
                held = emitter.widen(value, "f32")
        else:
            conversion = "i" if op.attributes["isSigned"][position] else "u"
        label = emitter.text(prefix + (f"(operand {position}) " if len(op.operands) > 1 else ""))
        items = f"{out.array(held, value.type.size)}, {elements.size_bytes(held.element)}"
        out.line(
            f"tt_print(program, {label}, '{conversion}', {items}, {len(shape)}, {integers(shape)});"
        )
