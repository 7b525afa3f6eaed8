"""The plugin for pytest, once `pytest_ferrule` has found that it is asked for."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

import pytest

from ferrule import _core, options, startup
from ferrule.testing import faults, leaks, memory, refusals


def _choose(config: pytest.Config, names: Iterable[str]) -> dict[str, object]:
    """A flag comes before a variable, and that before the configuration file."""
    chosen: dict[str, object] = {}
    for name in names:
        flag = getattr(config.known_args_namespace, f"ferrule_{name}")
        fallback = os.environ.get(f"FERRULE_{name.upper()}") or config.getini(f"ferrule_{name}")
        chosen[name] = fallback or None if flag is None else flag
    chosen["check"] = chosen["check"] or "races"
    return chosen


def _is_the_program(config: pytest.Config) -> bool:
    """Rather than a call of `pytest.main` in one, whose earlier work must not be done twice."""
    path = Path(sys.argv[0])
    name = path.parent.name if path.name == "__main__.py" else path.name
    return name in ("pytest", "py.test") and list(config.invocation_params.args) == sys.argv[1:]


def _start_again(config: pytest.Config, framework: str, chosen: dict[str, object]) -> None:
    """Plugins load before their options are read, so another can import a framework first."""
    if not _is_the_program(config) or os.environ.get("FERRULE_INHERIT") == "1":
        raise ValueError(
            f"{framework} was imported before pytest read its options; start this program with "
            "`ferrule run`, or call ferrule.install() before that import"
        )
    options.export(chosen)
    startup.pass_to_children()
    sys.stdout.flush()
    sys.stderr.flush()
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def switch_on(config: pytest.Config, option_names: Iterable[str]) -> None:
    chosen = _choose(config, option_names)
    early = [name for name in ("torch", "paddle") if name in sys.modules]
    try:
        if options.is_dry():
            raise ValueError("a dry run computes nothing, so leave out pytest's --ferrule")
        if early and not startup.is_active():
            _start_again(config, early[0], chosen)
        startup.install(**chosen)
        _core.withhold_verdict()
        _core.device_count()  # A bad driver or variable is better reported now.
    except (ValueError, RuntimeError) as error:
        raise pytest.UsageError(f"ferrule: {error}") from None


class _Header:
    def pytest_report_header(self) -> str:
        card = os.environ.get("FERRULE_GPU") or options.driver_name()
        return f"ferrule: {_core.device_count()} x {card}, checks: {os.environ['FERRULE_CHECK']}"


def register(config: pytest.Config, only_blames: bool) -> None:
    """`ferrule run --check` asks only that what the checks find be blamed on its test."""
    blame = faults.Blame()
    plugins: list[object] = [blame]
    if not only_blames:
        if not startup.is_active():
            raise pytest.UsageError(
                "ferrule: a conftest is too late to load pytest_ferrule; use -p"
            )
        plugins += [_Header(), memory.Budgets(), refusals.Skips(config)]
        if config.getoption("ferrule_leaks") or config.getini("ferrule_leaks"):
            plugins.append(finder := leaks.Finder())
            blame.inspections.append(finder.inspect)
    for plugin in plugins:
        config.pluginmanager.register(plugin, f"ferrule-{type(plugin).__name__.strip('_').lower()}")
