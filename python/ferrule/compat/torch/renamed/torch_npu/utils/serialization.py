"""Checkpoints, which PyTorch's own functions write and read."""

from typing import Any

import torch

save, load = torch.save, torch.load


def save_async(obj: object, f: Any, *args: Any, model: object = None, **kwargs: Any) -> None:
    """Here the file is whole when this returns, so `model` need not be held back."""
    torch.save(obj, f, *args, **kwargs)
