"""Conditions for tests on several devices."""

from collections.abc import Callable

import torch

from .common_utils import Test, skip_unless


def skipIfUnsupportMultiNPU(npu_number_needed: int) -> Callable[[Test], Test]:
    return skip_unless(
        lambda: bool(torch.npu.device_count() >= npu_number_needed),
        f"needs {npu_number_needed} NPUs",
    )
