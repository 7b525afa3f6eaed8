"""Inductor writes code for the device as for a CPU, but must choose what goes into CUDA graphs as
for a GPU."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from ferrule import patches

_is_partitioning = ContextVar("is_partitioning", default=False)


@patches.register("dynamo", when="torch._inductor.scheduler")
def partition_as_for_a_gpu(patcher: patches.Patcher) -> None:
    def should_partition(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        token = _is_partitioning.set(True)
        try:
            return original(*args, **kwargs)
        finally:
            _is_partitioning.reset(token)

    def is_gpu(original: Callable[[Any], bool], node: Any) -> bool:
        device = node.get_device() if _is_partitioning.get() else None
        return (device is not None and device.type == "cuda") or original(node)

    patcher.wrap(patcher.module.Scheduler, "should_partition", should_partition)
    patcher.wrap(patcher.module.BaseSchedulerNode, "is_gpu", is_gpu)


@patches.register("dynamo", when="torch._inductor.output_code")
def report_skipped_graphs(patcher: patches.Patcher) -> None:
    if hasattr(patcher.module, "is_gpu"):  # Older releases look for "cuda".
        patcher.wrap(
            patcher.module, "is_gpu", lambda original, kind: kind == "cuda" or original(kind)
        )
