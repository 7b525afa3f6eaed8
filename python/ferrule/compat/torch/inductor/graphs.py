"""Choosing how a graph is compiled."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._inductor import config
from torch._inductor.exc import InductorError
from torch._inductor.virtualized import V
from torch.utils._pytree import tree_leaves

from ferrule import _core
from ferrule.torch import slot
from ferrule.torch.refusals import refusal

# These win over the user's options, which tune Triton.
_SETTINGS = {
    "cuda_backend": "cpp",
    "cpu_backend": "cpp",
    # Random numbers come from the device's generator, and so equal eager mode's.
    "fallback_random": True,
    "cpp_wrapper": False,
    "fx_wrapper": False,
    "max_autotune": False,
    "max_autotune_gemm": False,
    "max_autotune_pointwise": False,
    "coordinate_descent_tuning": False,
    "benchmark_fusion": False,
    "combo_kernels": False,
    "shape_padding": False,
    "layout_optimization": False,
}


def _nodes(module: Any) -> Iterator[Any]:
    for part in module.modules():
        if isinstance(part, torch.fx.GraphModule):
            yield from part.graph.nodes


def _uses_device(module: Any, inputs: Sequence[Any]) -> bool:
    values = [[node.meta.get("example_value"), node.meta.get("val")] for node in _nodes(module)]
    leaves = tree_leaves([list(inputs), values])
    return any(isinstance(leaf, torch.Tensor) and slot.holds(leaf) for leaf in leaves)


def _has_flex_attention(module: Any) -> bool:
    """Inductor has only a Triton template for it, and its eager form cannot be captured."""
    return any("flex_attention" in str(node.target) for node in _nodes(module))


def compile_graph(
    original: Callable[..., Any], model_: Any, example_inputs_: Any, *args: Any, **kwargs: Any
) -> Any:
    """Stands in for `compile_fx`, which calls itself again once its settings are in force."""
    options = dict(kwargs.get("config_patches") or {})
    is_settled = not options and config.cuda_backend == _SETTINGS["cuda_backend"]
    if is_settled or not _uses_device(model_, example_inputs_):
        return original(model_, example_inputs_, *args, **kwargs)
    if V.aot_compilation is True:
        refusal("compile for CUDA ahead of time with AOTInductor")()
    has_cuda_graphs = options.get("triton.cudagraphs", config.triton.cudagraphs) and slot.IS_CUDA
    if _has_flex_attention(model_):
        return torch._dynamo.lookup_backend("aot_eager")(model_, example_inputs_)
    if not _core.device_properties(0)["is_host_addressable"]:
        backend = "cudagraphs" if has_cuda_graphs else "aot_eager"
        return torch._dynamo.lookup_backend(backend)(model_, example_inputs_)
    if not has_cuda_graphs:
        options |= {"triton.cudagraphs": False, "graph_partition": False}
    known = config.get_config_copy()
    kwargs["config_patches"] = options | {k: v for k, v in _SETTINGS.items() if k in known}
    return original(model_, example_inputs_, *args, **kwargs)


def generate_code(
    original: Callable[..., Any], gm: Any, example_inputs: Any, *args: Any, **kwargs: Any
) -> Any:
    """Stands in for `_compile_fx_inner`. The C++ backend lacks some of what Triton's has."""
    try:
        return original(gm, example_inputs, *args, **kwargs)
    except InductorError as error:
        if config.cuda_backend != _SETTINGS["cuda_backend"]:
            raise
        warnings.warn(
            f"Ferrule runs this graph's ops one by one, since Inductor could not compile it to "
            f"C++: {error}",
            stacklevel=1,
        )
    gm.recompile()
    return torch._functorch.aot_autograd.make_boxed_func(gm.forward)
