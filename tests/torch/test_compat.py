"""What ferrule.compat relies on in the installed PyTorch. Each failure names its trick.

test_releases.py has the targets of patches. Here is what those use later, and what would go wrong
in silence.
"""

import ast
import functools
import importlib
import re
import subprocess
from pathlib import Path

import pytest
import torch

from ferrule import compat
from ferrule.compat import releases

COMPAT, TORCH = Path(compat.__file__).parent, Path(torch.__file__).parent
MODULES = sorted(str(file.relative_to(COMPAT)) for file in COMPAT.rglob("*.py"))

# The minor release that brought each name.
SINCE = {
    "_host_emptyCache": 11,
    "_HAS_CUDA_BINDINGS": 12,
    **dict.fromkeys(["_StageBackwardMeta", "_StageForwardMeta", "_derive_grad_metas"], 12),
    **dict.fromkeys(["_recv_meta", "_stage_meta", "_user_meta"], 12),
    "_device_context_manager_map": 13,
    "_use_uvm": 13,
    "_is_locality_software_supported": 15,
    "_reduce_event": 15,
}
# Other libraries' names, our own, a class that is only in C++, and parts of names.
NOT_IN_PYTORCHS_PYTHON = {
    *("_create_driver", "_download_to_tmp_and_move", "_from_config", "_take_model_step"),
    *("_ferrule_steps", "_npu_C", "_CUuuid", "_cuda_", "_nccl_", "_npu_", "_ptr"),
    *("_ShardedGradScaler", "_autocast_dtype", "_autocast_gpu_dtype"),
    *("_combined_", "_multi_tensor_"),
}


@functools.cache
def private_names(module):
    """Attributes, imports and strings that begin with an underscore, less the module's own."""
    used, own = set(), set()
    for node in ast.walk(ast.parse((COMPAT / module).read_text())):
        if isinstance(node, ast.Attribute):
            is_own = ast.unparse(node.value) == "self"
            (own if is_own else used).add(node.attr)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            used.add(node.value)
        elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("torch"):
            used.update(node.module.split("."), (each.name for each in node.names))
    return {name for name in used - own if re.fullmatch(r"_[a-zA-Z]\w+", name)}


@pytest.fixture(scope="module")
def known_names():
    wanted = "\n".join(name for module in MODULES for name in private_names(module))
    search = ["grep", "-Rohw", "--include=*.py", "--include=*.pyi", "-F", wanted, TORCH]
    return set(subprocess.check_output(search, text=True, env={"LC_ALL": "C"}).split())


@pytest.mark.parametrize("module", [each for each in MODULES if private_names(each)])
def test_pytorch_still_has_the_private_names_that_are_used(module, known_names):
    missing = private_names(module) - known_names - NOT_IN_PYTORCHS_PYTHON
    assert not {name for name in missing if releases.torch_is_at_least(SINCE.get(name, 0))}


@pytest.mark.parametrize(
    ("trick", "file", "text", "since"),
    [
        ("compile_patches", "utils/flop_counter.py", "triton not found", 11),
        ("compile_patches", "_inductor/lowering.py", "def fallback_handler(", 0),
        ("compile_patches", "_inductor/lowering.py", "def is_integer_type(", 0),
        ("compile_patches", "_inductor/ir.py", "def is_inplace_view(", 14),
        ("checks", "_inductor/codegen/cpp.py", "inductor_cpu_throw_if_integer_div_error(", 13),
        ("checks", "_inductor/codegen/cpp.py", '"#pragma omp parallel', 0),
        ("codegen", "_inductor/codegen/common.py", "def cpp_argdefs(", 0),
        ("codegen", "_inductor/codegen/wrapper.py", "empty_strided_cuda = ", 0),
        ("graphs", "_inductor/virtualized.py", "def aot_compilation(", 0),
        ("graphs", "_functorch/aot_autograd.py", "make_boxed_func", 0),
        ("corruption_patches", "amp/grad_scaler.py", '"found_inf_per_device"', 0),
        ("corruption_patches", "amp/grad_scaler.py", "optimizer.found_inf = ", 0),
        ("corruption_patches", "amp/grad_scaler.py", "optimizer.grad_scale = ", 0),
        ("label_patches", "_dynamo/output_graph.py", ".compile_subgraph_reason = ", 0),
        ("profiler_patches", "autograd/profiler.py", "self.kineto_activities", 0),
        ("profiler_patches", "autograd/profiler.py", "self.profiler_kind", 0),
        ("loading_patches", "serialization.py", "overall_storage=", 0),
    ],
)
def test_pytorch_still_says_what_a_trick_expects(trick, file, text, since):
    is_there = text in (TORCH / file).read_text()
    assert is_there or not releases.torch_is_at_least(since)


@pytest.mark.parametrize("name", ["_KernelGroup", "Scheduling", "Wrapper"])
def test_inductor_still_has_the_methods_that_are_overridden(name):
    ours = getattr(importlib.import_module("ferrule.compat.torch.inductor.codegen"), name)
    methods = {each for each in vars(ours) if callable(getattr(ours, each))}
    assert methods and methods <= set(dir(ours.__base__))


def test_inductor_still_has_the_settings_that_ferrule_chooses():
    from ferrule.compat.torch.inductor import graphs

    assert set(graphs._SETTINGS) <= set(torch._inductor.config.get_config_copy())


def test_dynamo_skips_the_bindings():
    from torch._dynamo import trace_rules

    from ferrule.compat.torch.inductor import calls
    from ferrule.torch import adapter, sharing
    from ferrule.torch.bindings import devices

    assert all(trace_rules.check_file(each.__file__).skipped for each in (adapter, devices, calls))
    assert not trace_rules.check_file(sharing.__file__).skipped


@pytest.mark.filterwarnings("ignore:The torch.cuda.*DtypeTensor")
def test_the_flag_of_a_cuda_tensor_type_is_still_found():
    assert torch.cuda.FloatTensor(2).is_cuda and torch.cuda.FloatTensor.is_cuda


def test_autograds_threads_still_have_their_name():
    names = []
    leaf = torch.ones(1, device="cuda", requires_grad=True)
    leaf.register_hook(lambda _: names.append(Path("/proc/thread-self/comm").read_text()))
    leaf.sum().backward()
    assert names[0].startswith("pt_autograd_")


def test_a_work_still_travels_through_cpp_and_is_found_again():
    from ferrule.compat.torch import work
    from ferrule.torch.distributed.lanes import Job

    job = Job()
    assert work._behind(work.start(job, [])).job is job
    assert set(work.METHODS) <= set(dir(torch.distributed.Work))


def test_the_profilers_events_still_have_the_methods_that_a_kernel_answers():
    from ferrule.compat.torch.device_trace import _KernelEvent

    with torch.profiler.profile() as profile:
        torch.ones(1, device="cuda").neg()
    events = profile.profiler.kineto_results.events()
    kernel = next(each for each in events if isinstance(each, _KernelEvent))
    newer = set() if releases.torch_is_at_least(13) else {"activity_type"}
    assert set(kernel._answers) - newer <= set(dir(kernel._mark))
