"""`torch.npu.utils`. It is given the functions for devices and streams that `torch.npu` has."""

import math
import warnings
from typing import Any, NoReturn

import torch

from .. import _names

_HARDWARE_ONLY = (
    "stress_detect check_uce_in_memory set_op_timeout_ms obfuscation_initialize "
    "obfuscation_calculate obfuscation_finalize"
)
IN_PACKAGE = (
    "get_npu_overflow_flag clear_npu_overflow_flag current_blas_handle get_soc_version "
    f"{_HARDWARE_ONLY}"
)
_names.add_refusals(__name__, f"init_dump set_dump finalize_dump {_HARDWARE_ONLY}")


def is_support_inf_nan() -> bool:
    """An overflow gives infinity, as from the Ascend 910B on, and sets no flag."""
    return True


def npu_check_overflow(grad: Any) -> bool:
    if isinstance(grad, torch.Tensor):
        return not grad.isfinite().all()
    if isinstance(grad, float):
        return not math.isfinite(grad)
    raise RuntimeError(f"Unsupported type: {type(grad).__name__} is neither a tensor nor a float")


def get_npu_overflow_flag() -> NoReturn:
    raise RuntimeError("Unsupported api: this NPU has no overflow flag, so use npu_check_overflow")


def clear_npu_overflow_flag() -> None:
    warnings.warn("This NPU has no overflow flag to clear.", stacklevel=2)


def current_blas_handle() -> None:
    warnings.warn("An NPU has no BLAS handle.", stacklevel=2)


def get_soc_version() -> int:
    """Ascend's number for a chip that it does not know."""
    return -1


def get_cann_version(module: str = "CANN") -> str:
    """Empty, as Ascend's is for a part of CANN that is not installed."""
    return ""
