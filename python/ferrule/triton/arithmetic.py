"""The C for one element of each elementwise op."""

from ferrule.triton import elements, libdevice
from ferrule.triton.ir import Op, Unsupported

# In these formulas {0} is the first operand, {s0} that as a signed integer, {width} its bits, and
# {f} the ending of a function of C's library.
_FORMULAS = {
    "arith.addi": "{0} + {1}",
    "arith.subi": "{0} - {1}",
    "arith.muli": "{0} * {1}",
    "arith.divsi": "TT_DIVIDE({s0}, {s1})",
    "arith.divui": "TT_DIVIDE_UNSIGNED({0}, {1})",
    "arith.remsi": "TT_REMAINDER({s0}, {s1})",
    "arith.remui": "TT_REMAINDER_UNSIGNED({0}, {1})",
    "arith.andi": "{0} & {1}",
    "arith.ori": "{0} | {1}",
    "arith.xori": "{0} ^ {1}",
    "arith.shli": "{1} < {width} ? {0} << {1} : 0",
    "arith.shrui": "{1} < {width} ? {0} >> {1} : 0",
    "arith.shrsi": "{s0} >> ({1} < {width} ? {1} : {width} - 1)",
    "arith.minsi": "{s0} < {s1} ? {0} : {1}",
    "arith.maxsi": "{s0} > {s1} ? {0} : {1}",
    "arith.minui": "{0} < {1} ? {0} : {1}",
    "arith.maxui": "{0} > {1} ? {0} : {1}",
    "arith.extsi": "{s0}",
    "arith.extui": "{0}",
    "arith.trunci": "{0}",
    "math.absi": "{s0} < 0 ? -{0} : {0}",
    "arith.addf": "{0} + {1}",
    "arith.subf": "{0} - {1}",
    "arith.mulf": "{0} * {1}",
    "arith.divf": "{0} / {1}",
    "arith.remf": "fmod{f}({0}, {1})",
    "arith.negf": "-{0}",
    "arith.minnumf": "TT_MIN_NUMBER({0}, {1})",
    "arith.maxnumf": "TT_MAX_NUMBER({0}, {1})",
    "arith.minimumf": "TT_MINIMUM({0}, {1})",
    "arith.maximumf": "TT_MAXIMUM({0}, {1})",
    "math.absf": "fabs{f}({0})",
    "math.fma": "fma{f}({0}, {1}, {2})",
    "math.rsqrt": "1 / sqrt{f}({0})",
    "tt.precise_sqrt": "sqrt{f}({0})",
    "tt.precise_divf": "{0} / {1}",
    "tt.approx_divf": "{0} / {1}",
}
_FUNCTIONS = {"exp", "exp2", "log", "log2", "sin", "cos", "sqrt", "erf", "floor", "ceil", "tanh"}

# In the order of MLIR's predicates.
_INTEGER_TESTS = [
    *("{0} == {1}", "{0} != {1}"),
    *("{s0} < {s1}", "{s0} <= {s1}", "{s0} > {s1}", "{s0} >= {s1}"),
    *("{0} < {1}", "{0} <= {1}", "{0} > {1}", "{0} >= {1}"),
]
_ORDERED_TESTS = [
    *("0", "{0} == {1}", "{0} > {1}", "{0} >= {1}", "{0} < {1}", "{0} <= {1}"),
    *("({0} < {1}) | ({0} > {1})", "({0} == {0}) & ({1} == {1})"),
]
_FLOAT_TESTS = _ORDERED_TESTS + [f"!({_ORDERED_TESTS[i]})" for i in (6, 5, 4, 3, 2, 1, 7, 0)]


def _formula(op: Op) -> str:
    element = op.operands[0].type.element
    if op.name in _FORMULAS:
        return _FORMULAS[op.name]
    if op.name.removeprefix("math.") in _FUNCTIONS:
        return libdevice.function(op.name.removeprefix("math."), element == "f64") + "({0})"
    if op.name in ("arith.cmpi", "arith.cmpf"):
        tests = _INTEGER_TESTS if op.name == "arith.cmpi" else _FLOAT_TESTS
        return tests[int(op.attributes["predicate"])]
    if op.name == "tt.mulhiui":
        return f"({'__uint128_t' if element == 'i64' else 'uint64_t'}){{0}} * {{1}} >> {{width}}"
    if op.name == "tt.clampf":
        if op.attributes["propagateNan"]:
            return "TT_MINIMUM(TT_MAXIMUM({0}, {1}), {2})"
        return "TT_MIN_NUMBER(TT_MAX_NUMBER({0}, {1}), {2})"
    if op.name == "tt.extern_elementwise":
        return libdevice.formula(op.attributes["symbol"])
    raise Unsupported(f"the op {op.name}")


def _conversion(op: Op, value: str) -> str | None:
    source, target = op.operands[0].type.element, op.results[0].type.element
    if op.name in ("arith.bitcast", "tt.bitcast", "tt.int_to_ptr", "tt.ptr_to_int"):
        return elements.from_bits(target, elements.bits_of(source, value))
    if op.name in ("arith.extf", "arith.truncf", "tt.fp_to_fp"):
        toward_zero = op.attributes.get("rounding") == 0
        value = elements.widened(source, value)
        return elements.narrowed(target, value, source == "f64", toward_zero)
    if op.name in ("arith.sitofp", "arith.uitofp"):
        value = elements.signed(source, value) if op.name == "arith.sitofp" else value
        return elements.narrowed(target, value, is_double=elements.size_bytes(source) > 2)
    if op.name in ("arith.fptosi", "arith.fptoui"):
        value, width = elements.widened(source, value), 8 * elements.size_bytes(target)
        return elements.narrowed(target, elements.saturated(value, width, op.name[-2] == "s"))
    return None


def expression(op: Op, operands: list[str]) -> str:
    """The operands are names, or elements of arrays."""
    kinds = [operand.type.element for operand in op.operands]
    if op.name == "arith.select":
        return "{} ? {} : {}".format(*operands)
    if op.name == "tt.addptr":
        offset = elements.signed(kinds[1], operands[1])
        return f"{operands[0]} + (uint64_t){offset} * {elements.size_bytes(kinds[0][1:])}"
    if converted := _conversion(op, operands[0]):
        return converted
    pairs = list(zip(kinds, operands, strict=True))
    text = _formula(op).format(
        *(elements.widened(*pair) for pair in pairs),
        **{f"s{i}": elements.signed(*pair) for i, pair in enumerate(pairs)},
        width=1 if kinds[0] == "i1" else 8 * elements.size_bytes(kinds[0]),
        f="" if kinds[0] == "f64" else "f",
    )
    return text if ".cmp" in op.name else elements.narrowed(op.results[0].type.element, text)
