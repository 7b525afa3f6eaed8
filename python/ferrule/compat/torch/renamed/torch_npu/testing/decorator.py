"""Making one test for each dtype and format."""

import inspect
import itertools
from collections.abc import Callable
from typing import Any

from .common_utils import Test


def _varying(word: str, values: tuple[Any, ...]) -> Callable[[Test], Test]:
    if not values:
        raise RuntimeError(f"No {word}s given")

    def mark(test: Test) -> Test:
        vars(test).setdefault("variants", {})[word] = values
        return test

    return mark


def Dtypes(*dtypes: Any) -> Callable[[Test], Test]:
    return _varying("dtype", dtypes)


def Formats(*formats: int) -> Callable[[Test], Test]:
    return _varying("format", formats)


def _bound(test: Test, chosen: dict[str, Any]) -> Test:
    """A value goes to the parameter whose name holds its word."""
    names = inspect.signature(test).parameters
    keywords = {name: value for word, value in chosen.items() for name in names if word in name}
    return lambda self: test(self, **keywords)


def instantiate_tests(cls: type) -> type:
    for name, test in list(vars(cls).items()):
        variants = dict(sorted(getattr(test, "variants", {}).items()))
        if not variants:
            continue
        delattr(cls, name)
        for values in itertools.product(*variants.values()):
            title = "_".join([name, *(str(each).removeprefix("torch.") for each in values)])
            setattr(
                cls, title, _bound(test, dict(zip(variants, values, strict=True), device="npu"))
            )
    return cls
