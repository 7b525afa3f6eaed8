"""`npu_fusion_attention`, and the backward op that ring attention calls by itself."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from ferrule.libraries.ascend import attention_kernel as kernel
from ferrule.libraries.ascend.attention_kernel import UNLIMITED
from ferrule.libraries.ascend.registry import operator, refuse, require

# Ascend repeats each of the softmax's statistics to fill 32 bytes.
_REPEATS = 8
_COMPRESSED_PREFIX = 6


class _Options(NamedTuple):
    heads: int
    layout: str
    mask: Tensor | None
    scale: float
    keep_prob: float
    before: int
    after: int
    prefix: list[int] | None
    query_ends: list[int] | None
    key_ends: list[int] | None
    mode: int

    def sight(self, q: Tensor, k: Tensor, items: slice) -> kernel.Sight:
        rows, columns = q.shape[1], k.shape[1]
        if self.mode != _COMPRESSED_PREFIX or self.mask is None:
            return kernel.read_sight(self.mask, self.mode, self.before, self.after, rows, columns)
        lengths = (self.prefix or [])[items]
        require(len(lengths) == len(q), "sparse_mode=6 needs a prefix for each sequence")
        ahead = kernel.Sight(high=columns - rows).as_mask(rows, columns, q.device)
        column = torch.arange(columns, device=q.device)
        return kernel.Sight(hidden=torch.stack([ahead & (column >= n) for n in lengths])[:, None])


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    pse: Tensor | None,
    options: _Options,
    known: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    require(0 < options.keep_prob <= 1, f"keep_prob must lie in (0, 1], not {options.keep_prob}")
    layout, scale, dropout_p = options.layout, options.scale, 1 - options.keep_prob
    q = kernel.read_query(query, layout, options.heads)
    k, v = kernel.read_keys(key, value, layout, q.shape[-1])
    if known:
        known = kernel.from_layout(known[0], layout, v.shape[-1]), known[1]
    if pse is not None and (layout == "TND" or pse.dim() != 4 or 1 < pse.shape[2] < q.shape[1]):
        refuse("npu_fusion_attention with a packed or compressed pse")
    if layout != "TND":
        bias, sight = None if pse is None else pse * scale, options.sight(q, k, slice(None))
        out, logsumexp = kernel.attend(q, k, v, scale, sight, bias, dropout_p, known)
        return kernel.to_layout(out, layout), logsumexp

    by_query = [
        kernel.split_packed(x, options.query_ends, "actual_seq_qlen") for x in (q, *(known or ()))
    ]
    by_key = [kernel.split_packed(x, options.key_ends, "actual_seq_kvlen") for x in (k, v)]
    require(
        len(by_query[0]) == len(by_key[0]), "actual_seq_qlen and actual_seq_kvlen differ in length"
    )
    results = []
    for i, (keys, values, queries, *own) in enumerate(zip(*by_key, *by_query, strict=True)):
        sight = options.sight(queries, keys, slice(i, i + 1))
        given = (own[0], own[1]) if own else None
        results.append(kernel.attend(queries, keys, values, scale, sight, None, dropout_p, given))
    out, logsumexp = (kernel.join(list(each), q.shape[1]) for each in zip(*results, strict=True))
    return kernel.to_layout(out, layout), logsumexp


def _stored_order(logsumexp: Tensor, options: _Options, softmax_layout: str) -> Tensor:
    """Packed statistics are shaped [T, N], but unless TND is asked for, each sequence's lie head
    after head."""
    if options.layout != "TND":
        return logsumexp.mT
    if softmax_layout == "TND":
        return logsumexp[0]
    pieces = kernel.split_packed(logsumexp, options.query_ends, "actual_seq_qlen")
    return kernel.join([each.mT.reshape(each.shape) for each in pieces], logsumexp.shape[1])[0]


def _from_stored_order(stored: Tensor, options: _Options, softmax_layout: str) -> Tensor:
    if options.layout != "TND":
        return stored.mT
    if softmax_layout == "TND":
        return stored[None]
    pieces = kernel.split_packed(stored[None], options.query_ends, "actual_seq_qlen")
    return kernel.join([x.reshape(x.mT.shape).mT for x in pieces], len(stored))


@operator(refuses="sink, dropout_mask, int seed=0, int offset=0")
def npu_fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = UNLIMITED,
    next_tockens: int = UNLIMITED,
    inner_precise: int = 0,
    prefix: list[int] | None = None,
    actual_seq_qlen: list[int] | None = None,
    actual_seq_kvlen: list[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
) -> tuple[Tensor, Tensor, Tensor, Tensor, int, int, int]:
    """The softmax's maximum is returned as the logsumexp, and its sum as 1. Whatever merges them
    uses `maximum + log(sum)`, which is the same."""
    require(padding_mask is None, "npu_fusion_attention does not support padding_mask")
    sparsity = (pre_tockens, next_tockens, prefix, actual_seq_qlen, actual_seq_kvlen, sparse_mode)
    options = _Options(head_num, input_layout.upper(), atten_mask, scale, keep_prob, *sparsity)
    out, logsumexp = _attend(query, key, value, pse, options)
    stored = _stored_order(logsumexp, options, softmax_layout).clamp(
        min=torch.finfo(torch.float).min
    )
    maximum = stored[..., None].expand(*stored.shape, _REPEATS).contiguous()
    return out, maximum, torch.ones_like(maximum), query.new_empty(0), 0, 0, 0


@operator(refuses="padding_mask, sink")
def npu_fusion_attention_grad(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dy: Tensor,
    head_num: int,
    input_layout: str,
    *,
    pse: Tensor | None = None,
    atten_mask: Tensor | None = None,
    softmax_max: Tensor | None = None,
    softmax_sum: Tensor | None = None,
    softmax_in: Tensor | None = None,
    attention_in: Tensor | None = None,
    scale_value: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = UNLIMITED,
    next_tockens: int = UNLIMITED,
    inner_precise: int = 0,
    seed: int = 0,
    offset: int = 0,
    numels: int = 0,
    prefix: list[int] | None = None,
    actual_seq_qlen: list[int] | None = None,
    actual_seq_kvlen: list[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    if keep_prob != 1:
        refuse("npu_fusion_attention_grad with dropout")
    if softmax_max is None or softmax_sum is None or attention_in is None:
        raise RuntimeError("npu_fusion_attention_grad needs softmax_max, softmax_sum, attention_in")
    sparsity = (pre_tockens, next_tockens, prefix, actual_seq_qlen, actual_seq_kvlen, sparse_mode)
    options = _Options(head_num, input_layout.upper(), atten_mask, scale_value, 1.0, *sparsity)
    stored = softmax_max[..., 0] + softmax_sum[..., 0].log()
    known = attention_in.detach(), _from_stored_order(stored.detach(), options, softmax_layout)
    inputs = [x.detach().requires_grad_() for x in (query, key, value, pse) if x is not None]
    with torch.enable_grad():
        bias = None if pse is None else inputs[3]
        out, _ = _attend(inputs[0], inputs[1], inputs[2], bias, options, known)
    grads = torch.autograd.grad(out, inputs, dy)
    grad_pse = query.new_empty(0) if pse is None else grads[3]
    return grads[0], grads[1], grads[2], grad_pse, query.new_empty(0)
