"""Where CUDA takes cuDNN's path, so does the device, and a card that has TF32 uses it."""

from pathlib import Path

import torch
import torch.nn.functional as F

from support import ferrule_command

PROGRAMS = Path(__file__).parent / "programs"


def test_values_on_a_card_with_tf32():
    ferrule_command("run", "--gpu", "h100", PROGRAMS / "cudnn_values.py")


def test_no_tf32_without_a_card():
    image, weight = torch.randn(2, 8, 5, 5), torch.randn(8, 8, 3, 3)
    torch.testing.assert_close(F.conv2d(image.cuda(), weight.cuda()).cpu(), F.conv2d(image, weight))
