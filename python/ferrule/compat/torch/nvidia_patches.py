"""Closing the ways by which PyTorch would reach NVIDIA's driver, compilers or NVML."""

import functools
import os
import types
from collections.abc import Callable
from typing import Any

from ferrule import options, patches
from ferrule.compat import releases
from ferrule.torch.refusals import TRY_DRY, refusal


def _refuse(module: str, path: str, action: str, advice: str = "", since: int = 0) -> None:
    """Registers the refusal of a function or method, which came with a minor release of PyTorch."""
    *owners, name = path.split(".")

    def patch(patcher: patches.Patcher) -> None:
        if not since or releases.torch_is_at_least(since):
            owner = functools.reduce(getattr, owners, patcher.module)
            patcher.replace(owner, name, refusal(action, advice))

    patch.__qualname__ = f"refuse {path}"
    patches.register("api", patch, when=module)


_GREEN = "share out multiprocessors with a green context"

_refuse("torch.cuda", "_utils._nvrtc_compile", "compile CUDA source")
_refuse("torch.cuda", "_utils._cuda_load_module", "load a CUDA module")
_refuse("torch.cuda", "_use_uvm", "allocate managed memory", since=13)
_refuse("torch.cuda", "memory._use_uvm", "allocate managed memory", since=13)
_refuse("torch.cuda.graphs", "CUDAGraph.get_graph_data", "list a graph's nodes", since=13)
_refuse("torch.cuda.green_contexts", "GreenContext.__init__", _GREEN)
_refuse("torch.cuda.green_contexts", "GreenContext.create", _GREEN)
_refuse("torch.cuda.green_contexts", "GreenContext.max_workqueue_concurrency", _GREEN, since=12)
_refuse("torch.cuda.green_contexts", "SMPartition.from_device", _GREEN, since=15)
# It would see ops but no events, and so report races that are not there.
_refuse("torch.cuda._sanitizer", "CUDASanitizer.enable", "run PyTorch's CUDA sanitizer")
# It would gather result files that are never written.
_refuse("torch.cuda.tunable", "mgpu_tune_gemm_in_file", "tune cuBLAS's kernels")


@patches.register("api", when="torch._C")
def refuse_unbound_calls(patcher: patches.Patcher) -> None:
    """A CUDA build's function that no binding has replaced would call the real CUDA."""
    from ferrule.torch import slot

    if not slot.IS_CUDA:
        return  # CUDA is then merely absent.
    for name, value in list(vars(patcher.module).items()):
        is_native = isinstance(value, types.BuiltinFunctionType) and value.__name__ == name
        if is_native and name.startswith(("_cuda_", "_nccl_")):
            patcher.replace(patcher.module, name, refusal(f"run torch._C.{name}"))


@patches.register("api", when="torch._C")
def keep_torchscript_from_nvrtc(patcher: patches.Patcher) -> None:
    """Fused CUDA kernels only save time, so a request for them is met by running ops singly."""
    allow_fusion = patcher.module._jit_override_can_fuse_on_gpu
    was_allowed = patcher.module._jit_can_fuse_on_gpu()
    allow_fusion(False)
    patcher.on_undo(lambda: allow_fusion(was_allowed))
    patcher.replace(patcher.module, "_jit_override_can_fuse_on_gpu", lambda is_allowed: None)


@patches.register("api", when="torch.cuda")
def keep_from_the_real_nvml(patcher: patches.Patcher) -> None:
    """Where Ferrule's does not stand in, it would describe some other device."""
    if options.emulates_nvidia():
        return
    cuda, refuse = patcher.module, refusal("ask NVML about this device", "Try `ferrule smi`.")

    def device_memory_used(device: Any = None) -> int:
        free_bytes, total_bytes = cuda.mem_get_info(device)
        return int(total_bytes - free_bytes)

    patcher.replace(cuda, "device_memory_used", device_memory_used)
    patcher.replace(cuda, "_get_pynvml_handler", refuse)
    for owner in (cuda, cuda.memory):
        patcher.replace(owner, "list_gpu_processes", refuse)


@patches.register("api", when="torch.cuda._graph_annotations")
def switch_off_graph_annotations(patcher: patches.Patcher) -> None:
    """They name the nodes of NVIDIA's graphs. PyTorch does without, as on an older driver."""
    patcher.replace(patcher.module, "_HAS_CUDA_BINDINGS", False)


@patches.register("api", when="torch.cuda.green_contexts")
def keep_one_locality_domain(patcher: patches.Patcher) -> None:
    """As on an older driver."""
    if releases.torch_is_at_least(15):
        patcher.replace(patcher.module, "_is_locality_software_supported", lambda: False)


@patches.register("api", when="torch.utils.cpp_extension")
def refuse_cuda_extensions(patcher: patches.Patcher) -> None:
    import inspect

    advice = f"Ops written in C++ for the CPU run on the device. {TRY_DRY}"
    refuse = refusal("build a CUDA extension", advice)
    module = patcher.module

    def build(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        if given.get("with_cuda") or any(map(module._is_cuda_file, given["sources"])):
            refuse()
        return original(*args, **kwargs)

    patcher.wrap(module, "_jit_compile", build)
    patcher.replace(module, "CUDAExtension", refuse)


@patches.register("api", when="torch._native.registry")
def keep_native_kernels(patcher: patches.Patcher) -> None:
    """PyTorch would put kernels written in Triton, CuTe or nvmath in front of some CUDA ops."""
    import inspect

    def register(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        if inspect.signature(original).bind(*args, **kwargs).arguments["dispatch_key"] != "CUDA":
            original(*args, **kwargs)

    patcher.wrap(patcher.module, "register_op_override", register)


@patches.register("api", when="torch._C")
def keep_hub_kernels_out(patcher: patches.Patcher) -> None:
    """On a GPU, `transformers` replaces some layers by CUDA binaries that it downloads."""
    if "USE_HUB_KERNELS" not in os.environ:
        patcher.set_item(os.environ, "USE_HUB_KERNELS", "NO")
