"""Making a function an operator of `torch.ops.npu`.

Each is a composite, so its gradient, its fake tensors and its compiled form are those of the ops
that it calls. Its schema is read from its annotations, which must be strings.
"""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor

from ferrule.unsupported import unsupported

Function = TypeVar("Function", bound=Callable[..., Any])

names: set[str] = set()
_library = torch.library.Library("npu", "FRAGMENT")


def refuse(what: str) -> NoReturn:
    raise unsupported(f"Ferrule cannot run {what}: that needs Ascend's hardware and CANN.")


def require(condition: Any, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


def widened(tensor: Tensor) -> Tensor:
    """In float32 at least, which is what Ascend's kernels compute in."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _schema_type(annotation: str) -> str:
    text = re.sub(r"^tuple\[(.*)\]$", r"(\1)", annotation)
    text = re.sub(r"list\[(\w+)\]", r"\1[]", text).replace(" | None", "?")
    return "()" if text == "None" else text.replace("torch.dtype", "ScalarType")


def _schema(function: Callable[..., Any], writes: list[str], refused: list[str]) -> str:
    signature = inspect.signature(function)
    positional: list[str] = []
    keywords: list[str] = []
    for name, each in signature.parameters.items():
        kind = f"Tensor(a{writes.index(name)}!)" if name in writes else each.annotation
        default = "" if each.default is each.empty else f"={each.default!r}"
        place = keywords if each.kind == each.KEYWORD_ONLY else positional
        place.append(f"{_schema_type(kind)} {name}{default}")
    keywords += [each if "=" in each else f"Tensor? {each}=None" for each in refused]
    arguments = ", ".join(positional + ["*"] * bool(keywords) + keywords)
    results = _schema_type(signature.return_annotation)
    if writes and "Tensor" in results:
        results = ", ".join(f"Tensor(a{i}!)" for i in range(len(writes))).join("()")
    return f"({arguments}) -> {results}"


def operator(
    name: str = "", *, writes: str = "", refuses: str = ""
) -> Callable[[Function], Function]:
    """`name` may end in an overload's. The op changes the arguments in `writes`, and returns them
    or nothing. It has the keywords in `refuses` too, which must keep their defaults: each is a
    tensor's name, or a piece of schema. Commas part both lists."""

    def register(function: Function) -> Function:
        overload = name or function.__name__
        packet = overload.partition(".")[0]
        known = inspect.signature(function).parameters

        @functools.wraps(function)
        def run(*args: Any, **kwargs: Any) -> Any:
            # The dispatcher leaves out the keywords that have their defaults.
            for keyword in kwargs:
                if keyword not in known:
                    refuse(f"{packet} with {keyword}")
            first = args[0][0] if isinstance(args[0], list) and args[0] else args[0]
            if isinstance(first, Tensor) and first.is_cpu:
                raise NotImplementedError(f"npu::{packet} takes tensors on the NPU, not the CPU")
            if not torch.is_autocast_enabled("npu"):
                return function(*args, **kwargs)
            with torch.autocast("npu", enabled=False):
                return function(*args, **kwargs)

        written, refused = (re.findall(r"[^,\s][^,]*", each) for each in (writes, refuses))
        _library.define(overload + _schema(function, written, refused))
        _library.impl(overload, run, "CompositeImplicitAutograd")
        names.add(packet)
        return function

    return register
