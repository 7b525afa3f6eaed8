"""Metadata for a package that Ferrule supplies, so that programs can ask for its version."""

from collections.abc import Callable
from typing import Any


def find(
    context: Any, name: str, folder: str, read_files: Callable[[], dict[str, str]]
) -> list[Any]:
    """For a finder's `find_distributions`. `read_files` gives none if the package is not supplied.
    An installer asks about one folder at a time, and must not hear of it."""
    asked = vars(context) if context else {}
    is_meant = (asked.get("name") or name).lower().replace("-", "_") == name
    if not is_meant or "path" in asked or not (files := read_files()):
        return []
    from importlib.metadata import Distribution
    from pathlib import Path

    class Supplied(Distribution):
        def read_text(self, filename: str) -> str | None:
            return files.get(filename)

        def locate_file(self, path: Any) -> Any:
            return Path(folder).parent / path

    return [Supplied()]


def files_of(name: str, version: str, summary: str) -> dict[str, str]:
    return {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        f"Summary: {summary}\n",
        "top_level.txt": f"{name}\n",
    }
