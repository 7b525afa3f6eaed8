"""Rotary embeddings of position."""

from __future__ import annotations

import torch
from torch import Tensor

from ferrule.libraries.ascend.registry import operator, require, widened

# Each mode turns pairs within parts of a head. These are that part's shape, and the pair's axis.
_PAIRINGS = {"half": ((2, -1), -2), "interleave": ((-1, 2), -1), "quarter": ((2, 2, -1), -2)}


@operator()
def npu_rotary_mul(
    self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half", rotate: Tensor | None = None
) -> Tensor:
    require(rotary_mode in _PAIRINGS, f"rotary_mode must be one of {list(_PAIRINGS)}")
    require(self.shape[-1] % 2 == 0, f"the head size must be even, not {self.shape[-1]}")
    x = widened(self)
    if rotate is None:
        shape, axis = _PAIRINGS[rotary_mode]
        first, second = x.unflatten(-1, shape).unbind(axis)
        turned = torch.stack((-second, first), axis).flatten(-len(shape))
    else:
        turned = x @ rotate.to(x)
    return (x * r1.expand_as(x) + turned * r2.expand_as(x)).to(self.dtype)


@operator(writes="query, key")
def npu_apply_rotary_pos_emb(
    query: Tensor,
    key: Tensor,
    cos: Tensor,
    sin: Tensor,
    layout: str = "BSND",
    rotary_mode: str = "half",
) -> tuple[Tensor, Tensor]:
    """The tables have the layout of the query, so broadcasting serves every layout."""
    for each in (query, key):
        each.copy_(npu_rotary_mul(each.clone(), cos, sin, rotary_mode))
    return query, key


@operator()
def npu_interleave_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return npu_rotary_mul(x.unflatten(-1, (-1, 2)).mT.flatten(-2), cos, sin)


@operator(writes="query, key")
def _npu_rotary_embedding(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    head_size: int,
    cos_sin_cache: Tensor,
    is_neox_style: bool,
) -> None:
    cos, sin = (
        torch.cat((each, each), -1) if is_neox_style else each.repeat_interleave(2, -1)
        for each in cos_sin_cache[positions.flatten(), None].chunk(2, -1)
    )
    for each in (query, key):
        turned = each.view(len(cos), -1, head_size)[..., : cos.shape[-1]]
        turned.copy_(npu_rotary_mul(turned, cos, sin, "half" if is_neox_style else "interleave"))
