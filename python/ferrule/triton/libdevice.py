"""The C for each function of NVIDIA's libdevice, as a formula of arithmetic.py's."""

import re

from ferrule.triton import elements
from ferrule.triton.ir import Unsupported

# Those whose loops can be vectorised.
_OWN_FLOAT_FUNCTIONS = {
    "exp": "exp_float",
    "exp2": "tt_exp2_float",
    "expm1": "expm1_float",
    "tanh": "tanh_float",
    "erf": "erf_float",
}
# What C's library has under the same name, by its number of arguments.
_SHARED = {
    1: "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp10 exp2 expm1 fabs "
    "floor ilogb j0 j1 lgamma llrint llround log log10 log1p log2 logb nearbyint rint round sin "
    "sinh sqrt tan tanh tgamma trunc y0 y1",
    2: "atan2 copysign fdim fmod hypot jn ldexp nextafter pow remainder scalbn yn",
    3: "fma",
}
_ARITY = {name: count for count, names in _SHARED.items() for name in names.split()}
# These serve floats too, under the name with an "f".
_REAL = {
    "rsqrt": "1 / sqrt{f}({0})",
    "rcbrt": "1 / cbrt({0})",
    "rhypot": "1 / hypot({0}, {1})",
    "norm3d": "hypot(hypot({0}, {1}), {2})",
    "rnorm3d": "1 / hypot(hypot({0}, {1}), {2})",
    "norm4d": "hypot(hypot({0}, {1}), hypot({2}, {3}))",
    "rnorm4d": "1 / hypot(hypot({0}, {1}), hypot({2}, {3}))",
    "powi": "pow({0}, {s1})",
    "sinpi": "tt_sinpi({0})",
    "cospi": "tt_cospi({0})",
    "erfcx": "tt_erfcx({0})",
    "erfinv": "tt_erfinv({0})",
    "erfcinv": "tt_erfcinv({0})",
    "normcdf": "erfc(-M_SQRT1_2 * {0}) / 2",
    "normcdfinv": "-M_SQRT2 * tt_erfcinv(2.0 * {0})",
    "cyl_bessel_i0": "tt_bessel_i(0, {0})",
    "cyl_bessel_i1": "tt_bessel_i(1, {0})",
    "fmin": "TT_MIN_NUMBER({0}, {1})",
    "fmax": "TT_MAX_NUMBER({0}, {1})",
    "fdivide": "{0} / {1}",
    "saturate": "TT_MIN_NUMBER(TT_MAX_NUMBER({0}, 0), 1)",
}
_OTHER = {
    **dict.fromkeys(("abs", "llabs"), "{s0} < 0 ? -{0} : {0}"),
    **dict.fromkeys(("brev", "brevll"), "tt_reverse_bits({0}, {width})"),
    **dict.fromkeys(("clz", "clzll"), "{0} ? __builtin_clzll({0}) + {width} - 64 : {width}"),
    **dict.fromkeys(("ffs", "ffsll"), "__builtin_ffsll({0})"),
    **dict.fromkeys(("popc", "popcll"), "__builtin_popcountll({0})"),
    **dict.fromkeys(("mulhi", "mul64hi"), "(__int128_t){s0} * {s1} >> {width}"),
    **dict.fromkeys(("umulhi", "umul64hi"), "(__uint128_t){0} * {1} >> {width}"),
    **dict.fromkeys(("finitef", "isfinited"), "!!isfinite({0})"),
    **dict.fromkeys(("isinff", "isinfd"), "!!isinf({0})"),
    **dict.fromkeys(("isnanf", "isnand"), "{0} != {0}"),
    **dict.fromkeys(("signbitf", "signbitd"), "!!signbit({0})"),
    **dict.fromkeys(("float_as_int", "float_as_uint"), "fe_bits_of({0})"),
    **dict.fromkeys(("int_as_float", "uint_as_float"), "fe_float_of({0})"),
    "double_as_longlong": "tt_bits_of_double({0})",
    "longlong_as_double": "tt_double_of({0})",
    "double2hiint": "tt_bits_of_double({0}) >> 32",
    "double2loint": "tt_bits_of_double({0})",
    "hiloint2double": "tt_double_of((uint64_t){0} << 32 | {1})",
    "byte_perm": "tt_permute_bytes({0}, {1}, {2} & 0x7777)",
    "mul24": "((int32_t)({0} << 8) >> 8) * ((int32_t)({1} << 8) >> 8)",
    "umul24": "({0} & 0xFFFFFF) * ({1} & 0xFFFFFF)",
    "hadd": "((int64_t){s0} + {s1}) >> 1",
    "rhadd": "((int64_t){s0} + {s1} + 1) >> 1",
    "uhadd": "((uint64_t){0} + {1}) >> 1",
    "urhadd": "((uint64_t){0} + {1} + 1) >> 1",
    "sad": "({s0} > {s1} ? {0} - {1} : {1} - {0}) + {2}",
    "usad": "({0} > {1} ? {0} - {1} : {1} - {0}) + {2}",
    "rcp64h": "tt_double_of(tt_bits_of_double(1 / {0}) >> 32 << 32)",
    "frsqrt_rn": "1 / sqrt({0})",
}
# Of each ending: C's mode, and the function that rounds so to a whole number.
_ROUNDINGS = {
    "rn": ("FE_TONEAREST", "rint"),
    "rz": ("FE_TOWARDZERO", "trunc"),
    "rd": ("FE_DOWNWARD", "floor"),
    "ru": ("FE_UPWARD", "ceil"),
}
_ROUNDED = {
    "add": "fresh + {1}",
    "sub": "fresh - {1}",
    "mul": "fresh * {1}",
    "div": "fresh / {1}",
    "rcp": "1 / fresh",
    "sqrt": "sqrt{f}(fresh)",
}
_INTEGERS = {"int": (32, True), "uint": (32, False), "ll": (64, True), "ull": (64, False)}


def function(name: str, is_double: bool) -> str:
    return name if is_double else _OWN_FLOAT_FUNCTIONS.get(name, name + "f")


def _rounded(stem: str, ending: str) -> str | None:
    mode, to_whole = _ROUNDINGS[ending]
    source, _, target = stem.partition("2")
    if target in _INTEGERS:
        return elements.saturated(f"{to_whole}{{f}}({{0}})", *_INTEGERS[target])
    if target:
        first = "{s0}" if source in ("int", "ll") else "{0}"
        return f"TT_ROUNDED({mode}, {target}, {first}, fresh)"
    text = "fma{f}(fresh, {1}, {2})" if stem in ("fma", "fmaf") else _ROUNDED.get(stem[1:])
    if text and ending == "rn":
        # Volatile, since the point of these is that they are never fused.
        return "(volatile __typeof__({0})){{" + text.replace("fresh", "{0}") + "}}"
    return text and f"TT_ROUNDED({mode}, __typeof__({{0}}), {{0}}, {text})"


def formula(symbol: str) -> str:
    if match := re.fullmatch(r"__nv_(?:fast_)?(\w+)", symbol):
        name = match[1]
        if name in _OTHER:
            return _OTHER[name]
        for stem in (name, name.removesuffix("f")):
            if stem in _REAL:
                return _REAL[stem]
            if stem in _ARITY:
                arguments = ", ".join(f"{{{i}}}" for i in range(_ARITY[stem]))
                return f"{function(stem, is_double=stem == name)}({arguments})"
        stem, _, ending = name.rpartition("_")
        if ending in _ROUNDINGS and (text := _rounded(stem, ending)):
            return text
    raise Unsupported(f"the external function {symbol}")
