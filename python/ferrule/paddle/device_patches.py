"""Giving a CPU build of Paddle devices, so that its own Python for CUDA and XPU runs as it is."""

import sys
from collections.abc import Callable
from typing import Any

from ferrule import _core, patches

_CUDA_VERSION = "13.0"


@patches.register("monkey", when="paddle.version")
def load_plugin(patcher: patches.Patcher) -> None:
    from ferrule.paddle import audience, plugin

    version = patcher.module
    plugin.check_build(version)
    _core.device_count()  # Paddle would take a broken driver for one without devices.
    plugin.library()

    patcher.replace(version, "cuda_version", _CUDA_VERSION)
    patcher.replace(version, "cuda", version.CudaVersion(_CUDA_VERSION))
    patcher.replace(
        version.CudaVersion,
        "__call__",
        lambda text: str(text) if audience.expects_gpu() else "False",
    )


@patches.register("monkey", when="paddle.base.core")
def supply_bindings(patcher: patches.Patcher) -> None:
    from ferrule.paddle import bindings, places, plugin

    core = patcher.module
    plugin.bind(core.libpaddle.__file__)
    for module in core, core.libpaddle:
        for name, value in bindings.BINDINGS.items():
            patcher.set(module, name, value)
    for name in "is_gpu_place", "is_xpu_place":
        patcher.set(core.Place, name, places.is_device_place)
    patcher.wrap(core, "init_devices", lambda original: plugin.introduce(core, original))


@patches.register("api", when="paddle.base.framework")
def take_gpu_flags(patcher: patches.Patcher) -> None:
    from ferrule.paddle import flags

    patcher.wrap(patcher.module, "set_flags", flags.set_flags)
    patcher.wrap(patcher.module, "get_flags", flags.get_flags)
    flags.read_environment()


@patches.register("device", when="paddle.device")
def keep_xpu_spelling(patcher: patches.Patcher) -> None:
    from ferrule.paddle import audience, places

    # The module is a proxy, with a copy of the namespace that its functions see.
    proxy = sys.modules["paddle.device"]
    original = proxy.get_device

    def get_device(input: Any = None) -> Any:
        place = proxy.framework._current_expected_place_()
        if input is None and isinstance(place, places.SpeltAsXpu) and audience.expects_gpu():
            return f"xpu:{place.get_device_id()}"
        return original(input)

    get_device.__doc__ = original.__doc__
    for namespace in vars(proxy), original.__globals__:
        patcher.set_item(namespace, "get_device", get_device)
        patcher.set_item(namespace, "get_cudnn_version", lambda: None)


@patches.register("api", when="paddle.device")
def print_streams(patcher: patches.Patcher) -> None:
    """Paddle's own method fails on a handle of 0, which is the default stream's."""

    def describe(stream: Any) -> str:
        handle = stream.stream_base.raw_stream
        return f"<paddle.device.Stream device={stream.device} stream={handle:#x}>"

    patcher.replace(sys.modules["paddle.device"].Stream, "__repr__", describe)


@patches.register("api", when="paddle.base")
def move_tensors_to_devices(patcher: patches.Patcher) -> None:
    from ferrule.paddle import places

    def cuda(
        original: Any, tensor: Any, device_id: int | None = None, blocking: bool = True
    ) -> Any:
        if not isinstance(device_id, int | None):
            raise ValueError("device_id must be int|None")
        place = places.of(places.current_index() if device_id is None else device_id)
        if tensor.place._equals(place):
            return tensor
        moved = tensor._copy_to(place, blocking)
        moved.stop_gradient, moved.persistable = tensor.stop_gradient, tensor.persistable
        return moved

    patcher.wrap(patcher.module.core.eager.Tensor, "cuda", cuda)


@patches.register("api", when="paddle.amp.auto_cast")
def allow_bfloat16(patcher: patches.Patcher) -> None:
    """Paddle goes by a list of vendors."""
    module = patcher.module
    patcher.set(
        module,
        "_is_custom_device_bfloat16_supported",
        lambda: module.core.is_bfloat16_supported(module._current_expected_place()),
    )


@patches.register("api", when="paddle.nn.functional.sdpa")
def fuse_attention(patcher: patches.Patcher) -> None:
    """A GPU has a second fused kernel, for float32. Here the one kernel takes every dtype."""
    sdpa = patcher.module
    switches = sys.modules["paddle.nn.attention.sdpa"]._backend_enabled
    for backend in list(switches):
        patcher.set_item(switches, backend, True)

    def choose(original: Callable[[Any], str], case: Any) -> str:
        choice = original(case)
        is_fit = (
            sdpa.SDPBackend.EFFICIENT_ATTENTION in sdpa._get_enabled_backends()
            and all(place.is_custom_place() for place in case.place)
            and len(set(case.dtype)) == len(set(case.head_dim)) == 1
            and case.scale is None
            and case.attn_mask_shape is None
            and (not case.is_causal or len(set(case.seq_len)) == 1)
        )
        return "flash_attn" if is_fit else choice

    patcher.wrap(sdpa, "select_sdp_for_sdpa", choose)
