"""Triton's own front end and lowering, as far as they decide what a kernel does and what it needs
of the card. The last stage is C in place of a cubin."""

import hashlib
import tempfile
from collections.abc import Callable
from typing import Any

from triton._C.libtriton import ir, nvidia, passes
from triton.backends.compiler import Language
from triton.backends.nvidia import compiler
from triton.compiler.compiler import AsmDict

from ferrule.triton import build, translate
from ferrule.unsupported import unsupported

_CARD_STAGES = ("llir", "ptx", "cubin")


def _parse(text: str, context: Any) -> Any:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        module = ir.parse_mlir_module(file.name, context)
    module.context = context
    return module


def _generic_text(module: Any) -> str:
    """A copy of a module, with plain pointers for tensor descriptors, in MLIR's generic form."""
    context = module.context
    copy = _parse(str(module), context)
    manager = ir.pass_manager(context)
    passes.ttir.add_rewrite_tensor_descriptor_to_pointer(manager)
    passes.common.add_canonicalizer(manager)
    passes.common.add_cse(manager)
    manager.run(copy, "ferrule")
    # Triton has no call for that form, but MLIR prints an invalid module in it, and a module's
    # attribute must name a dialect.
    copy.set_attr("generic", ir.builder(context).get_bool_attr(True))
    return str(copy)


def _allocate(module: Any, metadata: dict[str, Any], options: Any, capability: int) -> None:
    """The first passes of `make_llir`, which place a kernel's blocks in the card's memories."""
    manager = ir.pass_manager(module.context)
    passes.ttgpuir.add_combine_tensor_select_and_if(manager)
    # Later releases ask whether a sanitizer is on. Only the docstring gives the signature.
    takes_flag = "bool" in passes.ttgpuir.add_allocate_warp_groups.__doc__
    passes.ttgpuir.add_allocate_warp_groups(manager, *[False] * takes_flag)
    passes.convert.add_scf_to_cf(manager)
    passes.gluon.add_inliner(manager)
    version = compiler.get_ptx_version_from_options(options, capability)
    nvidia.passes.ttgpuir.add_allocate_shared_memory_nv(manager, capability, version)
    nvidia.passes.ttnvgpuir.add_allocate_tensor_memory(manager)
    passes.ttgpuir.add_allocate_global_scratch_memory(manager)
    manager.run(module, "ferrule")
    figure = module.get_int_attr
    metadata.update(
        num_warps=figure("ttg.total-num-warps") or metadata["num_warps"],
        shared=figure("ttg.shared"),
        tmem_size=figure("ttg.tensor_memory_size"),
        global_scratch_size=figure("ttg.global_scratch_memory_size") or 0,
        global_scratch_align=figure("ttg.global_scratch_memory_alignment") or 1,
        profile_scratch_size=0,
        profile_scratch_align=1,
    )


class Backend(compiler.CUDABackend):
    def __init__(self, target: Any) -> None:
        super().__init__(target)
        self.binary_ext = "c"

    def hash(self) -> str:
        return f"{super().hash()}-ferrule-{build.fingerprint()}"

    def add_stages(self, stages: dict[str, Any], options: Any, language: Any) -> None:
        super().add_stages(stages, options, language)
        capability = self._parse_arch(options.arch)
        lower = stages["ttgir"]
        texts = []

        def keep_and_lower(module: Any, metadata: dict[str, Any]) -> Any:
            texts.append(_generic_text(module))
            return lower(module, metadata)

        def write_c(module: Any, metadata: dict[str, Any]) -> bytes:
            if not texts:
                raise unsupported(
                    "Ferrule cannot run a kernel that is written in Gluon or in Triton's GPU "
                    "dialect. A dry run (--dry) accepts it."
                )
            _allocate(module, metadata, options, capability)
            kernel = translate.translate(texts[0], capability, options.enable_fp_fusion)
            metadata.update(name=kernel.name, ferrule_parameters=kernel.parameters)
            return kernel.source.encode()

        if "ttir" in stages:
            stages["ttgir"] = keep_and_lower
        for name in _CARD_STAGES:
            del stages[name]
        stages["c"] = write_c


class _Assembly(AsmDict):
    """A kernel's `asm`. The code for the card is slow to make, so that waits until it is read."""

    def __init__(self, stored: dict[str, Any], metadata: Any) -> None:
        super().__init__(stored)
        self._metadata = metadata._asdict()

    def __missing__(self, key: str) -> Any:
        if key not in _CARD_STAGES:
            return super().__missing__(key)
        backend, context = compiler.CUDABackend(self._metadata["target"]), ir.context()
        ir.load_dialects(context)
        backend.load_dialects(context)
        names = ("arch", "ptx_version", "ptx_options", "enable_fp_fusion", "extern_libs")
        options = backend.parse_options({name: self._metadata[name] for name in names})
        stages: dict[str, Any] = {}
        backend.add_stages(stages, options, Language.TRITON)
        code = _parse(self["ttgir"], context)
        for name in _CARD_STAGES:
            self[name] = code = stages[name](code, self._metadata)
        return self[key]


def create_kernel(original: Callable[..., None], kernel: Any, *args: Any, **kwargs: Any) -> None:
    original(kernel, *args, **kwargs)
    if hasattr(kernel.metadata, "ferrule_parameters"):
        kernel.asm = _Assembly(kernel.asm, kernel.metadata)


def hash_with_file(original: Callable[[Any], str], source: Any) -> str:
    """A fault names the kernel's file, so the same source elsewhere is another kernel."""
    file = source.fn.fn.__code__.co_filename
    return hashlib.sha256(f"{original(source)} {file!a}".encode()).hexdigest()
