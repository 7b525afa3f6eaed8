"""Drivers in Python, by way of the NumPy example."""

import importlib.util
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from ferrule import _core
from support import ROOT, clean_environment, execute, ferrule_command, run_under_ferrule

EXAMPLE = ROOT / "examples/numpy_driver.py"
# Enough to keep a stream busy without PyTorch, which is slow to import.
PRELUDE = """
import atexit, ctypes, gc, os, threading, time
import ferrule
from ferrule import _core, cuda
"""


def variant(folder, body, name="variant.py"):
    """The example, with some methods replaced."""
    path = folder / name
    header = "\nimport time\n\nclass DRIVER(NumPy):\n"
    path.write_text(EXAMPLE.read_text() + header + textwrap.indent(textwrap.dedent(body), "    "))
    return path


def run(code, driver, **options):
    return run_under_ferrule(PRELUDE + textwrap.dedent(code), "--driver", driver, **options)


def test_the_example_conforms():
    ops = "ops/add,ops/sub,ops/le,ops/where,ops/gemm,ops/matmul,ops/sum,ops/mean"
    cases = ["--case", f"memory,streams,faults,{ops}", "--skip", "*/large_*", "--sample", 300]
    done = ferrule_command("conform", "--driver", EXAMPLE, *cases)
    assert "NumPy" in done.stdout and "driver " in done.stdout.partition("by route")[2]


def test_the_suite_catches_a_wrong_op(tmp_path):
    driver = variant(
        tmp_path,
        """
        def __init__(self, ordinal):
            super().__init__(ordinal)
            self.ops["add"] = elementwise(np.subtract)
        """,
    )
    words = ["--driver", driver, "--case", "ops/add/float32/dense"]
    done = ferrule_command("conform", *words, check=False)
    assert done.returncode == 1 and "route: driver" in done.stdout


def test_a_driver_is_found_by_name_and_shows_its_routes(tmp_path):
    variant(tmp_path, "pass", "ferrule_mine.py")
    words = ["routes", "--driver", "mine", "add", "sub", "sin"]
    rows = ferrule_command(*words, env={"FERRULE_DRIVER_PATH": tmp_path}).stdout.splitlines()
    assert [row.split()[-2] for row in rows] == ["float32", "driver", "lowered", "host"]


def test_a_perceptron_trains_to_the_cpus_losses():
    run(
        """
        import copy, torch
        from torch import nn

        def train(model, x, y):
            losses = []
            for _ in range(5):
                model.zero_grad()
                loss = nn.functional.mse_loss(model(x), y)
                loss.backward()
                for parameter in model.parameters():
                    parameter.data.add_(parameter.grad, alpha=-0.1)
                losses.append(loss.item())
            return losses

        model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 2))
        x, y = torch.randn(32, 8), torch.randn(32, 2)
        ours = train(copy.deepcopy(model).cuda(), x.cuda(), y.cuda())
        torch.testing.assert_close(ours, train(model, x, y), rtol=1e-5, atol=0)
        assert ours[-1] < ours[0]
        assert not {"gemm", "add", "mul", "sum"} & {name for name, *_ in _core.fallbacks()}
        """,
        EXAMPLE,
    )
