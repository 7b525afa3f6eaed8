"""The names that builds for CUDA and XPU have in `paddle.base.core`."""

from typing import Any

from paddle.base import libpaddle

import ferrule
from ferrule import _core, cuda
from ferrule.cuda import _properties
from ferrule.paddle import audience, cudart, graphs, memory, places, plugin, streams


class DeviceProperties(_properties.DeviceProperties):
    def __repr__(self) -> str:
        return (
            f"_gpuDeviceProperties(name='{self.name}', major={self.major}, minor={self.minor}, "
            f"total_memory={self.total_memory >> 20}MB, "
            f"multi_processor_count={self.multi_processor_count})"
        )


def _is_built_for_device() -> bool:
    return audience.expects_gpu()


def _synchronize(index: int) -> None:
    _core.device_synchronize(places.index_of(index))  # The part that Ctrl-C can interrupt.
    libpaddle._synchronize_custom_device(plugin.DEVICE_TYPE, places.index_of(index))


def _generator(index: int) -> Any:
    return libpaddle.default_custom_device_generator(places.of(places.index_of(index)))


def _collect_shared_memory() -> None:
    """Frees what other processes have finished with. A CPU build can lend them nothing."""


def _tell_nsight() -> None:
    """With no such tool attached, these calls do nothing on CUDA either."""


def _list_virtual_memory(index: int) -> list[object]:
    """Only Paddle's allocator of virtual memory has such lists, and it is not the one in use."""
    places.checked_index(index)
    return []


BINDINGS: dict[str, object] = {
    "is_compiled_with_cuda": _is_built_for_device,
    "is_compiled_with_xpu": _is_built_for_device,
    "CUDAPlace": places.CUDAPlace,
    "XPUPlace": places.XPUPlace,
    "CUDAPinnedPlace": places.PinnedPlace,
    "XPUPinnedPlace": places.PinnedPlace,
    "get_cuda_device_count": _core.device_count,
    "get_xpu_device_count": _core.device_count,
    "get_cuda_current_device_id": places.current_index,
    "get_xpu_current_device_id": places.current_index,
    "get_device_properties": lambda index: DeviceProperties(places.index_of(index)),
    "nccl_version": lambda: 22705,
    "cudnn_version": lambda: -1,
    "default_cuda_generator": _generator,
    "default_xpu_generator": _generator,
    "_device_synchronize": _synchronize,
    "_xpu_device_synchronize": _synchronize,
    "CUDAStream": streams.Stream,
    "XPUStream": streams.Stream,
    "CUDAEvent": streams.Event,
    "XPUEvent": streams.XpuEvent,
    "_get_current_stream": streams.current,
    "_xpu_get_current_stream": streams.current,
    "_get_legacy_default_stream": streams.default,
    "_set_current_stream": streams.set_current,
    "_get_stream_from_external": streams.borrow,
    "device_memory_stat_current_value": memory.current,
    "device_memory_stat_peak_value": memory.peak,
    "device_memory_stat_reset_peak_value": memory.reset_peak,
    "cuda_empty_cache": cuda.empty_cache,
    "xpu_empty_cache": cuda.empty_cache,
    "device_empty_cache": cuda.empty_cache,
    "get_xpu_device_total_memory": memory.total,
    "get_xpu_device_used_memory": memory.used,
    "_ipc_collect": _collect_shared_memory,
    "_cudart": cudart.MODULE,
    "CUDAGraph": graphs.Graph,
    "is_cuda_graph_capturing": graphs.is_capturing,
    "vmm_all_block_info": _list_virtual_memory,
    "vmm_free_block_info": _list_virtual_memory,
    "get_allocate_record": _list_virtual_memory,
    "vmm_compact": lambda index: len(_list_virtual_memory(index)),
    "nvprof_start": _tell_nsight,
    "nvprof_stop": _tell_nsight,
    "nvprof_enable_record_event": _tell_nsight,
    "nvprof_disable_record_event": _tell_nsight,
    "nvprof_nvtx_push": _core.range_push,
    "nvprof_nvtx_pop": _core.range_pop,
    "set_xpu_debug_level": ferrule.set_debug_level,
}
