"""What the device needs when it is not named "cuda". See docs/other-devices.md."""

import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from ferrule import options, patches
from ferrule.compat import releases
from ferrule.libraries import supplied_metadata

Patch = Callable[[patches.Patcher], None]
_STAND_IN = os.path.join(os.path.dirname(__file__), "renamed", "torch_npu")


def _if_renamed(group: str, when: str) -> Callable[[Patch], Patch]:
    def register(function: Patch) -> Patch:
        def patch(patcher: patches.Patcher) -> None:
            from ferrule.torch import slot

            if not slot.IS_CUDA:
                function(patcher)

        patch.__qualname__ = function.__qualname__
        return patches.register(group, patch, when=when)

    return register


@_if_renamed("monkey", when="torch")
def add_device_package(patcher: patches.Patcher) -> None:
    from ferrule.compat.torch.renamed import package

    package.install()


@_if_renamed("api", when="torch")
def withdraw_cuda(patcher: patches.Patcher) -> None:
    """PyTorch has one accelerator at a time, whatever GPUs the machine has."""
    from ferrule.torch import slot

    def refuse() -> NoReturn:
        raise RuntimeError(
            f"No CUDA GPUs are available: Ferrule's device is named {slot.NAME!r} here. Use that "
            "name, or run without `--as`."
        )

    torch = patcher.module
    if torch.version.cuda:
        patcher.replace(torch._C, "_cuda_getDeviceCount", lambda: 0)
    patcher.replace(torch.cuda, "_lazy_init", refuse)


@_if_renamed("api", when="torch")
def describe_to_dlpack(patcher: patches.Patcher) -> None:
    """PyTorch exports the slot's tensors, but does not recognise it once it has a name."""
    from ferrule.torch import slot

    torch = patcher.module

    def describe(original: Callable[[Any], Any], tensor: Any) -> Any:
        if not slot.holds(tensor):
            return original(tensor)
        return torch.utils.dlpack.DLDeviceType.kDLExtDev, tensor.device.index

    patcher.wrap(torch.Tensor, "__dlpack_device__", describe)


@_if_renamed("distributed", when="torch")
def send_tensors_to_processes(patcher: patches.Patcher) -> None:
    from multiprocessing import reduction

    from ferrule.compat.torch.renamed import respelling
    from ferrule.torch import slot

    reductions = patcher.module.multiprocessing.reductions
    for name in ("reduce_tensor", "rebuild_cuda_tensor", "reduce_storage", "rebuild_event"):
        function = getattr(reductions, name)
        patcher.replace(function, "__code__", respelling.respell(function.__code__))
    reducer = "_reduce_event" if releases.torch_is_at_least(15) else "reduce_event"
    reduction.register(slot.module().Event, getattr(reductions, reducer))


@_if_renamed("distributed", when="torch.distributed.distributed_c10d")
def add_collectives(patcher: patches.Patcher) -> None:
    from ferrule.torch import slot
    from ferrule.torch.distributed import nccl, nccl_options

    def create(given: Any, chosen: Any) -> Any:
        own = nccl_options.Options() if chosen is None else chosen
        own._timeout = given.timeout
        return nccl.ProcessGroupNCCL(given.store, given.group_rank, given.group_size, own)

    def register(original: Callable[..., None], name: str, *args: Any, **kwargs: Any) -> None:
        original(name, *args, **kwargs)
        for built_in in ("gloo", "fake"):  # The second may be registered at any time.
            devices = backend.backend_capability.get(built_in, [slot.NAME])
            if slot.NAME not in devices:
                patcher.set_item(backend.backend_capability, built_in, [*devices, slot.NAME])

    backend = patcher.module.Backend
    patcher.wrap(backend, "register_backend", register)
    backend.register_backend(slot.COLLECTIVES, create, extended_api=True, devices=[slot.NAME])
    package = sys.modules["torch.distributed"]
    patcher.add(package, f"is_{slot.COLLECTIVES}_available", lambda: True)
    patcher.add(package, f"ProcessGroup{slot.COLLECTIVES.upper()}", nccl.ProcessGroupNCCL)


@_if_renamed("distributed", when="torch.distributed.fsdp.sharded_grad_scaler")
def scale_shards_on_the_device(patcher: patches.Patcher) -> None:
    """Older releases take CUDA by default, and switch themselves off without it."""
    from ferrule.compat.torch.renamed import respelling

    create = patcher.module.ShardedGradScaler.__init__
    patcher.replace(create, "__defaults__", respelling.respell(create.__defaults__))


@_if_renamed("api", when="torch.nn.attention.flex_attention")
def allow_flex_attention(patcher: patches.Patcher) -> None:
    """Older releases list the devices that may run it, and those that have autocast."""
    import torch
    from torch._higher_order_ops.flex_attention import flex_attention, flex_attention_backward

    from ferrule.torch import slot

    def cast_and_run(*args: Any, **kwargs: Any) -> Any:
        dtype = torch.get_autocast_dtype(slot.NAME)
        cast = [each if each.dtype == torch.double else each.to(dtype) for each in args[:3]]
        with torch.autocast(slot.NAME, enabled=False):
            return flex_attention(*cast, *args[3:], **kwargs)

    key = torch._C.DispatchKey.AutocastPrivateUse1
    if key not in flex_attention.py_kernels:
        flex_attention.py_impl(key)(cast_and_run)
        flex_attention_backward.fallthrough(key)

    def validate(original: Callable[..., None], query: Any, *others: Any) -> None:
        if not slot.holds(query):
            original(query, *others)

    patcher.wrap(patcher.module, "_validate_device", validate)


@_if_renamed("dynamo", when="torch._dynamo.utils")
def fold_device_properties(patcher: patches.Patcher) -> None:
    from ferrule.cuda import DeviceProperties

    constants = patcher.module.common_constant_types
    constants.add(DeviceProperties)
    patcher.on_undo(lambda: constants.discard(DeviceProperties))


@_if_renamed("dynamo", when="torch._dynamo.trace_rules")
def add_trace_rules(patcher: patches.Patcher) -> None:
    from ferrule.compat.torch.renamed import dynamo

    dynamo.add_trace_rules(patcher)


@_if_renamed("dynamo", when="torch._dynamo.device_interface")
def add_device_interface(patcher: patches.Patcher) -> None:
    from ferrule.compat.torch.renamed import dynamo

    dynamo.add_interface(patcher)


@_if_renamed("dynamo", when="torch._dynamo")
def extend_dynamo_tables(patcher: patches.Patcher) -> None:
    from ferrule.compat.torch.renamed import dynamo

    dynamo.extend_tables(patcher)


@_if_renamed("dynamo", when="torch._inductor.codegen.common")
def add_device_code(patcher: patches.Patcher) -> None:
    from ferrule.compat.torch.renamed import dynamo

    dynamo.add_device_code(patcher)


class _StandInFinder:
    def find_spec(self, name: str, path: object, target: object = None) -> Any:
        if name != "torch_npu" or options.device_name() != "npu":
            return None
        import importlib.util

        return importlib.util.spec_from_file_location(name, os.path.join(_STAND_IN, "__init__.py"))

    def find_distributions(self, context: Any = None) -> list[Any]:
        return supplied_metadata.find(context, "torch_npu", _STAND_IN, self._read_metadata)

    def _read_metadata(self) -> dict[str, str]:
        """Ascend numbers each release after PyTorch's, and has `import torch` load it."""
        from importlib import metadata

        from ferrule import _core

        is_wanted = options.device_name() == "npu"
        for torch in metadata.distributions(name="torch") if is_wanted else ():
            version = f"{torch.version.partition('+')[0]}+ferrule.{_core.version}"
            files = supplied_metadata.files_of("torch_npu", version, "Ferrule's stand-in")
            return files | {"entry_points.txt": "[torch.backends]\ntorch_npu=torch_npu:_autoload\n"}
        return {}


@patches.register("api")
def offer_torch_npu(patcher: patches.Patcher) -> None:
    """Ahead of a real one, which would claim the same slot."""
    finder = _StandInFinder()
    sys.meta_path.insert(0, finder)
    patcher.on_undo(lambda: sys.meta_path.remove(finder))
