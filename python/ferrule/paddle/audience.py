"""Who is told that this is a build for CUDA and XPU.

Programs are, and so are the parts of Paddle that only pass devices between them and the runtime.
The rest of Paddle must know the truth, a CPU build with a plug-in, or it would reach for cuDNN.
"""

import sys
from types import FrameType

_FORWARDERS = {"is_compiled_with_cuda", "is_compiled_with_xpu"}
_MODULES = {
    "paddle.cuda",
    "paddle.device",
    "paddle.device.cuda",
    "paddle.device.cuda.graphs",
    "paddle.device.cuda.memory_analyzer",
    "paddle.device.xpu",
    # Makes a program's own calls as `to_static` traces it.
    "paddle.jit.sot.opcode_translator.executor.variables.callable",
}
_FUNCTIONS = {
    "paddle.base.dygraph.tensor_patch_methods": {"is_cuda"},
    "paddle.base.framework": {
        "_get_paddle_place",
        "cuda_pinned_places",
        "cuda_places",
        "device_guard",
        "xpu_places",
    },
    "paddle.distributed.fleet.launch_utils": {"check_backend"},
    "paddle.framework.random": {"get_cuda_rng_state", "seed", "set_cuda_rng_state"},
    # It then adds the bias within the product, as on a GPU.
    "paddle.nn.functional.common": {"linear"},
    "paddle.nn.layer.layers": {"cuda", "xpu"},
    # These take `pin_memory`.
    "paddle.tensor.creation": {
        "arange",
        "empty",
        "empty_like",
        "eye",
        "full",
        "full_like",
        "tensor",
    },
    "paddle.tensor.random": {"rand", "randint", "randn", "randperm"},
}


def expects_gpu() -> bool:
    """Whether the caller of the calling function does."""
    frame: FrameType = sys._getframe(2)
    while frame.f_code.co_name in _FORWARDERS and frame.f_back:
        frame = frame.f_back
    module = frame.f_globals.get("__name__") or ""
    if module.partition(".")[0] != "paddle" or module in _MODULES:
        return True
    return frame.f_code.co_name in _FUNCTIONS.get(module, ())
