"""Ascend's names for what lives elsewhere here, or nowhere."""

import sys
from collections.abc import Callable
from typing import NoReturn

from ferrule.libraries.ascend.registry import refuse


def refusal(name: str) -> Callable[..., NoReturn]:
    def refused(*args: object, **kwargs: object) -> NoReturn:
        refuse(name)

    return refused


def add_refusals(module_name: str, names: str) -> None:
    for name in names.split():
        setattr(sys.modules[module_name], name, refusal(f"{module_name}.{name}"))


def add_submodules(module_name: str, names: str) -> None:
    """Ascend spreads over these what one module holds here, so each is that module."""
    module = sys.modules[module_name]
    vars(module).setdefault("__path__", [])
    for name in names.split():
        sys.modules[f"{module_name}.{name}"] = module
        vars(module).setdefault(name, module)
