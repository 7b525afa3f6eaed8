"""Attention for serving: over padded or packed batches, and paged caches."""

from __future__ import annotations

import torch
from torch import Tensor

from ferrule.libraries.ascend import attention_kernel as kernel
from ferrule.libraries.ascend.attention_kernel import UNLIMITED
from ferrule.libraries.ascend.registry import operator, refuse, require

_QUANTIZED_OUTPUT = "quant_scale1, quant_scale2, quant_offset2"
_QUANTIZED_CACHE = "dequant_scale1, dequant_scale2, antiquant_scale, antiquant_offset"
_ALL_MASK = 1


def _for_each_item(lengths: list[int] | None, batch: int, most: int, name: str) -> list[int]:
    lengths = lengths or [most]
    lengths = lengths * batch if len(lengths) == 1 else lengths[:batch]
    require(
        len(lengths) == batch and all(0 <= each <= most for each in lengths),
        f"{name} must hold {batch} lengths of at most {most}, not {lengths}",
    )
    return lengths


def _trimmed(x: Tensor, lengths: list[int] | None, name: str) -> list[Tensor]:
    lengths = _for_each_item(lengths, len(x), x.shape[1], name)
    return [item[None, :length] for item, length in zip(x, lengths, strict=True)]


def _from_pages(cache: Tensor, table: Tensor, lengths: list[int] | None) -> list[Tensor]:
    require(lengths, "block_table needs the lengths of the keys")
    size = cache.shape[1]
    lengths = _for_each_item(lengths, len(table), table.shape[1] * size, "actual_seq_lengths_kv")
    return [
        cache.index_select(0, pages[: -(-length // size)]).flatten(0, 1)[None, :length]
        for pages, length in zip(table, lengths, strict=True)
    ]


def _part(x: Tensor | None, item: slice) -> Tensor | None:
    """Of a mask or a bias, whose batch may be 1 or absent."""
    return x if x is None or x.dim() == 2 or len(x) == 1 else x[item]


@operator(
    refuses=f"{_QUANTIZED_OUTPUT}, {_QUANTIZED_CACHE}, key_antiquant_scale, key_antiquant_offset, "
    "value_antiquant_scale, value_antiquant_offset, key_rope_antiquant_scale, query_padding_size, "
    "kv_padding_size, key_shared_prefix, value_shared_prefix, "
    "int[]? actual_shared_prefix_len=None, "
    "int antiquant_mode=0, int key_antiquant_mode=0, int value_antiquant_mode=0"
)
def npu_fused_infer_attention_score(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    pse_shift: Tensor | None = None,
    atten_mask: Tensor | None = None,
    actual_seq_lengths: list[int] | None = None,
    actual_seq_lengths_kv: list[int] | None = None,
    block_table: Tensor | None = None,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    num_heads: int = 1,
    scale: float = 1.0,
    pre_tokens: int = UNLIMITED,
    next_tokens: int = UNLIMITED,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 0,
    block_size: int = 0,
    softmax_lse_flag: bool = False,
) -> tuple[Tensor, Tensor]:
    layout, _, output_layout = input_layout.partition("_")
    is_packed, key_heads = "T" in layout, num_key_value_heads or num_heads
    if block_table is not None and key.dim() > 4:
        refuse("attention over a cache in the NZ format")
    key_layout = layout if block_table is None else "BSH" if key.dim() == 3 else "BNSD"

    def read_keys(x: Tensor) -> Tensor:
        x = kernel.read_query(x, key_layout, key_heads)
        if block_table is not None:
            require(x.shape[1] == block_size, f"blocks hold {x.shape[1]} keys, not {block_size}")
        return x

    def split(x: Tensor, lengths: list[int] | None, name: str) -> list[Tensor]:
        if is_packed:
            return kernel.split_packed(x, lengths, name)
        return _trimmed(x, lengths, name) if is_ragged else [x]

    def split_keys(x: Tensor) -> list[Tensor]:
        if block_table is None:
            return split(read_keys(x), actual_seq_lengths_kv, "actual_seq_lengths_kv")
        return _from_pages(read_keys(x), block_table, actual_seq_lengths_kv)

    q = kernel.read_query(query, layout, num_heads)
    if q.shape[1] == 1 and not is_packed:  # One step of decoding has neither windows nor padding.
        actual_seq_lengths = None
        if atten_mask is not None and sparse_mode in (0, _ALL_MASK):
            atten_mask = atten_mask.reshape(len(atten_mask), -1, 1, atten_mask.shape[-1])
            sparse_mode = _ALL_MASK
    elif atten_mask is not None and atten_mask.dim() == 3:
        atten_mask = atten_mask[:, None]
    is_ragged = bool(actual_seq_lengths or actual_seq_lengths_kv)
    keys, values = split_keys(key), split_keys(value)
    require((query_rope is None) == (key_rope is None), "query_rope and key_rope go together")
    if query_rope is not None and key_rope is not None:
        q = torch.cat((q, kernel.read_query(query_rope, layout, num_heads)), -1)
        keys = [torch.cat(pair, -1) for pair in zip(keys, split_keys(key_rope), strict=True)]
    queries = split(q, actual_seq_lengths, "actual_seq_lengths")
    require(len(queries) == len(keys), f"{len(queries)} sequences of queries, {len(keys)} of keys")

    results = []
    for i, (own, k, v) in enumerate(zip(queries, keys, values, strict=True)):
        item, rows, columns = slice(i, i + len(own)), own.shape[1], k.shape[1]
        mask, bias = _part(atten_mask, item), _part(pse_shift, item)
        sight = kernel.read_sight(mask, sparse_mode, pre_tokens, next_tokens, rows, columns)
        bias = None if bias is None else bias[..., :rows, :columns]
        results.append(kernel.attend(own, k, v, scale, sight, bias))
    out, logsumexp = (
        kernel.join(list(pieces), q.shape[1])
        if is_packed
        else torch.cat([kernel.join([each], q.shape[1]) for each in pieces])
        for pieces in zip(*results, strict=True)
    )
    logsumexp = kernel.to_layout(logsumexp[..., None], "TND" if is_packed else "BNSD")
    out = kernel.to_layout(out, output_layout or layout)
    return out, logsumexp if softmax_lse_flag else logsumexp.new_empty(0)


@operator(refuses=f"padding_mask, deq_scale1, deq_scale2, {_QUANTIZED_OUTPUT}")
def npu_prompt_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    atten_mask: Tensor | None = None,
    pse_shift: Tensor | None = None,
    actual_seq_lengths: list[int] | None = None,
    num_heads: int = 1,
    scale_value: float = 1.0,
    pre_tokens: int = UNLIMITED,
    next_tokens: int = 0,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    actual_seq_lengths_kv: list[int] | None = None,
    sparse_mode: int = 0,
) -> Tensor:
    return npu_fused_infer_attention_score(
        query,
        key,
        value,
        pse_shift=pse_shift,
        atten_mask=atten_mask,
        actual_seq_lengths=actual_seq_lengths,
        actual_seq_lengths_kv=actual_seq_lengths_kv,
        num_heads=num_heads,
        scale=scale_value,
        pre_tokens=pre_tokens,
        next_tokens=next_tokens,
        input_layout=input_layout,
        num_key_value_heads=num_key_value_heads,
        sparse_mode=sparse_mode,
    )[0]


@operator(refuses=f"padding_mask, kv_padding_size, {_QUANTIZED_OUTPUT}, {_QUANTIZED_CACHE}")
def npu_incre_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    atten_mask: Tensor | None = None,
    pse_shift: Tensor | None = None,
    actual_seq_lengths: list[int] | None = None,
    block_table: Tensor | None = None,
    num_heads: int = 1,
    scale_value: float = 1.0,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    block_size: int = 0,
    inner_precise: int = 1,
) -> Tensor:
    length = kernel.read_query(query, input_layout, num_heads).shape[1]
    require(length == 1, f"npu_incre_flash_attention takes 1 query a sequence, not {length}")
    return npu_fused_infer_attention_score(
        query,
        key,
        value,
        pse_shift=pse_shift,
        atten_mask=atten_mask,
        actual_seq_lengths_kv=actual_seq_lengths,
        block_table=block_table,
        num_heads=num_heads,
        scale=scale_value,
        input_layout=input_layout,
        num_key_value_heads=num_key_value_heads,
        block_size=block_size,
    )[0]


@operator(writes="key_cache, value_cache")
def _npu_reshape_and_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_indices: Tensor
) -> None:
    """A negative slot marks padding."""
    tokens = (slot_indices >= 0).nonzero()[:, 0]
    for new, cache in ((key, key_cache), (value, value_cache)):
        cache.view(-1, *new.shape[1:]).index_copy_(0, slot_indices[tokens].long(), new[tokens])


@operator(writes="out")
def _npu_paged_attention(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    block_table: Tensor,
    context_lens: Tensor,
    out: Tensor,
) -> None:
    attended = npu_incre_flash_attention(
        query[:, None],
        key_cache.flatten(2),
        value_cache.flatten(2),
        actual_seq_lengths=context_lens.tolist(),
        block_table=block_table,
        num_heads=num_heads,
        scale_value=scale_value,
        input_layout="BSND",
        num_key_value_heads=num_kv_heads,
        block_size=key_cache.shape[1],
    )
    out.copy_(attended.view_as(out))
