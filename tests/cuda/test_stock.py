"""`ferrule run --driver cuda`: PyTorch's real CUDA build, over doubles of NVIDIA's libraries."""

import json
import sys
from pathlib import Path

import pytest

from cuda_doubles import HAS_CUDA_BUILD
from support import execute, ferrule_command, run_python

PROGRAMS = Path(__file__).parent / "programs"


def test_everything_keeps_working(doubles, tmp_path):
    report = tmp_path / "memory.html"
    words = ("run", "--driver", "cuda", "--report", report, PROGRAMS / "allocator.py")
    lines = ferrule_command(*words, env=doubles.for_torch()).stdout.splitlines()
    assert [row for row in map(json.loads, lines) if row["verdict"] != "passed"] == []
    assert len(lines) >= 17
    assert "allocator.py" in report.read_text()


def test_the_torch_policy_counts_as_pytorchs_own_allocator(doubles):
    program, environment = PROGRAMS / "churn.py", doubles.for_torch()
    theirs = json.loads(execute(sys.executable, program, env=environment).stdout)
    words = ("run", "--driver", "cuda", "--allocator", "torch", program)
    ours = json.loads(ferrule_command(*words, env=environment).stdout)
    assert (theirs["backend"], ours["backend"]) == ("native", "ferrule")
    assert ours["seen"] == theirs["seen"]
    assert ours["seen"][-1]["num_ooms"] > 0


@pytest.mark.slow
def test_another_process_shares_mapped_pages(doubles):
    words = ("run", "--driver", "cuda", PROGRAMS / "sharing.py")
    assert ferrule_command(*words, env=doubles.for_torch()).stdout == "[True]\n"


def test_the_environment_switches_the_cache_off(doubles):
    code = """
        import ferrule; ferrule.install(driver="cuda"); import torch
        print(torch.arange(4).cuda().cpu().tolist(), torch.cuda.memory_reserved())
    """
    done = run_python(code, env=doubles.for_torch(PYTORCH_NO_CUDA_MEMORY_CACHING=1))
    assert done.stdout == "[0, 1, 2, 3] 0\n"


def test_refuses_options_that_need_the_ops(doubles):
    code = "import ferrule; ferrule.install(driver='cuda', gpu='t4'); import torch"
    done = run_python(code, env=doubles.for_torch(), check=False)
    assert "--gpu does not work with PyTorch on the cuda driver" in done.stderr


@pytest.mark.skipif(HAS_CUDA_BUILD, reason="needs PyTorch's CPU build")
def test_refuses_a_cpu_build():
    done = run_python("import ferrule; ferrule.install(driver='cuda'); import torch", check=False)
    assert done.returncode and "install its CUDA build" in done.stderr
