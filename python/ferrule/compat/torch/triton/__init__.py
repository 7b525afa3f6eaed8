"""Triton's NVIDIA backend and driver, with the host in the place of the card."""
