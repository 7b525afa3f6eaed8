"""Loading the plug-in, and calling its entry points."""

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

from ferrule import _core
from ferrule.compat import releases

#: What the plug-in calls its devices.
DEVICE_TYPE = "gpu"

#: Those of Paddle's allocator, in the order in which the plug-in takes them.
GROWTH_FLAGS = (
    "FLAGS_free_idle_chunk",
    "FLAGS_free_when_no_cache_hit",
    "FLAGS_auto_growth_chunk_size_in_mb",
    "FLAGS_small_pool_size_in_mb",
    "FLAGS_small_pool_auto_growth_chunk_size_in_mb",
    "FLAGS_large_pool_auto_growth_chunk_size_in_mb",
)

_FOLDER = os.path.join(os.path.dirname(_core.__file__), "lib", "paddle")
_FOLDER_VARIABLE = "CUSTOM_DEVICE_ROOT"
_PATH = os.path.join(_FOLDER, "ferrule_paddle.so")


def refusal(reason: str) -> RuntimeError:
    release = releases.NEWEST_PADDLE.rpartition(".")[0]
    return RuntimeError(
        f"Ferrule cannot serve this Paddle: {reason}. It needs the CPU build of Paddle {release} "
        f"on x86-64: pip install paddlepaddle=={releases.NEWEST_PADDLE}"
    )


def check_build(version: Any) -> None:
    """`version` is the module `paddle.version`. The plug-in would crash in another build."""
    if not releases.serves_paddle(version.full_version):
        raise refusal(f"it is version {version.full_version}")
    if version.cuda() != "False" or version.xpu() != "False":
        raise refusal("it is built for CUDA or XPU")
    if not os.path.exists(_PATH):
        raise refusal("Ferrule has no plug-in for this processor")


@functools.cache
def library() -> ctypes.CDLL:
    """The first call must come before Paddle's libraries load: see adapters/paddle/fallback.c."""
    loaded = ctypes.CDLL(_PATH, mode=ctypes.RTLD_GLOBAL)
    loaded.ferrule_paddle_bind.restype = ctypes.c_char_p
    loaded.ferrule_paddle_order_stream.argtypes = ctypes.c_int, ctypes.c_bool, ctypes.c_size_t
    loaded.ferrule_paddle_set_stream.argtypes = (ctypes.c_void_p,)
    loaded.ferrule_paddle_set_growth.restype = ctypes.c_char_p
    loaded.ferrule_paddle_end_batch.restype = ctypes.c_char_p
    pointer = ctypes.c_void_p
    for verb, parameters in (
        ("begin", (pointer, ctypes.c_uint64, pointer)),
        ("end", (pointer,)),
        ("replay", (pointer, pointer)),
        ("destroy", (pointer,)),
    ):
        function = getattr(loaded, f"ferrule_paddle_{verb}_graph")
        function.argtypes, function.restype = parameters, ctypes.c_char_p
    return loaded


def check(failure: bytes | None) -> None:
    """Raises what Paddle raises for a failure of CUDA's."""
    if failure:
        raise OSError(f"(External) {failure.decode(errors='replace')}")


@functools.cache
def bind(bindings_path: str) -> None:
    failure = library().ferrule_paddle_bind(os.fsencode(bindings_path))
    if failure:
        raise refusal(failure.decode(errors="replace"))


def introduce(core: Any, find_devices: Callable[[], None]) -> None:
    """Has Paddle find the plug-in, and no other, without its seven lines of log."""
    log_level = ctypes.c_int.in_dll(ctypes.CDLL(core.__file__), "_ZN3fLI17FLAGS_minloglevelE")
    previous = log_level.value, os.environ.get(_FOLDER_VARIABLE, "")
    log_level.value, os.environ[_FOLDER_VARIABLE] = max(log_level.value, 1), _FOLDER
    try:
        find_devices()
    finally:
        log_level.value, os.environ[_FOLDER_VARIABLE] = previous
    if _core.device_count() and DEVICE_TYPE not in core.get_all_custom_device_type():
        raise refusal("its interface for devices has another layout")
    # Paddle then caches nothing, and each tensor is a block of Ferrule's allocator.
    core.globals()["FLAGS_use_system_allocator"] = True
    pass_growth_flags(core.globals())


def pass_growth_flags(values: Any) -> None:
    flags = (ctypes.c_uint64 * len(GROWTH_FLAGS))(*(values[name] for name in GROWTH_FLAGS))
    check(library().ferrule_paddle_set_growth(flags))
