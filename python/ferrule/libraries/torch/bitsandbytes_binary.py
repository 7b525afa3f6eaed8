"""The C functions of bitsandbytes' CUDA binary. Each turns its pointers into tensors, and launches
a kernel on the current stream."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from ferrule.compat.torch.pointers import tensor_at
from ferrule.libraries.torch import bitsandbytes_kernels as kernels
from ferrule.torch.refusals import TRY_DRY, refusal

Pointer = int | None
Entry = TypeVar("Entry", bound=Callable[..., object])

_DTYPES = {
    "fp32": torch.float32,
    "32": torch.float32,
    "fp16": torch.float16,
    "16": torch.float16,
    "bf16": torch.bfloat16,
    "uint8": torch.uint8,
}
_DTYPE = f"(?P<dtype>{'|'.join(_DTYPES)})"
_OPTIMIZER = "(?P<name>adam|ademamix|momentum|rmsprop|adagrad|lion)"

_entries: dict[str, Callable[..., object]] = {}
# The host's memory stands for managed memory, which takes none of PyTorch's and is never freed.
_managed: dict[int, Any] = {}


def _entry(pattern: str) -> Callable[[Entry], Entry]:
    """The pattern matches the C names, and its groups become the function's first arguments."""

    def add(function: Entry) -> Entry:
        _entries[pattern] = function
        return function

    return add


class Binary:
    compiled_with_cuda = True

    def __init__(self, for_cpus: Any) -> None:
        self._for_cpus = for_cpus

    def has_avx512bf16_cpu(self) -> bool:
        """As beside a GPU, weights on the CPU keep their packing."""
        return False

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "_cpu" in name:
            return getattr(vars(self).get("_for_cpus"), name)
        function: Callable[..., object] = refusal(f"run bitsandbytes' {name}", TRY_DRY)
        parts = []
        for pattern, entry in _entries.items():
            if found := re.fullmatch(pattern, name):
                function = entry
                parts = [_DTYPES.get(part, part) for part in found.groupdict().values()]

        def call(*arguments: Any) -> object:
            return function(*parts, *(getattr(each, "value", each) for each in arguments))

        call.__name__ = name
        setattr(self, name, call)
        return call


def _at(address: Pointer, count: int, dtype: Any = torch.float32) -> Any:
    if address in _managed:
        return _managed[address][: count * dtype.itemsize].view(dtype)
    return tensor_at(address or 0, count, dtype) if address or not count else None


def _matrix(address: Pointer, rows: int, columns: int, dtype: Any) -> Any:
    return tensor_at(address or 0, rows * columns, dtype).view(rows, columns)


def _blocks(count: int, size: int) -> int:
    return -(-count // size)


def _codes(address: Pointer, count: int, kind: str | None) -> Any:
    return _at(address, _blocks(count, 2 if kind else 1), torch.uint8)


@_entry(f"cquantize_blockwise_{_DTYPE}(?:_(?P<kind>fp4|nf4))?")
def _quantize(
    dtype: Any,
    kind: str | None,
    table: Pointer,
    values: Pointer,
    absmax: Pointer,
    out: Pointer,
    block_size: int,
    count: int,
) -> None:
    kernels.bitsandbytes_quantize(
        _at(values, count, dtype),
        _codes(out, count, kind),
        _at(absmax, _blocks(count, block_size)),
        _at(table, 256),
        kind,
        block_size,
    )


@_entry(f"cdequantize_blockwise_{_DTYPE}(?:_(?P<kind>fp4|nf4))?(?:_i64)?")
def _dequantize(
    dtype: Any,
    kind: str | None,
    table: Pointer,
    codes: Pointer,
    absmax: Pointer,
    out: Pointer,
    block_size: int,
    count: int,
    stream: Pointer,
) -> None:
    kernels.bitsandbytes_dequantize(
        _at(out, count, dtype),
        _codes(codes, count, kind),
        _at(absmax, _blocks(count, block_size)),
        _at(table, 256),
        kind,
        block_size,
    )


@_entry(f"cgemm_4bit_{_DTYPE}")
def _multiply_4bit(
    dtype: Any,
    inputs: Pointer,
    weights: Pointer,
    absmax: Pointer,
    absmax_codes: Pointer,
    absmax_table: Pointer,
    absmax_offset: Pointer,
    out: Pointer,
    bias: Pointer,
    rows: int,
    columns: int,
    depth: int,
    block_size: int,
    kind_number: int,
    stream: Pointer,
) -> None:
    blocks = _blocks(columns * depth, block_size)
    kernels.bitsandbytes_linear_4bit(
        _matrix(out, rows, columns, dtype),
        _matrix(inputs, rows, depth, dtype),
        _codes(weights, columns * depth, "4bit"),
        _at(absmax, _blocks(blocks, kernels.BLOCK_SIZE) if absmax_codes else blocks),
        _at(absmax_codes, blocks, torch.uint8),
        _at(absmax_table, 256),
        _at(absmax_offset, 1),
        _at(bias, columns, dtype),
        "fp4" if kind_number == 1 else "nf4",
        block_size,
    )


@_entry(f"cgemm_4bit_inference_naive_{_DTYPE}")
def _multiply_vector_4bit(
    dtype: Any,
    columns: int,
    rows: int,
    depth: int,
    inputs: Pointer,
    weights: Pointer,
    absmax: Pointer,
    table: Pointer,
    out: Pointer,
    lda: int,
    ldb: int,
    ldc: int,
    block_size: int,
    stream: Pointer,
) -> None:
    kernels.bitsandbytes_gemv_4bit(
        _matrix(out, rows, columns, dtype),
        _matrix(inputs, rows, depth, dtype),
        _codes(weights, columns * depth, "4bit"),
        _at(absmax, _blocks(columns * depth, block_size)),
        _at(table, 16),
        block_size,
    )


@_entry("cint8_vector_quant")
def _quantize_rows(
    values: Pointer,
    out: Pointer,
    absmax: Pointer,
    threshold: float,
    rows: int,
    columns: int,
    stream: Pointer,
) -> None:
    kernels.bitsandbytes_quantize_rows(
        _matrix(values, rows, columns, torch.float16),
        _matrix(out, rows, columns, torch.int8),
        _at(absmax, rows),
        threshold,
    )


@_entry("cigemmlt_32")
def _multiply_int8(
    context: Pointer,
    depth: int,
    rows: int,
    columns: int,
    weights: Pointer,
    inputs: Pointer,
    out: Pointer,
    row_scale: Pointer,
    lda: int,
    ldb: int,
    ldc: int,
    stream: Pointer,
) -> int:
    kernels.bitsandbytes_linear_int8(
        _matrix(out, rows, columns, torch.int32),
        _matrix(inputs, rows, depth, torch.int8),
        _matrix(weights, columns, depth, torch.int8),
    )
    return 0


@_entry("cdequant_mm_int32_fp16")
def _dequantize_product(
    product: Pointer,
    row_absmax: Pointer,
    column_absmax: Pointer,
    out: Pointer,
    bias: Pointer,
    rows: int,
    columns: int,
    stream: Pointer,
) -> None:
    kernels.bitsandbytes_dequantize_product(
        _matrix(out, rows, columns, torch.float16),
        _matrix(product, rows, columns, torch.int32),
        _at(row_absmax, rows),
        _at(column_absmax, columns),
        _at(bias, columns, torch.float16),
    )


def _first_states(name: str) -> int:
    return 2 if name == "ademamix" else 1


@_entry(f"c{_OPTIMIZER}32bit_grad_{_DTYPE}")
def _update_32bit(
    name: str,
    dtype: Any,
    grad: Pointer,
    param: Pointer,
    state1: Pointer,
    state2: Pointer,
    update_norm: Pointer,
    *numbers: Any,
) -> None:
    *reals, step, lr, grad_scale, skips_zeros, count = numbers
    kernels.bitsandbytes_update_32bit(
        name,
        _at(grad, count, dtype),
        _at(param, count, dtype),
        _at(state1, count * _first_states(name)),
        _at(state2, count),
        _at(update_norm, 1),
        *reals,
        step,
        lr,
        grad_scale,
        skips_zeros,
    )


@_entry(f"c{_OPTIMIZER}_8bit_blockwise_grad_{_DTYPE}")
def _update_8bit(
    name: str,
    dtype: Any,
    param: Pointer,
    grad: Pointer,
    state1: Pointer,
    state2: Pointer,
    *rest: Any,
) -> None:
    *numbers, table1, table2, absmax1, absmax2, decay, grad_scale, skips_zeros, count = rest
    blocks = _blocks(count, kernels.BLOCK_SIZE)
    kernels.bitsandbytes_update_8bit(
        name,
        _at(grad, count, dtype),
        _at(param, count, dtype),
        _at(state1, count * _first_states(name), torch.uint8),
        _at(state2, count, torch.uint8),
        _at(table1, 256),
        _at(table2, 256),
        _at(absmax1, blocks * _first_states(name)),
        _at(absmax2, blocks),
        *numbers,
        decay,
        grad_scale,
        skips_zeros,
    )


@_entry("cget_managed_ptr")
def _allocate_managed(size_bytes: int) -> int:
    memory = torch.empty(size_bytes, dtype=torch.uint8, device="cpu")
    _managed[memory.data_ptr()] = memory
    return int(memory.data_ptr())


@_entry("cprefetch")
def _prefetch(address: Pointer, size_bytes: int, device: int) -> None:
    """A hint, and the memory has nowhere to go."""


@_entry(f"cfill_{_DTYPE}")
def _fill(dtype: Any, out: Pointer, unused: Pointer, value: float, count: int) -> None:
    _at(out, count, dtype).fill_(value)


@_entry("c_mul_fp32")
def _multiply(out: Pointer, factors: Pointer, unused: float, count: int) -> None:
    product = _at(out, count)
    product.mul_(_at(factors, count).to(product.device))


@_entry("get_context")
def _open_cublas() -> int:
    """No kernel here reads the handle."""
    return 1
