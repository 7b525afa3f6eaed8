"""`torch_npu.profiler`, over PyTorch's. Every level records the same ops and kernels, in PyTorch's
own format, and there are no counters of Ascend's cores."""

import dataclasses
import os
import types
import warnings
from typing import Any

import torch

from . import _names

_names.add_submodules(__name__, "profiler profiler_interface experimental_config scheduler")
_names.add_refusals(__name__, "analyse")

ProfilerAction = torch.profiler.ProfilerAction
record_function = torch.profiler.record_function
supported_activities = torch.profiler.supported_activities
_write_traces = torch.profiler.tensorboard_trace_handler
ProfilerActivity = types.SimpleNamespace(
    CPU=torch.profiler.ProfilerActivity.CPU, NPU=torch.profiler.ProfilerActivity.PrivateUse1
)


class ProfilerLevel:
    Level0, Level1, Level2, Level_none = "Level0", "Level1", "Level2", "Level_none"


class AiCMetrics:
    AiCoreNone = "ACL_AICORE_NONE"
    PipeUtilization = "ACL_AICORE_PIPE_UTILIZATION"
    ArithmeticUtilization = "ACL_AICORE_ARITHMETIC_UTILIZATION"
    Memory = "ACL_AICORE_MEMORY_BANDWIDTH"
    MemoryL0 = "ACL_AICORE_L0B_AND_WIDTH"
    MemoryUB = "ACL_AICORE_MEMORY_UB"
    ResourceConflictRatio = "ACL_AICORE_RESOURCE_CONFLICT_RATIO"
    L2Cache = "ACL_AICORE_L2_CACHE"
    MemoryAccess = "ACL_AICORE_MEMORY_ACCESS"


class ExportType:
    Db, Text = "db", "text"


class HostSystem:
    CPU, MEM, DISK, NETWORK, OSRT, NUMA = "cpu", "mem", "disk", "network", "osrt", "numa"


def _members(kind: type) -> set[str]:
    return {value for name, value in vars(kind).items() if not name.startswith("_")}


def supported_profiler_level() -> set[str]:
    return _members(ProfilerLevel)


def supported_ai_core_metrics() -> set[str]:
    return _members(AiCMetrics)


def supported_export_type() -> set[str]:
    return _members(ExportType)


@dataclasses.dataclass
class _ExperimentalConfig:
    profiler_level: str = ProfilerLevel.Level0
    aic_metrics: str = AiCMetrics.AiCoreNone
    l2_cache: bool = False
    msprof_tx: bool = False
    mstx: bool = False
    data_simplification: bool = True
    record_op_args: bool = False
    op_attr: bool = False
    gc_detect_threshold: float | None = None
    export_type: str | list[str] | None = ExportType.Text
    host_sys: list[str] | None = None
    mstx_domain_include: list[str] | None = None
    mstx_domain_exclude: list[str] | None = None
    sys_io: bool = False
    sys_interconnection: bool = False

    def __post_init__(self) -> None:
        for name, kind in (("profiler_level", ProfilerLevel), ("aic_metrics", AiCMetrics)):
            if (value := getattr(self, name)) not in _members(kind):
                warnings.warn(f"{name}={value!r} is not one of {kind.__name__}", stacklevel=3)
                setattr(self, name, getattr(type(self), name))


@dataclasses.dataclass
class Schedule:
    """PyTorch's, but a bad count warns and becomes the least that is good."""

    wait: int
    active: int
    warmup: int = 0
    repeat: int = 0
    skip_first: int = 0
    skip_first_wait: int = 0

    def __post_init__(self) -> None:
        for name, count in vars(self).items():
            least = int(name == "active")
            if not isinstance(count, int) or count < least:
                warnings.warn(f"{name} cannot be {count!r}, so it is {least}", stacklevel=3)
                setattr(self, name, least)
        self._choose = torch.profiler.schedule(**vars(self))

    def __call__(self, step: int) -> Any:
        if step < 0:
            raise ValueError(f"Invalid parameter step: {step} is less than 0")
        return self._choose(step)


schedule = Schedule


class _TakesConfig:
    def __init__(self, *, experimental_config: Any = None, **options: Any) -> None:
        if not isinstance(experimental_config, _ExperimentalConfig):
            options["experimental_config"] = experimental_config
        super().__init__(**options)


class _KinetoProfile(_TakesConfig, torch.profiler.profiler._KinetoProfile):
    pass


class profile(_TakesConfig, torch.profiler.profile):
    pass


def tensorboard_trace_handler(
    dir_name: str | None = None,
    worker_name: str | None = None,
    analyse_flag: bool = True,
    async_mode: bool = False,
) -> Any:
    """A trace needs no analysis here, so it is always written whole."""
    return _write_traces(dir_name or os.environ.get("ASCEND_WORK_PATH", "."), worker_name)
