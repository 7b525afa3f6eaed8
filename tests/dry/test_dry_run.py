"""`ferrule run --dry`, as a user runs it."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

from cuda_doubles import HAS_CUDA_BUILD
from support import ROOT, ferrule_command, run_python, run_under_ferrule

pytestmark = pytest.mark.skipif(not HAS_CUDA_BUILD, reason="needs PyTorch's CUDA build")

PROGRAMS = Path(__file__).parent / "programs"
DRY = ("--dry", "--gpu", "h100")
JOBS = os.environ.get("FERRULE_JOBS")


@pytest.mark.parametrize("name", ["values", "libraries", "clocks"])
def test_inside_a_dry_run(name):
    pytest_run = ("-m", "pytest", "-q", "-p", "no:cacheprovider", PROGRAMS / f"{name}.py")
    done = ferrule_command("run", *DRY, "--devices", 2, *pytest_run, cwd=ROOT)
    assert set(re.findall(r"no stand-in for (.*)", done.stderr)) <= {"cudaMalloc3DArray"}


@pytest.mark.parametrize("settings", ["", "expandable_segments:True"])
def test_the_verdict_has_pytorchs_own_peaks_and_the_lines_that_guessed(tmp_path, settings):
    script = tmp_path / "job.py"
    script.write_text(
        "import ctypes, random, torch\n"
        "random.seed(0); kept = {}\n"
        "for _ in range(500):\n"
        "    size = random.randrange(1, 1 << random.randrange(4, 26))\n"
        "    kept[random.randrange(40)] = torch.randn(size, device='cuda').sort()\n"
        "kept[0].values.sum().item()\n"
        "torch.arange(9, device='cuda').sum().item()\n"
        "own = ctypes.byref(ctypes.c_void_p())\n"
        "assert not ctypes.CDLL('libcudart.so').cudaMalloc(own, ctypes.c_size_t(64 << 20))\n"
        "print(torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved())\n"
        "torch.cuda.reset_peak_memory_stats()\n"
    )
    path = tmp_path / "summary.json"
    environment = {"PYTORCH_ALLOC_CONF": settings}
    done = ferrule_command("run", *DRY, "--summary", path, script, env=environment)
    summary = json.loads(path.read_text())
    peaks = [summary["peak_allocated_bytes"], summary["peak_reserved_bytes"]]
    assert peaks == [int(word) for word in done.stdout.split()] and summary["fits"]
    assert summary["outside_bytes"] == (528 + 64) << 20
    assert [(note["kind"], note["site"]["line"]) for note in summary["notes"]] == [
        ("unknown_value", 6)
    ]


@pytest.mark.parametrize("flags", [("--ranks", 4096), ("--ranks", 16, "--rank", 9)])
def test_one_process_stands_for_a_rank(flags):
    done = ferrule_command(
        "run", *DRY, *flags, PROGRAMS / "ranks.py", *["eager"] * (len(flags) > 2)
    )
    assert f"of {flags[1]} is done" in done.stdout and "NCCL's buffers" in done.stderr


def test_links_and_cudnn_take_their_time():
    flags = ("--dry", "--gpu", "a100-80gb", "--ranks", 64, "--network", "100Gb")
    pytest_run = ("-m", "pytest", "-q", "-p", "no:cacheprovider", PROGRAMS / "links.py")
    verdict = " ".join(ferrule_command("run", *flags, *pytest_run, cwd=ROOT).stderr.split())
    assert "100 Gb/s (12.5 GB/s)" in verdict and "a pipeline's bubbles" in verdict


def test_torchruns_ranks_exchange_real_values():
    torchrun = Path(sys.executable).with_name("torchrun")
    launcher = (torchrun, "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 4)
    done = ferrule_command("run", *DRY, *launcher, PROGRAMS / "ranks.py", "eager")
    assert done.stdout.count("of 4 is done") == done.stderr.count("Fits H100") == 4


def test_compiled_code_runs_in_graphs():
    code = """
        import torch
        model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU()).cuda()
        compiled = torch.compile(model, mode="reduce-overhead")
        for _ in range(3):
            model.zero_grad()
            loss = compiled(torch.randn(8, 64, device="cuda")).sum()
            loss.backward()
        assert loss.item() == 1
        assert any(each["segment_pool_id"] != (0, 0) for each in torch.cuda.memory_snapshot())
        """
    assert "Refused" not in run_under_ferrule(code, *DRY).stderr


@pytest.mark.parametrize("bits", [16, 4])
def test_trainer_fine_tunes_a_pretrained_model_and_it_generates(tmp_path, bits):
    shape = {"hidden_size": 2048, "num_hidden_layers": 4, "dtype": "bfloat16"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama", **shape}))
    code = f"""
        import peft, torch, transformers as hf
        packing = hf.BitsAndBytesConfig(load_in_4bit=True) if {bits} == 4 else None
        model = hf.AutoModelForCausalLM.from_pretrained(
            ".", quantization_config=packing, device_map="cuda")
        print(torch.cuda.memory_allocated())
        model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear"))
        rows = [dict(input_ids=row, labels=row) for row in torch.randint(32000, (16, 64))]
        settings = hf.TrainingArguments("out", max_steps=2, bf16=True)
        hf.Trainer(model, settings, train_dataset=rows).train()
        prompt = torch.tensor([[5, 6, 7]], device="cuda")
        assert model.generate(prompt, max_new_tokens=5, do_sample=True).shape == (1, 8)
        """
    done = run_under_ferrule(code, *DRY, cwd=tmp_path)
    layers, tables = 4 * (4 * 2048 + 3 * 11008) * 2048, 2 * 32000 * 2048
    assert 1 <= int(done.stdout.split()[0]) / (layers * bits / 8 + tables * 2) < 1.07
    assert os.listdir(tmp_path) == ["config.json"]


@pytest.mark.skipif(not JOBS, reason="FERRULE_JOBS does not name a folder of jobs")
def test_a_dry_run_takes_the_branches_and_memory_of_a_run_with_real_values():
    program = PROGRAMS / "small_jobs.py"
    dry, real = (
        json.loads(ferrule_command("run", *flags, program).stdout.splitlines()[-1])
        for flags in (DRY, DRY[1:])
    )
    for job, seen in real.items():
        assert len(seen["calls"]) > 20 and dry[job]["calls"] == seen["calls"], job
        assert seen["allocated"] == pytest.approx(dry[job]["allocated"], rel=0.001), job
        assert seen["reserved"] == pytest.approx(dry[job]["reserved"], rel=0.01), job


def test_nothing_else_starts_one():
    late = run_python("import ferrule; ferrule.install(dry=True)", check=False)
    assert "only `ferrule run --dry`" in late.stderr
    for flags, words in [
        (["--dry"], "add --gpu"),
        (["--ranks", "2"], "needs --dry"),
        (["--network", "400Gb"], "--network needs --dry"),
        ([*DRY, "--driver", "opencl"], "leave out --driver"),
        ([*DRY, "--check", "races"], "leave out --check"),
        ([*DRY, "--ranks", "4097"], "from 1 to 4096"),
        ([*DRY, "--ranks", "4", "--rank", "4"], "--rank 4 needs"),
    ]:
        done = ferrule_command("run", *flags, sys.executable, "-V", check=False)
        assert done.returncode == 2 and words in done.stderr


def test_every_patch_finds_its_target():
    code = """
        import importlib
        from ferrule import patches
        for patch in patches.listed():
            if (patch.when or "").startswith("torch."):
                importlib.import_module(patch.when)
                assert {p.state for p in patches.listed() if p.name == patch.name} == {"applied"}
        """
    run_under_ferrule(code, *DRY, "--ranks", "2")


def test_the_mode_of_long_rows_of_unknown_values_is_found():
    code = "import torch; print(*torch.rand(3, 5000, device='cuda').mode().indices.shape)"
    assert run_under_ferrule(code, *DRY).stdout.split() == ["3"]


def test_a_card_that_is_older_than_the_builds_kernels_still_sorts():
    code = "import torch; torch.randn(1 << 20, device='cuda').sort()"
    run_under_ferrule(code, "--dry", "--gpu", "v100-32gb")
