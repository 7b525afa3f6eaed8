"""Telling the adapter when an optimizer's list ops are under way, so that one pass serves them."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from ferrule import patches

_OPTIMIZERS = ("adadelta", "adagrad", "adam", "adamax", "nadam", "radam", "rmsprop", "sgd")


def _is_unobserved(torch: Any, parameters: list[Any]) -> bool:
    """Whether only PyTorch's own code will run, and nobody is timing each op."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._len_torch_function_stack()
        or torch.autograd._profiler_enabled()
        or any(type(each) not in (torch.Tensor, torch.nn.Parameter) for each in parameters)
    )


def _as_chain(
    torch: Any, original: Callable[..., None], params: list[Any], *args: Any, **kwargs: Any
) -> None:
    if not _is_unobserved(torch, params):
        return original(params, *args, **kwargs)
    from ferrule.torch import adapter

    try:
        adapter.call("begin_chain")
        return original(params, *args, **kwargs)
    finally:
        adapter.call("end_chain")


@patches.register("api", when="torch")
def chain_list_ops(patcher: patches.Patcher) -> None:
    for name in _OPTIMIZERS:
        module = sys.modules[f"torch.optim.{name}"]
        patcher.wrap(module, f"_multi_tensor_{name}", partial(_as_chain, patcher.module))
