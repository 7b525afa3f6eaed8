"""Long sums, edge values and CUDA's formulas: on PyTorch's CPU kernels, and in the op layer."""

import functools

import pytest

import drivers
from ranks import PROGRAMS, Job, checks_in

NAMES = ("long_sums.py", "edge_values.py", "card_arithmetic.py")
CHECKS = [(each, name) for each in NAMES for name in checks_in(each)]


@pytest.fixture(scope="module", params=["pytorch", "host", "opencl"])
def job_for(request, tmp_path_factory):
    variables = {} if request.param == "pytorch" else drivers.with_kernels(request.param)
    return functools.cache(
        lambda program: Job(tmp_path_factory.mktemp("job"), 1, PROGRAMS / program, env=variables)
    )


@pytest.mark.parametrize(("program", "name"), CHECKS)
def test_numerics(job_for, program, name):
    job_for(program).expect(name)
