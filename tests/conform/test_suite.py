"""`ferrule conform` passes sound drivers, and fails broken ones for the right reason.

FERRULE_CONFORM_ALL=1 runs every case instead of a sample, which on PoCL takes hours."""

import contextlib
import functools
import json
import os
import pty
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import drivers
import ferrule
from support import clean_environment, execute, ferrule_command

PROGRAM = Path(ferrule._core.__file__).parent / "bin" / "ferrule-conform"
SMALL = ("--skip", "*/large_*")
PROGRESS = r"\d+ of \d+ cases, about \d+ min \d+ s left"
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def sample(size):
    return () if os.environ.get("FERRULE_CONFORM_ALL") else ("--sample", size)


def conform(*words, env=None, launcher=()):
    done = execute(*launcher, PROGRAM, "--json", *words, env=env, check=False, timeout=None)
    assert done.returncode in (0, 1), done.stderr
    report = json.loads(done.stdout)
    assert (done.returncode == 1) == (report["failed"] > 0)
    return report | {"stderr": done.stderr}


def outcomes(report, outcome):
    return {c["name"]: c["reason"] for c in report["cases"] if c["outcome"] == outcome}


def assert_passes(report, *routes):
    assert not outcomes(report, "failed")
    assert not [name for name in outcomes(report, "unsupported") if name.startswith("ops/")]
    assert all(report["routes"][route] for route in routes), report["routes"]


@pytest.mark.parametrize(("seed", "size"), [(2, 600), slow(8, 3000)])
def test_host(seed, size):
    report = conform("--seed", seed, *sample(size), env={"FERRULE_DEVICES": 2})
    assert_passes(report, "kernel", "widened", "lowered", "host")
    assert not report["cases"] and all(part["passed"] for part in report["parts"].values())


def test_example_driver():
    report = conform("--seed", 3, *sample(300), *SMALL, env=drivers.example())
    assert_passes(report, "host")
    assert set(outcomes(report, "unsupported")) == {
        "memory/host_addressable",
        "memory/pages",
        "memory/between_peers",
    }


@pytest.mark.parametrize("layout", ["strided", "dense"])
@pytest.mark.parametrize("ops", [None, "copy eq not add"])
def test_driver_with_ops_of_its_own(ops, layout):
    env = drivers.own_ops(ops, dtypes=ops and "float32 int32 bool", layout=layout)
    chosen = ("--op", "copy,broadcast_to,not,add,mul,eq,ne,gather")
    assert_passes(conform(*chosen, *sample(160), *SMALL, env=env), "driver", "lowered")


def needs_opencl():
    done = execute(PROGRAM, "--driver", "opencl", "--case", "memory/exhaustion", check=False)
    if done.returncode == 2:
        pytest.skip(done.stderr.strip())


# Without CLBlast, whose own kernels take minutes to compile.
NO_BLAS = {"FERRULE_OPENCL_BLAS": "none"}


# A sample of 140 has every op.
@pytest.mark.parametrize(
    ("shape", "seed", "size"),
    [("cpu", 5, 60), ("gpu", 6, 25), slow("cpu", 7, 140), slow("gpu", 8, 70)],
)
def test_pocl(shape, seed, size):
    needs_opencl()
    words = ("--driver", "opencl", "--route", "best", "--seed", seed, *sample(size))
    assert_passes(conform(*words, env=NO_BLAS | {"FERRULE_OPENCL_SHAPE": shape}), "best")


def test_oclgrind_sees_no_stray_access():
    needs_opencl()
    if not shutil.which("oclgrind"):
        pytest.skip("oclgrind is not installed")
    words = (
        "--driver",
        "opencl",
        "--route",
        "best",
        "--op",
        "*",
        "--seed",
        4,
        *SMALL,
        "--sample",
        12,
    )
    launcher = ("oclgrind", "--data-races", "--build-options", "-w")
    report = conform(*words, env=NO_BLAS, launcher=launcher)
    assert_passes(report, "best")
    assert "Oclgrind" in report["device"] and not re.sub(PROGRESS, "", report["stderr"]).strip()


# The flaw, the case that must catch it, and what that says.
STREAM_FLAWS = [
    ("short copy", "memory/copy", "a copy of 1 bytes"),
    ("long upload", "memory/upload", "an upload of 63 bytes"),
    ("unaligned download", "memory/download", "at offset 1"),
    ("small staging buffer", "memory/large_copy", "byte 16777216 "),
    ("fills with one byte", "memory/fill", "a fill"),
    ("overlapping allocations", "memory/distinct_blocks", "overlap"),
    ("leaks", "memory/reuse", "FE_NO_DEVICE_MEMORY"),
    ("claims to be addressable", "memory/host_addressable", "crashed"),
    ("reorders", "streams/order_of_copies", "dependent copies"),
    ("uploads at once", "streams/order_of_copies", "dependent copies"),
    ("keeps the pattern", "streams/pattern_is_copied", ", not 0x05"),
    ("always idle", "streams/query", "says that it is idle"),
    ("calls back at once", "streams/query", "asynchronous"),
    ("synchronize returns early", "streams/synchronize", "returned before"),
    ("adopts a new stream", "streams/adoption", "not the same queue"),
    ("event done early", "events/query", "done before"),
    ("event stays done", "events/query", "done before"),
    ("does not wait", "events/wait", "did not"),
    ("recording releases waiters", "events/wait_then_record", "did not"),
    ("destroying releases waiters", "events/wait_then_destroy", "did not"),
    ("times in seconds", "events/elapsed", "ms apart"),
    ("drops callbacks", "faults/seen_by_stream", "gave FE_OK"),
]
OP_FLAWS = [
    ("wrong add", "ops/add/float32/dense/0", "output 0 at [0"),
    ("sloppy mul", "ops/mul/float32/tails/0", "within"),
    ("no negative zero", "ops/mul/float32/special/0", "is 0, not -0"),
    ("NaN is equal", "ops/eq/float16/special/0", "is 1, not 0; the inputs there are nan"),
    ("true is 255", "ops/eq/int8/special/0", "is 255, not 1"),
    ("skips the tail", "ops/add/int64/large_rows/0", "output 0 at [0, 6"),
    ("ignores strides", "ops/add/float32/transposed/0", "output 0 at"),
    ("writes past the end", "ops/add/float32/gapped/0", "outside the elements of output 0"),
    ("writes to an input", "ops/add/float32/dense/0", "in or around input 0"),
    ("lost fault", "faults/gather/float32/bad_index/0", "out of range gave FE_OK"),
    ("op crashes", "ops/add/float32/dense/0", "crashed: Aborted\nroute: driver\ninput 0"),
]


@pytest.mark.parametrize(
    ("driver", "flaw", "case", "complaint"),
    [(drivers.own_streams, *row) for row in STREAM_FLAWS]
    + [(drivers.own_ops, *row) for row in OP_FLAWS],
    ids=[row[0] for row in STREAM_FLAWS + OP_FLAWS],
)
def test_broken_driver_fails(driver, flaw, case, complaint):
    assert not conform("--case", case, env=driver())["failed"]
    assert complaint in outcomes(conform("--case", case, env=driver(flaw=flaw)), "failed")[case]


AROUND_A_HANG = ("--case", "memory/upload,memory/pages", "--timeout", "3")


def test_the_suite_outlives_a_hang_and_logs_its_progress():
    report = conform(*AROUND_A_HANG, env=drivers.own_streams("hangs"))
    assert "hung" in outcomes(report, "failed")["memory/upload"]
    assert "memory/pages" in outcomes(report, "unsupported") and not report["not_run"]
    assert re.fullmatch(PROGRESS + "\n", report["stderr"]) and "1 of 2" in report["stderr"]


def test_a_terminals_progress_is_erased_before_other_output():
    screen, terminal = pty.openpty()
    env = clean_environment(**drivers.own_streams("hangs"))
    subprocess.run([PROGRAM, *AROUND_A_HANG], stdout=terminal, stderr=terminal, env=env)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # A terminal ends in an error.
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    assert re.search(PROGRESS + r"\r\x1b\[Kunsupported memory/pages", shown.decode())


def test_a_crash_while_starting_is_a_failure():
    report = conform("--part", "events", env=drivers.own_streams("open crashes"))
    assert outcomes(report, "failed") == {"start": "crashed: Aborted"} and report["not_run"]


def test_a_forbidden_fallback_is_unsupported_and_not_a_failure():
    env = drivers.own_ops("add") | {"FERRULE_NO_FALLBACK": 1}
    report = conform("--case", "ops/sin/float32/dense,ops/add/float32/dense", env=env)
    assert list(outcomes(report, "unsupported")) == ["ops/sin/float32/dense/0"]
    assert not report["failed"] and report["parts"]["ops"]["passed"] == 1


def test_a_failure_says_how_to_rerun_it_alone(tmp_path):
    driver = shutil.copy(drivers.build("own_ops"), tmp_path / 'it\'s "mine" é.so')
    env = {"TEST_FAULT": "wrong add"}
    words = ("--driver", driver, "--op", "add", "--dtype", "float64", "--seed", 7, "--fail-fast")
    done = ferrule_command("conform", *words, env=env, check=False)
    assert done.returncode == 1 and "strides [" in done.stdout and "route: driver" in done.stdout
    failure, _, rest = done.stdout.partition("    rerun: ")
    again = execute(sys.executable, "-m", *shlex.split(rest.splitlines()[0]), env=env, check=False)
    assert again.stdout.startswith(failure) and "not run" not in again.stdout
    assert shlex.split(conform(*words, env=env)["cases"][0]["rerun"])[2] == str(driver)


def test_a_sample_is_seeded_and_has_every_op():
    def listed(*words):
        return execute(PROGRAM, "--list", "--op", "*", *words).stdout.split()

    ops = {name.split("/")[1] for name in listed()}
    first = listed("--sample", len(ops))
    assert sorted(name.split("/")[1] for name in first) == sorted(ops)
    assert first == listed("--sample", len(ops)) != listed("--sample", len(ops), "--seed", 1)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--driver", "nothing"), "nothing"),
        (("--device", 5), "device 5"),
        (("--part", "memory,op"), "no part 'op'"),
        (("--op", "nee"), "no op 'nee'"),
        (("--dtype", "float"), "float32"),
        (("--sample", "-1"), "whole number"),
        (("--case", "ops/bitwise_and/float32"), "no case matches"),
        (("--bogus",), "no option '--bogus'; --help lists"),
        (("--list", "--dirver=host"), "no option '--dirver'; did you mean --driver?"),
        (("--failfast",), "did you mean --fail-fast?"),
        (("-json",), "did you mean --json?"),
        (("--jsno",), "did you mean --json?"),
        (("--json=1",), "--json takes no value"),
        (("--seed",), "--seed needs a value"),
        (("host",), "not an option"),
    ],
)
def test_bad_arguments(words, cause):
    done = execute(PROGRAM, *words, check=False)
    assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr


def test_the_command_passes_on_every_word():
    assert ferrule_command("conform", "--help").stdout.startswith(
        "usage: ferrule conform [options]"
    )
