"""DeepSpeed's ZeRO on two ranks."""

import importlib.util

import pytest

from ranks import PROGRAMS, Job, checks_in, torchrun

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("deepspeed"), reason="needs DeepSpeed"),
]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zero")
    return Job(folder, 2, "--devices", 2, *torchrun(2), PROGRAMS / "zero.py")


@pytest.mark.parametrize("name", checks_in("zero.py"))
def test_zero(job, name):
    job.expect(name)
