"""Allocator history and snapshots."""

import warnings
from collections.abc import Sequence
from typing import Any

from ferrule import _core, snapshot_records
from ferrule.snapshot_rows import ACTIONS
from ferrule.unsupported import unsupported

# In the order of fe_history_stacks.
_CONTEXTS = (None, "state", "alloc", "all")


def _require(value: object, choices: Sequence[str | None], what: str) -> None:
    if value not in choices:
        raise RuntimeError(f"expected {what} to be one of {', '.join(map(repr, choices))}")


def _record(
    enabled: str | None,
    context: str | None,
    stacks: str,
    max_entries: int,
    clear_history: bool = False,
    compile_context: bool = False,
    global_record_annotations: bool = False,
    skip_actions: Sequence[str] = (),
    record_pinned_host_memory: bool = False,
    record_cuda: bool = True,
) -> None:
    _require(enabled, ("state", "all", None), "state")
    _require(context, _CONTEXTS, "context")
    _require(stacks, ("python", "all"), "stacks")
    for action in skip_actions:
        _require(action, ACTIONS, "each of skip_actions")
    if not isinstance(max_entries, int) or not 0 <= max_entries < 1 << 64:
        raise TypeError(f"max_entries is a count, not {max_entries!r}")
    if enabled is None:
        _core.stop_history()
        return
    if record_pinned_host_memory:
        raise unsupported("Ferrule keeps no history of pinned host memory")
    if compile_context or global_record_annotations:
        warnings.warn("Ferrule's history has no compile contexts or annotations", stacklevel=4)
    if record_cuda:
        _core.record_history(
            _CONTEXTS.index(context),
            max_entries if enabled == "all" else 1,
            sum(1 << ACTIONS.index(action) for action in set(skip_actions)),
            clear_history,
        )


def _record_legacy(
    enabled: bool,
    record_context: bool,
    max_entries: int,
    record_event_context: bool,
    record_context_cpp: bool,
    *rest: Any,
) -> None:
    context = "alloc" if record_event_context else "state" if record_context else None
    _record("all" if enabled else None, context, "python", max_entries, *rest)


def _snapshot(scope: Sequence[int] | None = None) -> dict[str, Any]:
    first, second, *wants_events = scope or (0, 0)
    return snapshot_records.take((first, second), all(wants_events))


def _allocation_traceback(address: int) -> list[dict[str, Any]] | None:
    return snapshot_records.Stacks()[_core.block_origin(address)] or None


BINDINGS = {
    "_cuda_record_memory_history": _record,
    "_cuda_record_memory_history_legacy": _record_legacy,
    "_cuda_isHistoryEnabled": _core.is_recording_history,
    "_cuda_memorySnapshot": _snapshot,
    "_cuda_allocationTraceback": _allocation_traceback,
    "_cuda_memoryMetadataSupported": lambda: True,
    "_cuda_setMemoryMetadata": _core.set_history_label,
    "_cuda_getMemoryMetadata": _core.history_label,
    "_cuda_annotateMemory": _core.annotate_block,
}
