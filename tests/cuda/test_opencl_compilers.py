"""AMD's and Intel's compilers, which need no GPU, take the kernels that the opencl driver would
give them. Nothing is run. FERRULE_OPENCL_ALL=1 takes every kernel instead of a sample."""

import os
import random
import re
import shutil
from collections import defaultdict
from pathlib import Path

import pytest

import cuda_kernels
from support import execute

pytestmark = pytest.mark.slow

OPTIONS = ["-w", "-cl-std=CL1.2", "-cl-fp32-correctly-rounded-divide-sqrt"]  # The driver's.
CLANG = "clang-15"  # The release that compiled Debian's rocm-device-libs.
AMD_LIBRARIES = next(Path("/usr/lib").glob("*/amdgcn/bitcode"), None)
TEMPLATES = {
    "reduce": r"sum|prod|mean|amax|amin",
    "scan": r"cum\w+",
    "normalize": r"\w*(softmax|norm)\w*",
}


@pytest.fixture(scope="module")
def lister(tmp_path_factory):
    return cuda_kernels.build_lister(tmp_path_factory.mktemp("kernels"))


def sample(kernels, seed):
    """Some of each template, since most kernels are elementwise."""
    if os.environ.get("FERRULE_OPENCL_ALL"):
        return kernels
    groups = defaultdict(list)
    for kernel in kernels:
        shared = [name for name, ops in TEMPLATES.items() if re.fullmatch(ops, kernel.op)]
        own = kernel.family if kernel.family == "elementwise" else kernel.op
        groups[shared[0] if shared else own].append(kernel)
    counts = {"elementwise": 5, "normalize": 2}
    choose = random.Random(seed).sample
    return [each for name, group in groups.items() for each in choose(group, counts.get(name, 1))]


def assert_all_compile(kernels, folder, command):
    faults = {}
    for kernel in kernels:
        (folder / "kernel.cl").write_text(kernel.source)
        done = execute(*command, "kernel.cl", cwd=folder, check=False)
        if done.returncode:
            faults[str(kernel)] = (done.stdout + done.stderr)[:600]
    assert kernels and faults == {}


@pytest.mark.skipif(
    not (shutil.which(CLANG) and AMD_LIBRARIES), reason=f"needs {CLANG} and rocm-device-libs"
)
@pytest.mark.parametrize("chip", ["gfx90a", "gfx1030"])  # Waves of 64 threads, and of 32.
def test_amds_compiler_takes_the_kernels(lister, tmp_path, chip):
    kernels = sample(cuda_kernels.list_kernels([lister, "opencl"]), chip)
    target = ["--target=amdgcn-amd-amdhsa", f"-mcpu={chip}"]
    libraries = f"--rocm-device-lib-path={AMD_LIBRARIES}"
    assert_all_compile(kernels, tmp_path, [CLANG, *target, libraries, *OPTIONS, "-O3", "-c"])


@pytest.mark.skipif(not shutil.which("ocloc"), reason="needs ocloc, from intel-opencl-icd")
@pytest.mark.parametrize(("chip", "lacks"), [("skl", []), ("acm-g10", ["no-float64"])])
def test_intels_compiler_takes_the_kernels(lister, tmp_path, chip, lacks):
    kernels = sample(cuda_kernels.list_kernels([lister, "opencl", *lacks]), chip)
    command = ["ocloc", "compile", "-device", chip, "-options", " ".join(OPTIONS), "-file"]
    assert_all_compile(kernels, tmp_path, command)
