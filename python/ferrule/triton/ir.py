"""Reading Triton's IR, in MLIR's generic form, where every op is written alike."""

import functools
import math
import re
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Type(NamedTuple):
    element: str  # Such as "f32" or "i1", or "*f32" for a pointer.
    shape: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(eq=False)
class Value:
    name: str
    type: Type
    use_count: int = 0


@dataclass(eq=False)
class Block:
    label: str
    arguments: list[Value]
    ops: list["Op"] = field(default_factory=list)


@dataclass(eq=False)
class Op:
    name: str
    operand_names: list[str]
    successor_labels: list[str]
    # Numbers, truth values, strings and arrays are Python's. The rest stay text.
    attributes: dict[str, Any] = field(default_factory=dict)
    results: list[Value] = field(default_factory=list)
    regions: list[list[Block]] = field(default_factory=list)
    operands: list[Value] = field(default_factory=list)
    successors: list[Block] = field(default_factory=list)
    place: str = ""

    def walk(self) -> Iterator["Op"]:
        yield self
        for region in self.regions:
            for block in region:
                for op in block.ops:
                    yield from op.walk()

    def operand_groups(self) -> list[list[Value]]:
        """For an op with several optional or variadic operands."""
        rest = iter(self.operands)
        return [[next(rest) for _ in range(n)] for n in self.attributes["operandSegmentSizes"]]


class Unsupported(NotImplementedError):
    """Its text names what cannot be translated. The emitter adds the kernel's line."""


_NAME = r"%[\w.$#-]+"
_TYPE = r"[\w!.]+(?:<(?:[^<>]|<(?:[^<>]|<[^<>]*>)*>)*>)?"
_HEAD = re.compile(r'(?:(.*?) = )?"(\d+)"\((.*?)\)(?:\[(.*?)\])?(.*)')
_TAIL = re.compile(r"(.*) : \(.*?\) -> (.*?) loc\((.*)\)")
_ATTRIBUTE = re.compile(r'(?<=[{ ])([\w.]+)(?: = (@?"\d+"|[#\w.]+<[^<>]*>|[^,} ]+)|(?=[,}]))')


@functools.cache
def _read_type(text: str) -> Type:
    if match := re.fullmatch(r"tensor<((?:\d+x)*)(.*)>", text):
        return Type(_read_type(match[2]).element, tuple(map(int, match[1].split("x")[:-1])))
    if match := re.fullmatch(r"!tt\.ptr<(.*?)(?:, [^<>]*)?>", text):
        return Type("*" + _read_type(match[1]).element)
    return Type(text)


def _unescape(text: str) -> str:
    def byte(match: re.Match[bytes]) -> bytes:
        return b"\\" if match[1] == b"\\" else bytes([int(match[1], 16)])

    return re.sub(rb"\\(\\|\w\w)", byte, text.encode()).decode(errors="replace")


class _Reader:
    def __init__(self, text: str) -> None:
        # Each string gives way to its number, so that no pattern can match inside one.
        self.strings: list[str] = []
        text = re.sub(r'"([^"]*)"', self._number_string, text)
        self.locations = dict(re.findall(r"^(#loc\d*) = loc\((.*)\)$", text, re.MULTILINE))
        lines = (line.partition(" //")[0].strip() for line in text.splitlines())
        self.lines = (line for line in lines if line and not line.startswith("#"))

    def _number_string(self, match: re.Match[str]) -> str:
        self.strings.append(_unescape(match[1]))
        return f'"{len(self.strings) - 1}"'

    def _places(self, location: str) -> Iterator[str]:
        """From the op's own line out to the kernel's."""
        for alias, file, line in re.findall(r'(#loc\d*)|"(\d+)":(\d+)', location):
            if alias:
                yield from self._places(self.locations[alias])
            else:
                yield f"{self.strings[int(file)]}:{line}"

    def _attribute(self, text: str) -> Any:
        if match := re.fullmatch(r'@?"(\d+)"', text):
            return self.strings[int(match[1])]
        if text.startswith("array<"):
            return [int(item) for item in re.findall(r" (-?\d+)", text)]
        if re.fullmatch(r"-?\d+", text):
            return int(text)
        return {"": True, "true": True, "false": False}.get(text, text.removeprefix("@"))

    def _read_regions(self, op: Op) -> str:
        """Returns the line that closes the last."""
        op.regions.append([])
        while not (line := next(self.lines)).startswith("})"):
            blocks = op.regions[-1]
            if line == "}, {":
                op.regions.append([])
            elif line.startswith("^"):
                arguments = re.findall(rf"({_NAME}): ({_TYPE})", line)
                values = [Value(name, _read_type(kind)) for name, kind in arguments]
                blocks.append(Block(re.split("[(:]", line)[0], values))
            else:
                if not blocks:
                    blocks.append(Block("", []))
                blocks[-1].ops.append(self.read_op(line))
        return line

    def read_op(self, line: str) -> Op:
        head = _HEAD.fullmatch(line)
        if not head:
            raise Unsupported(f"this line of Triton's IR: {line}")
        results, name, operands, successors, rest = head.groups("")
        op = Op(self.strings[int(name)], re.findall(_NAME, operands), successors.split(", "))
        if rest.endswith("({"):
            rest += self._read_regions(op)
        tail = _TAIL.fullmatch(rest)
        if not tail:
            raise Unsupported(f"this line of Triton's IR: {line}")
        op.attributes = {key: self._attribute(text) for key, text in _ATTRIBUTE.findall(tail[1])}
        names = []
        for stem, count in re.findall(rf"({_NAME})(?::(\d+))?", results):
            names += [f"{stem}#{i}" for i in range(int(count))] if count else [stem]
        types = map(_read_type, re.findall(_TYPE, tail[2]))
        op.results = [Value(*pair) for pair in zip(names, types, strict=True)]
        places = list(self._places(tail[3])) or ["an unknown line"]
        op.place = places[0] + (f" (called from {places[-1]})" if places[-1] != places[0] else "")
        return op


def _connect(op: Op, outer: ChainMap[str, Value]) -> None:
    """Names are resolved last, since a block may come before the one that defines its values."""
    op.operands = [outer[name] for name in op.operand_names]
    for operand in op.operands:
        operand.use_count += 1
    for region in op.regions:
        ops = [inner for block in region for inner in block.ops]
        values = [value for block in region for value in block.arguments]
        values += [value for inner in ops for value in inner.results]
        scope = outer.new_child({value.name: value for value in values})
        blocks = {block.label: block for block in region}
        for inner in ops:
            inner.successors = [blocks[label] for label in inner.successor_labels if label]
            _connect(inner, scope)


class Module(NamedTuple):
    kernel: Op
    functions: dict[str, Op]


def read(text: str) -> Module:
    reader = _Reader(text)
    module = reader.read_op(next(reader.lines))
    _connect(module, ChainMap())
    functions = {op.attributes["sym_name"]: op for op in module.regions[0][0].ops}
    public = (f for f in functions.values() if f.attributes.get("sym_visibility") != "private")
    return Module(next(public), functions)


def branches(op: Op) -> list[tuple[Block, list[Value]]]:
    """Where a branch may go, and what it passes there."""
    groups = op.operand_groups()[1:] if op.name == "cf.cond_br" else [op.operands]
    return list(zip(op.successors, groups, strict=True))
