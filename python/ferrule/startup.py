"""Switching Ferrule on, in this process and in its children."""

import os
import sys

from ferrule import _debug, patches
from ferrule import options as _options

# ferrule.pth and boot/sitecustomize.py look for this when an interpreter starts.
_INHERIT = "FERRULE_INHERIT"
# Only the command has been asked to print.
UNDER_RUN = "FERRULE_UNDER_RUN"
# The same in every process of a run.
RUN_ID = "FERRULE_RUN_ID"
_BOOT_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")
NVML_FOLDER = os.path.join(os.path.dirname(_BOOT_FOLDER), "lib", "nvml")

_is_active = False


def install(**options: object) -> None:
    """Puts Ferrule in CUDA's place, here and in child processes. Call it before `import torch`.

    The keywords are the options of `ferrule run`, such as `devices=2, memory="16GiB"`. Calling it
    again is harmless, but cannot change an option once a device is in use.
    """
    if not _is_active and "torch._C" in sys.modules:
        raise RuntimeError(
            "ferrule.install() came too late: PyTorch is already imported. Move the call above the "
            "first import of torch, or of anything that imports it, or use `ferrule run`."
        )
    name = str(options.get("as_") or options.get("as") or "").strip().lower()
    if name and name != _options.device_name() and "torch._C" in sys.modules:
        raise RuntimeError(f"the device cannot be renamed {name!r} once PyTorch is imported")
    driver = str(options.get("driver") or "host").strip().lower()
    if driver != "host" and _options.driver_name() == "host" and "torch._C" in sys.modules:
        raise RuntimeError(f"the driver cannot become {driver!r} once PyTorch is imported")
    if _options.is_dry(options.get("dry")) != ("FERRULE_DRY_LIBRARIES" in os.environ):
        raise RuntimeError("only `ferrule run --dry` can start a dry run, and nothing can end one")
    _options.export(options)
    pass_to_children()
    activate()
    _debug.attach_if_requested()


def pass_to_children() -> None:
    """Two routes lead into a child. ferrule.pth serves this environment even when PYTHONPATH is
    replaced or ignored; the boot folder serves any other environment."""
    os.environ[_INHERIT] = "1"
    os.environ.setdefault(RUN_ID, os.urandom(8).hex())
    if any(
        os.environ.get(f"FERRULE_{name}") for name in ("REPORT", "SUMMARY", "TIMELINE", "DEBUG")
    ):
        # By this the processes of one run know each other's files, and keep off them.
        os.environ.setdefault("FERRULE_REPORT_RUN", os.urandom(8).hex())
    _offer_nvidia_smi()
    search_path = os.environ.get("PYTHONPATH")
    if not search_path:
        os.environ["PYTHONPATH"] = _BOOT_FOLDER
    elif _BOOT_FOLDER not in search_path.split(os.pathsep):
        os.environ["PYTHONPATH"] = _BOOT_FOLDER + os.pathsep + search_path


def _offer_nvidia_smi() -> None:
    """Or withdraws it, from a run on real hardware that an emulated one has started."""
    folders = [folder for folder in os.get_exec_path() if folder != NVML_FOLDER]
    os.environ["PATH"] = os.pathsep.join([NVML_FOLDER] * _options.emulates_nvidia() + folders)


def is_active() -> bool:
    return _is_active


def activate() -> None:
    global _is_active
    _is_active = True
    patches.discover()
    patches.apply()
