"""Collectives in CUDA graphs."""

import pytest

from ranks import PROGRAMS, Job, checks_in

PROGRAM = "captured_collectives.py"


@pytest.fixture(
    scope="module", params=[(), pytest.param(("--check", "races"), marks=pytest.mark.slow)]
)
def job(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("captured")
    return Job(folder, 2, "--devices", 2, *request.param, PROGRAMS / PROGRAM)


@pytest.mark.parametrize("name", checks_in(PROGRAM))
def test_check(job, name):
    job.expect(name)


def test_ranks_end_cleanly_with_no_race(job):
    assert job.done.returncode == 0, job.done.stderr
    assert "race" not in job.done.stderr.replace("Trace", ""), job.done.stderr
