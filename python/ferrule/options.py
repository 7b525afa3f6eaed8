"""Options. Each is a flag of `ferrule run`, a keyword of `install()` and a variable."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from ferrule import _core


class Option(NamedTuple):
    name: str
    variable: str
    placeholder: str
    help: str
    # Returns the value as every process should see it, or raises ValueError.
    check: Callable[[str], str]
    # What it is for: "predict", "device", "memory" or "debug".
    group: str = "device"


def _check_in_runtime(name: str, value: str) -> str:
    try:
        _core.set_option(name, value)
    except _core.Error as error:
        if error.status == "FE_BAD_STATE":
            raise
        raise ValueError(str(error)) from None
    # The variable is the one source, so that it means the same here and in a child.
    _core.set_option(name, None)
    return value


def _anchor(option: Option, value: str) -> str:
    """Makes a path absolute, since a child may change its folder."""
    is_output = option.placeholder.startswith(("FILE.", "FOLDER"))
    if not value.strip() or not (is_output or option.name in ("driver", "gpu")):
        return value
    path = os.path.expanduser(value.strip())
    # A bare word is a built-in name, even beside a file of that name.
    is_path = is_output or os.sep in path or ("." in path and os.path.isfile(path))
    return os.path.abspath(path) if is_path else value


OPTIONS: list[Option] = [
    Option(name, variable, placeholder, text, partial(_check_in_runtime, name), group)
    for name, variable, placeholder, text, group in _core.options()
]


def driver_name() -> str:
    """Read from the option, since starting the driver would keep the process from forking."""
    return os.environ.get("FERRULE_DRIVER", "").strip().lower() or "host"


def device_name() -> str:
    """PyTorch's name for the device: the option `as`."""
    return os.environ.get("FERRULE_AS", "").strip().lower() or "cuda"


def allocator_name() -> str:
    """Empty where the driver's default is to be used."""
    return os.environ.get("FERRULE_ALLOCATOR", "").strip().lower()


def is_dry(given: object = None) -> bool:
    value = os.environ.get("FERRULE_DRY", "") if given is None else given
    return str(value).strip().lower() in ("1", "true", "yes", "on")


def keeps_torch_kernels() -> bool:
    """Whether PyTorch keeps its own CUDA kernels, and has only its allocator replaced."""
    return os.environ.get("FERRULE_DRIVER", "").strip().lower() == "cuda"


def emulates_nvidia() -> bool:
    """Whether the devices are NVIDIA's cards in name alone, so that NVML must be Ferrule's."""
    return driver_name() == "host" and device_name() == "cuda"


def export(values: Mapping[str, object]) -> None:
    """Checks the values that are not None, then puts them all into the environment."""
    known = {option.name: option for option in OPTIONS}
    checked = {}
    for keyword, value in values.items():
        name = "as" if keyword == "as_" else keyword
        if name not in known:
            raise TypeError(f"{name!r} is not an option; they are {', '.join(known)}")
        if value is None:
            continue
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        option = known[name]
        try:
            checked[option.variable] = option.check(_anchor(option, str(value)))
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    os.environ.update(checked)
