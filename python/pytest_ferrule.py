"""Ferrule's plugin for pytest: its options. Every run of every pytest in the environment imports
this, so it lies outside the package, and leaves all work to `ferrule.testing`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ferrule.testing.memory import Memory

# Those of `ferrule run`. The others can be given by their variables.
_OPTIONS = {
    "gpu": ("CARD", "the card to emulate, such as t4"),
    "devices": ("N", "how many devices there are"),
    "memory": ("SIZE", "each device's memory, such as 16GiB"),
    "driver": ("NAME", "what computes (default: host)"),
    "check": ("CHECKS", "any of races and corruption, or none (default: races)"),
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ferrule", "test CUDA code without a GPU (any of these is enough)")
    switches = {
        "ferrule": "run with Ferrule in CUDA's place",
        "ferrule_leaks": "fail tests that leave device memory allocated",
    }
    for name, text in switches.items():
        group.addoption("--" + name.replace("_", "-"), action="store_true", help=text)
        parser.addini(name, text, type="bool", default=False)
    for name, (placeholder, text) in _OPTIONS.items():
        group.addoption(f"--ferrule-{name}", metavar=placeholder, help=text)
        parser.addini(f"ferrule_{name}", f"under --ferrule, {text}")


def _is_asked_for(config: pytest.Config) -> bool:
    flags = config.known_args_namespace
    has_option = any(getattr(flags, f"ferrule_{name}", None) is not None for name in _OPTIONS)
    has_switch = getattr(flags, "ferrule", False) or getattr(flags, "ferrule_leaks", False)
    return bool(has_option or has_switch or config.getini("ferrule"))


# A wrapper, so as to come before any conftest, and before output is captured.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Iterator[None]:
    if _is_asked_for(early_config):
        from ferrule import testing

        testing.switch_on(early_config, _OPTIONS)
    yield


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "ferrule_memory(size): under --ferrule, run out of device memory beyond this"
    )
    is_asked_for = _is_asked_for(config)
    is_checked = os.environ.get("FERRULE_UNDER_RUN") and os.environ.get("FERRULE_CHECK")
    if is_asked_for or (is_checked and os.environ.get("FERRULE_INHERIT") == "1"):
        from ferrule import testing

        testing.register(config, only_blames=not is_asked_for)


@pytest.fixture
def ferrule_memory(request: pytest.FixtureRequest) -> Memory:
    """The test's device memory: `peak_bytes()` and `run_out()`. It skips without --ferrule."""
    if not _is_asked_for(request.config):
        pytest.skip("the fixture ferrule_memory needs --ferrule")
    from ferrule.testing.memory import Memory

    return Memory(request.node)
