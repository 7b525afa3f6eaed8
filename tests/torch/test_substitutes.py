"""The kernels that take the place of PyTorch's on the host."""

import pytest

from ranks import PROGRAMS, Job, checks_in


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return Job(tmp_path_factory.mktemp("job"), 1, PROGRAMS / "substitutes.py")


@pytest.mark.parametrize("name", checks_in("substitutes.py"))
def test_substitutes(job, name):
    job.expect(name)
