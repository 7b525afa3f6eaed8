"""Routing tokens to experts, and back."""

from __future__ import annotations

import torch
from torch import Tensor

from ferrule.libraries.ascend.registry import operator, refuse, require, widened


def _inverse(order: Tensor) -> Tensor:
    places = torch.arange(len(order), dtype=torch.int32, device=order.device)
    return torch.empty_like(places).scatter_(0, order.long(), places)


def _best(scores: Tensor, count: int) -> Tensor:
    """Of equal scores the first wins, which `topk` does not promise."""
    require(0 < count <= scores.shape[-1], f"cannot choose {count} of {scores.shape[-1]}")
    return scores.argsort(dim=-1, descending=True, stable=True)[..., :count]


def _rows_or_zeros(rows: Tensor, places: Tensor) -> Tensor:
    """A place outside `rows` is that of a dropped token."""
    is_dropped = (places < 0) | (places >= len(rows))
    return torch.where(is_dropped[..., None], 0, rows[places.masked_fill(is_dropped, 0)])


@operator()
def npu_moe_gating_top_k_softmax(
    x: Tensor, finished: Tensor | None = None, k: int = 1
) -> tuple[Tensor, Tensor, Tensor]:
    require(x.dim() in (2, 3), f"x must have 2 or 3 dimensions, not {x.dim()}")
    weights = widened(x).softmax(-1)
    experts = _best(weights, k)
    chosen = weights.gather(-1, experts).to(x.dtype)
    if finished is not None:
        experts = experts.masked_fill(finished[..., None], x.shape[-1])
    rows = torch.arange(experts.numel(), dtype=torch.int32, device=x.device)
    return chosen, experts.int(), rows.view(k, -1).T.reshape(experts.shape).contiguous()


@operator(refuses="input_ids, tid2eid")
def npu_moe_gating_top_k(
    x: Tensor,
    k: int,
    *,
    bias: Tensor | None = None,
    k_group: int = 1,
    group_count: int = 1,
    group_select_mode: int = 0,
    renorm: int = 0,
    norm_type: int = 0,
    out_flag: bool = False,
    routed_scaling_factor: float = 1.0,
    eps: float = 1e-20,
) -> tuple[Tensor, Tensor, Tensor]:
    """The bias steers the choice, and not the weights. Sigmoids are always made to sum to 1."""
    if norm_type not in (0, 1):
        refuse(f"npu_moe_gating_top_k with norm_type={norm_type}")
    weights = widened(x).sigmoid() if norm_type else widened(x).softmax(-1)
    groups = (weights if bias is None else weights + bias).detach().unflatten(-1, (group_count, -1))
    merits = groups.topk(2 if group_select_mode else 1).values.sum(-1)
    is_out = torch.ones_like(merits, dtype=torch.bool).scatter_(-1, _best(merits, k_group), False)
    experts = _best(groups.masked_fill(is_out[..., None], -torch.inf).flatten(-2), k)
    chosen = weights.gather(-1, experts)
    if norm_type or renorm:
        chosen = chosen / (chosen.sum(-1, keepdim=True) + eps)
    return (chosen * routed_scaling_factor).to(x.dtype), experts.int(), weights


@operator()
def npu_moe_init_routing(
    x: Tensor, row_idx: Tensor, expert_idx: Tensor, active_num: int
) -> tuple[Tensor, Tensor, Tensor]:
    require(row_idx.shape == expert_idx.shape, "row_idx and expert_idx must have one shape")
    require(active_num >= 0, f"active_num cannot be {active_num}")
    experts, order = expert_idx.flatten().sort(stable=True)
    rows = row_idx.flatten()[order]
    active = rows[: min(active_num, len(x)) * expert_idx.shape[1]]
    return x.index_select(0, active % len(x)), _inverse(rows), experts


@operator(refuses="offset, int drop_pad_mode=0, int quant_mode=-1, int? x_dtype=None")
def npu_moe_init_routing_v2(
    x: Tensor,
    expert_idx: Tensor,
    *,
    scale: Tensor | None = None,
    active_num: int = -1,
    expert_capacity: int = -1,
    expert_num: int = -1,
    expert_tokens_num_type: int = 0,
    expert_tokens_num_flag: bool = False,
    active_expert_range: list[int] | None = None,
    row_idx_type: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Tokens of experts outside the range come last. Type 0 of the rows tells where each token
    went, or -1 for those, and type 1 where each row came from."""
    first, end = active_expert_range or (0, expert_num)
    require(0 <= first < end, f"the active experts cannot be those from {first} to {end}")
    if expert_tokens_num_type not in (0, 1):
        refuse(f"npu_moe_init_routing_v2 with expert_tokens_num_type={expert_tokens_num_type}")
    choices = expert_idx.flatten()
    is_idle = (choices < first) | (choices >= end)
    experts, order = (choices - first).masked_fill(is_idle, end - first).sort(stable=True)
    tokens = (order[:active_num] if active_num > 0 else order) // expert_idx.shape[1]
    rows = order.int() if row_idx_type else _inverse(order).masked_fill(is_idle, -1)
    counts = npu_moe_compute_expert_tokens(experts, end - first).long()
    if expert_tokens_num_type:
        counts = counts.diff(prepend=counts.new_zeros(1))
    scales = x.new_zeros(len(tokens), dtype=torch.float) if scale is None else scale[tokens]
    return x.index_select(0, tokens), rows, counts, scales


@operator()
def npu_moe_compute_expert_tokens(sorted_expert_for_source_row: Tensor, num_expert: int) -> Tensor:
    chosen = sorted_expert_for_source_row.contiguous()
    experts = torch.arange(num_expert, dtype=chosen.dtype, device=chosen.device)
    return torch.searchsorted(chosen, experts, right=True).to(chosen.dtype)


@operator()
def npu_moe_finalize_routing(
    expanded_permuted_rows: Tensor,
    skip1: Tensor | None,
    skip2: Tensor | None,
    bias: Tensor | None,
    scales: Tensor | None,
    expanded_src_to_dst_row: Tensor,
    export_for_source_row: Tensor | None,
    drop_pad_mode: int | None = 0,
    k: int | None = 1,
) -> Tensor:
    """Modes 0 and 1 list the places choice after choice, and 2 and 3 token after token."""
    mode, count = drop_pad_mode or 0, (k or 1) if scales is None else scales.shape[1]
    require(mode in range(4), f"drop_pad_mode must be 0 to 3, not {mode}")
    places = expanded_src_to_dst_row
    places = places.reshape(count, -1).T if mode < 2 else places.reshape(-1, count)
    rows = widened(_rows_or_zeros(expanded_permuted_rows.flatten(0, -2), places))
    if bias is not None:
        require(export_for_source_row is not None, "a bias needs export_for_source_row")
        rows = rows + bias[export_for_source_row] * (places >= 0)[..., None]
    total = (rows if scales is None else rows * scales[..., None]).sum(1)
    for skip in (skip1, skip2):
        total = total if skip is None else total + skip
    return total.to(expanded_permuted_rows.dtype)


@operator()
def npu_moe_token_permute(
    tokens: Tensor, indices: Tensor, num_out_tokens: int | None = None, padded_mode: bool = False
) -> tuple[Tensor, Tensor]:
    require(not padded_mode, "npu_moe_token_permute does not support padded_mode")
    require(
        len(tokens) == len(indices), f"{len(tokens)} tokens have {len(indices)} rows of indices"
    )
    order = indices.flatten().argsort(stable=True)
    count = indices.shape[1] if indices.dim() == 2 else 1
    return tokens.index_select(0, order[: num_out_tokens or None] // count), _inverse(order)


@operator()
def npu_moe_token_unpermute(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: list[int] | None = None,
) -> Tensor:
    require(not padded_mode, "npu_moe_token_unpermute does not support padded_mode")
    if probs is None:
        return _rows_or_zeros(permuted_tokens, sorted_indices)
    rows = widened(_rows_or_zeros(permuted_tokens, sorted_indices.reshape(probs.shape)))
    return (rows * probs[..., None]).sum(1).to(permuted_tokens.dtype)
