"""Triton's kernels run on the host. See docs/pytorch.md."""

import sys

from ferrule import patches
from ferrule.compat import releases
from ferrule.torch.refusals import refusal

_OLDEST = (3, 6)  # That of the oldest PyTorch.


@patches.register("device", when="triton")
def run_kernels_on_the_host(patcher: patches.Patcher) -> None:
    triton = patcher.module
    if (
        releases.release_of(triton.__version__) < _OLDEST
        or "nvidia" not in triton.backends.backends
    ):
        # PyTorch imports whichever Triton there is, so only a launch may fail.
        advice = "On the host it needs Triton {}.{} or later, built for NVIDIA.".format(*_OLDEST)
        refuse = refusal(f"launch a kernel with this Triton, {triton.__version__}", advice)
        patcher.set(sys.modules["triton.runtime.driver"], "_create_driver", refuse)
        return
    from ferrule.compat.torch.triton import backend, driver

    ours = triton.backends.Backend(backend.Backend, driver.Driver)
    patcher.set_item(triton.backends.backends, "nvidia", ours)
    # It would keep only a cubin.
    patcher.replace(triton.knobs.compilation, "store_binary_only", False)
    patcher.wrap(triton.compiler.ASTSource, "hash", backend.hash_with_file)
    patcher.wrap(triton.compiler.CompiledKernel, "__init__", backend.create_kernel)


@patches.register("dynamo", when="torch._inductor.async_compile")
def compile_users_kernels_in_place(patcher: patches.Patcher) -> None:
    """They are a graph's only Triton, and take less time than a worker takes to start."""
    patcher.replace(patcher.module.AsyncCompile, "use_process_pool", classmethod(lambda cls: False))
