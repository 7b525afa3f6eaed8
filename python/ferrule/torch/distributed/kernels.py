"""The device's kernels for the `c10d` operators, through which every collective passes."""

import functools
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch._C import _distributed_c10d as c10d

from ferrule import _core, _debug
from ferrule.compat.torch import work
from ferrule.torch import adapter, slot
from ferrule.torch.distributed import buffers, capturing, deadlocks, nccl, nccl_ops, ordering
from ferrule.torch.distributed.gloo import HostRoute
from ferrule.torch.distributed.lanes import Job
from ferrule.torch.distributed.messages import Message

_MESSAGES = ("send", "recv_", "recv_any_source_")
_SHARED_PARAMETERS = ("process_group", "async_op", "timeout", "config")
# What the collectives that cannot end on any rank until all have joined are called.
_NEED_ALL_RANKS = ("allreduce", "allgather", "reduce_scatter", "barrier")

# None stands for a backend that takes device tensors as it is, such as `fake`.
Route = nccl.ProcessGroupNCCL | HostRoute | None
_routes: weakref.WeakKeyDictionary[Any, Route] = weakref.WeakKeyDictionary()


def route_of(group: Any) -> Route:
    if group not in _routes:
        backend = group._get_backend(slot.device())
        inner = getattr(backend, "wrapped_pg", backend)
        if isinstance(inner, nccl.ProcessGroupNCCL):
            if inner is not backend:
                inner.communicator.gloo = backend  # It checks that the ranks agree.
            _routes[group] = inner
        else:
            is_gloo = isinstance(inner, c10d.ProcessGroupGloo)
            _routes[group] = HostRoute(group, backend) if is_gloo else None
    return _routes[group]


def _tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, list):
        return [tensor for item in value for tensor in _tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def _plan(
    backend: nccl.ProcessGroupNCCL, name: str, index: int, arguments: list[Any]
) -> tuple[capturing.Start, Message | None]:
    """Checks a call. Returns what starts it, and its message if it is one."""
    tensors = _tensors_in(arguments)
    if name != "barrier":  # Its tensor, and that one's device, are only a guess.
        nccl_ops.check_dtypes(backend.communicator, name, tensors)
        backend.use_device(index)
    plan = nccl_ops.PLANS[name](backend.communicator, *arguments)
    if isinstance(plan, Message):
        return functools.partial(backend.submit_message, index, plan), plan
    title = name.strip("_")
    needs_all = title.startswith(_NEED_ALL_RANKS) and all(tensor.numel() for tensor in tensors)

    def start() -> Job:
        if name != "barrier":
            backend.check_devices(index)
        return backend.submit_collective(index, plan, title, needs_all)

    return start, None


def _describe(
    name: str, index: int, arguments: list[Any], named: dict[str, Any]
) -> ordering.Collective:
    """`arguments` are the tensors, outputs first, and then the group."""
    written, read = _tensors_in(arguments[0]), _tensors_in(arguments[1:])
    is_root = named.get("root_rank") == c10d.ProcessGroup.unbox(arguments[-1]).rank()
    if name in ("send", "broadcast_" if is_root else "reduce_"):
        written, read = [], written + read
    return ordering.Collective(name, index, written, read)


def _make_kernel(name: str, op: Any, original: Any) -> Callable[..., Any]:
    parameters = op._schema.arguments
    names = [parameter.name for parameter in parameters]
    group_position = names.index("process_group")
    has_tensor_result = len(op._schema.returns) == 2

    def own(named: dict[str, Any]) -> list[Any]:
        return [value for key, value in named.items() if key not in _SHARED_PARAMETERS]

    def run(route: Any, device: torch.device, named: dict[str, Any], is_async: bool) -> Job:
        arguments = list(named.values())
        with _debug.hidden():
            buffers.wait_for_stream(device)
            if not isinstance(route, HostRoute):
                job = _plan(route, name, device.index, own(named))[0]()
            elif name in _MESSAGES:
                raise RuntimeError("the gloo backend cannot send or receive CUDA tensors")
            else:
                job = route.start(op, device.index, arguments, group_position)
        if _core.is_watching() and slot.module().is_initialized():
            collective = _describe(name, device.index, arguments[: group_position + 1], named)
            ordering.note_start(job, route, collective, is_async)
        if not is_async and getattr(route, "batch", None) is None:
            deadlocks.wait(job)
        return job

    def capture(route: Any, device: torch.device, named: dict[str, Any], is_async: bool) -> Job:
        with _debug.hidden():
            start, message = _plan(route, name, device.index, capturing.unowned(own(named)))
        arguments = list(named.values())[: group_position + 1]
        call = capturing.Call(start, _describe(name, device.index, arguments, named))
        job: Job = route.capture(call, message, is_async)
        return job

    @work.untraced
    def kernel(keys: Any, *given: Any) -> Any:
        arguments = [*given, *(parameter.default_value for parameter in parameters[len(given) :])]
        route = route_of(c10d.ProcessGroup.unbox(arguments[group_position]))
        if route is None:
            return original.call_boxed(keys, *arguments)
        named = dict(zip(names, arguments, strict=True))
        with torch._C.DisableTorchFunction():
            device = next(
                t.device for t in _tensors_in(arguments[:group_position]) if slot.holds(t)
            )
            # Gloo and a barrier make the host wait, which spoils a capture.
            can_be_captured = not isinstance(route, HostRoute) and name != "barrier"
            how = capture if can_be_captured and capturing.is_under_way(device) else run
            job = how(route, device, named, named.get("async_op", True))
        boxed = work.start(job, _tensors_in(arguments[0])).boxed()
        return (arguments[0], boxed) if has_tensor_result else boxed

    return kernel


@functools.cache
def install() -> Any:
    """Returns the library, whose life is that of the kernels."""
    adapter.call("time_ddp_on_host")
    adapter.call("define_premul_factor")
    library = torch.library.Library("c10d", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That kernels are being replaced.
        for name in nccl_ops.PLANS:
            if packet := getattr(torch.ops.c10d, name, None):
                takes_sparse = name == "allreduce_" and slot.IS_CUDA
                for key in (slot.KEY, "SparseCUDA") if takes_sparse else (slot.KEY,):
                    original = torch.library.get_kernel(packet.default, key)
                    kernel = _make_kernel(name, packet.default, original)
                    library.impl(name, kernel, key, with_keyset=True, allow_override=True)
    return library
