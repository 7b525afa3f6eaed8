"""Compiling a translated kernel, once, and loading it."""

import ctypes
import functools
import hashlib
import os
import platform
import subprocess
import tempfile
from pathlib import Path

from ferrule import _core
from ferrule.torch import build
from ferrule.triton import translate

_PACKAGE = Path(_core.__file__).parent
_HEADERS = _PACKAGE / "adapters" / "triton"
_FLAGS = [
    *("-xc", "-std=gnu17", "-D_GNU_SOURCE", "-shared", "-fPIC", "-pipe", "-w"),
    *("-O2", "-ftree-vectorize", "-fno-math-errno", "-fno-trapping-math"),
    *("-fwrapv", "-fno-strict-aliasing"),
]
_AVX2 = ["-mavx2", "-mfma"]
_INSTRUCTION_SETS = {
    "AVX2": _AVX2,
    "AVX512": [*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"],
}


@functools.cache
def fingerprint() -> str:
    """Changes with anything that decides what a kernel becomes."""
    files = [*Path(__file__).parent.glob("*.py"), *_HEADERS.rglob("*.h")]
    return hashlib.sha256(b"\0".join(map(Path.read_bytes, sorted(files)))).hexdigest()[:16]


@functools.cache
def runtime() -> ctypes.CDLL:
    """What adapters/triton builds. Kernels find its functions by name as they load."""
    return ctypes.CDLL(str(_PACKAGE / "lib" / "libferrule_triton.so"), ctypes.RTLD_GLOBAL)


def _compile(name: str, source: bytes, flags: list[str], library: Path) -> None:
    compiler = build.find_compiler()
    with tempfile.TemporaryDirectory(dir=library.parent, prefix="compiling-") as work:
        draft = Path(work, library.name)
        done = subprocess.run(
            [*compiler, *flags, f"-I{_HEADERS}", "-", "-o", draft, "-Wl,--as-needed", "-lm"],
            input=source,
            capture_output=True,
            # A compiler driven by a Python wrapper must not start Ferrule in turn.
            env={**os.environ, "FERRULE_INHERIT": "0"},
        )
        if done.returncode:
            raise build.BuildError(
                f"{compiler[0]} could not compile the C for Triton kernel {name} (exit status "
                f"{done.returncode}):\n{done.stderr.decode(errors='replace')[:2000]}"
            )
        draft.replace(library)


@functools.cache
def load(name: str, source: bytes) -> int:
    """The address of the kernel's `tt_kernel`. It is never unloaded, since a graph may hold it."""
    import torch

    flags = _FLAGS + _INSTRUCTION_SETS.get(torch.backends.cpu.get_cpu_capability(), [])
    flags.append(
        "-ffp-contract=" + ("fast" if source.startswith(translate.FUSES.encode()) else "off")
    )
    identity = " ".join([fingerprint(), platform.machine(), *flags]).encode() + source
    library = build.cache_folder() / "triton" / f"{hashlib.sha256(identity).hexdigest()[:32]}.so"
    build.once(library, lambda: _compile(name, source, flags, library))
    runtime()
    return ctypes.addressof(ctypes.c_char.in_dll(ctypes.CDLL(str(library)), translate.SYMBOL))
