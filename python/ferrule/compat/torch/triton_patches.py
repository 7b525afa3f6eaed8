"""Triton's kernels run on the host. See docs/pytorch.md."""

import dataclasses
from collections.abc import Callable
from typing import Any

from ferrule import patches


@patches.register("device", when="triton")
def run_kernels_on_the_host(patcher: patches.Patcher) -> None:
    from ferrule.compat.torch.triton import backend, driver

    triton = patcher.module
    known = triton.backends.backends
    ours = dataclasses.replace(known["nvidia"], compiler=backend.Backend, driver=driver.Driver)
    patcher.set_item(known, "nvidia", ours)
    # It would keep only a cubin.
    patcher.replace(triton.knobs.compilation, "store_binary_only", False)


@patches.register("device", when="triton.compiler.compiler")
def tell_files_apart(patcher: patches.Patcher) -> None:
    """A fault names the kernel's file, so the same source elsewhere is another kernel."""
    import hashlib

    def identify(original: Callable[[Any], str], source: Any) -> str:
        file = source.fn.fn.__code__.co_filename
        return hashlib.sha256(f"{original(source)} {file!a}".encode()).hexdigest()

    patcher.wrap(patcher.module.ASTSource, "hash", identify)


@patches.register("device", when="triton.compiler.compiler")
def offer_the_cards_code(patcher: patches.Patcher) -> None:
    def create(original: Callable[..., None], kernel: Any, *args: Any, **kwargs: Any) -> None:
        from ferrule.compat.torch.triton import backend

        original(kernel, *args, **kwargs)
        if hasattr(kernel.metadata, "ferrule_parameters"):
            kernel.asm = backend.Assembly(kernel.asm, kernel.metadata)

    patcher.wrap(patcher.module.CompiledKernel, "__init__", create)
