"""Skipping a test that needs what CUDA can do and Ferrule cannot.

An error's type does not tell: CUDA raises NotImplementedError too, and compilers and launchers pass
errors on as others. So whatever refuses, in any process, writes its message to a file, and only an
error that carries one of those whole is a reason to skip."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from traceback import format_exception_only

import pytest

from ferrule.testing.faults import Call, Collecting, Reporting


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        yield error
        seen.add(id(error))
        error = error.__cause__


class Skips:
    def __init__(self, config: pytest.Config) -> None:
        descriptor, name = tempfile.mkstemp(prefix="ferrule-refusals-")
        os.close(descriptor)
        self._file = Path(name)
        variables = pytest.MonkeyPatch()
        variables.setenv("FERRULE_REFUSALS", name)
        config.add_cleanup(variables.undo)
        config.add_cleanup(lambda: self._file.unlink(missing_ok=True))

    def _find_reason(self, raised: pytest.ExceptionInfo[BaseException] | None) -> str | None:
        # A failed assertion may quote a refusal that the test has caught.
        if raised is None or raised.errisinstance((AssertionError, pytest.fail.Exception)):
            return None
        noted = self._file.read_text(errors="replace") if self._file.exists() else ""
        messages = sorted(filter(None, set(noted.split("\0"))), key=len, reverse=True)
        texts = ("".join(format_exception_only(error)) for error in _causes(raised.value))
        return next((each for text in texts for each in messages if each in text), None)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Collecting:
        report = yield
        call = getattr(report, "call", None)
        if report.failed and call and (reason := self._find_reason(call.excinfo)):
            report.outcome, report.longrepr = "skipped", (str(collector.path), 1, reason)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: Call) -> Reporting:
        report = yield
        if (
            report.failed
            and call.when != "teardown"
            and (reason := self._find_reason(call.excinfo))
        ):
            path, line, _ = item.reportinfo()
            report.outcome, report.longrepr = "skipped", (os.fspath(path), (line or 0) + 1, reason)
        return report
