"""The rotary embedding, with gradients."""

from typing import Any

import torch
from torch import Tensor

from ..ops.triton.rotary import apply_rotary


def rotate_half(x: Tensor, interleaved: bool = False) -> Tensor:
    axis = -1 if interleaved else -2
    first, second = x.unflatten(-1, (-1, 2) if interleaved else (2, -1)).unbind(axis)
    return torch.stack((-second, first), axis).flatten(-2)


def apply_rotary_emb_torch(
    x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False
) -> Tensor:
    cos, sin = (
        torch.stack((each, each), -1 if interleaved else -2).flatten(-2).unsqueeze(-2)
        for each in (cos, sin)
    )
    turning, rest = x.tensor_split([cos.shape[-1]], -1)
    return torch.cat((turning * cos + rotate_half(turning, interleaved) * sin, rest), -1)


class _Rotation(torch.autograd.Function):
    """Each of `parts` is an index into `x`, with its cosines and sines. Only a rotation in place
    has several."""

    @staticmethod
    def forward(context: Any, x: Tensor, parts: list[Any], settings: dict[str, Any]) -> Tensor:
        context.parts, context.settings = parts, settings
        return _turn(x, parts, settings)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        # Another node may hold the same gradient.
        own = grad.clone() if context.settings["inplace"] else grad
        return _turn(own, context.parts, context.settings | {"conjugate": True}), None, None


def _turn(x: Tensor, parts: list[Any], settings: dict[str, Any]) -> Tensor:
    turned = [apply_rotary(x[index], cos, sin, **settings) for index, cos, sin in parts]
    return x if settings["inplace"] else turned[0]


def apply_rotary_emb(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    settings = {"interleaved": interleaved, "inplace": inplace, "seqlen_offsets": seqlen_offsets}
    lengths = {"cu_seqlens": cu_seqlens, "max_seqlen": max_seqlen}
    return _Rotation.apply(x, [(..., cos, sin)], settings | lengths)


apply_rotary_emb_func = apply_rotary_emb


def _turn_heads(x: Tensor, parts: list[Any], interleaved: bool, offsets: int | Tensor) -> Tensor:
    """Here each index is of the third dimension."""
    whole = [((slice(None), slice(None), index), cos, sin) for index, cos, sin in parts]
    settings = {"interleaved": interleaved, "inplace": True, "seqlen_offsets": offsets}
    return _Rotation.apply(x, whole, settings)


def apply_rotary_emb_qkv_(
    qkv: Tensor,
    cos: Tensor,
    sin: Tensor,
    cos_k: Tensor | None = None,
    sin_k: Tensor | None = None,
    interleaved: bool = False,
    seqlen_offsets: int | Tensor = 0,
    num_heads_q: int | None = None,
) -> Tensor:
    """`qkv` is [batch, length, 3, heads, size], or has the heads of all three in one dimension."""
    queries: Any = 0
    keys: Any = 1
    if qkv.dim() == 4:
        assert num_heads_q is not None, "heads in one dimension need num_heads_q"
        queries, keys = slice(num_heads_q), slice(num_heads_q, (qkv.shape[2] + num_heads_q) // 2)
    of_keys = (cos if cos_k is None else cos_k, sin if sin_k is None else sin_k)
    return _turn_heads(qkv, [(queries, cos, sin), (keys, *of_keys)], interleaved, seqlen_offsets)


def apply_rotary_emb_kv_(
    kv: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    seqlen_offsets: int | Tensor = 0,
) -> Tensor:
    return _turn_heads(kv, [(0, cos, sin)], interleaved, seqlen_offsets)


class RotaryEmbedding(torch.nn.Module):
    """With `scale_base`, it is xPos. Models read and override the private names too."""

    def __init__(
        self,
        dim: int,
        base: float = 10000.0,
        interleaved: bool = False,
        scale_base: float | None = None,
        device: Any = None,
    ) -> None:
        super().__init__()
        self.dim, self.base = dim, float(base)
        self.interleaved, self.scale_base = interleaved, scale_base
        self.register_buffer("inv_freq", self._compute_inv_freq(device), persistent=False)
        scale = None if scale_base is None else (self._fractions(device) + 0.4) / 1.4
        self.register_buffer("scale", scale, persistent=False)
        self._seq_len_cached = 0
        self._cos_cached: Any = None
        self._sin_cached: Any = None
        self._cos_k_cached: Any = None
        self._sin_k_cached: Any = None

    def _fractions(self, device: Any) -> Tensor:
        return torch.arange(0, self.dim, 2, dtype=torch.float32, device=device) / self.dim

    def _compute_inv_freq(self, device: Any = None) -> Tensor:
        return 1 / self.base ** self._fractions(device)

    def _update_cos_sin_cache(self, seqlen: int, device: Any = None, dtype: Any = None) -> None:
        old = self._cos_cached
        is_fit = old is not None and (old.device, old.dtype) == (device, dtype)
        if is_fit and seqlen <= self._seq_len_cached and not (self.training and old.is_inference()):
            return
        self._seq_len_cached = seqlen
        is_exact = self.inv_freq.dtype == torch.float32
        places = torch.arange(seqlen, dtype=torch.float32, device=device)[:, None]
        angles = places * (self.inv_freq if is_exact else self._compute_inv_freq(device))
        waves = (angles.cos(), angles.sin())
        if self.scale_base is not None:
            gains = self.scale ** ((places - seqlen // 2) / self.scale_base)
            self._cos_k_cached, self._sin_k_cached = ((each / gains).to(dtype) for each in waves)
            waves = (waves[0] * gains, waves[1] * gains)
        self._cos_cached, self._sin_cached = (each.to(dtype) for each in waves)

    def forward(
        self,
        qkv: Tensor,
        kv: Tensor | None = None,
        seqlen_offset: int | Tensor = 0,
        max_seqlen: int | None = None,
        num_heads_q: int | None = None,
    ) -> Any:
        """Works in place. With `kv`, `qkv` holds only the queries, and both are returned."""
        if max_seqlen is None and isinstance(seqlen_offset, int):
            max_seqlen = qkv.shape[1] + seqlen_offset
        if max_seqlen is not None:
            self._update_cos_sin_cache(max_seqlen, qkv.device, qkv.dtype)
        cos, sin = cos_k, sin_k = self._cos_cached, self._sin_cached
        if self.scale_base is not None:
            cos_k, sin_k = self._cos_k_cached, self._sin_k_cached
        if kv is None:
            return apply_rotary_emb_qkv_(
                qkv, cos, sin, cos_k, sin_k, self.interleaved, seqlen_offset, num_heads_q
            )
        q = _turn_heads(qkv, [(slice(None), cos, sin)], self.interleaved, seqlen_offset)
        return q, apply_rotary_emb_kv_(kv, cos_k, sin_k, self.interleaved, seqlen_offset)
