"""Options of Ascend's compiler and kernels. They are checked and remembered, and no result here
depends on them: each allows less precision or tunes speed."""

import enum
from typing import Any

from ferrule.libraries.ascend.registry import refuse

_SWITCH = ("enable", "disable")
_CHOICES = {
    "ACL_PRECISION_MODE": ("allow_fp32_to_fp16", "must_keep_origin_dtype"),
    "ACL_OP_SELECT_IMPL_MODE": ("high_performance", "high_precision"),
    "ACL_AICORE_NUM": tuple(map(str, range(1, 33))),
    "ACL_OP_DEBUG_LEVEL": tuple("01234"),
    "ACL_OP_COMPILER_CACHE_MODE": (*_SWITCH, "force"),
    "MM_BMM_ND_ENABLE": _SWITCH,
}
# These ask for files, which would never come.
_DUMPS = ("mdldumpswitch", "mdldumpconfigpath", "autotune", "autotunegraphdumppath")

values = {"ALLOW_CONV_HF32": "enable", "MM_BMM_ND_ENABLE": "enable"}


def set_option(option: dict[str, Any]) -> None:
    if not isinstance(option, dict):
        raise TypeError("npu option must be a dict.")
    for name, value in option.items():
        if name in _DUMPS:
            refuse(f"torch.npu.set_option with {name}")
        if name in _CHOICES and str(value) not in _CHOICES[name]:
            raise ValueError(f"value of {name} should be in {list(_CHOICES[name])} but got {value}")
    values.update({name: str(value) for name, value in option.items()})


def is_on(name: str) -> bool:
    return values.get(name) == "enable"


def switch(name: str, is_wanted: bool) -> None:
    values[name] = "enable" if is_wanted else "disable"


def _flag(name: str) -> Any:
    def change(_: object, value: bool) -> None:
        if not isinstance(value, int):
            raise TypeError(f"{name.lower()} must be a bool, but got {type(value).__name__}")
        switch(name, bool(value))

    return property(lambda _: is_on(name), change)


class CubeMathType(enum.IntEnum):
    KEEP_DTYPE = 0
    ALLOW_FP32_DOWN_PRECISION = 1
    USE_FP16 = 2
    USE_HF32 = 3
    FORCE_GRP_ACC_FOR_FP32 = 4


class _Config:
    allow_internal_format = _flag("ALLOW_INTERNAL_FORMAT")


class _Matmul:
    allow_hf32 = _flag("ALLOW_MATMUL_HF32")
    cube_math_type: CubeMathType | None = None


class _Conv:
    allow_hf32 = _flag("ALLOW_CONV_HF32")


config, matmul, conv = _Config(), _Matmul(), _Conv()
