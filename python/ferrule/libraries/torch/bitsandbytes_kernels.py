"""What bitsandbytes' CUDA kernels compute, from its own kernels for CPUs and for any device.

Tensors are flat unless they are matrices. A `kind` is "fp4" or "nf4"; without one, codes are bytes
that index a `table`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ferrule.torch.host_kernels import host_kernel

# Of an optimizer's states, and of scales that are quantized in their turn.
BLOCK_SIZE = 256

_ops = torch.ops.bitsandbytes


@functools.cache
def _plain(name: str) -> Callable[..., Any]:
    """One of its functions for any device, less the `torch.compile` that would build it anew for
    each shape."""
    from bitsandbytes.backends.default import ops

    function: Callable[..., Any] = inspect.unwrap(getattr(ops, name))
    return function


def _quantize_bytes(values: Tensor, table: Tensor, block_size: int) -> Any:
    """Its kernel for CPUs rounds to 16 bits first, which loses the table's smallest entries. The
    one for any device, which a device without its own gets, finds the nearest as CUDA's does."""
    kernel = torch.library.get_kernel(_ops.quantize_blockwise.default, "XLA")
    return kernel.call_boxed(torch.DispatchKeySet(torch.DispatchKey.CPU), values, table, block_size)


def _dequantize_bytes(codes: Tensor, absmax: Tensor, table: Tensor, block_size: int) -> Tensor:
    return _ops.dequantize_blockwise(codes, absmax, table, block_size, torch.float32)


def _dequantize_4bit(
    codes: Tensor, absmax: Tensor, kind: str, block_size: int, count: int
) -> Tensor:
    """Its kernel for CPUs takes whole blocks, of up to 1,024 values."""
    size = min(block_size, 1024)
    rows = -(-count // size)
    if count % size:
        codes = torch.nn.functional.pad(codes, (0, rows * size // 2 - len(codes)))
    if size < block_size:
        absmax = absmax.repeat_interleave(block_size // size)
    whole = _ops.dequantize_4bit(codes, absmax, size, kind, (rows, size), torch.float32)
    return whole.view(-1)[:count]


@host_kernel("codes", "absmax")
def bitsandbytes_quantize(
    values: Tensor,
    codes: Tensor,
    absmax: Tensor,
    table: Tensor | None,
    kind: str | None,
    block_size: int,
) -> None:
    if kind:
        found, scales = _ops.quantize_4bit(values, block_size, kind, torch.uint8)
    else:
        found, scales = _quantize_bytes(values, table, block_size)
    codes.copy_(found.view(-1))
    absmax.copy_(scales)


@host_kernel("out")
def bitsandbytes_dequantize(
    out: Tensor,
    codes: Tensor,
    absmax: Tensor,
    table: Tensor | None,
    kind: str | None,
    block_size: int,
) -> None:
    if kind:
        out.copy_(_dequantize_4bit(codes, absmax, kind, block_size, len(out)))
    else:
        out.copy_(_dequantize_bytes(codes, absmax, table, block_size))


def _linear_4bit(
    out: Tensor, inputs: Tensor, codes: Tensor, absmax: Tensor, kind: str, block_size: int
) -> Tensor:
    columns, depth = out.shape[1], inputs.shape[1]
    weights = _dequantize_4bit(codes, absmax, kind, block_size, columns * depth)
    return inputs.float() @ weights.to(inputs.dtype).float().view(columns, depth).T


@host_kernel("out")
def bitsandbytes_linear_4bit(
    out: Tensor,
    inputs: Tensor,
    codes: Tensor,
    absmax: Tensor,
    absmax_codes: Tensor | None,
    absmax_table: Tensor | None,
    absmax_offset: Tensor | None,
    bias: Tensor | None,
    kind: str,
    block_size: int,
) -> None:
    if absmax_codes is not None:
        absmax = _dequantize_bytes(absmax_codes, absmax, absmax_table, BLOCK_SIZE) + absmax_offset
    product = _linear_4bit(out, inputs, codes, absmax, kind, block_size)
    out.copy_(product if bias is None else product + bias)


@host_kernel("out")
def bitsandbytes_gemv_4bit(
    out: Tensor, inputs: Tensor, codes: Tensor, absmax: Tensor, table: Tensor, block_size: int
) -> None:
    kind = "nf4" if table[0] == -1 else "fp4"
    out.copy_(_linear_4bit(out, inputs, codes, absmax, kind, block_size))


@host_kernel("codes", "absmax")
def bitsandbytes_quantize_rows(
    values: Tensor, codes: Tensor, absmax: Tensor, threshold: float
) -> None:
    """Outliers become zeros here, and the caller clears the rest of their columns."""
    if threshold > 0:
        values = values.masked_fill(values.abs() >= threshold, 0)
    found, scales, _ = _ops.int8_vectorwise_quant(values.float())
    codes.copy_(found)
    absmax.copy_(scales)


@host_kernel("out")
def bitsandbytes_linear_int8(out: Tensor, inputs: Tensor, weights: Tensor) -> None:
    """float32 adds 1,024 products of bytes exactly, and far faster than integers do."""
    out.zero_()
    for left, right in zip(inputs.split(1024, 1), weights.split(1024, 1), strict=True):
        out += _ops.int8_linear_matmul(left.contiguous(), right.contiguous())


@host_kernel("out")
def bitsandbytes_dequantize_product(
    out: Tensor, product: Tensor, row_absmax: Tensor, column_absmax: Tensor, bias: Tensor | None
) -> None:
    out.copy_(_ops.int8_mm_dequant(product, row_absmax, column_absmax, out.dtype, bias))


def _update(
    name: str,
    grad: Tensor,
    param: Tensor,
    state1: Tensor,
    state2: Tensor | None,
    skipped: Tensor | None,
    *numbers: Any,
) -> None:
    """`numbers` follow `state2` as in the op `optimizer_update_32bit`."""
    from bitsandbytes.backends.default.ops import name2optimizer_id

    update_norm, max_norm, _, beta1, beta2, _, _, eps, decay, step, lr, grad_scale = numbers
    which = name2optimizer_id[name]
    if name == "ademamix":
        state1 = state1.view(2, -1)
    changed = [each for each in (param, state1, state2) if each is not None]
    before = [] if skipped is None else [each.clone() for each in changed]

    def measure() -> None:
        if max_norm > 0:
            tensors = (grad.float(), param, state1, state2, update_norm.zero_())
            settings = (beta1, beta2, eps, decay, step, lr, grad_scale)
            _plain("_optimizer_precondition_32bit")(*tensors, *settings, which)

    if name != "lion":
        measure()
    _plain("_optimizer_update_32bit")(grad.float(), param, state1, state2, *numbers, which)
    if name == "lion":
        measure()
    for now, old in zip(changed, before, strict=False):
        now.copy_(torch.where(skipped, old, now))


@host_kernel("param", "state1", "state2", "update_norm")
def bitsandbytes_update_32bit(
    name: str,
    grad: Tensor,
    param: Tensor,
    state1: Tensor,
    state2: Tensor | None,
    update_norm: Tensor | None,
    max_norm: float,
    param_norm: float,
    beta1: float,
    beta2: float,
    beta3: float,
    alpha: float,
    eps: float,
    decay: float,
    step: int,
    lr: float,
    grad_scale: float,
    skips_zeros: bool,
) -> None:
    skipped = grad == 0 if skips_zeros and name != "ademamix" else None
    norms = (update_norm, max_norm, param_norm)
    settings = (beta1, beta2, beta3, alpha, eps, decay, step, lr, grad_scale)
    _update(name, grad, param, state1, state2, skipped, *norms, *settings)


def _store_state(state: Tensor, codes: Tensor, absmax: Tensor, table: Tensor) -> None:
    """A negative value that would round to zero takes the next code down, and so keeps its sign."""
    found, scales = _quantize_bytes(state, table, BLOCK_SIZE)
    has_lost_sign = (state < 0) & (table[found.int()] == 0) & (found > 0)
    codes.copy_(found - has_lost_sign.byte())
    absmax.copy_(scales)


@host_kernel("param", "codes1", "codes2", "absmax1", "absmax2")
def bitsandbytes_update_8bit(
    name: str,
    grad: Tensor,
    param: Tensor,
    codes1: Tensor,
    codes2: Tensor | None,
    table1: Tensor,
    table2: Tensor | None,
    absmax1: Tensor,
    absmax2: Tensor | None,
    beta1: float,
    beta2: float,
    beta3: float,
    alpha: float,
    eps: float,
    step: int,
    lr: float,
    decay: float,
    grad_scale: float,
    skips_zeros: bool,
) -> None:
    rows = len(codes1) // len(param)
    stored = [
        (codes, absmax, table1)
        for codes, absmax in zip(codes1.view(rows, -1), absmax1.view(rows, -1), strict=True)
    ]
    if codes2 is not None:
        stored.append((codes2, absmax2, table2))
    states = torch.stack([_dequantize_bytes(*each, BLOCK_SIZE) for each in stored])
    # With two states, a gradient that is not finite leaves its parameter and clears its states.
    skipped = ~grad.isfinite() if codes2 is not None else grad == 0 if skips_zeros else None
    if skipped is not None and not skipped.any():
        skipped = None
    state2 = None if codes2 is None else states[rows]
    settings = (beta1, beta2, beta3, alpha, eps, decay, step, lr, grad_scale)
    _update(name, grad, param, states[:rows].view(-1), state2, skipped, None, 0, 0, *settings)
    if skipped is not None and codes2 is not None:
        states.masked_fill_(skipped, 0)
    for state, each in zip(states, stored, strict=True):
        _store_state(state, *each)
