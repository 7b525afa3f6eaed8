"""`host` meets the limits that PyTorch's own CUDA code meets in a dry run."""

import json

import pytest

from cuda_doubles import HAS_CUDA_BUILD
from support import ROOT, ferrule_command


def outcomes(*flags):
    words = "run", *flags, "--gpu", "h100", ROOT / "tests/dry/programs/limits.py"
    done = ferrule_command(*words, env={"PYTHONPATH": ROOT / "tests/torch/opinfo"})
    return dict(map(json.loads, done.stdout.splitlines()))


@pytest.mark.slow
@pytest.mark.skipif(not HAS_CUDA_BUILD, reason="needs PyTorch's CUDA build")
def test_grids_indices_dtypes_and_numbers_fail_as_on_cuda():
    cudas = outcomes("--dry")
    assert {"runs", "AcceleratorError", "NotImplementedError"} < set(map(str, cudas.values()))
    assert outcomes() == cudas
