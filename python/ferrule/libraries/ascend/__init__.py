"""Ascend's fused operators, built from PyTorch's. See docs/other-devices.md."""
