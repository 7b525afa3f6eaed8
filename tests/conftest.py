"""Says which tests are slow. `make test` leaves those to `make test-all`."""

import os
from fnmatch import fnmatchcase

import pytest

from cuda_doubles import HAS_CUDA_BUILD

# Intel's compiler comes with a platform, whose GPU the opencl driver would prefer to PoCL.
if os.path.exists("/etc/OpenCL/vendors/pocl.icd"):
    os.environ.setdefault("OCL_ICD_VENDORS", "pocl.icd")

# How the ids of slow tests begin, below this folder. A test may also carry the marker itself.
# List all the tests that share a costly fixture, or none, so that only one run pays for it.
SLOW = [
    # They build the library again.
    "oracle/",
    "package/test_distribution.py",
    # They import a training library, or fetch a model.
    "dry/test_dry_run.py::test_trainer_fine_tunes",
    "dry/test_files.py",
    "smi/test_nvml.py::test_pytorch_and_lightning",
    "torch/test_examples.py::test_distilgpt2",
    "torch/test_frameworks.py",
    # They compile many kernels.
    "conform/test_suite.py::test_oclgrind",
    "cuda/test_driver.py::test_nvrtc_compiles_the_kernels",
    "dry/test_dry_run.py::test_compiled_code",
    "dry/test_launch_times.py",
    "dry/test_prediction.py::test_counting_steps_breaks_no_graph",
    "torch/test_compile.py::test_attention_and_reductions",
    "torch/test_compile.py::test_a_warm_cache",
    "torch/test_compile.py::test_training_gives_eagers_results",
    "torch/test_op_layer.py::test_gpt2_trains_on_opencl",
    "torch/test_op_layer.py::test_ne_and_expand[opencl",
    "torch/test_op_layer.py::test_the_defaults_of_an_opencl_gpu",
    "torch/test_report.py::test_a_report_leaves_compiled_graphs_whole",
    # They start PyTorch several times over.
    "package/test_adapter_build.py::test_doctor_says",
    "dry/test_calibrate.py::test_it_recovers",
    "dry/test_dry_run.py::test_a_dry_run_takes_the_branches",
    "dry/test_dry_run.py::test_torchruns_ranks",
    "dry/test_prediction.py::test_each_ranks_step",
    "dry/test_prediction.py::test_fit_judges",
    "torch/test_debugging.py::test_diff_finds",
    "torch/test_distributed.py::test_a_dead_rank",
    "torch/test_distributed.py::test_collectives[opaque",
    "torch/test_distributed.py::test_ranks_end_cleanly*[opaque",
    "torch/test_distributed.py::test_ddp_between_two_machines",
    "torch/test_examples.py::test_the_demo_learns*[npu",
    "torch/test_npu.py::test_a_vendor",
    "torch/test_npu.py::test_names_that_are_taken",
    "torch/test_numerics.py::test_numerics[pytorch",
    "torch/test_races.py::test_the_tests_of_graphs_and_streams",
    "torch/test_report.py::test_a_page_says_if_its_run_did_not_end",
    "torch/test_report.py::test_each_process_has_its_own_page",
    "torch/test_report.py::test_a_step_that_runs_out",
    "torch/test_steps.py::test_auto_waits",
    "torch/test_steps.py::test_ranks_stop_together",
    "torch/test_steps.py::test_steps_that_are_always_skipped",
]
# tests/torch runs on PyTorch's CPU build. Repeating it on the CUDA build is slow, but for these.
QUICK_ON_BOTH_BUILDS = [
    "torch/test_adapter_compat.py",
    "torch/test_bitsandbytes.py",
    "torch/test_compat.py",
    "torch/test_cuda_support.py",
    "torch/test_other_libraries.py",
    "torch/test_plans.py::test_rules_follow",
    "torch/test_triton",
]
# A worker takes a file at a time, so the longest go first, or one worker would end alone.
LONGEST = ["conform/", "torch/test_opinfo.py", "dry/", "docs/"]


def is_among(item, beginnings):
    name = item.nodeid.removeprefix("tests/")
    return any(fnmatchcase(name, each.replace("[", "[[]") + "*") for each in beginnings)


def pytest_itemcollected(item):
    is_repeat = HAS_CUDA_BUILD and is_among(item, ["torch/"])
    if is_among(item, SLOW) or (is_repeat and not is_among(item, QUICK_ON_BOTH_BUILDS)):
        item.add_marker(pytest.mark.slow)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not is_among(item, LONGEST))
