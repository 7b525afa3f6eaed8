"""PyTorch under another name. Most checks are in programs/npu*.py."""

import io

import pytest
import torch

import ferrule
from ranks import PROGRAMS, Job, checks_in
from support import ROOT, ferrule_command, run_python, run_under_ferrule


def install_a_real_torch_npu(folder):
    """Which must give way to the stand-in, although `import torch` loads it."""
    (folder / "torch_npu.py").write_text("raise ImportError('libascendcl.so is missing')")
    (metadata := folder / "torch_npu-2.10.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: torch_npu\nVersion: 2.10\n")
    (metadata / "entry_points.txt").write_text("[torch.backends]\ntorch_npu=torch_npu:_autoload\n")


@pytest.fixture(scope="module")
def npu(tmp_path_factory):
    install_a_real_torch_npu(folder := tmp_path_factory.mktemp("npu"))
    torch.save(torch.arange(3.0, device="cuda"), file := io.BytesIO())
    env = {"SAVED_ON_CUDA": file.getvalue().hex(), "ASCEND_RT_VISIBLE_DEVICES": "2,0"}
    env["PYTHONPATH"] = f"{ROOT}/tests:{folder}"
    return Job(folder, 1, "--as", "npu", "--devices", 3, PROGRAMS / "npu.py", env=env)


@pytest.mark.parametrize("name", checks_in("npu.py"))
def test_npu(npu, name):
    npu.expect(name)


def test_a_checkpoint_from_npu_loads_on_cuda(npu):
    loaded = torch.load(npu.folder / "saved_on_npu", map_location="cuda")
    assert loaded.is_cuda and loaded.tolist() == [0, 1, 2]


@pytest.fixture(scope="module")
def operators(tmp_path_factory):
    return Job(tmp_path_factory.mktemp("operators"), 1, "--as", "npu", PROGRAMS / "npu_ops.py")


@pytest.mark.parametrize("name", checks_in("npu_ops.py"))
def test_ascend_s_operators(operators, name):
    operators.expect(name)


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    return Job(tmp_path_factory.mktemp("training"), 1, "--as", "npu", PROGRAMS / "npu_training.py")


@pytest.mark.slow
@pytest.mark.parametrize("name", checks_in("npu_training.py"))
def test_training_as_on_ascend(training, name):
    if "trainer" in name:
        pytest.importorskip("accelerate")
    training.expect(name)


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    flags = ("--as", "npu", "--devices", 2)
    return Job(tmp_path_factory.mktemp("hccl"), 2, *flags, PROGRAMS / "npu_ranks.py")


@pytest.mark.parametrize("name", checks_in("npu_ranks.py"))
def test_hccl(ranks, name):
    ranks.expect(name)


def test_a_vendor_may_pick_any_free_name():
    run_python("""
        import importlib.util, ferrule
        ferrule.install(as_="My_Chip")
        import torch
        x = torch.ones(2, 2).my_chip()
        with torch.autocast("my_chip"):
            assert (x @ x).dtype == torch.half and x.is_my_chip
        assert torch.my_chip.memory_allocated() > 0 and torch.my_chip.MY_CHIPGraph
        assert torch.distributed.get_default_backend_for_device(x.device) == "my_chipccl"
        assert importlib.util.find_spec("torch_npu") is None
    """)


def test_patches_reach_the_modules_that_ferrule_supplies():
    code = """
        from ferrule import patches
        for name in ("torch_npu", "torch_npu.npu.memory", "torch.backends.npu", "torch.npu"):
            patches.register("mine", lambda: None, when=name)
        patches.apply()
        import torch, torch_npu
        assert [each.state for each in patches.listed("mine")] == ["applied"] * 4
        assert torch.distributed.Backend.register_backend.__self__ is torch.distributed.Backend
    """
    run_under_ferrule(code, "--as", "npu")


def test_names_that_are_taken_are_refused():
    done = ferrule_command("run", "--as", "xpu", "true", check=False)
    assert done.returncode == 2 and "PyTorch has a device named 'xpu' already" in done.stderr
    done = run_under_ferrule("import torch", "--as", "nn", check=False)
    assert "cannot be named 'nn': PyTorch has torch.nn already" in done.stderr.splitlines()[-1]


def test_under_cuda_there_is_no_npu():
    with pytest.raises(ModuleNotFoundError):
        import torch_npu  # noqa: F401
    with pytest.raises(RuntimeError, match="cannot be renamed 'npu' once PyTorch is imported"):
        ferrule.install(as_="npu")
