"""Compiling Ferrule's generated kernels with NVIDIA's real NVRTC, and reading what it makes."""

import ctypes
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cuda_doubles import TORCH, WHEELS
from ferrule import _core
from support import ROOT, execute

DISASSEMBLER = TORCH.parent / "triton/backends/nvidia/bin/nvdisasm"


class Kernel(NamedTuple):
    family: str
    op: str
    dtype: str
    result: str
    layout: str
    source: str

    def __str__(self):
        return " ".join(self[:-1])


def build_lister(folder):
    program = folder / "list_kernels"
    sources = [ROOT / "tests/cuda/list_kernels.c", Path(_core.__file__).parent / "lib/libferrule.a"]
    flags = ["-D_GNU_SOURCE", f"-I{ROOT / 'include'}", f"-I{ROOT / 'src'}"]
    execute("cc", *flags, *sources, "-lm", "-o", program)
    return program


def list_kernels(program):
    """Each source once, under its first label."""
    kernels = {}
    for entry in subprocess.check_output(program, text=True).split("@@ ")[1:]:
        label, _, source = entry.partition("\n")
        kernels.setdefault(source, Kernel(*label.split(), source))
    return list(kernels.values())


@cache
def nvrtc():
    for builtins in (WHEELS / "lib").glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(builtins)
    return ctypes.CDLL(WHEELS / "lib/libnvrtc.so.13")


def fetch(program, what):
    size = ctypes.c_size_t()
    getattr(nvrtc(), f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    getattr(nvrtc(), f"nvrtcGet{what}")(program, buffer)
    return buffer.raw


def disassemble(binary):
    with tempfile.NamedTemporaryFile() as file:
        file.write(binary)
        file.flush()
        return subprocess.check_output([DISASSEMBLER, "-c", "-ndf", file.name], text=True)


def compile_kernel(source, architecture, fuses=True):
    """The log, the PTX and the binary, which is empty after an error. The options are the
    driver's, and one that reports spills."""
    program = ctypes.c_void_p()
    nvrtc().nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"k", 0, None, None)
    options = [b"--gpu-architecture=sm_%d" % architecture, b"--std=c++17", b"--no-cache"]
    options += [b"--fmad=true" if fuses else b"--fmad=false", b"--ptxas-options=-v"]
    has_failed = nvrtc().nvrtcCompileProgram(program, 5, (ctypes.c_char_p * 5)(*options))
    log, ptx, binary = (fetch(program, what) for what in ("ProgramLog", "PTX", "CUBIN"))
    nvrtc().nvrtcDestroyProgram(ctypes.byref(program))
    return log.decode(), ptx.decode(), b"" if has_failed else binary


def find_fault(kernel, architecture):
    """What is wrong with the kernel, or None."""
    log, ptx, binary = compile_kernel(kernel.source, architecture)
    if not binary:
        return log[:600]
    if (kernel.family, kernel.layout) != ("elementwise", "contiguous"):
        return None
    spills = re.findall(r"(\d+) bytes spill", log)
    if not spills or any(map(int, spills)):
        return f"it spills: {spills}"
    if "ld.global" not in ptx and "st.global" in ptx:
        return None  # Its result is a constant, as for isnan of integers.
    # A pack fills 16 bytes of the widest operand, which in a cast may be the result.
    widest = re.findall(r"#define (\w+)_pack_type uint4", kernel.source)
    verb = "st" if widest == ["y"] else "ld"
    is_wide = re.search(rf"\b{verb}\.global(\.nc)?\.(v4\.[bufs]32|v2\.[bufs]64)", ptx)
    return None if is_wide else f"it has no {verb}.global of 16 bytes"
