"""DeepSpeed's other CUDA ops are refused by name, before it asks for NVIDIA's compiler."""

from collections.abc import Callable
from typing import Any

from ferrule import patches
from ferrule.torch.refusals import TRY_DRY, refusal


@patches.register("api", when="deepspeed.ops.op_builder.builder")
def refuse_cuda_ops(patcher: patches.Patcher) -> None:
    def load(original: Callable[..., Any], builder: Any, *args: Any, **kwargs: Any) -> Any:
        if any(source.endswith(".cu") for source in builder.sources()):
            refusal(f"run DeepSpeed's CUDA op {builder.name}", TRY_DRY)()
        return original(builder, *args, **kwargs)

    patcher.wrap(patcher.module.OpBuilder, "load", load)
