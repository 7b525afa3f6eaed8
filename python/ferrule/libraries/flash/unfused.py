"""Attention with capped scores, ALiBi or a paged cache. It runs on the host in float32, a block of
queries at a time, and takes only its results' device memory."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ferrule.libraries.flash.call import Options, Sequences
from ferrule.torch.host_kernels import host_kernel

_MOST_SCORES = 1 << 22


class _Sequence(NamedTuple):
    """Indices that cut one sequence out of the queries, the keys and the logsumexp."""

    queries: Any
    keys: Any
    logsumexp: Any


def _each_sequence(q: Tensor, k: Tensor, layout: list[Tensor | None]) -> Iterator[_Sequence]:
    query_starts, key_starts, key_counts, pages, skipped = layout
    if query_starts is None:
        yield from (_Sequence(item, item, item) for item in range(len(q)))
        return
    sequences = Sequences(query_starts, key_starts, 0, 0, key_counts)
    starts = query_starts.tolist()
    for item, count in enumerate(sequences.count_keys().tolist()):
        rows, places = slice(starts[item], starts[item + 1]), torch.arange(count)
        if pages is None:
            keys = places + sequences.key_starts[item]
        else:
            places += 0 if skipped is None else skipped[item]
            keys = (pages[item, places // k.shape[1]].long(), places % k.shape[1])
        yield _Sequence(rows, keys, (slice(None), rows))


def _by_head(tensor: Tensor, heads: int) -> Tensor:
    return tensor.float().transpose(0, 1).repeat_interleave(heads // tensor.shape[1], 0)


class _Block(NamedTuple):
    rows: slice
    scores: Tensor
    # The derivative of the cap, and what dropout multiplies the weights by.
    cap_slope: Tensor | float
    kept: Tensor | float


def _each_block(
    q: Tensor, k: Tensor, item: int, options: Options, generator: Any
) -> Iterator[_Block]:
    """`q` and `k` are one sequence's, by head."""
    heads, query_count, key_count = len(q), q.shape[1], k.shape[1]
    step = max(_MOST_SCORES // max(heads * key_count, 1), 1)
    diagonals = torch.arange(query_count)[:, None] + key_count - query_count
    for first in range(0, query_count, step):
        rows = slice(first, first + step)
        scores = q[:, rows] @ k.mT * options.scale
        cap_slope = kept = 1.0
        if options.softcap > 0:
            bent = torch.tanh(scores / options.softcap)
            scores, cap_slope = bent * options.softcap, 1 - bent * bent
        ahead = torch.arange(key_count) - diagonals[rows]
        if options.slopes is not None:
            slopes = options.slopes if options.slopes.dim() == 1 else options.slopes[item]
            scores -= slopes[:, None, None] * ahead.abs()
        if options.left >= 0:
            scores.masked_fill_(ahead < -options.left, -torch.inf)
        if options.right >= 0:
            scores.masked_fill_(ahead > options.right, -torch.inf)
        if options.dropout_p:
            draws = torch.rand(scores.shape, generator=generator, dtype=torch.float32)
            kept = (draws >= options.dropout_p).float() / (1 - options.dropout_p)
        yield _Block(rows, scores, cap_slope, kept)


def _read_options(numbers: list[float], slopes: Tensor | None) -> Options:
    dropout_p, scale, left, right, softcap = numbers
    return Options(dropout_p, scale, False, int(left), int(right), softcap, slopes)


def _seeded(state: Tensor, options: Options) -> Any:
    return torch.Generator().manual_seed(int(state[0])) if options.dropout_p else None


@host_kernel("out", "logsumexp")
def flash_attn_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    state: Tensor,
    numbers: list[float],
    slopes: Tensor | None,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    key_counts: Tensor | None,
    pages: Tensor | None,
    skipped_keys: Tensor | None,
) -> None:
    options, heads = _read_options(numbers, slopes), q.shape[-2]
    generator = _seeded(state, options)
    layout = [query_starts, key_starts, key_counts, pages, skipped_keys]
    for item, own in enumerate(_each_sequence(q, k, layout)):
        queries, keys, values = (
            _by_head(each, heads) for each in (q[own.queries], k[own.keys], v[own.keys])
        )
        for block in _each_block(queries, keys, item, options, generator):
            total = block.scores.logsumexp(2)
            total.masked_fill_(total == -torch.inf, torch.inf)
            weights = (block.scores - total[..., None]).exp() * block.kept
            out[own.queries][block.rows] = (weights @ values).transpose(0, 1)
            logsumexp[own.logsumexp][:, block.rows] = total


@host_kernel("grad_q", "grad_k", "grad_v")
def flash_attn_backward(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    grad_q: Tensor,
    grad_k: Tensor,
    grad_v: Tensor,
    state: Tensor,
    numbers: list[float],
    slopes: Tensor | None,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    key_counts: Tensor | None,
) -> None:
    options, heads = _read_options(numbers, slopes), q.shape[-2]
    generator = _seeded(state, options)
    for each in (grad_q, grad_k, grad_v):
        each.zero_()
    layout = [query_starts, key_starts, key_counts, None, None]
    for item, own in enumerate(_each_sequence(q, k, layout)):
        queries, grads, outs = (_by_head(each[own.queries], heads) for each in (q, grad, out))
        keys, values = (_by_head(each[own.keys], heads) for each in (k, v))
        grad_keys, grad_values = torch.zeros_like(keys), torch.zeros_like(values)
        expected = (grads * outs).sum(2, keepdim=True)
        for block in _each_block(queries, keys, item, options, generator):
            rows = block.rows
            weights = (block.scores - logsumexp[own.logsumexp][:, rows, None]).exp()
            grad_scores = weights * (grads[:, rows] @ values.mT * block.kept - expected[:, rows])
            grad_scores *= block.cap_slope * options.scale
            grad_q[own.queries][rows] = (grad_scores @ keys).transpose(0, 1)
            grad_keys += grad_scores.mT @ queries[:, rows]
            grad_values += (weights * block.kept).mT @ grads[:, rows]
        for total, found in ((grad_k, grad_keys), (grad_v, grad_values)):
            by_group = found.unflatten(0, (k.shape[-2], -1)).sum(1)
            total[own.keys] = by_group.transpose(0, 1).to(total.dtype)


def _arguments(sequences: Sequences | None, options: Options) -> list[Any]:
    numbers = (options.dropout_p, options.scale, options.left, options.right, options.softcap)
    layout = (None,) * 5 if sequences is None else (*sequences[:2], *sequences[4:])
    return [[float(each) for each in numbers], options.slopes, *layout]


def forward(
    q: Tensor, k: Tensor, v: Tensor, sequences: Sequences | None, options: Options
) -> tuple[Tensor, Tensor, Tensor]:
    out = torch.empty_like(q)
    logsumexp = q.new_empty((*q.shape[:-3], q.shape[-2], q.shape[-3]), dtype=torch.float32)
    state = q.new_empty(2, dtype=torch.int64)
    if options.dropout_p:
        state.random_()
    flash_attn_forward(q, k, v, out, logsumexp, state, *_arguments(sequences, options))
    return out, logsumexp, state


def backward(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    state: Tensor,
    sequences: Sequences | None,
    options: Options,
) -> list[Tensor]:
    grads = [torch.empty_like(each) for each in (q, k, v)]
    settings = _arguments(sequences, options)[:-2]
    flash_attn_backward(grad, q, k, v, out, logsumexp, *grads, state, *settings)
    return grads
