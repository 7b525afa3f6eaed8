"""Where a program asks for NCCL, giving it "xccl", which is Paddle's back end for plug-ins."""

import os
from collections.abc import Callable
from typing import Any

from ferrule import _core, patches

_BACKEND_VARIABLE = "PADDLE_DISTRI_BACKEND"


def _served(backend: Any) -> Any:
    return "xccl" if backend in ("auto", "nccl", "bkcl") and _core.device_count() else backend


@patches.register("api", when="paddle.distributed.collective")
def make_groups_on_devices(patcher: patches.Patcher) -> None:
    def make(original: Callable[..., Any], backend: str, *args: Any, **kwargs: Any) -> Any:
        return original(_served(backend), *args, **kwargs)

    patcher.wrap(patcher.module, "_new_process_group_impl", make)


@patches.register("api", when="paddle.distributed.parallel")
def start_jobs_on_devices(patcher: patches.Patcher) -> None:
    def start(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        os.environ[_BACKEND_VARIABLE] = _served(os.environ.get(_BACKEND_VARIABLE, "auto"))
        return original(*args, **kwargs)

    patcher.wrap(patcher.module, "init_parallel_env", start)


@patches.register("api", when="paddle.distributed.launch.context.device")
def launch_on_visible_devices(patcher: patches.Patcher) -> None:
    """`--gpus` names devices as CUDA_VISIBLE_DEVICES does."""

    def detect(original: Callable[[], Any]) -> Any:
        devices = original()
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        if visible:
            devices.labels = visible.split(",")[: devices.count]
        return devices

    patcher.wrap(patcher.module.Device, "detect_device", detect)


@patches.register("api", when="paddle.distributed.spawn")
def spawn_on_chosen_devices(patcher: patches.Patcher) -> None:
    """Only for NCCL does `spawn` heed its option `gpus`."""

    def choose(original: Callable[[], str]) -> str:
        return original().replace("xccl", "nccl")

    patcher.wrap(patcher.module, "_get_default_backend", choose)


@patches.register("api", when="paddle.base.core")
def average_over_ranks(patcher: patches.Patcher) -> None:
    """Paddle passes a plug-in every reduction but this one."""
    from ferrule.paddle import plugin

    core = patcher.module

    def reduce(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        def is_average(value: Any) -> bool:
            return isinstance(value, core.ReduceOp) and bool(value == core.ReduceOp.AVG)

        def passed(value: Any) -> Any:
            return core.ReduceOp.SUM if is_average(value) else value

        order = plugin.library().ferrule_paddle_order_average
        order(any(map(is_average, (*args, *kwargs.values()))))
        try:
            return original(*map(passed, args), **{key: passed(kwargs[key]) for key in kwargs})
        finally:
            order(False)

    for name in "all_reduce", "reduce", "reduce_scatter", "reduce_scatter_tensor":
        for suffix in "", "_on_calc_stream":
            patcher.wrap(core.ProcessGroupCustom, name + suffix, reduce)


@patches.register("api", when="paddle.base.core")
def batch_messages(patcher: patches.Patcher) -> None:
    """Nor does it tell a plug-in of a batch, whose sends must not wait for each other."""
    from ferrule.paddle import plugin

    def end(group: Any, tasks: Any = None) -> None:
        plugin.check(plugin.library().ferrule_paddle_end_batch())

    group_class = patcher.module.ProcessGroupCustom
    patcher.replace(
        group_class,
        "_start_coalescing",
        lambda group: plugin.library().ferrule_paddle_begin_batch(),
    )
    patcher.replace(group_class, "_end_coalescing", end)
