"""The cuda driver with what only a whole installation has: the command, the conformance suite and
NVIDIA's real NVRTC. tests/c/cuda has the rest.

The doubles in double/ stand in for libcuda, cuBLASLt and NVRTC. They keep real bytes, run work on
threads of their own, and end the process when a rule of NVIDIA's documentation is broken. Kernels'
results come from compiling their CUDA C for the CPU.

FERRULE_CUDA_ALL=1 takes every kernel and case instead of a sample, in about ten minutes."""

import ctypes.util
import json
import os
import random
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import cuda_kernels
from cuda_doubles import HAS_CUDA_BUILD, WHEELS
from ferrule import _core
from ferrule.stock import build as stock_build
from ferrule.torch import build
from support import ROOT, execute, ferrule_command, run_python

IS_EXHAUSTIVE = bool(os.environ.get("FERRULE_CUDA_ALL"))
PACKAGE = Path(_core.__file__).parent
needs_wheels = pytest.mark.skipif(
    not (HAS_CUDA_BUILD and WHEELS.exists()), reason="needs PyTorch's build for CUDA 13"
)


def conform(*words, env):
    done = ferrule_command("conform", "--driver", "cuda", "--json", *words, env=env, check=False)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr
    return json.loads(done.stdout)


@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="NVIDIA's driver is installed")
def test_says_once_that_there_is_no_driver():
    done = ferrule_command("run", "--driver", "cuda", "true", check=False)
    assert done.returncode
    (line,) = (done.stdout + done.stderr).splitlines()
    assert "NVIDIA's driver is not installed" in line


def test_says_once_that_there_is_no_gpu(doubles):
    environment = doubles.for_driver(CUDA_DOUBLE_DEVICES=0)
    done = ferrule_command("run", "--driver", "cuda", "true", env=environment, check=False)
    assert done.returncode
    (line,) = (done.stdout + done.stderr).splitlines()
    assert "finds no GPU" in line


def test_a_build_without_headers_says_so(tmp_path):
    execute(
        "cmake", "-S", ROOT, "-B", tmp_path, "-G", "Ninja", f"-DFERRULE_CUDA_INCLUDE={tmp_path}"
    )
    execute("cmake", "--build", tmp_path, "--target", "ferrule_cuda")
    environment = {"FERRULE_DRIVER_PATH": tmp_path / "lib/ferrule"}
    done = ferrule_command("run", "--driver", "cuda", "true", env=environment, check=False)
    assert done.returncode and "built without NVIDIA's headers" in done.stderr


def test_conforms(doubles, tmp_path):
    environment = doubles.for_driver(FERRULE_CACHE_DIR=tmp_path)
    sample = () if IS_EXHAUSTIVE else ("--sample", 3)
    report = conform("--part", "memory,streams,events,faults", *sample, env=environment)
    for part in ("memory", "streams", "events", "faults"):
        assert report["parts"][part]["passed"] >= 3


def test_runs_kernels_and_products(doubles, tmp_path):
    """The double compiles the CUDA C for the host, which proves a launch's arguments too."""
    environment = doubles.for_driver(FERRULE_CACHE_DIR=tmp_path)
    report = conform("--part", "ops", "--op", "gemm", "--route", "driver", env=environment)
    assert report["routes"]["driver"] >= 16
    words = ("--part", "ops,graphs", "--op", "add,sum", "--route", "kernel", "--sample", 6)
    assert conform(*words, env=environment)["routes"]["kernel"] == 6


def test_forwards_ranges_to_nvtx(doubles):
    code = """
        from ferrule import _core
        _core.start()
        _core.range_push("step")
        _core.range_pop()
    """
    injection = doubles.folder / "libprofiler_double.so"
    environment = doubles.for_driver(FERRULE_DRIVER="cuda", NVTX_INJECTION64_PATH=injection)
    assert run_python(code, env=environment).stdout == "push step\npop\n"


@needs_wheels
def test_declarations_are_nvidias(tmp_path):
    (tmp_path / "nv").mkdir()
    (tmp_path / "nv/target").touch()  # cuda_fp16.h includes it, for C++, from a wheel of its own.
    folders = [
        WHEELS / "include",
        stock_build.cuda_headers(build.find_torch()),
        ROOT / "include",
        tmp_path,
    ]
    sources = [ROOT / "src/drivers/cuda" / name for name in ("kernels.c", "matmul.c")]
    flags = ["-fsyntax-only", "-Werror", "-D_GNU_SOURCE", "-DFE_CHECK_DECLARATIONS"]
    execute("cc", *flags, *(f"-isystem{folder}" for folder in folders), *sources)


@pytest.fixture
def among_wheels(doubles, tmp_path):
    """The variables for a copy of the driver that lies beside NVIDIA's real libraries."""
    drivers = tmp_path / "ferrule/lib/ferrule"
    drivers.mkdir(parents=True)
    shutil.copy(PACKAGE / "lib/ferrule/ferrule_cuda.so", drivers)
    (tmp_path / "nvidia").symlink_to(WHEELS.parent)
    return {
        "LD_LIBRARY_PATH": doubles.folder,
        "FERRULE_DRIVER_PATH": drivers,
        "FERRULE_CACHE_DIR": tmp_path / "cache",
        "CUDA_DOUBLE_SKIPS_KERNELS": 1,
    }


def cache_entries(environment, *cases):
    """The double cannot run real machine code, so the cases fail; but their kernels get built."""
    words = "--driver", "cuda", "--route", "kernel", "--case", ",".join(cases)
    ferrule_command("conform", *words, env=environment, check=False)
    paths = environment["FERRULE_CACHE_DIR"].rglob("*")
    return [path.read_bytes() for path in paths if path.is_file()]


@needs_wheels
def test_finds_nvrtc_and_cublas_in_the_wheels(among_wheels):
    done = ferrule_command("routes", "--driver", "cuda", "--json", "gemm", env=among_wheels)
    assert json.loads(done.stdout)["routes"]["gemm"]["float32"] == "driver"
    entries = cache_entries(among_wheels, "ops/neg/float32/dense/0")
    assert entries and all(b"=sm_90" in entry and b"\x7fELF" in entry for entry in entries)


@needs_wheels
def test_nvrtc_fuses_multiply_adds_but_not_in_samplers(among_wheels):
    def fused_count(binary):
        return len(re.findall(r"\b[FD]FMA\b", cuda_kernels.disassemble(binary)))

    normal, gradient = "ops/sample/float32/dense/6", "ops/tanh_backward/float32/dense/0"
    entries = cache_entries(among_wheels, normal, gradient)
    assert len(entries) == 2
    for entry in entries:
        source, _, binary = entry[entry.index(b"#define NAME ") :].partition(b"\0")
        unfused = cuda_kernels.compile_kernel(source.decode(), 90, fuses=False)[2]
        extra = fused_count(binary) - fused_count(unfused)
        assert extra == 0 if b"OP_SAMPLE" in source else extra > 0


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    return cuda_kernels.list_kernels(cuda_kernels.build_lister(tmp_path_factory.mktemp("kernels")))


@needs_wheels
@pytest.mark.parametrize("architecture", [75, 90])
def test_nvrtc_compiles_the_kernels(kernels, architecture):
    chosen = kernels if IS_EXHAUSTIVE else random.Random(architecture).sample(kernels, 25)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0)) if IS_EXHAUSTIVE else 1) as pool:
        faults = list(pool.map(lambda each: cuda_kernels.find_fault(each, architecture), chosen))
    print(f"{len(chosen)} of {len(kernels)} kernels compiled for sm_{architecture}")
    assert {str(each): fault for each, fault in zip(chosen, faults, strict=True) if fault} == {}


@needs_wheels
@pytest.mark.parametrize("architecture", [75, 90])
def test_machine_code_moves_16_bytes_at_once(kernels, architecture):
    (kernel,) = [k for k in kernels if str(k) == "elementwise add float16 float16 contiguous"]
    code = cuda_kernels.disassemble(cuda_kernels.compile_kernel(kernel.source, architecture)[2])
    accesses = re.findall(r"\b(?:LD|ST)[GL][.\w]*", code)
    assert len(accesses) >= 3 and all(".128" in access for access in accesses)
