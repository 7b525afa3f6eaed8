"""Failing the test that caused a race or a fault, and leaving the next one a working device."""

from collections.abc import Callable, Generator, Iterator
from typing import TypeAlias

import pytest

from ferrule import _core

Call: TypeAlias = pytest.CallInfo[None]
Reporting: TypeAlias = Generator[None, pytest.TestReport, pytest.TestReport]
Collecting: TypeAlias = Generator[None, pytest.CollectReport, pytest.CollectReport]


def started_devices() -> range:
    """Asking starts nothing, so that a test can still fork, or choose its devices."""
    if not _core.is_started():
        return range(0)
    try:
        _core.start()
    except _core.Error:  # The test runs in a fork, and the devices are its parent's.
        return range(0)
    return range(_core.device_count())


def add_note(report: pytest.TestReport | pytest.CollectReport, text: str) -> None:
    if add_section := getattr(report.longrepr, "addsection", None):
        add_section("Ferrule", text)
    else:
        report.sections.append(("Ferrule", text))


def _mend_devices(session: pytest.Session) -> Iterator[str]:
    """Its wait also keeps one test's work from racing with the next one's."""
    for index in started_devices():
        try:
            _core.raise_unheard_fault(index)
        except _core.Error as error:
            if error.status == "FE_NOT_CAPTURABLE":
                yield f"a graph is still being captured on device {index}"
            else:
                yield f"device {index} failed, and nothing waited to hear of it: {error}"
        try:
            _core.device_reset_fault(index)
        except _core.Error as error:
            session.shouldfail = f"ferrule: {error}"


def _find_problems(session: pytest.Session, may_wait: bool) -> list[str]:
    problems = list(_mend_devices(session)) if may_wait else []
    return [*problems, findings] if (findings := _core.take_findings()) else problems


def _fail(text: str) -> pytest.ExceptionInfo[BaseException]:
    try:
        pytest.fail(text, pytrace=False)
    except pytest.fail.Exception:
        return pytest.ExceptionInfo.from_current()


class Blame:
    def __init__(self) -> None:
        # Each is asked after each phase of a test, for reasons to fail it.
        self.inspections: list[Callable[[pytest.Item, Call], Iterator[str]]] = []
        self._is_in_body = False

    def pytest_sessionstart(self) -> None:
        _core.hold_findings(True)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        _core.hold_findings(True)  # Again, since a plugin may have forked for this test.

    def pytest_unconfigure(self) -> None:
        _core.hold_findings(False)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Collecting:
        report = yield
        if text := "\n".join(_find_problems(collector.session, may_wait=True)):
            if report.failed:
                add_note(report, text)
            else:
                report.outcome, report.longrepr, report.result = "failed", text, []
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        self._is_in_body = True
        try:
            return (yield)
        finally:
            self._is_in_body = False

    def _inspect(self, item: pytest.Item, call: Call) -> Iterator[str]:
        # A wait after the fixtures, or after a subtest, would hide a race with what follows.
        goes_on = self._is_in_body or (call.when == "setup" and call.excinfo is None)
        yield from _find_problems(item.session, may_wait=not goes_on)
        if goes_on:
            return
        if _core.withdraw_faults() and call.excinfo is None:
            yield "a fault was injected, and never happened"
        for inspect in self.inspections:
            yield from inspect(item, call)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: Call) -> Reporting:
        text = "\n".join(self._inspect(item, call))
        failure = _fail(text) if text else None
        call.excinfo = call.excinfo or failure  # As an exception, so that xfail expects it.
        report = yield
        if failure is None or call.excinfo is failure:
            return report
        if report.failed or hasattr(report, "wasxfail"):
            add_note(report, text)
        else:
            report.outcome, report.longrepr = "failed", text
        return report
