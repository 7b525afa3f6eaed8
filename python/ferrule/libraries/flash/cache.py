"""Attention over a KV cache, which may first be given new keys. The host reads no length, so a call
never waits, and can be captured."""

from typing import NamedTuple

import torch
from torch import Tensor

from ferrule.libraries.flash import attention
from ferrule.libraries.flash.call import (
    Options,
    Sequences,
    check_indices,
    check_inputs,
    check_pages,
    check_tensor,
    require,
)
from ferrule.libraries.flash.rotation import rotate


class Cache(NamedTuple):
    keys: Tensor
    values: Tensor
    # For each sequence: where its keys end and begin, and its row or its pages.
    ends: Tensor | None
    starts: Tensor | None
    rows: Tensor | None
    pages: Tensor | None

    @property
    def capacity(self) -> int:
        return int(self.keys.shape[1] * (1 if self.pages is None else self.pages.shape[1]))


class Rotary(NamedTuple):
    cos: Tensor | None
    sin: Tensor | None
    is_interleaved: bool


def _check_cache(q: Tensor, cache: Cache, options: Options) -> None:
    require(q.dim() == 4 and cache.keys.dim() == 4, "q and the caches must have 4 dimensions")
    batch = len(q)
    check_inputs(q, cache.keys, cache.values, batch, options)
    lists = {"cache_seqlens": cache.ends, "cache_leftpad": cache.starts}
    for name, each in (lists | {"cache_batch_idx": cache.rows}).items():
        if each is not None:
            check_indices(name, each, batch)
    if cache.pages is not None:
        require(cache.rows is None, "Paged KVcache does not support cache_batch_idx")
        require(
            cache.starts is None,
            "We don't support Paged KV and leftpad_k running at the same time yet",
        )
        check_pages(cache.pages, cache.keys, batch)
    elif cache.rows is None:
        require(len(cache.keys) >= batch, "the cache has fewer sequences than q")


def _check_addition(q: Tensor, k: Tensor, v: Tensor | None, cache: Cache) -> None:
    require(v is not None, "If key is supplied, value must also be passed in")
    require(cache.ends is not None, "If key is supplied, seqlens_k must also be passed in")
    require(
        q.shape[1] <= cache.capacity,
        "If key is supplied, it must have seqlen <= the seqlen of the KV cache",
    )
    for name, each in (("k", k), ("v", v)):
        check_tensor(name, each, q.dtype, len(q), k.shape[1], *cache.keys.shape[2:])


def _check_rotary(q: Tensor, cos: Tensor, sin: Tensor | None, capacity: int) -> None:
    require(sin is not None, "If rotary cos is provided, rotary sin must also be provided")
    length, pairs = cos.shape
    require(2 * pairs <= q.shape[3], "rotary_dim must be <= headdim")
    require(pairs % 8 == 0, "Only rotary dimensions divisible by 16 are currently supported")
    require(length >= capacity, "cos/sin seqlen must be at least the seqlen of KV cache")
    for name, each in (("rotary_cos", cos), ("rotary_sin", sin)):
        check_tensor(name, each, q.dtype, length, pairs)


def _count(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=torch.int32, device=like.device)


def _turned(x: Tensor, places: Tensor, rotary: Rotary) -> Tensor:
    cos, sin = (torch.nn.functional.embedding(places, each) for each in rotary[:2])
    return rotate(x, cos, sin, rotary.is_interleaved, torch.empty_like(x))


def _locate_keys(
    cache: Cache, pages: Tensor, ends: Tensor, query_count: int
) -> tuple[Tensor, Tensor, Sequences]:
    counts = ends if cache.starts is None else ends - cache.starts
    query_starts = _count(len(ends) + 1, ends) * query_count
    is_flat = cache.pages is None and all(
        each.stride(0) == each.shape[1] * each.stride(1) for each in cache[:2]
    )
    starts = torch.nn.functional.pad(pages[:, 0] * cache.keys.shape[1], (0, 1))
    sequences = Sequences(query_starts, starts, query_count, cache.capacity, counts)
    if not is_flat:
        return cache.keys, cache.values, sequences._replace(pages=pages, skipped_keys=cache.starts)
    if cache.starts is not None:
        starts[:-1] += cache.starts
    return cache.keys.flatten(0, 1), cache.values.flatten(0, 1), sequences


def attend(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    cache: Cache,
    rotary: Rotary,
    options: Options,
    wants_logsumexp: bool,
) -> tuple[Tensor, Tensor | None]:
    _check_cache(q, cache, options)
    batch, query_count, page_size = len(q), q.shape[1], cache.keys.shape[1]
    # Without pages, each sequence's row is its one page.
    pages = cache.pages
    if pages is None:
        pages = (_count(batch, q) if cache.rows is None else cache.rows)[:, None]
    ends = cache.ends
    if ends is None:
        ends = q.new_full((batch,), cache.capacity, dtype=torch.int32)
    require(
        rotary.cos is None or k is not None,
        "If rotary cos/sin are provided, new key / value to be appended to KV cache must also be "
        "provided",
    )
    if k is not None:
        _check_addition(q, k, v, cache)
        places = ends[:, None] + _count(k.shape[1], q)
        if rotary.cos is not None:
            _check_rotary(q, rotary.cos, rotary.sin, cache.capacity)
            window = options.within(cache.capacity)
            has_order = window.left >= 0 or window.right >= 0
            q = _turned(q, ends[:, None] + _count(query_count if has_order else 1, q), rotary)
            k = _turned(k, places, rotary)
        where = (pages.gather(1, (places // page_size).long()), places % page_size)
        cache.keys[where], cache.values[where] = k, v
        ends = ends + k.shape[1]
    keys, values, sequences = _locate_keys(cache, pages, ends, query_count)
    out, logsumexp = attention.attend(q.flatten(0, 1), keys, values, sequences, options)
    out = out.unflatten(0, (batch, query_count))
    if not wants_logsumexp:
        return out, None
    logsumexp = attention.mark_blind_queries(logsumexp, keys, sequences, options)
    return out, logsumexp.unflatten(1, (batch, query_count)).transpose(0, 1).contiguous()
