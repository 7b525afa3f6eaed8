"""DeepSpeed's default optimizer, without its CUDA source: PyTorch's fused Adam does the same
arithmetic in the same memory."""

import math
import types
from collections.abc import Callable, Sequence
from typing import Any

from ferrule import options, patches


def _update_with_adam(
    chunk_size: int,
    overflow_flag: Any,
    tensor_lists: Sequence[Sequence[Any]],
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    step: int,
    decouples_decay: int,
    corrects_bias: int,
    weight_decay: float,
) -> None:
    import torch

    def flat(tensor: Any) -> Any:
        if not (tensor.is_contiguous() or tensor.is_contiguous(memory_format=torch.channels_last)):
            raise RuntimeError("A tensor was not contiguous.")
        return tensor.data.as_strided((tensor.numel(),), (1,))

    grads, params, means, variances = ([flat(each) for each in group] for group in tensor_lists)
    if not params[0].is_cuda:
        raise RuntimeError("expected input to be on cuda")
    # After endless steps there is no bias left to correct.
    steps = params[0].new_full((), step if corrects_bias else math.inf, dtype=torch.float32)
    update = torch.ops.aten._fused_adamw_ if decouples_decay else torch.ops.aten._fused_adam_
    settings = {"lr": lr, "beta1": beta1, "beta2": beta2, "eps": eps, "weight_decay": weight_decay}
    tensors: tuple[Any, ...] = (params, grads, means, variances, [], [steps] * len(params))
    update(*tensors, **settings, amsgrad=False, maximize=False)


@patches.register("api", when="deepspeed.ops.op_builder.fused_adam")
def supply_fused_adam(patcher: patches.Patcher) -> None:
    def load(original: Callable[..., Any], builder: Any, verbose: bool = False) -> Any:
        return types.SimpleNamespace(multi_tensor_adam=_update_with_adam)

    if not options.keeps_torch_kernels():
        builder = patcher.module.FusedAdamBuilder
        patcher.wrap(builder, "load", load)
        patcher.wrap(builder, "jit_load", load)
