"""A test's budget of device memory, and its peak."""

import gc
import sys
from collections.abc import Generator

import pytest

import ferrule
from ferrule import _core, options
from ferrule.testing.faults import Call, Reporting, add_note, started_devices
from ferrule.units import format_size

_NAME = "ferrule_memory"
_NO_BUDGET = (1 << 64) - 1
_BUDGET = pytest.StashKey[int]()


class Memory:
    """What the fixture `ferrule_memory` gives."""

    def __init__(self, item: pytest.Item) -> None:
        if _BUDGET not in item.stash:
            item.stash[_BUDGET] = _NO_BUDGET
            _core.start_meter(_NO_BUDGET)  # The body may have begun, and asked for the fixture.

    def peak_bytes(self, device: int | None = None) -> int:
        """The most that the test's body has had allocated, on that device or the fullest."""
        indices = range(_core.device_count())
        if device is not None and device not in indices:
            raise ValueError(f"there is no device {device!r}")
        return max((_core.read_meter(i)[0] for i in indices if device in (None, i)), default=0)

    def run_out(self, nth: int = 1, device: int | None = None) -> None:
        """Makes the `nth` allocation from now run out of memory."""
        ferrule.inject("oom", nth=nth, **({} if device is None else {"device": device}))


def drop_leftovers() -> None:
    """Frees what earlier tests have left by chance, so that no figure depends on their order."""
    if not _core.is_started():
        return
    for name in ("last_exc", "last_type", "last_value", "last_traceback"):
        vars(sys).pop(name, None)  # pytest keeps a failed test's frames there.
    gc.collect()
    if "torch" in sys.modules and not options.keeps_torch_kernels():
        from ferrule.torch import slot

        slot.natives._cuda_clearCublasWorkspaces()
        slot.natives._cudnn_clear_dropout_state()


def _read_budget(marker: pytest.Mark) -> int:
    sizes = [*marker.args, *marker.kwargs.values()]
    try:
        if len(sizes) != 1 or set(marker.kwargs) - {"size"}:
            raise ValueError('it takes one size, such as "2GiB"')
        return _core.parse_size(str(sizes[0]))
    except (ValueError, _core.Error) as error:
        raise pytest.fail.Exception(f"the marker {_NAME}: {error}", pytrace=False) from None


class Budgets:
    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        if _BUDGET in item.stash:
            drop_leftovers()
            _core.start_meter(item.stash[_BUDGET])
        try:
            return (yield)
        finally:
            _core.stop_meter()

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if marker := item.get_closest_marker(_NAME):
            item.stash[_BUDGET] = _read_budget(marker)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: Call) -> Reporting:
        report = yield
        if call.when != "call" or _BUDGET not in item.stash:
            return report
        for index in started_devices():
            if report.failed and (wanted := _core.read_meter(index)[1]):
                sizes = format_size(wanted), format_size(item.stash[_BUDGET])
                text = "the test wanted {} of device {index}, and its budget is {}"
                add_note(report, text.format(*sizes, index=index))
        return report
