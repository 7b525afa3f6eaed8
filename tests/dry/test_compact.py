"""`ferrule run --dry --allocator compact`."""

import json

import pytest

from cuda_doubles import HAS_CUDA_BUILD
from ranks import PROGRAMS, Job, checks_in
from support import ferrule_command

pytestmark = pytest.mark.skipif(not HAS_CUDA_BUILD, reason="needs PyTorch's CUDA build")

PROGRAM = "dry_compact.py"
FLAGS = ("--dry", "--gpu", "t4", "--allocator", "compact")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compact")
    return Job(
        folder, 1, *FLAGS, "--ranks", 2, "--summary", folder / "summary.json", PROGRAMS / PROGRAM
    )


@pytest.mark.parametrize("name", checks_in(PROGRAM))
def test_check(job, name):
    assert f"check_{name} passed" in job.done.stdout, job.done.stderr


def test_the_verdict_has_our_allocators_figures(job):
    (path,) = job.folder.glob("summary*.json")
    (device,) = json.loads(path.read_text())["devices"]
    assert device["peak_allocated_bytes"] == 200 * 64 << 20
    assert device["peak_reserved_bytes"] < 1.1 * device["peak_allocated_bytes"]
    assert "with the compact allocator" in job.done.stderr


@pytest.mark.slow
def test_graph_trees_work():
    done = ferrule_command("run", *FLAGS, PROGRAMS / "graph_trees.py")
    assert len(json.loads(done.stdout)) == 30
