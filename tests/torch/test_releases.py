"""Ferrule's patches and stand-ins, held to the release of PyTorch that is installed."""

import importlib
import inspect
import json
import pkgutil
import re
import sys
from pathlib import Path

import pytest
import torch

from cuda_doubles import HAS_CUDA_BUILD
from ferrule.compat import releases
from ferrule.torch import bindings
from support import ROOT, execute, ferrule_command

needs_cuda_build = pytest.mark.skipif(not HAS_CUDA_BUILD, reason="needs PyTorch's CUDA build")

# The names by which PyTorch's Python reaches CUDA.
CUDA_NAME = re.compile(
    r"_(cuda|nccl|gds|host|cudnn)_\w+|_(Cuda|CUDA)\w+Base|_CUDAGraph|_(Host)?MemPool"
)
LEFT_OUT = {
    # These raise "Needs NVIDIA".
    "_cuda_getHipblasltVersion",
    "_cuda_restoreExpandableSegment",
    "_cuda_busy_wait_for_flag",
    "_cuda_clear_flag",
    "_cuda_lock_mutex",
    "_cuda_unlock_mutex",
    # sharing_patches.py supplies these.
    "_cuda_ipc_collect",
    "_CudaEventBase.from_ipc_handle",
    "_CudaEventBase.ipc_handle",
}
# Stand-ins for what the newest release no longer has.
FOR_OLDER_RELEASES = {"_cuda_cudaCachingAllocator_set_allocator_settings"}


@pytest.fixture(scope="module")
def theirs():
    program = Path(__file__).parent / "programs/stock_bindings.py"
    return json.loads(execute(sys.executable, program).stdout)


@pytest.fixture(scope="module")
def ours():
    parts = [part.name for part in pkgutil.iter_modules(bindings.__path__)]
    modules = [importlib.import_module(f"{bindings.__name__}.{part}") for part in parts]
    return {name: value for module in modules for name, value in module.BINDINGS.items()}


@pytest.mark.parametrize("name", ["cuda", "npu"])
def test_every_patch_finds_its_target(name, tmp_path):
    """With the options that some patches wait for."""
    options = [f"as={name}", "check=races,corruption", "steps=9", f"report={tmp_path}/report.html"]
    done = execute(sys.executable, ROOT / "tests/patch_targets.py", "torch", *options)
    assert not (faults := json.loads(done.stdout)), "\n".join(faults)


@needs_cuda_build
def test_every_binding_has_a_stand_in(theirs, ours):
    wanted = {name for name in theirs if CUDA_NAME.fullmatch(name)}
    missing = wanted - set(ours)
    for name in theirs:
        owner, _, member = name.partition(".")
        if member and ours.get(owner) and not hasattr(sample_of(ours[owner]), member):
            missing.add(name)
    assert len(wanted) > 80
    assert not missing - LEFT_OUT, sorted(missing - LEFT_OUT)


def sample_of(value):
    return value(0) if value is torch._C._CudaDeviceProperties else value


@needs_cuda_build
def test_every_stand_in_stands_for_something(theirs, ours):
    if releases.torch_release() < releases.NEWEST_TORCH:
        pytest.skip("an older release lacks the newest bindings")
    assert set(ours) - set(theirs) == FOR_OLDER_RELEASES


@needs_cuda_build
def test_stand_ins_take_the_same_arguments(theirs, ours):
    faults, checked = [], 0
    for name, parameters in theirs.items():
        owner, _, member = name.partition(".")
        function = getattr(ours.get(owner), member, None) if member else ours.get(owner)
        if not parameters or not inspect.isfunction(function):
            continue
        names, required = parameters
        is_method = inspect.isclass(ours[owner]) and member
        is_method = is_method and type(inspect.getattr_static(ours[owner], member)) is type(
            function
        )
        for count in {required, len(names)}:
            checked += 1
            try:
                inspect.signature(function).bind(*[None] * (count + bool(is_method)))
            except TypeError as error:
                faults.append(f"{name}({', '.join(names[:count])}): {error}")
    assert checked > 60
    assert not faults, "\n".join(faults)


def test_the_tested_releases_are_the_supported_ones():
    listed = re.search(r"^TORCH_RELEASES \?= (.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)
    tested = [tuple(map(int, version.split(".")[:2])) for version in listed[1].split()]
    oldest, newest = releases.OLDEST_TORCH[1], releases.NEWEST_TORCH[1]
    assert tested == [(2, minor) for minor in range(oldest, newest + 1)]
    assert f"torch=={listed[1].split()[-1]}\n" in (ROOT / "requirements/cuda.txt").read_text()


@pytest.mark.parametrize(("minors_ahead", "notices"), [(0, 0), (1, 1)])
def test_an_untested_release_is_mentioned_once_a_run(tmp_path, minors_ahead, notices):
    """Over a PyTorch of a few lines, imported by siblings whose parent does not import it."""
    major, minor = releases.NEWEST_TORCH
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text("from . import version, _C")
    (tmp_path / "torch/version.py").write_text(f"__version__ = '{major}.{minor + minors_ahead}.3'")
    (tmp_path / "torch/_C.py").touch()
    child = f"{sys.executable} -c 'import torch' 2>&1"  # It goes no further than the notice.
    environment = {"FERRULE_CACHE_DIR": tmp_path / "cache", "CXX": "no-compiler"}
    for _ in range(2):
        words = ("run", "sh", "-c", f"{child}; {child}; true")
        done = ferrule_command(*words, cwd=tmp_path, env=environment)
        assert done.stdout.count(f"is newer than {major}.{minor}, the last") == notices
