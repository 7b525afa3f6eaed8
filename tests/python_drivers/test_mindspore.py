"""The mindspore driver. FERRULE_MINDSPORE_ALL=1 runs every case of the conformance suite."""

import importlib.util
import json
import os

import pytest

from support import ferrule_command, run_under_ferrule

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("mindspore"), reason="`make test-mindspore` runs it"
)


def test_it_conforms():
    is_whole = os.environ.get("FERRULE_MINDSPORE_ALL") == "1"
    # Each check that needs a second device, or pages, would import MindSpore anew to say so.
    sample = ["--sample", 600, "--skip", "*/large_*,*/between_*,*/*_between_*,*/pages,*/host_*"]
    words = ["conform", "--driver", "mindspore", "--json", *([] if is_whole else sample)]
    report = json.loads(ferrule_command(*words, timeout=3600).stdout)
    assert report["failed"] == report["parts"]["ops"]["unsupported"] == 0
    assert report["routes"]["driver"] > 100


def test_a_loader_forks_a_bad_index_halts_the_device_and_the_process_ends_with_work_queued():
    done = run_under_ferrule(
        """
        import ferrule, pytest, torch
        x = torch.ones(64, 64, device="cuda")
        for batch in torch.utils.data.DataLoader(torch.arange(8.0), 4, num_workers=1):
            x = x + batch.cuda().sum()
        assert x[0, 0].item() == 29
        with pytest.raises(RuntimeError, match="out of range for dimension 0, of size 64"):
            x[torch.tensor([64], device="cuda")].cpu()
        ferrule.reset_device()
        for _ in range(1000):
            x = x.exp()
        raise SystemExit(7)
        """,
        *("--driver", "mindspore", "--no-fallback"),
        check=False,
    )
    assert done.returncode == 7, done.stderr
