"""Ascend's marks and ranges, as the runtime's. Bad arguments only warn, as they do there."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch

from ferrule import _core

IN_PACKAGE = "mstx"


def _label(message: object, stream: object, domain: object) -> str:
    """Empty if the arguments are bad."""
    is_stream = stream is None or isinstance(stream, torch.npu.Stream)
    if message and isinstance(message, str) and isinstance(domain, str) and is_stream:
        return message if domain == "default" else f"{domain}: {message}"
    warnings.warn(
        f"mstx takes a message, a stream and a domain, not {message!r}, {stream!r} and {domain!r}",
        stacklevel=3,
    )
    return ""


class annotate:
    """A range around a block, or around each call of a function."""

    def __init__(self, message: str = "", stream: Any = None, domain: str = "default") -> None:
        self.message, self.stream, self.domain = message, stream, domain

    def __enter__(self) -> "annotate":
        self.range_id = mstx.range_start(self.message, self.stream, self.domain)
        return self

    def __exit__(self, *error: object) -> None:
        mstx.range_end(self.range_id, self.domain)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def annotated(*args: Any, **kwargs: Any) -> Any:
            with annotate(self.message or function.__name__, self.stream, self.domain):
                return function(*args, **kwargs)

        return annotated


class mstx:
    annotate = mstx_range = annotate

    @staticmethod
    def mark(message: str, stream: Any = None, domain: str = "default") -> None:
        if label := _label(message, stream, domain):
            _core.range_mark(label)

    @staticmethod
    def range_push(message: str, stream: Any = None, domain: str = "default") -> int:
        label = _label(message, stream, domain)
        return _core.range_push(label) if label else -1

    @staticmethod
    def range_pop(domain: str = "default") -> int:
        return _core.range_pop()

    @staticmethod
    def range_start(message: str, stream: Any = None, domain: str = "default") -> int:
        label = _label(message, stream, domain)
        return _core.range_start(label) if label else 0

    @staticmethod
    def range_end(range_id: object, domain: str = "default") -> None:
        if not isinstance(range_id, int):
            warnings.warn(f"{range_id!r} did not come from mstx.range_start", stacklevel=2)
        elif range_id:
            _core.range_end(range_id)
