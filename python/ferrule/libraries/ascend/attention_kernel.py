"""What Ascend's attention ops share: their layouts, their masks, and PyTorch's efficient kernel.

Tensors here are [batch, length, heads, size]. Only a mask or a bias that the caller gave in full
takes memory for each score.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ferrule.libraries.ascend.registry import refuse, require

UNLIMITED = 2147483647
_LAYOUTS = ("BSH", "SBH", "BSND", "BNSD", "NBSD", "TND", "NTD")
_COMPRESSED_MASK = (2048, 2048)
_NO_MASK, _TOP_LEFT, _BOTTOM_RIGHT = range(3)


def _axes(layout: str) -> str:
    require(layout in _LAYOUTS, f"input_layout must be one of {_LAYOUTS}, not {layout!r}")
    return layout.replace("H", "ND").replace("T", "S").rjust(4, "B")


def from_layout(x: Tensor, layout: str, head_size: int) -> Tensor:
    axes = _axes(layout)
    require(x.dim() == len(layout), f"a tensor of shape {list(x.shape)} is not {layout}")
    x = x.unflatten(-1, (-1, head_size)) if "H" in layout else x[None] if "T" in layout else x
    return x.permute([axes.index(axis) for axis in "BSND"])


def to_layout(x: Tensor, layout: str) -> Tensor:
    x = x.permute(["BSND".index(axis) for axis in _axes(layout)])
    return (x.flatten(-2) if "H" in layout else x[0] if "T" in layout else x).contiguous()


def read_query(query: Tensor, layout: str, heads: int) -> Tensor:
    require(heads > 0, f"the number of heads must be positive, not {heads}")
    q = from_layout(query, layout, max(query.shape[-1] // heads, 1))
    require(q.shape[2] == heads, f"a {layout} query of {list(query.shape)} has not {heads} heads")
    return q


def read_keys(key: Tensor, value: Tensor, layout: str, head_size: int) -> tuple[Tensor, Tensor]:
    k = from_layout(key, layout, head_size)
    return k, from_layout(value, layout, value.shape[-1] // k.shape[2])


def split_packed(x: Tensor, ends: list[int] | None, name: str) -> list[Tensor]:
    """Ends of zero after the last sequence are padding, and so are rows after it."""
    require(ends, f"the TND layout needs {name}")
    ends = list(ends or ())
    while len(ends) > 1 and ends[-1] == 0:
        ends.pop()
    sizes = [end - start for start, end in zip([0, *ends], [*ends, x.shape[1]], strict=True)]
    require(min(sizes) >= 0, f"{name} must be running totals up to {x.shape[1]}, not {ends}")
    return list(x.split(sizes, 1)[:-1])


def join(pieces: list[Tensor], length: int) -> Tensor:
    """Undoes `split_packed`, with zeros for the padding."""
    joined = torch.cat(pieces, 1)
    return shift(joined, 0, length - joined.shape[1])


def shift(x: Tensor, before: int, after: int = 0) -> Tensor:
    """Adds rows of zeros to the length, or for a negative number removes rows."""
    return pad(x, (0, 0) * (x.dim() - 2) + (before, after)) if before or after else x


class Sight(NamedTuple):
    """Query i sees key j if `low <= j - i <= high`, unless `hidden` says True."""

    low: int = -UNLIMITED
    high: int = UNLIMITED
    hidden: Tensor | None = None

    def as_mask(self, rows: int, columns: int, device: Any) -> Tensor:
        shown = torch.ones(rows, columns, dtype=torch.bool, device=device)
        outside = ~shown.tril_(min(self.high, columns)).triu_(max(self.low, -rows))
        return outside if self.hidden is None else outside | self.hidden

    def blind_rows(self, rows: int, columns: int, device: Any) -> Tensor:
        """It broadcasts to [batch, heads, rows]."""
        if self.hidden is not None:
            return self.hidden.all(-1)
        row = torch.arange(rows, device=device)
        return (row + self.high).clamp(max=columns - 1) < (row + self.low).clamp(min=0)


def read_sight(
    mask: Tensor | None, mode: int, before: int, after: int, rows: int, columns: int
) -> Sight:
    """From `atten_mask`, `sparse_mode` and the counts of tokens. Without a mask all is seen."""
    if mode not in range(6):
        refuse(f"attention with sparse_mode={mode}")
    if mask is None:
        return Sight()
    require(
        mask.dtype in (torch.bool, torch.uint8, torch.int8),
        f"atten_mask must be bool or uint8, not {mask.dtype}",
    )
    if mode in (2, 3, 4):
        require(
            mask.shape[-2:] == _COMPRESSED_MASK,
            f"sparse_mode={mode} takes the 2048 x 2048 mask, not one of {list(mask.shape)}",
        )
        diagonal = 0 if mode == 2 else columns - rows
        return Sight(diagonal - before, diagonal + after) if mode == 4 else Sight(high=diagonal)
    require(
        mask.dim() > 1 and mask.shape[-2] >= rows and mask.shape[-1] >= columns,
        f"an atten_mask of {list(mask.shape)} does not cover {rows} queries and {columns} keys",
    )
    hidden = mask[..., :rows, :columns].bool()
    if mode == 0 and (before < rows - 1 or after < columns - 1):
        hidden = Sight(-before, after, hidden).as_mask(rows, columns, mask.device)
    return Sight(hidden=hidden)


class _Call(NamedTuple):
    mask_type: int
    window: int | None
    scale: float
    dropout_p: float
    # The output and the logsumexp, perhaps over more keys than the kernel is given.
    known: tuple[Tensor, Tensor] | None


class _LowerKernel(torch.autograd.Function):
    """PyTorch's own gradient for this op leaves the window out in some releases."""

    @staticmethod
    def forward(context: Any, call: _Call, *inputs: Any) -> tuple[Tensor, Tensor]:
        if call.known:
            out, logsumexp = (
                call.known[0].clone(),
                pad(call.known[1], (0, -inputs[0].shape[1] % 32)),
            )
            seed = offset = torch.zeros((), dtype=torch.long)
        else:
            arguments = (*inputs, None, None, None, None, call.dropout_p, call.mask_type, True)
            out, logsumexp, seed, offset, _, _ = torch.ops.aten._efficient_attention_forward(
                *arguments, scale=call.scale, window_size=call.window
            )
        context.call = call
        context.save_for_backward(*inputs, out, logsumexp, seed, offset)
        context.mark_non_differentiable(logsumexp)
        return out, logsumexp

    @staticmethod
    def backward(context: Any, grad: Tensor, unused: Tensor) -> Any:
        q, k, v, bias, out, logsumexp, seed, offset = context.saved_tensors
        call, lengths = context.call, (None, None, q.shape[1], k.shape[1])
        inputs = (grad.contiguous(), q, k, v, bias, out, *lengths, logsumexp)
        options = (call.dropout_p, seed, offset, call.mask_type, context.needs_input_grad[4])
        return None, *torch.ops.aten._efficient_attention_backward(
            *inputs, *options, scale=call.scale, window_size=call.window
        )


def _run(call: _Call, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> Any:
    if call.known or call.window or call.mask_type == _BOTTOM_RIGHT:
        return _LowerKernel.apply(call, q, k, v, bias)
    inputs = (q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), bias)
    out, logsumexp, _, _ = torch.ops.aten._scaled_dot_product_efficient_attention(
        *inputs, True, call.dropout_p, call.mask_type == _TOP_LEFT, scale=call.scale
    )
    return out.transpose(1, 2), logsumexp.detach()


def _aligned(x: Tensor) -> Tensor:
    return pad(x, (0, -x.shape[-1] % 8)) if x.shape[-1] % 8 or x.stride(-1) != 1 else x


def _choose_mask(sight: Sight, rows: int, columns: int) -> tuple[int, int | None, int]:
    """The kernel's mask and window, and how far down the queries must move to lie under them."""
    high, has_left_edge = min(sight.high, columns - 1), sight.low > 1 - rows
    if high == columns - 1 and not has_left_edge:
        return _NO_MASK, None, 0
    window = high - sight.low + 1 if has_left_edge else None
    is_bottom_right = high != 0 and high == columns - rows
    return (_BOTTOM_RIGHT, window, 0) if is_bottom_right else (_TOP_LEFT, window, high)


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float,
    sight: Sight,
    bias: Tensor | None = None,
    dropout_p: float = 0.0,
    known: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """The output, and its logsumexp as [batch, length, heads]. A query that sees no key gets zeros
    and minus infinity. `known` gives both, for a caller that wants only the gradients."""
    (batch, rows, heads, _), columns, size = q.shape, k.shape[1], v.shape[-1]
    require(
        q.dtype == k.dtype == v.dtype and q.dtype in (torch.half, torch.bfloat16, torch.float),
        "query, key and value must share one of float16, bfloat16 and float32, but are "
        f"{q.dtype}, {k.dtype} and {v.dtype}",
    )
    require(heads % k.shape[2] == 0, f"{k.shape[2]} heads of keys do not divide {heads} of queries")
    if not (batch and rows and columns) or max(sight.low, 1 - rows) > min(sight.high, columns - 1):
        nothing = sum(each[:0].sum() for each in (q, k, v))  # It keeps them in the graph.
        logsumexp = q.new_full((batch, rows, heads), -torch.inf, dtype=torch.float)
        return q.new_zeros(batch, rows, heads, size) + nothing, logsumexp
    if k.shape[2] != heads:
        k, v = (each.repeat_interleave(heads // k.shape[2], 2) for each in (k, v))
    mask_type, window, moved = _choose_mask(sight, rows, columns)
    if sight.hidden is not None:
        bias = torch.where(sight.hidden, -torch.inf, q.new_zeros(()) if bias is None else bias)
    if bias is not None:
        bias = bias.to(q.dtype)
        if moved and bias.shape[-2] > 1:
            bias = pad(bias, (0, 0, moved, 0))
        bias = _aligned(bias)[..., :columns].expand(batch, heads, rows + moved, columns)
    q, k, v = (_aligned(each) for each in (shift(q, moved), k, v))
    if known:
        known = _aligned(shift(known[0], moved)), shift(known[1], moved).mT
    out, logsumexp = _run(_Call(mask_type, window, scale, dropout_p, known), q, k, v, bias)
    is_blind = sight.blind_rows(rows, columns, q.device)
    logsumexp = pad(logsumexp[..., : rows + moved], (-moved, 0)).masked_fill(is_blind, -torch.inf)
    return shift(out[..., :size], -moved), logsumexp.mT
