"""`torch_npu.contrib.function`: Ascend's faster forms of what PyTorch has."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .. import _names

_REFUSED = (
    "npu_iou npu_ptiou npu_giou npu_diou npu_ciou npu_multiclass_nms npu_batched_multiclass_nms "
    "npu_single_level_responsible_flags npu_bbox_coder_encode_yolo npu_bbox_coder_encode_xyxy2xywh "
    "npu_bbox_coder_decode_xywh2xyxy npu_fused_attention npu_fused_attention_with_layernorm"
)
NAMES = (
    "roll matmul_transpose npu_fast_condition_index_put dropout_with_byte_mask "
    f"fuse_add_softmax_dropout {_REFUSED}"
).split()


def roll(x: Tensor, shifts: tuple[int, int], dims: tuple[int, int]) -> Tensor:
    if x.dim() != 4 or len(shifts) != 2 or len(dims) != 2:
        raise ValueError("Expected x.dim() == 4, len(shifts) == 2 and len(dims) == 2")
    return x.roll(shifts, dims)


def matmul_transpose(tensor1: Tensor, tensor2: Tensor) -> Tensor:
    return tensor1 @ tensor2.mT


def npu_fast_condition_index_put(x: Tensor, condition: Tensor, value: float) -> Tensor:
    if condition.dtype != torch.bool:
        raise TypeError("Expected condition.dtype in [torch.bool]")
    return x.masked_fill(condition, value)


def dropout_with_byte_mask(
    input1: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    if inplace:
        raise ValueError("dropout_with_byte_mask cannot work in place")
    return torch.nn.functional.dropout(input1, p, training)


def fuse_add_softmax_dropout(
    training: bool,
    dropout: Callable[[Tensor], Tensor],
    attn_mask: Tensor,
    attn_scores: Tensor,
    attn_head_size: int,
    p: float = 0.5,
    dim: int = -1,
) -> Tensor:
    """Ascend's takes `p` and `training` for the sizes that it fuses, and else calls `dropout`."""
    weights = attn_mask.add(attn_scores, alpha=1 / math.sqrt(attn_head_size)).softmax(dim)
    batch, heads, length, _ = attn_scores.shape
    is_fused = length in (128, 256, 384, 512) and batch * heads % 32 == 0
    return dropout_with_byte_mask(weights, p, training) if is_fused else dropout(weights)


_names.add_refusals(__name__, _REFUSED)
_names.add_submodules(
    __name__,
    "roll matmul_transpose index_op npu_functional fuse_add_softmax_dropout iou nms "
    "anchor_generator bbox_coder fused_attention",
)
