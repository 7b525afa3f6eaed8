"""FlashAttention's functions, by the names and arguments that programs call. Results are always
deterministic."""

from typing import Any

import torch
from torch import Tensor

from ferrule.libraries.flash import attention, cache
from ferrule.libraries.flash.call import Options, Sequences, check_call, require
from ferrule.unsupported import unsupported


def _options(
    q: Tensor,
    dropout_p: float,
    scale: float | None,
    causal: bool,
    window: tuple[int, int],
    softcap: float,
    slopes: Tensor | None,
) -> Options:
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    return Options(dropout_p, scale, bool(causal), window[0], window[1], softcap, slopes)


def _sequences(query_starts: Tensor, key_starts: Tensor, *most: Any, **rest: Any) -> Sequences:
    queries, keys = (int(each) if isinstance(each, Tensor) else each for each in most)
    return Sequences(query_starts, key_starts, queries, keys, **rest)


def _no_mask(q: Tensor, is_wanted: bool) -> Tensor:
    if is_wanted:
        raise unsupported("Ferrule's flash_attn cannot return the mask of dropout")
    return q.new_empty(0)


def _attend(
    q: Tensor, k: Tensor, v: Tensor, sequences: Sequences | None, options: Options, is_full: bool
) -> Any:
    check_call(q, k, v, sequences, options)
    out, logsumexp = attention.attend(q, k, v, sequences, options)
    if not is_full:
        return out
    logsumexp = attention.mark_blind_queries(logsumexp, k, sequences, options)
    return out, logsumexp, _no_mask(q, options.dropout_p > 0)


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    options = _options(q, dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _attend(q, k, v, None, options, return_attn_probs)


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    options = _options(q, dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes)
    k, v = kv.unbind(2)
    return _attend(q, k, v, None, options, return_attn_probs)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    options = _options(qkv, dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes)
    q, k, v = qkv.unbind(2)
    return _attend(q, k, v, None, options, return_attn_probs)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    options = _options(q, dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes)
    sequences = _sequences(
        cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, pages=block_table
    )
    return _attend(q, k, v, sequences, options, return_attn_probs)


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    options = _options(q, dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes)
    sequences = _sequences(cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k)
    k, v = kv.unbind(1)
    return _attend(q, k, v, sequences, options, return_attn_probs)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    options = _options(qkv, dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes)
    sequences = _sequences(cu_seqlens, cu_seqlens, max_seqlen, max_seqlen)
    q, k, v = qkv.unbind(1)
    return _attend(q, k, v, sequences, options, return_attn_probs)


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    assert k_cache.stride(-1) == 1, "k_cache must have contiguous last dimension"
    assert v_cache.stride(-1) == 1, "v_cache must have contiguous last dimension"
    require(num_splits <= 128, "num_splits > 128 not supported")
    if isinstance(cache_seqlens, int):
        cache_seqlens = k_cache.new_full((len(k_cache),), cache_seqlens, dtype=torch.int32)
    rows, pages = (
        None if each is None else each.contiguous() for each in (cache_batch_idx, block_table)
    )
    stored = cache.Cache(k_cache, v_cache, cache_seqlens, cache_leftpad, rows, pages)
    rotary = cache.Rotary(rotary_cos, rotary_sin, rotary_interleaved)
    options = _options(q, 0.0, softmax_scale, causal, window_size, softcap, alibi_slopes)
    with torch.no_grad():
        out, logsumexp = cache.attend(q, k, v, stored, rotary, options, return_softmax_lse)
    return (out, logsumexp) if return_softmax_lse else out


# Ring attention and other ways to share out a sequence call the two passes themselves.


def _forward(
    q: Tensor, k: Tensor, v: Tensor, sequences: Sequences | None, options: Options, has_mask: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    check_call(q, k, v, sequences, options)
    require(
        q.shape[-1] % 8 == 0, "query, key and value must have a head_size that is a multiple of 8"
    )
    with torch.no_grad():
        out, logsumexp, state = attention.forward(q, k, v, sequences, options)
    logsumexp = attention.mark_blind_queries(logsumexp, k, sequences, options)
    return out, logsumexp, _no_mask(q, has_mask), state


def _backward(
    dout: Tensor,
    inputs: tuple[Tensor, Tensor, Tensor],
    results: tuple[Tensor, Tensor, Tensor | None],
    grads: tuple[Tensor | None, ...],
    sequences: Sequences | None,
    options: Options,
) -> None:
    check_call(*inputs, sequences, options)
    with torch.no_grad():
        found = attention.backward(dout, *inputs, results, sequences, options)
        for grad, each in zip(grads, found, strict=True):
            if grad is not None:
                grad.copy_(each)


def _flash_attn_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    return_softmax: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    window = (window_size_left, window_size_right)
    options = _options(q, dropout_p, softmax_scale, causal, window, softcap, alibi_slopes)
    return _forward(q, k, v, None, options, return_softmax)


def _flash_attn_varlen_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int = -1,
    window_size_right: int = -1,
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    return_softmax: bool = False,
    block_table: Tensor | None = None,
    leftpad_k: Tensor | None = None,
    seqused_k: Tensor | None = None,
    zero_tensors: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    if leftpad_k is not None or zero_tensors:
        raise unsupported("Ferrule's flash_attn takes neither leftpad_k nor zero_tensors")
    window = (window_size_left, window_size_right)
    options = _options(q, dropout_p, softmax_scale, causal, window, softcap, alibi_slopes)
    sequences = _sequences(
        cu_seqlens_q,
        cu_seqlens_k,
        max_seqlen_q,
        max_seqlen_k,
        key_counts=seqused_k,
        pages=block_table,
    )
    return _forward(q, k, v, sequences, options, return_softmax)


def _flash_attn_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    dq: Tensor | None,
    dk: Tensor | None,
    dv: Tensor | None,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool,
    rng_state: Tensor | None = None,
) -> None:
    window = (window_size_left, window_size_right)
    options = _options(q, dropout_p, softmax_scale, causal, window, softcap, alibi_slopes)
    _backward(dout, (q, k, v), (out, softmax_lse, rng_state), (dq, dk, dv), None, options)


def _flash_attn_varlen_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    dq: Tensor | None,
    dk: Tensor | None,
    dv: Tensor | None,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool,
    rng_state: Tensor | None = None,
) -> None:
    window = (window_size_left, window_size_right)
    options = _options(q, dropout_p, softmax_scale, causal, window, softcap, alibi_slopes)
    sequences = _sequences(cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k)
    _backward(dout, (q, k, v), (out, softmax_lse, rng_state), (dq, dk, dv), sequences, options)


_wrapped_flash_attn_forward = _flash_attn_forward
_wrapped_flash_attn_backward = _flash_attn_backward
_wrapped_flash_attn_varlen_forward = _flash_attn_varlen_forward
_wrapped_flash_attn_varlen_backward = _flash_attn_varlen_backward
