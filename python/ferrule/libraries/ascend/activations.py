"""Activations, gated ones, softmaxes and losses."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from ferrule.libraries.ascend.registry import operator, refuse, require, widened

# What a masked score becomes. It is finite, so a row that is all masked comes out uniform.
_MASKED_SCORE = -10000.0


def _halves(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    require(x.size(dim) % 2 == 0, f"dimension {dim} of {list(x.shape)} must be divisible by 2")
    left, right = widened(x).tensor_split(2, dim)
    return left, right


@operator()
def npu_gelu(self: Tensor, *, approximate: str = "none") -> Tensor:
    return functional.gelu(self, approximate=approximate)


@operator("fast_gelu")
@operator()
def npu_fast_gelu(self: Tensor) -> Tensor:
    x = widened(self)
    return (x * torch.sigmoid(1.702 * x)).to(self.dtype)


@operator()
def npu_silu(self: Tensor) -> Tensor:
    return functional.silu(self)


@operator(writes="self")
def npu_silu_(self: Tensor) -> Tensor:
    return functional.silu(self, inplace=True)


@operator()
def npu_mish(self: Tensor) -> Tensor:
    return functional.mish(self)


@operator()
def npu_swiglu(self: Tensor, dim: int = -1) -> Tensor:
    gate, linear = _halves(self, dim)
    return (functional.silu(gate) * linear).to(self.dtype)


@operator(refuses="group_index")
def npu_clipped_swiglu(
    x: Tensor,
    *,
    dim: int = -1,
    alpha: float = 1.702,
    limit: float = 7.0,
    bias: float = 1.0,
    interleaved: bool = True,
) -> Tensor:
    gate, linear = _halves(x, dim)
    if interleaved:
        gate, linear = widened(x).unflatten(dim, (-1, 2)).unbind(dim % x.dim() + 1)
    gate = gate.clamp(max=limit)
    return (gate * torch.sigmoid(alpha * gate) * (linear.clamp(-limit, limit) + bias)).to(x.dtype)


@operator()
def npu_geglu(
    self: Tensor, dim: int = -1, approximate: int = 1, activate_left: bool = False
) -> tuple[Tensor, Tensor]:
    require(approximate in (0, 1), f"approximate must be 0 or 1, not {approximate}")
    left, right = _halves(self, dim)
    gate, linear = (left, right) if activate_left else (right, left)
    gate = functional.gelu(gate, approximate="tanh" if approximate else "none")
    return (gate * linear).to(self.dtype), gate.to(self.dtype)


@operator()
def npu_gelu_mul(input: Tensor, *, approximate: str = "none") -> Tensor:
    gate, linear = _halves(input, -1)
    return (functional.gelu(gate, approximate=approximate) * linear).to(input.dtype)


@operator()
def npu_scaled_masked_softmax(
    x: Tensor, mask: Tensor, scale: float = 1.0, fixed_triu_mask: bool = False
) -> Tensor:
    if fixed_triu_mask:
        mask = x.new_ones(x.shape[-2:], dtype=torch.bool).triu(1)
    scores = (widened(x) * scale).masked_fill(mask.expand_as(x), _MASKED_SCORE)
    return scores.softmax(-1).to(x.dtype)


@operator()
def npu_softmax_cross_entropy_with_logits(self: Tensor, labels: Tensor) -> Tensor:
    return -(widened(self).log_softmax(-1) * labels).sum(-1).to(self.dtype)


@operator()
def npu_cross_entropy_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    lse_square_scale_for_zloss: float = 0.0,
    return_zloss: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    if lse_square_scale_for_zloss or return_zloss:
        refuse("npu_cross_entropy_loss with a z-loss")
    x = widened(input)
    options = {"reduction": reduction, "ignore_index": ignore_index}
    loss = functional.cross_entropy(x, target, weight, label_smoothing=label_smoothing, **options)
    logs = x.detach().log_softmax(-1).to(input.dtype)
    return loss.view(-1).to(input.dtype), logs, input.new_empty(0), input.new_empty(0)


@operator()
def npu_top_k_top_p(logits: Tensor, p: Tensor | None = None, k: Tensor | None = None) -> Tensor:
    require(p is not None or k is not None, "npu_top_k_top_p needs p or k")
    rising, order = logits.sort(dim=-1, stable=True)
    if k is not None:
        least = rising.gather(-1, (logits.shape[-1] - k.long()[:, None]).clamp(min=0))
        rising = rising.masked_fill(rising < least, -torch.inf)
    if p is not None:
        is_tail = widened(rising).softmax(-1).cumsum(-1) <= 1 - widened(p)[:, None]
        is_tail[:, -1] = False
        rising = rising.masked_fill(is_tail, -torch.inf)
    return rising.scatter(-1, order, rising)
