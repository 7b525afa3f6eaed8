"""The verdict and `--summary`, with no framework."""

import json
import textwrap

import pytest

from support import ferrule_command

MIB = 1 << 20
PRELUDE = """
import contextlib, multiprocessing, os, subprocess, sys
import ferrule.cuda
take = lambda mib: ferrule.cuda.caching_allocator_alloc(mib << 20)
"""


def run(folder, code, *flags, **options):
    (folder / "job.py").write_text(PRELUDE + textwrap.dedent(code))
    flags = "--gpu", "t4", "--memory", "1GiB", "--summary", "out.json", *flags
    return ferrule_command("run", *flags, "job.py", cwd=folder, check=False, **options)


def summary(folder, name="out.json"):
    return json.loads((folder / name).read_text())


def test_a_job_that_fits_is_told_its_headroom(tmp_path):
    code = """
        ferrule.cuda.caching_allocator_delete(take(301))
        ferrule.cuda.empty_cache()
        ferrule.cuda.reset_peak_memory_stats()
        take(10)
        ferrule._core.tally_note("assumed", 'a "rule"\\n', True)
        """
    said = run(tmp_path, code).stderr
    assert "(1.00 GiB), with 642.00 MiB of headroom" in said and said.count("Fits") == 1
    assert "Estimated: the context (80.00 MiB)" in said and "Left out: libraries' own" in said
    found = summary(tmp_path)
    assert (found["version"], found["fits"], found["exit_status"]) == (1, True, 0)
    assert found["peak_reserved_bytes"] == 302 * MIB
    assert found["headroom_bytes"] == (1024 - 80 - 302) * MIB
    [note] = found["notes"]
    assert (note["text"], note["site"]["line"]) == ('a "rule"\n', 10)


@pytest.mark.parametrize("settings", ["", "per_process_memory_fraction:0.5"])
def test_a_caught_error_does_not_fit(tmp_path, settings):
    code = "with contextlib.suppress(RuntimeError): take(1000)\ntake(1)"
    done = run(tmp_path, code, env={"PYTORCH_ALLOC_CONF": settings})
    assert done.returncode == 0
    assert "Does not fit" in done.stderr and "asked for 1000.00 MiB" in done.stderr
    assert summary(tmp_path)["fits"] is False
    assert summary(tmp_path)["out_of_memory"]["requested_bytes"] == 1000 * MIB


def test_a_request_that_is_rejected_early_does_not_fit(tmp_path):
    code = """
        ferrule.cuda.set_per_process_memory_fraction(1.0)
        with contextlib.suppress(RuntimeError): take(600)
        assert ferrule.cuda.memory_stats()["num_oom_rejections"] == 1
        """
    settings = "per_process_memory_fraction:0.5,throw_on_cudamalloc_oom:True"
    done = run(tmp_path, code, env={"PYTORCH_ALLOC_CONF": settings})
    assert done.returncode == 0 and "Does not fit" in done.stderr


@pytest.mark.parametrize(
    ("code", "outcome", "words"),
    [
        ("take(1); sys.exit(3)", "failed", "failed, with exit status 3"),
        ("1 / 0", "failed", "had not used the GPU"),
        ("take(1); raise KeyboardInterrupt", "unfinished", "did not end normally"),
        ("take(1); os.kill(os.getpid(), 9)", "unfinished", ""),
        ("os.kill(os.getpid(), 9)", None, ""),
    ],
)
def test_a_run_that_ends_badly_never_fits(tmp_path, code, outcome, words):
    run(tmp_path, "take(1)")
    said = run(tmp_path, code).stderr
    assert words in said and "Fits" not in said
    if outcome:
        assert (summary(tmp_path)["outcome"], summary(tmp_path)["fits"]) == (outcome, None)
    else:
        assert not (tmp_path / "out.json").exists()


def test_a_run_that_never_uses_the_gpu_says_so_once(tmp_path):
    code = """
        subprocess.run([sys.executable, "-c", "pass"], env=dict(os.environ))
        helper = multiprocessing.get_context("fork").Process(target=print)
        helper.start()
        helper.join()
        """
    assert run(tmp_path, code).stderr.count("never used the GPU") == 1
    assert [path.name for path in tmp_path.glob("*.json")] == ["out.json"]
    assert summary(tmp_path)["outcome"] == "unused"


def test_a_launcher_leaves_the_verdict_to_its_ranks(tmp_path):
    code = """
        if "RANK" in os.environ:
            take(20 + 20 * int(os.environ["RANK"]))
        else:
            for rank in "01":
                subprocess.run([sys.executable, __file__], env=os.environ | {"RANK": rank})
        """
    said = run(tmp_path, code).stderr
    assert "rank 0: Fits" in said and "rank 1: Fits" in said and "never" not in said
    assert not (tmp_path / "out.json").exists()
    assert summary(tmp_path, "out.rank1.json")["peak_allocated_bytes"] == 40 * MIB


def test_the_fullest_device_decides(tmp_path):
    code = "take(20)\nferrule.cuda.set_device(2)\ntake(900)"
    said = run(tmp_path, code, "--devices", "3").stderr
    assert "44.00 MiB of headroom" in said and "Device 0" in said and "Device 1" not in said
    assert [device["device"] for device in summary(tmp_path)["devices"]] == [0, 2]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--summary", "job.py"), "ends in .json"),
        (("--summary", "nowhere/out.json"), "No such file"),
        (("--steps", "0"), "count of steps"),
        (("--steps", "soon"), "count of steps"),
    ],
)
def test_bad_options_are_refused(tmp_path, flags, words):
    done = run(tmp_path, "take(1)", *flags)
    assert done.returncode == 2 and words in done.stderr
