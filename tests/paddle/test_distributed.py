"""Jobs on several devices."""

import json

import numpy as np
import pytest

from support import ROOT, ferrule_command


@pytest.mark.slow
def test_collectives_and_data_parallel_training(tmp_path):
    launch = "-m", "paddle.distributed.launch", "--gpus", "0,1", "--log_dir", tmp_path
    program = ROOT / "tests/paddle/programs/ranks.py", tmp_path / "report.json"
    ferrule_command("run", "--devices", "2", *launch, *program, env={"POD_IP": "127.0.0.1"})
    report = json.loads(program[1].read_text())
    np.testing.assert_allclose(report["shared"], report["whole"], atol=1e-5)
    assert report["whole"][4] < report["whole"][0]


SPAWNER = """
import paddle
import paddle.distributed as dist

def main():
    dist.init_parallel_env()
    x = paddle.to_tensor([dist.get_rank() + 1])
    dist.all_reduce(x)
    assert (str(x.place), x.item()) == (f"Place(gpu:{1 - dist.get_rank()})", 3)

if __name__ == "__main__":
    dist.spawn(main, nprocs=2, gpus="1,0")
    print("joined")
"""


@pytest.mark.slow
def test_spawn_on_chosen_devices(tmp_path):
    (tmp_path / "spawner.py").write_text(SPAWNER)
    assert "joined" in ferrule_command("run", "--devices", "2", tmp_path / "spawner.py").stdout
