"""How C holds each type of element, and converts between them."""

import math

from ferrule.triton.ir import Unsupported

# Floats that are held as bits: their size in bytes, and how they become a `float` and come back.
_NARROW = {
    "f16": (2, "fe_from_float16", "fe_to_float16"),
    "bf16": (2, "fe_from_bfloat16", "fe_to_bfloat16"),
    "f8E4M3FN": (1, "tt_from_e4m3", "tt_to_e4m3"),
    "f8E5M2": (1, "tt_from_e5m2", "tt_to_e5m2"),
}
_SIZES = {"i1": 1, "i8": 1, "i16": 2, "i32": 4, "i64": 8, "f32": 4, "f64": 8}
_SIZES |= {name: row[0] for name, row in _NARROW.items()}


def is_pointer(element: str) -> bool:
    return element.startswith("*")


def is_float(element: str) -> bool:
    return element.startswith(("f", "bf"))


def size_bytes(element: str) -> int:
    if is_pointer(element):
        return 8
    if element not in _SIZES:
        raise Unsupported(f"the type {element}")
    return _SIZES[element]


def c_type(element: str) -> str:
    return {"f32": "float", "f64": "double"}.get(element) or f"uint{8 * size_bytes(element)}_t"


def signed(element: str, value: str) -> str:
    return f"(-(int){value})" if element == "i1" else f"((int{8 * size_bytes(element)}_t){value})"


def widened(element: str, value: str) -> str:
    """Something that C can do arithmetic on."""
    return f"{_NARROW[element][1]}({value})" if element in _NARROW else value


def narrowed(element: str, value: str, is_double: bool = False, toward_zero: bool = False) -> str:
    """The element for a result of C's arithmetic."""
    if element in _NARROW:
        _, widen, narrow = _NARROW[element]
        value = f"tt_sticky_float({value})" if is_double else value
        return (
            f"TT_TOWARD_ZERO({narrow}, {widen}, {value})" if toward_zero else f"{narrow}({value})"
        )
    if element == "f32" and toward_zero:
        return f"tt_float_toward_zero({value})"
    return f"(({value}) & 1)" if element == "i1" else value


def bits_of(element: str, value: str) -> str:
    return {"f32": f"fe_bits_of({value})", "f64": f"tt_bits_of_double({value})"}.get(element, value)


def from_bits(element: str, bits: str) -> str:
    return {"f32": f"fe_float_of({bits})", "f64": f"tt_double_of({bits})"}.get(element, bits)


def saturated(value: str, width: int, is_signed: bool) -> str:
    """A float as an integer. A GPU converts to no fewer than 16 bits."""
    name = f"{'' if is_signed else 'U'}INT{max(width, 16)}"
    return (
        f"TT_SATURATE({name.lower()}_t, {f'{name}_MIN' if is_signed else 0}, {name}_MAX, {value})"
    )


def constant(element: str, text: str) -> str:
    """For a literal as MLIR prints it."""
    if not is_float(element):
        number = int({"true": "1", "false": "0"}.get(text.lower(), text), 0)
        return f"{number % (2 if element == 'i1' else 256 ** size_bytes(element))}U"
    if text.startswith("0x"):
        return from_bits(element, f"{text}U")
    value = float(text)
    assert math.isfinite(value)  # MLIR prints the others as bits.
    return narrowed(element, value.hex())
