"""Finding tests that leave device memory allocated."""

from collections import Counter
from collections.abc import Generator, Iterator
from typing import NamedTuple

import pytest

from ferrule import _core
from ferrule.testing.faults import Call, Reporting, started_devices
from ferrule.testing.memory import drop_leftovers
from ferrule.units import format_size

_STACKS_OF_BLOCKS = 1
_SHOWN_LINES = 5


class _Block(NamedTuple):
    device: int
    address: int
    size_bytes: int
    stack: int


def _live_blocks() -> set[_Block]:
    rows = {index: _core.take_snapshot(index, False)[2] for index in started_devices()}
    return {
        _Block(index, address, requested_bytes, stack)
        for index in rows
        for address, _, requested_bytes, stack, _, is_allocated in rows[index]
        if is_allocated
    }


def _total(blocks: set[_Block]) -> int:
    return sum(block.size_bytes for block in blocks)


def _origin(block: _Block, item: pytest.Item) -> str:
    """The innermost line of the project's own."""
    frames = _core.stack_frames(block.stack)
    root = str(item.config.rootpath)
    own = [each for each in frames if each[1].startswith(root) and "site-packages" not in each[1]]
    return "{1}:{2} in {0}".format(*(own or frames)[0]) if frames else "an unknown line"


class Finder:
    def __init__(self) -> None:
        self._before: set[_Block] = set()
        # What fixtures that outlive a test have made is no test's to answer for.
        self._shared: set[_Block] = set()
        self._has_passed = False

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self) -> Generator[None, None, None]:
        if _core.device_count() and not _core.is_recording_history():
            _core.record_history(_STACKS_OF_BLOCKS, 1, 0, False)
        if _live_blocks() != self._before:
            drop_leftovers()
            self._before = _live_blocks()
        self._shared &= self._before
        self._has_passed = False
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        if request.scope == "function":
            return (yield)
        before = _live_blocks()
        try:
            return (yield)
        finally:
            self._shared |= _live_blocks() - before

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: Call) -> Reporting:
        report = yield
        if call.when == "call":  # The traceback of any other outcome holds the test's tensors.
            self._has_passed = report.passed
        return report

    def inspect(self, item: pytest.Item, call: Call) -> Iterator[str]:
        if call.when != "teardown" or call.excinfo or not self._has_passed:
            return
        if not _live_blocks() - self._before - self._shared:
            return
        getattr(item, "funcargs", {}).clear()  # pytest lets go of them only after this report.
        drop_leftovers()
        after, before = _live_blocks(), self._before
        self._before = after
        made = after - before - self._shared
        # To replace a cached tensor by one of its size is no leak.
        if _total(made) <= _total(before - after - self._shared):
            return
        lines: Counter[str] = Counter()
        for block in made:
            lines[f"of device {block.device}, allocated at {_origin(block, item)}"] += (
                block.size_bytes
            )
        yield f"the test leaked {format_size(_total(made))} of device memory"
        yield from (f"  {format_size(size)} {at}" for at, size in lines.most_common(_SHOWN_LINES))
