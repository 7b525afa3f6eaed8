"""Finding the modules that hold patches. This runs as every child starts, so it is frugal."""

import os
import sys

from ferrule import options

ENTRY_POINT_GROUP = "ferrule.patches"


def built_in_modules() -> list[str]:
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    chosen = "dry" if options.is_dry() else "stock" if options.keeps_torch_kernels() else "torch"
    unwanted = {"dry", "stock", "torch", *(["paddle"] if chosen == "dry" else [])} - {chosen}
    if chosen == "dry" and options.allocator_name() == "compact":
        unwanted.remove("stock")
    names = []
    for folder, children, files in os.walk(package):
        children[:] = [
            child
            for child in children
            if child not in unwanted and os.path.isfile(f"{folder}/{child}/__init__.py")
        ]
        prefix = "ferrule" + folder[len(package) :].replace(os.sep, ".")
        names += [f"{prefix}.{file[:-3]}" for file in files if file.endswith("_patches.py")]
    return sorted(names)


def _mentions_group(folder: str) -> bool:
    try:
        names = os.listdir(folder or ".")
    except OSError:
        return False
    for name in names:
        if name.endswith((".dist-info", ".egg-info")):
            try:
                with open(os.path.join(folder, name, "entry_points.txt"), "rb") as file:
                    if ENTRY_POINT_GROUP.encode() in file.read():
                        return True
            except OSError:
                continue
    return False


def entry_point_modules() -> list[str]:
    # Importing importlib.metadata would double an interpreter's start-up time.
    if not any(map(_mentions_group, sys.path)):
        return []
    from importlib.metadata import entry_points

    return sorted(point.module for point in entry_points(group=ENTRY_POINT_GROUP))
