"""Putting Ferrule's NVML in the place of NVIDIA's."""

import os

from ferrule import options, patches, startup


@patches.register("monkey", when="ctypes")
def load_nvml(patcher: patches.Patcher) -> None:
    """Whoever asks for the library by name then gets this one. LD_LIBRARY_PATH would come too late
    for `install()`, and would mislead programs that run without Ferrule and load the real CUDA."""
    if options.emulates_nvidia():
        patcher.module.CDLL(os.path.join(startup.NVML_FOLDER, "libnvidia-ml.so.1"))
