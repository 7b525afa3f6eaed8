"""`torch.compile`: Inductor treats the device as a CPU with its own memory. See docs/pytorch.md."""

import os
from collections.abc import Callable
from typing import Any

import ferrule
from ferrule import _core, patches


@patches.register("dynamo", when="torch._dynamo.trace_rules")
def keep_bindings_opaque(patcher: patches.Patcher) -> None:
    """They stand for C functions, which Dynamo neither traces nor compiles."""
    rules = patcher.module
    names = ("bindings" + os.sep, "adapter.py", "slot.py", "storage_patches.py")
    paths = [os.path.join(ferrule.__path__[0], "torch", name) for name in names]
    paths.append(os.path.join(os.path.dirname(__file__), "inductor" + os.sep))

    def set_skipped(folders: list[str]) -> None:
        rules.SKIP_DIRS[:] = folders
        rules._recompile_re()

    set_skipped(rules.SKIP_DIRS + paths)
    patcher.on_undo(lambda: set_skipped([path for path in rules.SKIP_DIRS if path not in paths]))


@patches.register("dynamo", when="torch._C")
def predict_convolution_layouts(patcher: patches.Patcher) -> None:
    """Fake tensors ask ATen, which passes channels-last on only for a device called cuda."""
    from ferrule.torch import slot

    def layout(original: Callable[..., Any], data: Any, weight: Any, *args: Any) -> Any:
        import torch
        from torch._prims_common import suggest_memory_format

        if slot.NAME == "cuda" or not slot.holds(data) or data.dim() != weight.dim():
            return original(data, weight, *args)
        chosen = suggest_memory_format(data)
        return suggest_memory_format(weight) if chosen == torch.contiguous_format else chosen

    patcher.wrap(patcher.module, "_conv_determine_backend_memory_format", layout)


@patches.register("dynamo", when="torch._inductor.utils")
def lower_as_for_a_cpu(patcher: patches.Patcher) -> None:
    """To Inductor a GPU is a device that needs Triton. It must still be made current."""
    from ferrule.torch import slot

    kinds = patcher.module.GPU_TYPES
    if slot.NAME in kinds:
        kinds.remove(slot.NAME)
        patcher.on_undo(lambda: kinds.insert(0, slot.NAME))
    patcher.wrap(
        patcher.module,
        "device_need_guard",
        lambda original, kind: kind == slot.NAME or original(kind),
    )


@patches.register("dynamo", when="torch._inductor.ir")
def shape_loops_as_for_a_cpu(patcher: patches.Patcher) -> None:
    from ferrule.torch import slot

    def device_type(original: Callable[[Any], Any], subject: Any) -> Any:
        kind = original(subject)
        return "cpu" if kind == slot.NAME else kind

    def check_layout(original: Callable[..., None], node: Any, code: Any) -> None:
        from ferrule.compat.torch.inductor import codegen

        device = node.get_device()
        is_view = getattr(node, "is_inplace_view", lambda: False)()
        if device is not None and device.type == slot.NAME and not is_view:
            codegen.write_restride(node, code)
        original(node, code)

    patcher.wrap(patcher.module, "get_device_type", device_type)
    patcher.wrap(patcher.module.ExternKernel, "codegen_size_asserts", check_layout)


@patches.register("dynamo", when="torch._inductor.scheduler")
def fuse_as_for_a_cpu(patcher: patches.Patcher) -> None:
    from ferrule.torch import slot

    def is_cpu(node: Any) -> bool:
        device = node.get_device()
        return device is not None and device.type in ("cpu", slot.NAME)

    patcher.replace(patcher.module.BaseSchedulerNode, "is_cpu", is_cpu)


@patches.register("dynamo", when="torch._inductor.codegen.common")
def generate_cpp(patcher: patches.Patcher) -> None:
    from ferrule.torch import slot

    def register(original: Callable[..., None], device: str, *args: Any, **kwargs: Any) -> None:
        if device != "cuda":
            return original(device, *args, **kwargs)
        from ferrule.compat.torch.inductor import codegen

        # Inductor registers its own backend for CUDA, whatever the device is named.
        if not slot.IS_CUDA:
            original(device, *args, **kwargs)
        return original(slot.NAME, codegen.Scheduling, codegen.Wrapper, *args[2:])

    patcher.wrap(patcher.module, "register_backend_for_device", register)


@patches.register("dynamo", when="torch._inductor.compile_fx")
def route_graphs(patcher: patches.Patcher) -> None:
    from ferrule.compat.torch.inductor import graphs

    patcher.wrap(patcher.module, "compile_fx", graphs.compile_graph)
    patcher.wrap(patcher.module, "_compile_fx_inner", graphs.generate_code)


@patches.register("dynamo", when="torch._inductor.async_compile")
def spare_triton_workers(patcher: patches.Patcher) -> None:
    """The processes compile only Triton, and each would import PyTorch."""
    for name in ("warm_pool", "wakeup"):
        patcher.replace(patcher.module.AsyncCompile, name, classmethod(lambda cls: None))


@patches.register("dynamo", when="torch._inductor.codecache")
def keep_caches_apart(patcher: patches.Patcher) -> None:
    """This description is part of the key of every cached graph, whose code imports ours."""

    def describe(original: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        system = original()
        return {**system, "hash": f"{system['hash']}-{__package__}-{_core.version}"}

    patcher.wrap(patcher.module.CacheBase, "get_system", describe)


@patches.register("warning", when="torch._C")
def expect_no_triton(patcher: patches.Patcher) -> None:
    """Seeing CUDA, the operation counter would log that Triton is missing as it is imported."""
    import logging

    def is_wanted(record: logging.LogRecord) -> bool:
        return "triton not found" not in str(record.msg)

    logger = logging.getLogger("torch.utils.flop_counter")
    logger.addFilter(is_wanted)
    patcher.on_undo(lambda: logger.removeFilter(is_wanted))


@patches.register("dynamo", when="torch._inductor.lowering")
def divide_integers_without_traps(patcher: patches.Patcher) -> None:
    """Generated C++ would kill the process for a zero divisor, or for the lowest integer over -1.
    So unless the divisor is a harmless number, the op is left to the device."""
    import torch

    from ferrule.torch import slot

    lowering, aten, prims = patcher.module, torch.ops.aten, torch.ops.prims

    def guard(op: Any) -> None:
        fused, eager = lowering.lowerings[op], lowering.fallback_handler(op, False)

        def lower(dividend: Any, divisor: Any, **mode: Any) -> Any:
            tensors = [x for x in (dividend, divisor) if isinstance(x, lowering.TensorBox)]
            can_trap = (
                any(x.get_device().type == slot.NAME for x in tensors)
                and all(map(lowering.is_integer_type, (dividend, divisor)))
                and (isinstance(divisor, lowering.TensorBox) or divisor in (0, -1))
            )
            return (eager if can_trap else fused)(dividend, divisor, **mode)

        patcher.set_item(lowering.lowerings, op, lower)

    for packet in (aten.remainder, aten.fmod):
        guard(packet.Tensor)
        guard(packet.Scalar)
    for op in (aten.div.Tensor_mode, prims.div.default, prims.fmod.default):
        guard(op)
