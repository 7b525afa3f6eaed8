"""Deterministic algorithms for one stretch of a model, forward and backward."""

from typing import Any

import torch

IN_PACKAGE = (
    "enable_deterministic_with_backward disable_deterministic_with_backward set_deterministic_level"
)


class _Border(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Any, is_start: bool) -> Any:
        context.is_start = is_start
        torch.use_deterministic_algorithms(is_start)
        return tensor

    @staticmethod
    def backward(context: Any, grad: Any) -> Any:
        torch.use_deterministic_algorithms(not context.is_start)
        return grad, None


def enable_deterministic_with_backward(tensor: Any) -> Any:
    return _Border.apply(tensor, True)


def disable_deterministic_with_backward(tensor: Any) -> Any:
    return _Border.apply(tensor, False)


def set_deterministic_level(level: int) -> None:
    torch.use_deterministic_algorithms(level > 0)
