"""Walking a kernel's ops: what each value is in C, and control flow."""

import graphlib
from collections.abc import Callable, Sequence

from ferrule.triton import arithmetic, elements, ir, origins
from ferrule.triton.writer import Held, Writer, integers, quoted
from ferrule.unsupported import unsupported


class Emitter:
    def __init__(self, module: ir.Module, capability: int) -> None:
        self.module, self.capability = module, capability
        self.out = Writer()
        self.parameters = module.kernel.regions[0][0].arguments
        self.pointers = [p for p in self.parameters if elements.is_pointer(p.type.element)]
        self.origins = origins.trace(module, self.pointers)
        self.read: set[int] = set()
        self.written: set[int] = set()
        self.definitions: list[str] = []
        self._held: dict[ir.Value, Held] = {}

    def held(self, value: ir.Value) -> Held:
        return self._held[value]

    def all_held(self, values: Sequence[ir.Value]) -> list[Held]:
        return [self._held[value] for value in values]

    def array(self, value: ir.Value | None) -> str:
        return self.out.array(self._held[value], value.type.size) if value else "NULL"

    def bind(self, values: Sequence[ir.Value], held: Sequence[Held]) -> None:
        self._held.update(zip(values, held, strict=True))

    def declare(self, values: Sequence[ir.Value]) -> list[Held]:
        self.bind(values, [self.out.variable(value.type) for value in values])
        return self.all_held(values)

    def widen(self, value: ir.Value, wide: str) -> Held:
        held, (element, shape) = self._held[value], value.type
        if element == wide:
            return held
        convert = elements.widened if elements.is_float(element) else elements.signed
        return self.out.map(ir.Type(wide, shape), [held], lambda x: convert(element, x[0]))

    def text(self, text: str) -> str:
        """Users' words stay out of the body, which is searched for the names of arrays."""
        name = self.out.name("text")
        self.definitions.append(f"static const char {name}[] = {quoted(text)};")
        return name

    def site(self, op: ir.Op, sources: Sequence[int] = ()) -> str:
        name = self.out.name("site")
        fields = f"{quoted(op.place)}, {len(sources)}, {integers(sources)}"
        self.definitions.append(f"static const tt_site {name} = {{{fields}}};")
        return f"&{name}"

    def _emit_op(self, op: ir.Op) -> None:
        try:
            HANDLERS.get(op.name, _elementwise)(self, op)
        except ir.Unsupported as error:
            raise unsupported(
                f"{op.place}: Ferrule cannot run {error}, which Triton kernel "
                f"{self.module.kernel.attributes['sym_name']} uses. A dry run (--dry) accepts it."
            ) from None

    def run_block(self, block: ir.Block) -> list[Held]:
        """Returns the operands of the op that ends it."""
        for op in block.ops[:-1]:
            self._emit_op(op)
        return self.all_held(block.ops[-1].operands)

    def run_region(self, blocks: list[ir.Block], arguments: Sequence[Held]) -> list[Held]:
        """Writes a function's or a combiner's body in place, and returns its results."""
        self.bind(blocks[0].arguments, arguments)
        if len(blocks) == 1:
            return self.run_block(blocks[0])
        out = self.out
        out.flush()
        last = next(block.ops[-1] for block in blocks if not block.ops[-1].successors)
        results = [out.variable(value.type) for value in last.operands]
        labels, end = {block: out.name("block") for block in blocks}, out.name("end")
        for block in blocks[1:]:
            self.declare(block.arguments)
        # Loops are ops of their own, so every branch can go forward.
        order = graphlib.TopologicalSorter({block: block.ops[-1].successors for block in blocks})
        for block in reversed(list(order.static_order())):
            out.line(f"{labels[block]}:;")
            operands, last = self.run_block(block), block.ops[-1]
            if not last.successors:
                out.assign(results, operands)
                out.line(f"goto {end};")
                continue
            headers = [f"if ({operands[0].scalar})", "else"] if last.name == "cf.cond_br" else [""]
            for header, (successor, passed) in zip(headers, ir.branches(last), strict=True):
                with out.block(header):
                    out.assign(self.all_held(successor.arguments), self.all_held(passed))
                    out.line(f"goto {labels[successor]};")
        out.line(f"{end}:;")
        return results


Handler = Callable[[Emitter, ir.Op], None]
HANDLERS: dict[str, Handler] = {}


def handles(*names: str) -> Callable[[Handler], Handler]:
    def add(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return add


def _elementwise(emitter: Emitter, op: ir.Op) -> None:
    if not op.operands or len(op.results) != 1:
        raise ir.Unsupported(f"the op {op.name}")
    result = op.results[0]
    held = emitter.out.map(
        result.type,
        emitter.all_held(op.operands),
        lambda operands: arithmetic.expression(op, operands),
        result.use_count,
    )
    emitter.bind(op.results, [held])


@handles("tt.call")
def _call(emitter: Emitter, op: ir.Op) -> None:
    body = emitter.module.functions[op.attributes["callee"]].regions[0]
    emitter.out.flush()  # What is pending does not know of the callee's uses, nor it of ours.
    emitter.bind(op.results, emitter.run_region(body, emitter.all_held(op.operands)))
    emitter.out.flush()


@handles("scf.if")
def _if(emitter: Emitter, op: ir.Op) -> None:
    results = emitter.declare(op.results)
    headers = (f"if ({emitter.held(op.operands[0]).scalar})", "else")
    for header, region in zip(headers, op.regions, strict=True):
        if region:
            with emitter.out.block(header):
                emitter.out.assign(results, emitter.run_region(region, []))


@handles("scf.for")
def _for(emitter: Emitter, op: ir.Op) -> None:
    out, element = emitter.out, op.operands[0].type.element
    start, stop, step, *initial = emitter.all_held(op.operands)
    carried = emitter.declare(op.results)
    out.assign(carried, initial)
    counter = out.scalar(element, start.scalar)
    sides = [counter.scalar, stop.scalar]
    if "unsignedCmp" not in op.attributes:
        sides = [elements.signed(element, side) for side in sides]
    with out.block(f"for (; {' < '.join(sides)}; {counter.scalar} += {step.scalar})"):
        out.assign(carried, emitter.run_region(op.regions[0], [counter, *carried]))


def _is_wait(loop: ir.Op) -> bool:
    """Whether it does no work but to look at what other programs write."""
    ops = list(loop.walk())
    looks = any(op.name.startswith("tt.atomic_") or op.attributes.get("isVolatile") for op in ops)
    return looks and not any(op.name in ("tt.store", "tt.dot") for op in ops)


@handles("scf.while")
def _while(emitter: Emitter, op: ir.Op) -> None:
    out, (before, after) = emitter.out, op.regions
    carried, results = emitter.declare(before[0].arguments), emitter.declare(op.results)
    out.assign(carried, emitter.all_held(op.operands))
    with out.block("for (;; tt_wait(program))" if _is_wait(op) else "for (;;)"):
        goes_on, *passed = emitter.run_region(before, carried)
        goes_on = out.scalar("i1", goes_on.scalar)
        out.assign(results, passed)
        out.line(f"if (!{goes_on.scalar}) break;")
        out.assign(carried, emitter.run_region(after, results))
    if _is_wait(op):
        out.line("tt_stop_waiting(program);")


@handles("gpu.barrier", "ttg.barrier", "ttg.local_barrier", "llvm.intr.assume")
@handles("tt.grid_dependency_wait", "tt.grid_dependency_launch_dependents")
def _nothing(emitter: Emitter, op: ir.Op) -> None:
    """One thread runs all of a program, and a launch ends before the next begins."""
