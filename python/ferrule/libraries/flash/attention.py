"""Attention by PyTorch's own copy of FlashAttention, or by `unfused` for the options that it lacks.

Those options change values alone, so a dry run leaves them out. Tensors are [batch, length, heads,
size], or [total, heads, size] with `Sequences`."""

from typing import Any

import torch
from torch import Tensor

from ferrule import options as run_options
from ferrule.libraries.flash.call import Options, Sequences

IS_DRY = run_options.is_dry()
if not IS_DRY:
    from ferrule.libraries.flash import unfused


def _is_paged(sequences: Sequences | None) -> bool:
    return sequences is not None and sequences.pages is not None


def _is_unfused(sequences: Sequences | None, options: Options) -> bool:
    changes_scores = options.softcap > 0 or options.slopes is not None
    return not IS_DRY and (changes_scores or _is_paged(sequences))


def _most_keys(k: Tensor, sequences: Sequences | None) -> int:
    return int(k.shape[1]) if sequences is None else sequences.most_keys


def _with_dense_rows(*tensors: Tensor) -> list[Tensor]:
    return [each if each.stride(-1) == 1 else each.contiguous() for each in tensors]


def _fused_arguments(
    q: Tensor, k: Tensor, sequences: Sequences | None, options: Options
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    lengths = (None, None, q.shape[1], k.shape[1]) if sequences is None else sequences[:4]
    left, right = [None if side < 0 else side for side in (options.left, options.right)]
    keywords = {"scale": options.scale, "window_size_left": left, "window_size_right": right}
    return (*lengths, options.dropout_p, options.is_causal), keywords


def forward(
    q: Tensor, k: Tensor, v: Tensor, sequences: Sequences | None, options: Options
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, its logsumexp and the state of dropout. The head size is a multiple of 8."""
    options = options.within(_most_keys(k, sequences))
    q, k, v = _with_dense_rows(q, k, v)
    if _is_unfused(sequences, options):
        return unfused.forward(q, k, v, sequences, options)
    if sequences is not None and sequences.pages is not None:
        # A dry run needs only as many keys as would be read.
        count = len(sequences.pages) * sequences.most_keys
        k, v = [each[0, :1].expand(count, -1, -1) for each in (k, v)]
    arguments, keywords = _fused_arguments(q, k, sequences, options)
    key_counts = None if sequences is None else sequences.key_counts
    out, logsumexp, state, _, _ = torch.ops.aten._flash_attention_forward.default(
        q, k, v, *arguments, False, **keywords, seqused_k=key_counts
    )
    return out, logsumexp, state


def backward(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    results: tuple[Tensor, Tensor, Tensor | None],
    sequences: Sequences | None,
    options: Options,
) -> Any:
    """The gradients of q, k and v, given the `results` of `forward`."""
    options = options.within(_most_keys(k, sequences))
    out, logsumexp, state = results
    grad, q, k, v, out = _with_dense_rows(grad, q, k, v, out)
    if state is None:
        if options.dropout_p:
            raise RuntimeError("dropout needs the rng_state that the forward pass returned")
        state = q.new_empty(2, dtype=torch.uint64)
    if _is_unfused(sequences, options):
        return unfused.backward(grad, q, k, v, out, logsumexp, state, sequences, options)
    arguments, keywords = _fused_arguments(q, k, sequences, options)
    return torch.ops.aten._flash_attention_backward.default(
        grad, q, k, v, out, logsumexp, *arguments, state, state[0], **keywords
    )


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, q: Tensor, k: Tensor, v: Tensor, sequences: Sequences | None, options: Options
    ) -> tuple[Tensor, Tensor]:
        out, logsumexp, state = forward(q, k, v, sequences, options)
        context.save_for_backward(q, k, v, out, logsumexp, state)
        context.mark_non_differentiable(logsumexp)
        context.sequences, context.options = sequences, options
        return out, logsumexp

    @staticmethod
    def backward(context: Any, grad: Tensor, unused: Tensor) -> Any:
        q, k, v, out, logsumexp, state = context.saved_tensors
        sequences = context.sequences
        if _is_paged(sequences):
            raise RuntimeError("FlashAttention has no backward pass for a paged KV cache")
        grads = backward(grad, q, k, v, (out, logsumexp, state), sequences, context.options)
        return *grads, None, None


def attend(
    q: Tensor, k: Tensor, v: Tensor, sequences: Sequences | None, options: Options
) -> tuple[Tensor, Tensor]:
    """The output, which has a gradient, and its logsumexp, for any head size."""
    size = q.shape[-1]
    if size % 8:
        q, k, v = [torch.nn.functional.pad(each, (0, -size % 8)) for each in (q, k, v)]
    if _is_unfused(sequences, options) or _is_paged(sequences):
        # `torch.compile` would not take one tensor twice.
        out, logsumexp = _Attention.apply(q, k.view_as(k), v.view_as(v), sequences, options)
    else:
        out, logsumexp, _ = forward(q, k, v, sequences, options)
    return out[..., :size] if size % 8 else out, logsumexp


def mark_blind_queries(
    logsumexp: Tensor, k: Tensor, sequences: Sequences | None, options: Options
) -> Tensor:
    """FlashAttention gives a query that sees no key a logsumexp of infinity, and PyTorch zero."""
    right = options.within(_most_keys(k, sequences)).right
    count = logsumexp.shape[-1]
    if sequences is None and k.shape[1] >= (count if right >= 0 else 1):
        return logsumexp
    rows = torch.arange(count, dtype=torch.int32, device=logsumexp.device)
    if sequences is None:
        key_counts, query_ends = torch.full_like(rows, k.shape[1]), count
    else:
        owners = owners_of(rows, sequences.query_starts)
        key_counts = sequences.count_keys()[owners]
        query_ends = sequences.query_starts[owners + 1]
    is_blind = key_counts == 0
    if right >= 0:
        is_blind = is_blind | (key_counts + right < query_ends - rows)
    return logsumexp.detach().masked_fill(is_blind, torch.inf)


def owners_of(rows: Tensor, starts: Tensor) -> Tensor:
    """The sequence that each row lies in."""
    return torch.searchsorted(starts[1:-1], rows, right=True)
