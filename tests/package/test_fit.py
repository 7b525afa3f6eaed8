"""`ferrule fit`'s own logic. Its runs here are on `host`, which needs no CUDA build of PyTorch."""

import json
import random
import statistics
import textwrap

import pytest

from ferrule import dry_trial, prices
from ferrule.batch_search import Search
from support import run_python

MIB = 1 << 20
PRELUDE = """
import sys, time
import ferrule.cuda
take = lambda mib: ferrule.cuda.caching_allocator_alloc(mib << 20)
"""


def fit(folder, code, *words):
    (folder / "job.py").write_text(PRELUDE + textwrap.dedent(code))
    for mib in 100, 400, 1000:
        (folder / f"{mib}.gpu").write_text(f"memory = {mib} MiB\ncontext = 10 MiB\n")
    command = f"""
        import sys
        from ferrule import cli, dry_trial
        dry_trial.RUN.remove("--dry")
        dry_trial.GRACE_SECONDS = 0
        sys.exit(cli.main(["fit", *{words}]))
        """
    return run_python(command, cwd=folder, check=False)


def test_a_search_finds_each_cards_largest(tmp_path):
    code = "take(100); take(10 * int(sys.argv[1].partition('=')[2])); print('noise')"
    cards = "100.gpu,400.gpu,1000.gpu"
    done = fit(tmp_path, code, "--gpu", cards, "--json", "--search", "1:256", "job.py", "-b={}")
    small, medium, large = json.loads(done.stdout)["cards"]
    assert done.returncode == 0 and "400.gpu at 29: fits" in done.stderr
    assert (small["fits"], small["largest"], small["short_bytes"]) == (False, None, 20 * MIB)
    assert (medium["gpu"], medium["fits"], medium["largest"]) == ("400.gpu", True, 29)
    assert (large["largest"], large["peak_allocated_bytes"]) == (89, 990 * MIB)


def test_a_job_that_does_not_fit_is_told_by_how_much(tmp_path):
    code = """
        whole = take(200)
        ferrule.cuda.caching_allocator_delete(whole)
        take(20), take(300)
        """
    done = fit(tmp_path, code, "--gpu", "100.gpu,400.gpu", "job.py")
    assert done.returncode == 1
    assert "100.gpu: it is 410.00 MiB short, and expandable segments would not" in done.stdout
    assert "400.gpu: it is 110.00 MiB short, but fits with" in done.stdout
    assert done.stderr.count("with expandable segments") == 1


def test_a_job_that_only_compact_can_fit_is_told_so(tmp_path):
    code = """
        blocks = [take(8) for _ in range(45)]
        for block in blocks[::2]:
            ferrule.cuda.caching_allocator_delete(block)
        take(80)
        """
    done = fit(tmp_path, code, "--gpu", "400.gpu", "job.py")
    assert done.returncode == 1
    assert "short, but fits with the compact allocator of" in done.stdout
    assert fit(tmp_path, code, "--gpu", "400.gpu", "--allocator=compact", "job.py").returncode == 0


def test_a_job_that_catches_the_error_for_ever_is_ended(tmp_path):
    code = """
        while True:
            try:
                take(200)
                break
            except RuntimeError:
                time.sleep(0.1)
        """
    assert fit(tmp_path, code, "--gpu", "100.gpu", "job.py").returncode == 1


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("take(1); raise ValueError('my own fault')", "my own fault"),
        ("pass", "never used the GPU"),
        ("import os; take(1); os.kill(os.getpid(), 9)", "killed by signal 9"),
    ],
)
def test_another_failure_is_shown(tmp_path, code, words):
    done = fit(tmp_path, code, "--gpu", "100.gpu", "job.py")
    assert done.returncode == 2 and words in done.stderr and "failed" in done.stdout


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["job.py"], "name the cards"),
        (["--gpu", "t4,voodoo2", "job.py"], "voodoo2"),
        (["--gpu", "t4"], "nothing to run"),
        (["--gpu", "t4", "--search", "9:1", "job.py", "{}"], "LOW:HIGH"),
        (["--gpu", "t4", "--search", "1:9", "job.py"], "needs a {}"),
        (["--gpu", "t4", "--devices", "0", "job.py"], "count of devices"),
        (["--gpu", "t4", "--price", "l4=1", "job.py"], "'l4' is not among --gpu's cards: t4"),
    ],
)
def test_bad_input_is_refused_before_any_run(tmp_path, words, complaint):
    done = fit(tmp_path, "", *words)
    assert done.returncode == 2 and complaint in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.parametrize(
    "text",
    ["h100=2.5,l4=0.4", " H100 = $2.50 , nvidia l4=$.4/hr,", "h100=2.5 €,l4=0.40€/h,H100=2.5"],
)
def test_prices_are_read_as_people_type_them(text):
    assert prices.parse(text, ["NVIDIA H100", "t4", "l4"]) == {"NVIDIA H100": 2.5, "l4": 0.4}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        *((f"l4={amount}", "not a price") for amount in ("-1", "nan", "inf", "", "9" * 400)),
        *((text, "CARD=PRICE") for text in ("l4=0,4", "2.5", "l4", "")),
        ("l4=1,L4=2", "two prices"),
        ("l4=$1,t4=€1", "same currency"),
    ],
)
def test_a_doubtful_price_is_refused(text, complaint):
    with pytest.raises(ValueError, match=complaint):
        prices.parse(text, ["t4", "l4"])


def test_the_slowest_process_counts_and_every_gpu_is_paid_for():
    def summary(rank, step_ms, *indices):
        figures = dict.fromkeys(dry_trial.Timing._fields) | {"time": {"run_ms": 99 - rank}}
        devices = [{"device": index} for index in indices]
        return figures | {"outcome": "fits", "rank": rank, "step_ms": step_ms, "devices": devices}

    ranks = [summary(0, 5, 0), summary(1, 7, 0), summary(2, None, 0)]
    assert dry_trial._find_timing(ranks).step_ms == 7 and dry_trial._count_gpus(ranks, "") == 3
    assert dry_trial._count_gpus([summary(0, 5, 0, 1), summary(1, 5, 2, 3)], "") == 4


def count_runs(peak_of, room, usable, low, high):
    search, peaks, tried = Search(low, high), {}, []
    while not search.is_done:
        number = search.choose(peaks, room if tried else None)
        assert low <= number <= high and number not in tried
        tried.append(number)
        search.record(number, peak_of(number) <= usable)
        if peak_of(number) <= usable:
            peaks[number] = peak_of(number)
    fitting = [number for number in range(low, high + 1) if peak_of(number) <= usable]
    assert search.largest == max(fitting, default=None)
    return len(tried)


@pytest.mark.parametrize("shape", ["linear", "flat at first", "quadratic", "cliff"])
def test_a_search_is_right_and_takes_few_runs(shape):
    generator, room, counts = random.Random(0), 1 << 36, []
    for _ in range(300):
        fixed = room * generator.uniform(0.01, 0.8)
        edge = 2 ** generator.uniform(-1, 9)
        peak_of = {
            "linear": lambda n, f=fixed, e=edge: f + (room - f) * n / e,
            "flat at first": lambda n, f=fixed, e=edge: max(1.2 * f, f + (room - f) * n / e),
            "quadratic": lambda n, f=fixed, e=edge: f + (room - f) * (n / e) ** 2,
            "cliff": lambda n, f=fixed, e=edge: f + room * (n > e),
        }[shape]
        counts.append(count_runs(peak_of, room, room * generator.uniform(0.88, 1), 1, 256))
    # Bisection takes 8 or 9.
    assert statistics.mean(counts) < (5 if shape == "linear" else 8) and max(counts) <= 12
