"""Supplying `flash_attn`. Where it is installed, only the module that calls its binary is replaced,
and a dry run keeps even that. Looking for the package, or its version, imports nothing."""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from typing import Any

from ferrule import options, patches
from ferrule.libraries import supplied_metadata

_PACKAGE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "flash", "package")
# The release whose interface is followed.
VERSION = "2.8.3"


def _spec(name: str, file: str) -> ModuleSpec | None:
    from importlib.util import spec_from_file_location

    path = os.path.join(_PACKAGE, file)
    return spec_from_file_location(name, path, loader=SourceFileLoader(name, path))


class _InterfaceFinder:
    """It comes before every other finder."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "flash_attn.flash_attn_interface":
            return None
        if options.is_dry() and PathFinder.find_spec("flash_attn_2_cuda"):
            return None
        return _spec(name, "flash_attn_interface.py")


class _PackageFinder:
    """It comes after those that would find the real package."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return _spec(name, "__init__.py") if name == "flash_attn" else None

    def find_distributions(self, context: Any = None) -> list[Any]:
        files = supplied_metadata.files_of(
            "flash_attn", VERSION, "Ferrule's stand-in for FlashAttention"
        )
        return supplied_metadata.find(
            context, "flash_attn", _PACKAGE, lambda: files if self._is_chosen() else {}
        )

    def _is_chosen(self) -> bool:
        earlier: list[Any] = sys.meta_path[: sys.meta_path.index(self)]
        return not any(
            finder.find_spec("flash_attn", None)
            for finder in earlier
            if hasattr(finder, "find_spec")
        )


@patches.register("api")
def supply_flash_attn(patcher: patches.Patcher) -> None:
    if options.keeps_torch_kernels() or options.device_name() != "cuda":
        return

    def insert(position: int, finder: Any) -> None:
        sys.meta_path.insert(position, finder)
        patcher.on_undo(lambda: sys.meta_path.remove(finder))

    insert(0, _InterfaceFinder())
    if os.environ.get("FERRULE_FLASH_ATTN", "").strip() != "0":
        insert(len(sys.meta_path), _PackageFinder())
