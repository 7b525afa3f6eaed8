"""bitsandbytes keeps its Python for CUDA, and so its checks, layouts and temporaries. Only its
binary is replaced."""

import sys
from collections.abc import Callable
from typing import Any

from ferrule import options, patches


@patches.register("api", when="bitsandbytes.cuda_specs")
def load_the_binary_for_cpus(patcher: patches.Patcher) -> None:
    def describe(original: Callable[[], Any]) -> Any:
        is_choosing = not hasattr(sys.modules.get("bitsandbytes.cextension"), "lib")
        return None if is_choosing else original()

    patcher.wrap(patcher.module, "get_cuda_specs", describe)


@patches.register("api", when="bitsandbytes.cextension")
def stand_in_for_the_cuda_binary(patcher: patches.Patcher) -> None:
    if options.device_name() == "cuda":
        from ferrule.libraries.torch.bitsandbytes_binary import Binary

        patcher.replace(patcher.module, "lib", Binary(patcher.module.lib))
