"""`torch.cuda.jiterator`. The user's function is plain C++, so the host's compiler builds it."""

import ctypes
import functools
import hashlib
import os
import platform
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ferrule.torch import build, slot

# The type in which each dtype is computed. As on CUDA, half precision is widened first.
_TYPES = {
    "bool": "bool",
    "uint8": "uint8_t",
    "int8": "int8_t",
    "int16": "int16_t",
    "int32": "int32_t",
    "int64": "int64_t",
    "float32": "float",
    "float64": "double",
    "complex64": "std::complex<float>",
    "complex128": "std::complex<double>",
}
_WIDENED = {"float16": "float32", "bfloat16": "float32", "complex32": "complex64"}
_STORED = {"float16": "c10::Half", "bfloat16": "c10::BFloat16", "complex32": "ferrule_complex32"}

# What device code may use without declaring it.
_PRELUDE = """\
#include <assert.h>
#include <math.h>
#include <stdint.h>
#define __device__
#define __host__
#define __forceinline__ inline
#define POS_INFINITY INFINITY
#define NEG_INFINITY (-INFINITY)
template <typename A, typename B> auto min(A a, B b) { return b < a || a != a ? b : a; }
template <typename A, typename B> auto max(A a, B b) { return a < b || a != a ? b : a; }
template <typename T> auto rsqrt(T x) { return 1 / sqrt(x); }
template <typename T> T ferrule_value(T x) { return x; }
"""
# Only a function that meets half precision waits for PyTorch's headers.
_HALVES = """\
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#include <complex>
struct ferrule_complex32 {
  ferrule_complex32(float real) : real(real), imag(0) {}
  template <typename T> ferrule_complex32(std::complex<T> z) : real(z.real()), imag(z.imag()) {}
  c10::Half real, imag;
};
inline float ferrule_value(c10::Half x) { return x; }
inline float ferrule_value(c10::BFloat16 x) { return x; }
inline std::complex<float> ferrule_value(ferrule_complex32 z) { return {z.real, z.imag}; }
"""


def _name_of(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _source(
    code: str, name: str, call: Sequence[str], dtypes: Sequence[str], output_count: int
) -> str:
    """`call` holds the scalar arguments, and `dtypes` are the outputs' and then the inputs'. No
    outputs stand for one that is returned by value.

    The entry's `sizes` are the element count, the rank, the shape and each operand's strides."""
    stored = [_STORED.get(each) or _TYPES[each] for each in dtypes]
    count, kind = output_count or 1, _TYPES[_WIDENED.get(dtypes[0], dtypes[0])]
    places = [f"(({each} *)buffers[{i}])[at[{i}]]" for i, each in enumerate(stored)]
    inputs = [f"ferrule_value({stored[0]}(ferrule_value({place})))" for place in places[count:]]
    outputs = [f"results[{i}]" for i in range(count)]
    step = f"::{name}<ferrule_t>({', '.join([*inputs, *call, *outputs[:output_count]])})"
    stores = "".join(f"{places[i]} = {stored[0]}({outputs[i]}); " for i in range(count))
    headers = "#include <complex>\n" if "complex" in "".join(dtypes) + code else ""
    headers += _HALVES if _STORED.keys() & dtypes else ""
    return f"""{headers}{_PRELUDE}#line 1 "jiterator"
{code}
using ferrule_t = {kind};
extern "C" void ferrule_entry(void *const *buffers, const int64_t *sizes, const double *reals) {{
  const int64_t rank = sizes[1], *shape = sizes + 2, *strides = shape + rank;
  const int64_t *integers = strides + rank * {len(dtypes)};
  int64_t at[{len(dtypes)}] = {{}}, index[64] = {{}};
  for (int64_t left = sizes[0]; left; left--) {{
    ferrule_t results[{count}] = {{}};
    {"" if output_count else "results[0] = "}{step};
    {stores}
    for (int64_t dim = rank; dim--;) {{
      const int64_t steps = ++index[dim] < shape[dim] ? 1 : 1 - shape[dim];
      for (int i = 0; i < {len(dtypes)}; i++) at[i] += steps * strides[i * rank + dim];
      if (steps == 1) break;
      index[dim] = 0;
    }}
  }}
}}
"""


@functools.cache
def _compile(source: str) -> int | None:
    """The address of the source's entry point."""
    digest = hashlib.sha256((platform.machine() + source).encode()).hexdigest()[:32]
    library = build.cache_folder() / "jiterator" / f"{digest}.so"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=library.parent) as work:
            draft = Path(work, library.name)
            flags = ["-std=c++20", "-O2", "-w", "-fwrapv", "-DNDEBUG", "-fPIC", "-shared"]
            flags.append(f"-I{Path(torch.__file__).parent / 'include'}")
            done = subprocess.run(
                [*build.find_compiler(), *flags, "-x", "c++", "-", "-o", str(draft)],
                input=source.encode(),
                capture_output=True,
                env={**os.environ, "FERRULE_INHERIT": "0"},
            )
            if done.returncode:
                raise RuntimeError(
                    "Ferrule could not compile the jiterator function for the host, which lacks "
                    f"CUDA's intrinsics:\n{done.stderr.decode(errors='replace')[:4000]}"
                )
            draft.replace(library)
    return ctypes.cast(ctypes.CDLL(str(library)).ferrule_entry, ctypes.c_void_p).value


def _common_dtype(tensors: Sequence[Any]) -> Any:
    """As in any op, a tensor without dimensions counts only if it is of a higher category."""
    groups = (
        [t.dtype for t in tensors if bool(t.dim()) == is_dimensioned] for is_dimensioned in (1, 0)
    )
    samples = [
        torch.empty(shape, dtype=functools.reduce(torch.promote_types, dtypes), device="meta")
        for shape, dtypes in zip(((1,), ()), groups, strict=True)
        if dtypes
    ]
    return torch.result_type(samples[0], samples[-1])


def _launch(
    code: str,
    name: str,
    returns_by_reference: bool,
    output_count: int,
    tensors: Sequence[Any],
    scalars: Mapping[str, Any],
) -> Any:
    from ferrule.compat.torch.inductor import calls

    if not tensors or not all(isinstance(tensor, torch.Tensor) for tensor in tensors):
        raise RuntimeError("a jiterator function takes tensors, and numbers by keyword")
    if len({tensor.device for tensor in tensors}) > 1 or not slot.holds(tensors[0]):
        places = ", ".join(str(tensor.device) for tensor in tensors)
        raise RuntimeError(f"Expected all tensors to be on one {slot.TITLE} device, not {places}")
    dtype = _common_dtype(tensors)
    for each in (dtype, *(tensor.dtype for tensor in tensors)):
        if _name_of(each) not in _TYPES | _STORED:
            raise NotImplementedError(f"jiterator is not implemented for {each}")

    inputs = torch.broadcast_tensors(*(t.detach().resolve_conj().resolve_neg() for t in tensors))
    outputs = [torch.empty_like(inputs[0], dtype=dtype) for _ in range(output_count)]
    operands = [*outputs, *inputs]
    integers: list[int] = []
    call = []
    reals: list[float] = []
    for value in scalars.values():
        number = value.item() if hasattr(value, "item") else value
        if isinstance(number, complex):
            call.append(f"ferrule_t(reals[{len(reals)}], reals[{len(reals) + 1}])")
            reals += [number.real, number.imag]
        elif isinstance(number, int):
            call.append(f"integers[{len(integers)}]")
            integers.append(int(number))
        else:
            call.append(f"reals[{len(reals)}]")
            reals.append(float(number))
    by_reference = output_count if returns_by_reference else 0
    dtypes = [_name_of(each.dtype) for each in operands]
    entry = _compile(_source(code, name, call, dtypes, by_reference))
    strides = [stride for each in operands for stride in each.stride()]
    sizes = [inputs[0].numel(), inputs[0].dim(), *inputs[0].shape, *strides, *integers]
    calls.launch_entry(outputs, inputs, sizes, reals, entry)
    return outputs[0] if output_count == 1 else tuple(outputs)


BINDINGS = {"_cuda_jiterator_compile_and_launch_kernel": _launch}
