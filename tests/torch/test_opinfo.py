"""PyTorch's OpInfo database, on the device, against the CPU. opinfo/compare.py has the method.

FERRULE_OPINFO chooses other entries: `all`, names with commas between them, or a part of a seeded
shuffle, such as `100` for its first hundred and `100:` for the rest.
"""

import json
import os
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

import drivers
from support import ferrule_command

WORKER = Path(__file__).parent / "opinfo" / "worker.py"
FLOATS = ("float32", "float16", "bfloat16")
DTYPES = (*FLOATS, "int64", "bool")

# Entries, the checks that they fail, and why. One that passes fails the run.
EXCEPTIONS = [
    ("torch.ops.aten._*_attention_forward", FLOATS, "it runs, but the CPU has no kernel"),
    ("linspace", ("int64",), "CUDA counts in float32, where the CPU has float64"),
    ("stft", ("bfloat16",), "float64 does not round the windowed frames"),
    (
        "linalg.householder_product",
        ("op layer",),
        "one element is off by 1.3e-4 of itself, where 1e-4 is allowed",
    ),
]


def run_checks(results, selection, checks=(), variables=None):
    """The outcome of each check of each entry, and the ops that fell back in it. A worker that dies
    is followed by another."""
    results.touch()
    while True:
        size_bytes = results.stat().st_size
        words = "run", WORKER, results, selection, *checks
        done = ferrule_command(*words, env=variables, check=False, timeout=4 * 3600)
        if done.returncode == 0:
            rows = map(json.loads, results.read_text().splitlines())
            return {(entry, check): rest for entry, check, *rest in rows}
        assert results.stat().st_size > size_bytes, done.stderr


def is_excepted(entry, check):
    return any(fnmatchcase(entry, pattern) and check in checks for pattern, checks, _ in EXCEPTIONS)


def hold_to_the_cpu(rows, where=None):
    outcomes = {key: outcome for key, (outcome, _) in rows.items() if outcome != "not applicable"}
    passed = [key for key, outcome in outcomes.items() if outcome == "passed"]
    passes = Counter(check for _, check in passed)
    unaided = Counter(key[1] for key in passed if not rows[key][1])
    for check, count in Counter(check for _, check in outcomes).items():
        share = f"{passes[check]} of {count} ({passes[check] / count:.1%})"
        print(f"{check}: {share}, {unaided[check]} with no fallback")
    surprises = [
        f"{entry} {check}: {'is listed, but passes' if outcome == 'passed' else outcome}"
        for (entry, check), outcome in outcomes.items()
        if (outcome == "passed") == (is_excepted(entry, check) or is_excepted(entry, where))
    ]
    assert outcomes
    assert not surprises, "\n".join(surprises)


def selections(quick, slow, *before):
    """The entries for `make test` and those for `make test-all`, unless others were asked for."""
    if chosen := os.environ.get("FERRULE_OPINFO"):
        return [pytest.param(*before, chosen)]
    return [pytest.param(*before, quick), pytest.param(*before, slow, marks=pytest.mark.slow)]


@pytest.mark.parametrize("selection", selections("60", "60:"))
def test_entries_agree_with_the_cpu(tmp_path, selection):
    hold_to_the_cpu(run_checks(tmp_path / "results", selection))


@pytest.mark.parametrize(
    ("driver", "selection"),
    [
        *selections("60", "60:", "host"),
        *selections("40", "40:150", "example"),
        *selections("30", "30:150", "opencl"),
    ],
)
def test_entries_agree_through_the_op_layer(tmp_path, driver, selection):
    variables = drivers.with_kernels(driver) if driver == "host" else getattr(drivers, driver)()
    rows = run_checks(tmp_path / "results", selection, ["float32"], variables)
    hold_to_the_cpu(rows, None if driver == "example" else "op layer")  # It has no kernels.
