"""Writing the body of a kernel: where its values live, and which ops share a loop."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ferrule.triton import elements
from ferrule.triton.ir import Type

_ARRAY = re.compile(r"\ba\d+\b")
_ALIGNMENT = 64


@dataclass(eq=False)
class Held:
    """A value in C. A block whose elements are known to be equal is held as one of them."""

    number: int
    element: str
    size: int
    # Until its loop is written, it is known only by `scalar`, inside that loop.
    is_pending: bool = False
    uses_left: int = 1

    @property
    def scalar(self) -> str:
        return f"v{self.number}"

    @property
    def address(self) -> str:
        return f"a{self.number}" if self.size > 1 else f"&{self.scalar}"

    def at(self, index: str) -> str:
        return f"{self.address}[{index}]" if self.size > 1 and not self.is_pending else self.scalar


def integers(values: Sequence[int]) -> str:
    return f"(const int[]){{{', '.join(map(str, values)) or 0}}}"


def quoted(text: str) -> str:
    def spell(byte: int) -> str:
        return chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"

    return f'"{"".join(map(spell, text.encode()))}"'


class Writer:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 1
        self._numbers = itertools.count()
        self._array_bytes: dict[str, int] = {}
        self._loops: list[tuple[int, int]] = []  # First and last lines, inner loops first.
        self._pending: dict[int, list[tuple[Held, str]]] = defaultdict(list)

    def name(self, stem: str) -> str:
        return f"{stem}{next(self._numbers)}"

    def line(self, text: str) -> None:
        if text:
            self._lines.append("  " * self._depth + text)

    @contextmanager
    def _braces(self, header: str) -> Iterator[None]:
        first = len(self._lines)
        self.line(f"{header} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")
        if header.startswith("for"):
            self._loops.append((first, len(self._lines) - 1))

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.flush()
        with self._braces(header):
            yield
            self.flush()

    @contextmanager
    def each(self, count: int | str, step: int = 1) -> Iterator[str]:
        index = self.name("i")
        with self.block(f"for (int {index} = 0; {index} < {count}; {index} += {step})"):
            yield index

    def _declare_array(self, held: Held) -> None:
        self._array_bytes[held.address] = held.size * elements.size_bytes(held.element)
        self.line(f"{elements.c_type(held.element)} *const {held.address} = PLACE;")

    def variable(self, kind: Type) -> Held:
        held = Held(next(self._numbers), kind.element, kind.size)
        if held.size > 1:
            self._declare_array(held)
        else:
            self.line(f"{elements.c_type(held.element)} {held.scalar};")
        return held

    def scalar(self, element: str, expression: str) -> Held:
        held = Held(next(self._numbers), element, 1)
        self.line(f"{elements.c_type(element)} {held.scalar} = {expression};")
        return held

    def generate(self, kind: Type, expression: str, use_count: int = 1) -> Held:
        """A block whose element `i` is `expression`. It joins the next loop over that many."""
        held = Held(next(self._numbers), kind.element, kind.size, True, use_count)
        self._pending[kind.size].append((held, expression))
        return held

    def map(
        self,
        kind: Type,
        operands: Sequence[Held],
        formula: Callable[[list[str]], str],
        use_count: int = 1,
    ) -> Held:
        """Counts as one use of each operand."""
        expression = formula([operand.at("i") for operand in operands])
        for operand in operands:
            operand.uses_left -= 1
        if all(operand.size == 1 for operand in operands):
            return self.scalar(kind.element, expression)
        return self.generate(kind, expression, use_count)

    def _write_loop(self, size: int) -> None:
        steps = self._pending.pop(size)
        kept = [held for held, _ in steps if held.uses_left > 0]
        for held in kept:
            self._declare_array(held)
        self.line("TT_INDEPENDENT")
        with self._braces(f"for (int i = 0; i < {size}; i++)"):
            for held, expression in steps:
                self.line(f"const {elements.c_type(held.element)} {held.scalar} = {expression};")
                held.is_pending = False
            for held in kept:
                self.line(f"{held.at('i')} = {held.scalar};")

    def flush(self) -> None:
        for size in list(self._pending):
            self._write_loop(size)

    def array(self, held: Held, size: int) -> str:
        """The address of all of a block's elements."""
        if held.size < size:
            held, one = self.variable(Type(held.element, (size,))), held
            self.copy(held, one)
        elif held.is_pending:
            self._write_loop(size)
        return held.address

    def rearrange(self, target: Held, source: str, dims: Sequence[tuple[int, int]]) -> None:
        """Each of `dims` is a size of the target, and the stride of the source along it."""
        merged = [(1, 0)]
        for size, stride in (dim for dim in dims if dim[0] > 1):
            if merged[-1][0] == 1 or merged[-1][1] == size * stride:
                size *= merged.pop()[0]
            merged.append((size, stride))
        sizes, strides = map(integers, zip(*merged, strict=True))
        item_bytes = elements.size_bytes(target.element)
        self.line(
            f"tt_rearrange({target.address}, {source}, {item_bytes}, {len(merged)}, {sizes}, "
            f"{strides});"
        )

    def copy(self, target: Held, source: Held) -> None:
        if target.size == 1:
            self.line(f"{target.scalar} = {source.scalar};")
        else:
            address = self.array(source, source.size)
            self.rearrange(target, address, [(target.size, int(source.size > 1))])

    def assign(self, targets: Sequence[Held], sources: Sequence[Held]) -> None:
        """All at once: a source may be among the targets."""
        self.flush()
        pairs = [[t, s] for t, s in zip(targets, sources, strict=True) if t is not s]
        for pair in pairs:
            if (source := pair[1]) in targets:
                pair[1] = self.variable(Type(source.element, (source.size,)))
                self.copy(pair[1], source)
        for target, source in pairs:
            self.copy(target, source)

    def keep_alive(self, addresses: Sequence[str]) -> None:
        """For arrays that have been read under other names."""
        self.line(f"/* Last use of {', '.join(addresses)}. */")

    def _lifetimes(self) -> dict[str, list[int]]:
        """The first and last line of each array, which outlives any loop that it enters."""
        spans: dict[str, list[int]] = {}
        ends = {last: first for first, last in self._loops}
        for number, line in enumerate(self._lines):
            for name in _ARRAY.findall(line):
                spans.setdefault(name, [number, number])[1] = number
            if number in ends:
                for span in spans.values():
                    if span[0] < ends[number] <= span[1]:
                        span[1] = number
        return spans

    def finish(self) -> tuple[str, int]:
        """The text, and the bytes of workspace that its arrays take, some of them in turn."""
        total_bytes = 0
        slots: dict[int, list[list[int]]] = defaultdict(list)  # By size: an offset, a last line.
        for name, (first, last) in self._lifetimes().items():
            size_bytes = self._array_bytes[name]
            slot = next((slot for slot in slots[size_bytes] if slot[1] < first), None)
            if slot is None:
                slots[size_bytes].append(slot := [total_bytes, 0])
                # The gap keeps arrays out of each other's sets of the cache.
                total_bytes += (size_bytes // _ALIGNMENT + 1) * _ALIGNMENT
            slot[1] = last
            self._lines[first] = self._lines[first].replace("PLACE", f"(void *)(work + {slot[0]})")
        return "\n".join(self._lines), total_bytes
