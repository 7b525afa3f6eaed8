"""Moving tensors into one flat tensor, so that one op can change them all."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ferrule.libraries.ascend.formats import npu_change_data_ptr
from ferrule.libraries.ascend.registry import require


def npu_combine_tensors(
    list_of_tensor: Sequence[Tensor], require_copy_value: bool = True
) -> Tensor | None:
    for each in list_of_tensor:
        require(each is not None, "Tensors to combine must not have `None`.")
        require(
            each.dtype == list_of_tensor[0].dtype, "Tensors to combine must have the same dtype."
        )
        require(each.is_npu, f"Tensors to combine must be on NPU, got {each.device.type}.")
        require(each.is_contiguous(), "Tensors to combine must be contiguous.")
    if not any(each.numel() for each in list_of_tensor):
        return None
    combined = torch.cat([each.detach().view(-1) for each in list_of_tensor])
    start = 0
    for each in list_of_tensor:
        npu_change_data_ptr(each, combined, start)
        start += each.numel()
    return combined if require_copy_value else combined.zero_()


def get_part_combined_tensor(
    combined_tensor: Tensor | None, index: int, size: int
) -> Tensor | None:
    if combined_tensor is None or size == 0:
        return None
    return combined_tensor.narrow(0, index, size)


def is_combined_tensor_valid(
    combined_tensor: Tensor | None, list_of_tensor: Sequence[Tensor | None]
) -> bool:
    if combined_tensor is None:
        return not list_of_tensor
    start = combined_tensor.data_ptr()
    addresses = range(start, start + combined_tensor.nbytes)
    return all(each is not None and each.data_ptr() in addresses for each in list_of_tensor)
