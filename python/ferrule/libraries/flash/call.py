"""What describes a call of attention, and what FlashAttention refuses of one."""

from typing import Any, NamedTuple

import torch
from torch import Tensor


class Options(NamedTuple):
    dropout_p: float
    scale: float
    is_causal: bool
    # How many keys a query sees on each side of its diagonal, which ends at the last key.
    left: int
    right: int
    softcap: float
    slopes: Tensor | None

    def within(self, key_count: int) -> "Options":
        """With causality as a window, and -1 for a side that reaches every key."""
        left, right = [-1 if side >= key_count else side for side in (self.left, self.right)]
        return self._replace(left=max(left, -1), right=0 if self.is_causal else max(right, -1))


class Sequences(NamedTuple):
    """Queries that lie end to end. So do keys, unless `pages` lists each sequence's."""

    query_starts: Tensor
    key_starts: Tensor
    most_queries: int
    most_keys: int
    # Each sequence's number of keys, where that is not the gap between two starts.
    key_counts: Tensor | None = None
    pages: Tensor | None = None
    # How many keys at the front of each sequence's pages are padding.
    skipped_keys: Tensor | None = None

    def count_keys(self) -> Tensor:
        return self.key_starts.diff() if self.key_counts is None else self.key_counts


def require(condition: Any, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


def check_tensor(name: str, tensor: Tensor, dtype: Any, *shape: int) -> None:
    require(tensor.is_cuda, f"{name} must be on CUDA")
    require(tensor.dtype == dtype, f"{name} must have dtype {dtype}")
    if tensor.shape != shape:
        raise RuntimeError(f"{name} must have shape {shape}, not {tuple(tensor.shape)}")


def check_indices(name: str, tensor: Tensor, *shape: int) -> None:
    require(tensor.dtype == torch.int32, f"{name} must have dtype int32")
    check_tensor(name, tensor, torch.int32, *shape)
    require(tensor.stride(-1) == 1 or shape[-1] < 2, f"{name} must be contiguous")


def check_inputs(q: Tensor, k: Tensor, v: Tensor, batch: int, options: Options) -> None:
    require(q.is_cuda and k.is_cuda and v.is_cuda, "q, k and v must be on CUDA")
    require(
        torch.cuda.get_device_capability(q.device)[0] >= 8,
        "FlashAttention only supports Ampere GPUs or newer. (Ferrule supplies flash_attn where it "
        "is not installed, unless FERRULE_FLASH_ATTN=0.)",
    )
    require(
        q.dtype in (torch.float16, torch.bfloat16),
        "FlashAttention only support fp16 and bf16 data type",
    )
    require(k.dtype == q.dtype, "query and key must have the same dtype")
    require(v.dtype == q.dtype, "query and value must have the same dtype")
    require(batch > 0, "batch size must be positive")
    heads, size = q.shape[-2:]
    require(size <= 256, "FlashAttention forward only supports head dimension at most 256")
    require(
        heads % k.shape[-2] == 0,
        "Number of heads in key/value must divide number of heads in query",
    )
    check_tensor("k", k, q.dtype, *k.shape[:-1], size)
    check_tensor("v", v, q.dtype, *k.shape)
    require(options.dropout_p < 1, "the dropout probability must be below 1")
    require(
        options.softcap <= 0 or not options.dropout_p,
        "Softcapping does not support dropout for now",
    )
    if options.slopes is not None:
        require(options.slopes.dtype == torch.float32, "ALiBi slopes must have dtype fp32")
        shape = (heads,) if options.slopes.dim() == 1 else (batch, heads)
        check_tensor("alibi_slopes", options.slopes, torch.float32, *shape)


def check_pages(pages: Tensor, k: Tensor, batch: int) -> None:
    check_indices("block_table", pages, batch, pages.shape[-1])
    require(k.dim() == 4, "k must have shape (num_blocks, page_block_size, num_heads_k, head_size)")
    require(k.shape[1] % 256 == 0, "Paged KV cache block size must be divisible by 256")


def check_call(
    q: Tensor, k: Tensor, v: Tensor, sequences: Sequences | None, options: Options
) -> None:
    if sequences is None:
        require(
            q.dim() == 4 and k.dim() == 4 and q.shape[0] == k.shape[0],
            "q and k must have shape (batch_size, seqlen, num_heads, head_size)",
        )
        return check_inputs(q, k, v, q.shape[0], options)
    batch = sequences.query_starts.numel() - 1
    require(q.dim() == 3, "q must have shape (total_q, num_heads, head_size)")
    if sequences.pages is None:
        require(k.dim() == 3, "k must have shape (total_k, num_heads_k, head_size)")
    else:
        check_pages(sequences.pages, k, batch)
    check_inputs(q, k, v, batch, options)
    check_indices("cu_seqlens_q", sequences.query_starts, batch + 1)
    check_indices("cu_seqlens_k", sequences.key_starts, batch + 1)
    if sequences.key_counts is not None:
        check_indices("seqused_k", sequences.key_counts, batch)
