"""Moving and reshaping tensors."""

from __future__ import annotations

import torch
from torch import Tensor

from ferrule.libraries.ascend.registry import operator, require


@operator("_npu_dtype_cast")
@operator(refuses="int? input_dtype=None")
def npu_dtype_cast(self: Tensor, dtype: torch.dtype) -> Tensor:
    return self.to(dtype)


@operator(writes="self")
def one_(self: Tensor) -> Tensor:
    return self.fill_(1)


@operator()
def npu_prefetch(self: Tensor, dependency: Tensor | None, max_size: int, offset: int = 0) -> None:
    """A hint for Ascend's cache, which changes no result."""
    require(max_size > 0, f"max_size must be positive, not {max_size}")


@operator()
def npu_transpose(self: Tensor, perm: list[int], require_contiguous: bool = True) -> Tensor:
    return self.permute(perm).clone(memory_format=torch.contiguous_format)


@operator()
def npu_confusion_transpose(
    self: Tensor, perm: list[int], shape: list[int], transpose_first: bool
) -> Tensor:
    if transpose_first:
        return npu_transpose(self, perm).view(shape)
    return npu_transpose(self.reshape(shape), perm)


@operator()
def npu_broadcast(self: Tensor, size: list[int]) -> Tensor:
    return self.expand(size).clone(memory_format=torch.contiguous_format)


@operator()
def npu_slice(self: Tensor, offsets: list[int], size: list[int]) -> Tensor:
    require(len(offsets) == len(size) == self.dim(), "each dimension needs an offset and a size")
    for dim, (start, length) in enumerate(zip(offsets, size, strict=True)):
        self = self.narrow(dim, start, self.shape[dim] - start if length == -1 else length)
    return self.clone(memory_format=torch.contiguous_format)


@operator()
def npu_one_hot(
    self: Tensor, num_classes: int = -1, depth: int = 1, on_value: float = 1, off_value: float = 0
) -> Tensor:
    """`num_classes` is the new axis, and `depth` its size."""
    is_on = self[..., None] == torch.arange(depth, device=self.device)
    return torch.where(is_on, on_value, off_value).float().movedim(-1, num_classes).contiguous()


@operator(writes="self")
def npu_scatter_nd_update_(self: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return self.index_put_(indices.unbind(-1), updates)


@operator()
def npu_scatter_nd_update(self: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return npu_scatter_nd_update_(self.clone(), indices, updates)


@operator(writes="self")
def scatter_update_(self: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    """Writes each item of `updates` along `axis` of its item of `self`, from its index on."""
    require(axis % self.dim() != 0, "axis cannot be the batch's")
    require(indices.shape == updates.shape[:1], "indices must have one number for each item")
    moved = updates.movedim(axis, -1)
    starts = indices.long().view(-1, *[1] * (self.dim() - 1))
    places = starts + torch.arange(moved.shape[-1], device=self.device)
    self.movedim(axis, -1).scatter_(-1, places.expand_as(moved), moved)
    return self


@operator()
def scatter_update(self: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    return scatter_update_(self.clone(), indices, updates, axis)
