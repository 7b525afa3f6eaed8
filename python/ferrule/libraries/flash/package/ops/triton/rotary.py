"""The rotary embedding's kernel, which has no gradient of its own."""

import torch
from torch import Tensor

from ferrule.libraries.flash.attention import owners_of
from ferrule.libraries.flash.rotation import rotate


def apply_rotary(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
    interleaved: bool = False,
    inplace: bool = False,
    conjugate: bool = False,
) -> Tensor:
    """`x` is [batch, length, heads, size], or [total, heads, size] with `cu_seqlens`."""
    if not (x.is_cuda and cos.is_cuda and sin.is_cuda):
        raise ValueError("x, cos and sin must be on CUDA")
    assert x.dim() == (4 if cu_seqlens is None else 3), f"x cannot have {x.dim()} dimensions"
    length = x.shape[1] if cu_seqlens is None else max_seqlen
    assert length is not None, "If cu_seqlens is passed in, then max_seqlen must be passed"
    assert sin.shape == cos.shape, "cos and sin must have one shape"
    assert 2 * cos.shape[1] <= x.shape[-1], "rotary_dim must be <= headdim"
    assert x.shape[-1] <= 256, "Only support headdim <= 256"
    is_shifted_alike = isinstance(seqlen_offsets, int)
    needed = length + (seqlen_offsets if is_shifted_alike else 0)
    assert needed <= len(cos), "seqlen_ro must be >= seqlen"

    offsets: Tensor = seqlen_offsets
    places = torch.arange(x.shape[-3], dtype=torch.int32, device=x.device)
    if cu_seqlens is None:
        places = places + (offsets if is_shifted_alike else offsets[:, None])
    else:
        owners = owners_of(places, cu_seqlens)
        places = places - cu_seqlens[owners] + (offsets if is_shifted_alike else offsets[owners])
    # A row past the tables' end stays as it is.
    is_past, places = (places >= len(cos))[..., None], places.clamp(max=len(cos) - 1)
    cos, sin = (
        cos.detach()[places].masked_fill(is_past, 1),
        sin.detach()[places].masked_fill(is_past, 0),
    )
    source = x.data  # As with a kernel's write, autograd sees no change.
    out = source if inplace else torch.empty_like(source)
    rotate(source, cos, -sin if conjugate else sin, interleaved, out)
    return x if inplace else out
