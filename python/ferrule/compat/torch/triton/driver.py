"""The driver through which Triton loads, launches and times its kernels."""

import contextlib
import operator
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from triton.backends.driver import GPUDriver
from triton.backends.nvidia.driver import CudaDriver
from triton.runtime import _allocation
from triton.runtime.jit import TensorWrapper

from ferrule.triton import build

# Only ptxas knows. Programs divide by it, to work out how many of theirs fit.
_NOMINAL_REGISTERS = 32


class _Utilities:
    def get_device_properties(self, device: int) -> dict[str, int]:
        import torch

        card = torch.cuda.get_device_properties(device)
        return {
            "max_shared_mem": card.shared_memory_per_block_optin,
            "max_num_regs": card.regs_per_multiprocessor,
            "multiprocessor_count": card.multi_processor_count,
            "warpSize": card.warp_size,
            "sm_clock_rate": card.clock_rate,
            "mem_clock_rate": card.memory_clock_rate,
            "mem_bus_width": card.memory_bus_width,
        }

    def load_binary(self, name: str, source: bytes, shared_bytes: int, device: int) -> Any:
        """A module, a function, its registers and spills, and the most threads of a block."""
        kernel = build.load(name, source)
        return kernel, kernel, _NOMINAL_REGISTERS, 0, 1024

    def unload_module(self, module: int) -> None:
        """A graph may still hold the kernel."""

    def set_printf_fifo_size(self, size_bytes: int) -> None:
        """Lines are printed at once, so none is dropped."""


def _flatten(kinds: Sequence[Any], arguments: Sequence[Any]) -> Iterator[Any]:
    """The arguments as the kernel's IR takes them."""
    for kind, argument in zip(kinds, arguments, strict=True):
        if isinstance(kind, tuple):
            yield from _flatten(kind, argument)
        elif kind.startswith("tensordesc"):
            layout = [*argument.shape, *argument.strides]
            flags = [argument.padding == "nan"]
            if hasattr(argument, "round_f32_to_tf32"):
                flags.append(argument.round_f32_to_tf32)
            yield from _flatten(["*"], [argument.base])
            yield from (*layout, *flags, *layout)
        elif kind != "constexpr":
            yield argument.base if isinstance(argument, TensorWrapper) else argument


class _Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self._kinds = list(source.signature.values())
        self._metadata = metadata

    def __call__(
        self,
        x: int,
        y: int,
        z: int,
        stream: int,
        kernel: int,
        packed_metadata: Any,
        launch_metadata: Any,
        enter_hook: Any,
        exit_hook: Any,
        *arguments: Any,
    ) -> None:
        import torch

        from ferrule.compat.torch import device_trace
        from ferrule.triton import launch

        metadata, device = self._metadata, torch.cuda.current_device()
        grid = [operator.index(size) for size in (x, y, z)]
        # The host has no use for this, but the card would want it, and fail without an allocator.
        scratch_bytes = x * y * z * metadata.num_ctas * metadata.global_scratch_size
        scratch = scratch_bytes > 0 and _allocation._allocator.get()(
            scratch_bytes, metadata.global_scratch_align, stream
        )
        if enter_hook is not None:
            enter_hook(launch_metadata)
        with contextlib.ExitStack() as stack:
            if stream != torch._C._cuda_getCurrentRawStream(device):
                chosen = (
                    torch.cuda.ExternalStream(stream) if stream else torch.cuda.default_stream()
                )
                stack.enter_context(torch.cuda.stream(chosen))
            label = device_trace.NAMING_PREFIX + metadata.name
            stack.enter_context(torch._C._profiler._RecordFunctionFast(label))
            # On CUDA a launch is not an op, and no mode or subclass sees it.
            stack.enter_context(torch._C._DisableTorchDispatch())
            stack.enter_context(torch._C.DisableTorchFunction())
            flat = list(_flatten(self._kinds, arguments))
            launch.launch(kernel, grid, device, metadata.ferrule_parameters, flat)
        del scratch
        if exit_hook is not None:
            exit_hook(launch_metadata)


def _time_once(call: Callable[[], object], quantiles: Sequence[float], **_: Any) -> list[float]:
    """For the autotuner. The host's best config says nothing of the card's, so is worth little."""
    import torch

    call()
    torch.cuda.synchronize()
    start = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return [(time.perf_counter() - start) * 1e3] * len(quantiles)


class Driver(CudaDriver):
    def __init__(self) -> None:
        GPUDriver.__init__(self)
        self.utils = _Utilities()
        self.launcher_cls = _Launcher

    @staticmethod
    def is_active() -> bool:
        import torch

        return bool(torch.cuda.is_available())

    def get_benchmarker(self) -> Callable[..., list[float]]:
        return _time_once

    def clear_cache(self, cache: Any) -> None:
        """`do_bench` would spend its time on filling 256 MiB, to empty a GPU's L2 cache."""
