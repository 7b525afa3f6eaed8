"""Rotary position embedding."""

import torch
from torch import Tensor


def rotate(x: Tensor, cos: Tensor, sin: Tensor, is_interleaved: bool, out: Tensor) -> Tensor:
    """Turns the first pairs of each head by its row's angles, in float32. `x` is [..., heads, size]
    and the angles [..., pairs]. `out` may be `x`."""
    width = 2 * cos.shape[-1]
    if is_interleaved:
        firsts, seconds = slice(0, width, 2), slice(1, width, 2)
    else:
        firsts, seconds = slice(width // 2), slice(width // 2, width)
    cos, sin = cos.float().unsqueeze(-2), sin.float().unsqueeze(-2)
    first, second = x[..., firsts], x[..., seconds]
    turned = torch.addcmul(first * cos, second, sin, value=-1).to(x.dtype)
    out[..., seconds] = torch.addcmul(first * sin, second, cos)
    out[..., firsts] = turned
    if out is not x and width < x.shape[-1]:
        out[..., width:] = x[..., width:]
    return out
