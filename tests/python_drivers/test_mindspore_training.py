"""Models under `--driver mindspore --no-fallback`. FERRULE_MINDSPORE_ALL=1 has them full size."""

import importlib.util
import json
import os
import sys
from pathlib import Path

import pytest

from support import execute, ferrule_command

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("mindspore"), reason="`make test-mindspore` runs it"
)
PROGRAM = Path(__file__).with_name("train.py")
SIZE = {"FULL_SIZE": os.environ.get("FERRULE_MINDSPORE_ALL", "0")}
FROM_THE_CPU = ["gpt2", "resnet18"]
RANDOM = ["random_gpt2", "random_integers"]


def results(done):
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def ours():
    flags = ["--driver", "mindspore", "--no-fallback"]
    return results(
        ferrule_command("run", *flags, PROGRAM, "cuda", *FROM_THE_CPU, *RANDOM, env=SIZE)
    )


def test_models_train_to_stock_pytorchs_losses(ours):
    stock = results(execute(sys.executable, PROGRAM, "cpu", *FROM_THE_CPU, env=SIZE))
    for name, losses in stock.items():
        assert losses[-1] < 0.97 * losses[0]
        assert ours[name] == pytest.approx(losses, rel=1e-4), name


def test_random_weights_data_and_dropout_are_the_host_drivers(ours):
    host = results(ferrule_command("run", PROGRAM, "cuda", *RANDOM, env=SIZE))
    assert ours["random_gpt2"] == pytest.approx(host["random_gpt2"], rel=1e-4)
    assert ours["random_integers"] == host["random_integers"]
