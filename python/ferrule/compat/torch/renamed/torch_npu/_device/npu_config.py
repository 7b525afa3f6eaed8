"""`torch.npu.npu_config`."""

from ferrule.libraries.ascend import settings

from .. import _names

_HARDWARE_ONLY = (
    "init_dump set_dump finalize_dump set_aoe set_device_limit get_device_limit set_stream_limit "
    "get_stream_limit reset_stream_limit"
)
IN_PACKAGE = (
    "set_option set_compile_mode is_jit_compile_false set_mm_bmm_format_nd get_mm_bmm_format_nd "
    f"{_HARDWARE_ONLY}"
)
_names.add_refusals(__name__, _HARDWARE_ONLY)

set_option = settings.set_option


def set_compile_mode(jit_compile: bool = False) -> None:
    settings.switch("jitCompile", jit_compile)


def is_jit_compile_false() -> bool:
    return not settings.is_on("jitCompile")


def set_mm_bmm_format_nd(is_nd: bool = True) -> None:
    settings.switch("MM_BMM_ND_ENABLE", is_nd)


def get_mm_bmm_format_nd() -> bool:
    return settings.is_on("MM_BMM_ND_ENABLE")
