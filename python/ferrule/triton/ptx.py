"""`tl.inline_asm_elementwise`, for PTX that only computes: no memory, branches or other lanes.

Each register becomes a 64-bit variable that holds its bits.
"""

import re
from collections.abc import Iterator

from ferrule.triton import block_ops, elements, ir
from ferrule.triton.emitter import Emitter, handles

_FLOATS = {"f16": "f16", "bf16": "bf16", "f32": "f32", "f64": "f64", "tf32": "f32"}
_FLOATS |= {"e4m3": "f8E4M3FN", "e5m2": "f8E5M2"}
_TYPE = re.compile(r"([bsu](8|16|32|64)|pred|(f16|bf16|e4m3|e5m2|e2m1)(x2)?|t?f32|f64)")
_SPECIAL_REGISTERS = {"%globaltimer": "tt_clock_ns()", "%clock64": "tt_clock_ns()", "%smid": "0"}

_ANY = {"mov": "{0}", "add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "neg": "-{0}"}
_ANY |= {"selp": "{2} ? {0} : {1}"}
_FLOAT = {
    **{"fma": "fma{f}({0}, {1}, {2})", "mad": "fma{f}({0}, {1}, {2})", "div": "{0} / {1}"},
    **{"abs": "fabs{f}({0})", "min": "TT_MIN_NUMBER({0}, {1})", "max": "TT_MAX_NUMBER({0}, {1})"},
    **{"rcp": "1 / {0}", "sqrt": "sqrt{f}({0})", "rsqrt": "1 / sqrt{f}({0})"},
    **{"ex2": "tt_exp2_float({0})", "lg2": "log2f({0})", "tanh": "tanh_float({0})"},
    **{"sin": "sinf({0})", "cos": "cosf({0})", "copysign": "copysign{f}({1}, {0})"},
}
_INTEGER = {
    **{"and": "{0} & {1}", "or": "{0} | {1}", "xor": "{0} ^ {1}", "not": "~{0}"},
    **{"mad": "{0} * {1} + {2}", "abs": "{0} < 0 ? -{0} : {0}"},
    **{"min": "{0} < {1} ? {0} : {1}", "max": "{0} > {1} ? {0} : {1}"},
    "shl": "{u1} < {width} ? (uint64_t){0} << {u1} : 0",
    "shr": "(__int128_t){0} >> ({u1} < {width} ? {u1} : {width})",
    "popc": "__builtin_popcountll({0})",
    "clz": "{0} ? __builtin_clzll({0}) + {width} - 64 : {width}",
    "brev": "tt_reverse_bits({0}, {width})",
    "prmt": "tt_permute_bytes({0}, {1}, {2})",
    "lop3": "tt_look_up_bits({0}, {1}, {2}, {3})",
    "shf.l.wrap": "((uint64_t){1} << 32 | {0}) << {2} % 32 >> 32",
    "shf.r.wrap": "((uint64_t){1} << 32 | {0}) >> {2} % 32",
    "shf.l.clamp": "((uint64_t){1} << 32 | {0}) << ({2} < 32 ? {2} : 32) >> 32",
    "shf.r.clamp": "((uint64_t){1} << 32 | {0}) >> ({2} < 32 ? {2} : 32)",
    "mul.hi": "(__int128_t){0} * {1} >> {width}",
}
_TESTS = {"eq": "==", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_COMMON = _ANY | {f"setp.{name}": f"{{0}} {sign} {{1}}" for name, sign in _TESTS.items()}
_COMMON["setp.ne"] = "({0} < {1}) | ({0} > {1})"
# These ask for what is done anyway, or allow less accuracy than is given.
_IDLE = {"rn", "approx", "full", "lo"}
_TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


def _width(kind: str) -> int:
    """Of one lane."""
    return {"pred": 1, "e4m3": 8, "e5m2": 8, "e2m1": 4}.get(kind) or int(kind.lstrip("bfstu"))


def _decode(kind: str, bits: str, flushes: bool = False) -> str:
    if kind == "e2m1":
        return f"tt_from_e2m1({bits})"
    if element := _FLOATS.get(kind):
        value = elements.from_bits(element, f"(uint{_width(kind)}_t)({bits})")
        value = elements.widened(element, value)
        return f"tt_flush({value})" if flushes and kind == "f32" else value
    if kind == "pred":
        return f"({bits} & 1)"
    return f"({'int' if kind[0] == 's' else 'uint'}{_width(kind)}_t)({bits})"


def _encode(kind: str, value: str, flushes: bool = False, **rounding: bool) -> str:
    if kind == "e2m1":
        value = f"tt_to_e2m1({value})"
    elif element := _FLOATS.get(kind):
        value = f"tt_flush({value})" if flushes and kind == "f32" else value
        value = elements.bits_of(element, elements.narrowed(element, value, **rounding))
    return f"((uint64_t)({value}) & {2 ** _width(kind) - 1:#x}U)"


def _packed(lanes: list[str], width: int) -> str:
    return " | ".join(f"(uint64_t){lane} << {i * width}" for i, lane in enumerate(lanes))


def _operand(text: str) -> str:
    if match := re.fullmatch(r"0[fFdD]([0-9a-fA-F]{8,16})", text):
        return f"0x{match[1]}U"
    if re.fullmatch(r"-?(0[xXb])?[0-9a-fA-F]+U?", text) and not text[0].isalpha():
        return f"(uint64_t){text}L"
    if text in _SPECIAL_REGISTERS:
        return _SPECIAL_REGISTERS[text]
    return "ptx_" + re.sub(r"\W", "_", text)


def _is_decimal(text: str) -> bool:
    return bool(re.fullmatch(r"-?\d+\.\d*([eE][-+]?\d+)?", text))


def _convert(words: set[str], types: list[str], sources: list[str]) -> str | None:
    (target, _, pairs), (source, _, from_pairs) = (kind.partition("x") for kind in types)
    flushes, is_narrow = "ftz" in words, target in ("e4m3", "e5m2", "e2m1")
    if target == "tf32":
        return f"({sources[0]} + 0x1000) & 0xFFFFE000" if words == {"rna"} else None
    if words - {"rn", "rz", "ftz", *_TO_WHOLE, *["satfinite"] * is_narrow}:
        return None
    if from_pairs:
        sources = [f"{sources[0]} >> {_width(source)}", sources[0]]
    lanes = []
    for bits in reversed(sources):
        value = _decode(source, bits, flushes)
        for word in words & _TO_WHOLE.keys():
            value = f"{_TO_WHOLE[word]}({value})"
        if source in _FLOATS and target[0] in "su":
            value = elements.saturated(value, _width(target), target[0] == "s")
        is_double = source not in _FLOATS or source == "f64"
        lanes.append(
            _encode(target, value, flushes, is_double=is_double, toward_zero="rz" in words)
        )
    return _packed(lanes, _width(target)) if len(lanes) == 1 + bool(pairs) else None


def _compute(name: str, words: list[str], kind: str, sources: list[str]) -> list[str] | None:
    """The bits of each lane of the result."""
    kind, _, pairs = kind.partition("x")
    flushes, is_float = "ftz" in words, kind in _FLOATS
    name = ".".join([name, *(word for word in words if word not in {*_IDLE, "ftz"})])
    formula = (_COMMON | (_FLOAT if is_float else _INTEGER)).get(name)
    if name == "bfe" and kind == "u32":
        formula = "{1} < 32 ? {0} >> {1} & (((uint64_t)1 << ({2} < 32 ? {2} : 32)) - 1) : 0"
    if not formula:
        return None
    lanes = []
    for shift in range(0, _width(kind) * (1 + bool(pairs)), _width(kind)):
        values = [
            text if _is_decimal(text) else _decode(kind, f"{_operand(text)} >> {shift}", flushes)
            for text in sources
        ]
        if name == "selp":
            values[2] = _operand(sources[2])
        amount = f"(uint32_t){_operand(sources[-1])}"
        value = formula.format(*values, u1=amount, width=_width(kind), f="f" * (kind != "f64"))
        lanes.append(_encode("pred" if name.startswith("setp") else kind, value, flushes))
    return lanes


def _instruction(opcode: str, operands: list[str]) -> str | None:
    name, *endings = opcode.split(".")
    types = [word for word in endings if _TYPE.fullmatch(word)]
    words = [word for word in endings if word not in types]
    if len(types) != 1 + (name == "cvt") or len(operands) < 2:
        return None
    target, *sources = operands
    if name == "mov" and "{" in target + sources[0]:
        parts = re.findall(r"[^{}, ]+", target if "{" in target else sources[0])
        width = _width(types[0]) // len(parts)
        if "{" not in target:
            lanes = [_encode(f"b{width}", _operand(part)) for part in parts]
            return f"{_operand(target)} = {_packed(lanes, width)};"
        whole = _operand(sources[0])
        steps = ((part, i * width) for i, part in enumerate(parts) if part != "_")
        return " ".join(f"{_operand(part)} = {whole} >> {shift};" for part, shift in steps)
    if name == "cvt":
        value = _convert(set(words), types, list(map(_operand, sources)))
        return value and f"{_operand(target)} = {value};"
    computed = _compute(name, words, types[0], sources)
    if not computed:
        return None
    if name == "setp":
        tests = zip(target.split("|"), [*computed, f"!{computed[0]}"], strict=False)
        return " ".join(f"{_operand(predicate)} = {test};" for predicate, test in tests)
    return f"{_operand(target)} = {_packed(computed, _width(types[0].partition('x')[0]))};"


def _statements(text: str, count: int) -> Iterator[str]:
    known = {f"${i}" for i in range(count)} | {"_", *_SPECIAL_REGISTERS}
    text = re.sub(r"//.*|/\*(?s:.*?)\*/", "", text).replace("%%", "%")
    for statement in (" ".join(part.lstrip("{} \t\n").split()) for part in text.split(";")):
        if match := re.fullmatch(r"\.reg ?\.\w+ (.*)", statement):
            for stem, size in re.findall(r"([%\w]+)(?:<(\d+)>)?", match[1]):
                names = {f"{stem}{i}" for i in range(int(size))} if size else {stem}
                yield from (f"uint64_t {_operand(name)} = 0;" for name in sorted(names - known))
                known |= names
        elif statement.startswith(("membar.", "fence.")):
            yield "__atomic_thread_fence(__ATOMIC_SEQ_CST);"
        elif statement and not statement.startswith("griddepcontrol."):
            match = re.fullmatch(r"(?:@(!?)(\S+) )?(\S+) ?(.*)", statement)
            assert match
            negation, guard, opcode, rest = match.groups("")
            operands = re.findall(r"\{.*?\}|[^, ]+", rest)
            used = set(re.findall(r"(?<![\w.])[$%A-Za-z_][\w.]*", f"{guard} {rest}"))
            code = _instruction(opcode, operands) if used <= known else None
            if not code:
                raise ir.Unsupported(f"the PTX instruction `{statement}`")
            yield f"if ({negation}({_operand(guard)} & 1)) {{ {code} }}" if guard else code


@handles("tt.elementwise_inline_asm")
def _inline_assembly(emitter: Emitter, op: ir.Op) -> None:
    out, pack = emitter.out, op.attributes["packed_element"]
    constraints = [c for c in op.attributes["constraints"].split(",") if not c.startswith("~")]
    results = emitter.declare(op.results)
    size = op.results[0].type.size if results else 1
    if size % pack:
        raise ir.Unsupported(f"PTX that takes {pack} elements at once from a block of {size}")
    with out.each(size, pack) as i:
        # Neighbours share a register, as far as 32 bits go.
        registers = []
        for held in results + emitter.all_held(op.operands):
            width = 8 * elements.size_bytes(held.element)
            items, share = block_ops.packs([held], i, pack), max(32 // width, 1)
            registers += [(held, width, items[k : k + share]) for k in range(0, pack, share)]
        if len(registers) != len(constraints):
            raise ir.Unsupported(f"PTX whose constraints, {constraints}, do not fit its operands")
        stores = []
        for number, (held, width, items) in enumerate(registers):
            name, is_result = _operand(f"${number}"), held in results
            bits = _packed([elements.bits_of(held.element, item) for item in items], width)
            out.line(f"uint64_t {name} = {0 if is_result else bits};")
            for k, item in enumerate(items if is_result else []):
                part = f"{name} >> {k * width}" + " & 1" * (held.element == "i1")
                stores.append(f"{item} = {elements.from_bits(held.element, part)};")
        for line in [*_statements(op.attributes["asm_string"], len(registers)), *stores]:
            out.line(line)
