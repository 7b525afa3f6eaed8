"""Importing this sends what a script asks of CUDA to the NPU."""

import functools
import importlib
import inspect
import re
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.utils.checkpoint
from torch.utils import _device

_CUDA_DEVICE = re.compile(r"cuda(:\d+)?")
_CUDA_TYPE = re.compile(r"torch\.cuda\.\w+Tensor")
_DEVICE_KEYWORDS = [
    "device",
    "device_type",
    "device_id",
    "device_ids",
    "output_device",
    "peer_device",
    "pin_memory_device",
]
_MIRRORED = ("memory", "streams", "graphs", "random", "amp")


def _to_npu(value: Any) -> Any:
    if isinstance(value, str) and (_CUDA_DEVICE.fullmatch(value) or _CUDA_TYPE.fullmatch(value)):
        return value.replace("cuda", "npu")
    if isinstance(value, torch.device) and value.type == "cuda":
        return torch.device("npu", value.index)
    return value


def _to_hccl(value: Any) -> Any:
    """Also takes the form "cpu:gloo,cuda:nccl"."""
    if isinstance(value, str) and re.fullmatch(r"(\w+:)?\w+(,\w+:\w+)*", value):
        return value.lower().replace("nccl", "hccl").replace("cuda", "npu")
    return value


def _redirected(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def redirected(*args: Any, **kwargs: Any) -> Any:
        for name in _DEVICE_KEYWORDS:
            if isinstance(value := kwargs.get(name), list | tuple):
                kwargs[name] = type(value)(map(_to_npu, value))
            elif value is not None:
                kwargs[name] = _to_npu(value)
        if isinstance(kind := kwargs.get("device_type"), str):
            kwargs["device_type"] = kind.partition(":")[0]
        return function(*map(_to_npu, args), **kwargs)

    return redirected


def _redirect(owner: Any, *names: str) -> None:
    for name in names:
        function = getattr(owner, name)
        if inspect.isfunction(function) and function.__defaults__:
            function.__defaults__ = tuple(map(_to_npu, function.__defaults__))
        setattr(owner, name, _redirected(function))


def _redirect_tensors() -> None:
    for function in _device._device_constructors():
        for owner in (torch, torch.fft):
            name = function.__name__.removeprefix("fft_")
            if getattr(owner, name, None) is function:
                _redirect(owner, name)
    _redirect(torch, *(name for name in dir(torch) if re.fullmatch("[a-z]+_(like|window)", name)))
    _redirect(torch.Tensor, "to", *(name for name in dir(torch.Tensor) if name.startswith("new_")))
    _redirect(torch, "normal", "set_default_device", "get_device_module")
    for kind in (torch.Tensor, torch.nn.Module):
        kind.cuda = _redirected(kind.npu)
    for kind in (torch.Tensor, torch.UntypedStorage, torch.TypedStorage):
        kind.is_cuda = kind.is_npu
    _redirect(torch.Tensor, "type")
    torch.UntypedStorage.__new__ = staticmethod(_redirected(torch.UntypedStorage.__new__))
    # Lazy modules know `to` by identity.
    torch.nn.parameter.UninitializedTensorMixin._allowed_methods.append(torch.Tensor.to)
    for kind in (_device.DeviceContext, torch.autograd.graph.save_on_cpu):
        _redirect(kind, "__init__")
    _redirect(torch.utils.data.DataLoader, "__init__")
    _redirect(torch.random, "fork_rng")
    _redirect(torch.utils.checkpoint, "set_device_states")


def _redirect_autocast() -> None:
    def of_npu(function: Callable[..., Any], count: int) -> Callable[..., Any]:
        """Called with only `count` arguments, these mean CUDA."""

        def redirected(*args: Any, **kwargs: Any) -> Any:
            given = [*args, *(kwargs.pop(name) for name in keywords if name in kwargs)]
            device = "npu" if len(given) == count else _to_npu(given.pop(0)).partition(":")[0]
            return function(device, *given, **kwargs)

        return functools.wraps(function)(redirected)

    keywords = ("device_type", "enabled", "dtype")
    torch.is_autocast_enabled = of_npu(torch.is_autocast_enabled, 0)
    torch.set_autocast_enabled = of_npu(torch.set_autocast_enabled, 1)
    for verb, count in (("get", 0), ("set", 1)):
        function = of_npu(getattr(torch, f"{verb}_autocast_dtype"), count)
        setattr(torch, f"{verb}_autocast_dtype", function)
        setattr(torch, f"{verb}_autocast_gpu_dtype", function)
    _redirect(torch.amp, "custom_fwd", "custom_bwd")
    for kind in (torch.autocast, torch.amp.GradScaler):
        _redirect(kind, "__init__")


def _redirect_class(name: str) -> None:
    """For a class written in C, whose constructor cannot be replaced."""
    original = getattr(torch, name)
    make = _redirected(original)

    class AnyInstance(type(original)):  # type: ignore[misc]
        def __instancecheck__(cls, value: object) -> bool:
            return cls.__subclasscheck__(type(value))

        def __subclasscheck__(cls, kind: type) -> bool:
            return type.__subclasscheck__(original if cls is stand_in else cls, kind)

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return make(*args, **kwargs) if cls is stand_in else super().__call__(*args, **kwargs)

    stand_in = AnyInstance(name, (original,), {"__module__": "torch"})
    setattr(torch, name, stand_in)


def _redirect_module() -> None:
    npu = torch.npu
    # Every function that takes a device reads it with this one.
    read_index = npu._get_device_index
    for name, module in list(sys.modules.items()):
        if name.startswith("torch.npu") and vars(module).get("_get_device_index") is read_index:
            _redirect(module, "_get_device_index")
    for name in _MIRRORED:
        ours, theirs = getattr(npu, name), importlib.import_module(f"torch.cuda.{name}")
        for each, value in vars(ours).items():
            if not each.startswith("__") and each not in ("torch", "_C"):
                setattr(theirs, each, value)
    for name in (*npu.__all__, "_sleep", "_lazy_init"):
        value = getattr(npu, name, None)
        if value is not None and name != "default_generators":
            setattr(torch.cuda, name, value)
    del torch.cuda.default_generators  # The device's own appear when it starts.
    torch.cuda.__getattr__ = functools.partial(getattr, npu)
    torch._C._host_emptyCache = npu.host_empty_cache
    torch.profiler.ProfilerActivity.CUDA = torch.profiler.ProfilerActivity.PrivateUse1


def _redirect_checkpoints() -> None:
    def restore(storage: Any, location: str) -> Any:
        if not _CUDA_DEVICE.fullmatch(location):
            return None
        return torch.serialization.default_restore_location(storage, _to_npu(location))

    # PyTorch's own for CUDA has priority 20.
    torch.serialization.register_package(19, lambda storage: None, restore)


def _redirect_collectives() -> None:
    def with_hccl(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def redirected(*args: Any, **kwargs: Any) -> Any:
            call = inspect.signature(function).bind(*args, **kwargs)
            call.arguments["backend"] = _to_hccl(call.arguments.get("backend"))
            return function(*call.args, **call.kwargs)

        return _redirected(redirected)

    dist = torch.distributed
    for name in ("init_process_group", "new_group"):
        setattr(dist, name, with_hccl(getattr(dist, name)))
    dist.is_nccl_available = dist.is_hccl_available
    dist.ProcessGroupNCCL = dist.distributed_c10d.ProcessGroupNCCL = dist.ProcessGroupHCCL
    _redirect(dist.ProcessGroup, "_get_backend")
    _redirect(dist.device_mesh, "init_device_mesh")
    dist.init_device_mesh = dist.device_mesh.init_device_mesh
    for kind in (dist.DeviceMesh, torch.nn.parallel.DistributedDataParallel):
        _redirect(kind, "__init__")


_redirect_tensors()
_redirect_autocast()
for _name in ("Generator", "Event"):
    _redirect_class(_name)
_redirect_module()
_redirect_checkpoints()
if torch.distributed.is_available():
    _redirect_collectives()
