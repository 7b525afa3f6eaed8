"""Normalisations. Their statistics are in float32, and have no gradient."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from ferrule.libraries.ascend.registry import operator, require, widened


def _add(x1: Tensor, x2: Tensor) -> Tensor:
    require(x1.shape == x2.shape, f"x1 is {list(x1.shape)}, but x2 is {list(x2.shape)}")
    return widened(x1) + x2


def _layer_norm(
    x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    y, mean, rstd = torch.native_layer_norm(x, gamma.shape, gamma.to(x), beta.to(x), epsilon)
    return y, mean.detach(), rstd.detach()


@operator()
def npu_rms_norm(self: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    x = self if self.dtype == gamma.dtype else widened(self)
    y = functional.rms_norm(x, gamma.shape, gamma.to(x.dtype), epsilon)
    dims = tuple(range(-gamma.dim(), 0))
    rstd = (widened(self.detach()).square().mean(dims, keepdim=True) + epsilon).rsqrt()
    return y.to(self.dtype), rstd


@operator()
def npu_gemma_rms_norm(self: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    return npu_rms_norm(self, 1 + widened(gamma), epsilon)


@operator()
def npu_add_rms_norm(
    x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6
) -> tuple[Tensor, Tensor, Tensor]:
    total = _add(x1, x2).to(x1.dtype)
    return *npu_rms_norm(total, gamma, epsilon), total


@operator()
def npu_add_layer_norm(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    beta: Tensor,
    epsilon: float = 1e-5,
    additional_output: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    total = _add(x1, x2)
    y, mean, rstd = _layer_norm(total, gamma, beta, epsilon)
    return y.to(x1.dtype), mean, rstd, total.to(x1.dtype)


@operator()
def npu_deep_norm(
    x: Tensor, gx: Tensor, beta: Tensor, gamma: Tensor, alpha: float = 0.3, epsilon: float = 1e-6
) -> tuple[Tensor, Tensor, Tensor]:
    y, mean, rstd = _layer_norm(_add(widened(x) * alpha, gx), gamma, beta, epsilon)
    return mean, rstd, y.to(x.dtype)


@operator()
def npu_group_norm_silu(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, group: int, eps: float = 1e-5
) -> tuple[Tensor, Tensor, Tensor]:
    x = widened(input)
    affine = [None if each is None else each.to(x) for each in (weight, bias)]
    y = functional.silu(functional.group_norm(x, group, *affine, eps))
    variance, mean = torch.var_mean(x.detach().reshape(len(x), group, -1), -1, correction=0)
    dtype = input.dtype if weight is None else weight.dtype
    return y.to(input.dtype), mean.to(dtype), (variance + eps).rsqrt().to(dtype)
