"""The plugin for pytest, by what pytest reports of small suites."""

import os
import re
import sys
import textwrap
from xml.etree import ElementTree

import pytest

from support import execute

TORCH_SUITE = """
import os, subprocess, sys, unittest
import ferrule, pytest, torch

MIB = 1 << 20
kept = []

def empty(mebibytes, device="cuda"):
    return torch.empty(mebibytes * MIB, dtype=torch.uint8, device=device)

def race():
    x = torch.ones(1000, device="cuda")  # FIRST
    with torch.cuda.stream(torch.cuda.Stream()):
        return x * 2  # SECOND

def index_out_of_range():
    torch.ones(3, device="cuda")[torch.tensor([7], device="cuda")].sum().item()

def test_card():
    assert "T4" in torch.cuda.get_device_name() and torch.cuda.device_count() == 2

def test_race(): race()
def test_same_race_again(): race()
def test_race_and_assertion(): assert race() is None
def test_race_and_refusal(): race(), torch.cuda.current_blas_handle()
def test_race_and_skip(): race(), pytest.skip()
@pytest.mark.xfail(strict=True)
def test_known_race(): race()

class TestUnit(unittest.TestCase):
    def test_race_in_unittest(self): race()
    def test_refusal_in_unittest(self): torch.cuda.current_blas_handle()

@pytest.fixture
def unfinished():
    with torch.cuda.stream(torch.cuda.Stream()):
        return torch.ones(8, device="cuda")

def test_race_with_a_fixture(unfinished): unfinished.sum()

@pytest.fixture(scope="module")
def shared():
    return torch.zeros(8, device="cuda")

def test_work_left_on_a_stream(shared):
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        shared.add_(1)

def test_is_over_by_the_next_test(shared): assert shared.sum().item() == 8

def test_device_assert(): index_out_of_range()
def test_after_the_assert(): assert torch.ones(3, device="cuda").sum().item() == 3
def test_expected_assert():
    with pytest.raises(RuntimeError, match="device-side assert"):
        index_out_of_range()

@pytest.mark.ferrule_memory("10MiB")
def test_within_budget(): [empty(4).zero_() is None for _ in range(9)], empty(10, "cuda:1")

@pytest.mark.ferrule_memory(size=10 * MIB)
def test_over_budget(): [empty(4) for _ in range(3)]

def test_budget_has_ended(): empty(64)

@pytest.mark.ferrule_memory("lots")
def test_bad_budget(): pass

def test_peak(ferrule_memory, shared):
    empty(8), empty(2), empty(4, "cuda:1")
    torch.cuda.reset_peak_memory_stats()
    assert (ferrule_memory.peak_bytes(), ferrule_memory.peak_bytes(1)) == (10 * MIB, 4 * MIB)

def test_injection(ferrule_memory):
    ferrule_memory.run_out(nth=2)
    empty(1)
    with pytest.raises(torch.OutOfMemoryError):
        empty(1)

def test_unspent_injection(): ferrule.inject("oom", nth=2), empty(1)
def test_after_the_injection(): empty(1)

def test_leak(): kept.append(empty(2))  # LEAK
def test_replacement(): kept[0] = empty(2)
def test_workspace_and_cycle(unfinished):
    cycle = [torch.ones(8, 8, device="cuda") @ torch.ones(8, 8, device="cuda")]
    cycle.append(cycle)
    torch.nn.LSTM(8, 8, 2, dropout=0.5).cuda()(cycle[0])

def test_refusal_in_python(): torch.cuda.current_blas_handle()
def test_refusal_in_cpp():
    torch._cslt_compress(torch.ones(64, 64, dtype=torch.half, device="cuda"))
def test_refusal_in_a_child():
    code = "from ferrule.torch.refusals import refusal; refusal('do that')()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    raise RuntimeError(done.stderr)
def test_refusal_by_cuda_too():
    whole = torch.ones(2, 2, dtype=torch.int64, device="cuda")
    whole @ whole
def test_words_like_a_refusal():
    raise NotImplementedError("Ferrule cannot fly: that needs NVIDIA's hardware or binaries.")
def test_failure_after_a_refusal():
    try:
        torch.cuda.current_blas_handle()
    except NotImplementedError:
        raise ValueError("the fallback is broken")
"""
# Each test's outcome, and words of its report.
TORCH_OUTCOMES = {
    "card": ["passed"],
    "race": ["failure", "race: two streams", "# FIRST", "# SECOND", "wait_stream"],
    "same_race_again": ["failure", "# FIRST", "# SECOND"],
    "race_and_assertion": ["failure", "is None", "race: two streams"],
    "race_and_refusal": ["failure", "race: two streams"],
    "race_and_skip": ["failure", "race: two streams"],
    "known_race": ["skipped", "pytest.xfail"],
    "race_in_unittest": ["failure", "# SECOND"],
    "refusal_in_unittest": ["skipped", "Ferrule cannot give a cuBLAS handle"],
    "race_with_a_fixture": ["failure", "in unfinished"],
    "work_left_on_a_stream": ["passed"],
    "is_over_by_the_next_test": ["passed"],
    "device_assert": ["failure", "device-side assert triggered"],
    "after_the_assert": ["passed"],
    "expected_assert": ["passed"],
    "within_budget": ["passed"],
    "over_budget": ["failure", "OutOfMemoryError", "12.00 MiB of device 0", "budget is 10.00 MiB"],
    "budget_has_ended": ["passed"],
    "bad_budget": ["error", "the marker ferrule_memory", "lots"],
    "peak": ["passed"],
    "injection": ["passed"],
    "unspent_injection": ["failure", "never happened"],
    "after_the_injection": ["passed"],
    "leak": ["error", "leaked 2.00 MiB", "test_it.py:9 in empty"],
    "replacement": ["passed"],
    "workspace_and_cycle": ["passed"],
    "refusal_in_python": ["skipped", "Ferrule cannot give a cuBLAS handle"],
    "refusal_in_cpp": ["skipped", "Ferrule cannot run aten::_cslt_compress"],
    "refusal_in_a_child": ["skipped", "Ferrule cannot do that"],
    "refusal_by_cuda_too": ["failure", "NotImplementedError", "not implemented for 'Long'"],
    "words_like_a_refusal": ["failure"],
    "failure_after_a_refusal": ["failure", "the fallback is broken"],
}
# What needs no framework is quicker without one.
PLAIN = """
import ferrule, pytest
from ferrule import cuda

def race():
    block = cuda.caching_allocator_alloc(4)
    cuda.fill(block, b"a", 4)
    cuda.fill(block, b"b", 4, stream=cuda.Stream())

def test_clean(): pass
"""
RACY = PLAIN + "def test_racy(): race()\n"


def run_pytest(folder, suite, *words, launcher=(), files=None, env=None):
    """The finished process, whose `outcomes` are by the name of each test."""
    for name, text in {"test_it.py": suite, "pytest.ini": "", **(files or {})}.items():
        (folder / name).write_text(textwrap.dedent(text))
    command = [*launcher, sys.executable, "-m", "pytest", "--junit-xml=it.xml", *words]
    command += ["-p", "no:hypothesispytest", "-p", "no:anyio"]  # They are slow to import.
    done = execute(*command, cwd=folder, check=False, env=env)
    done.outcomes = {}
    cases = ElementTree.parse(folder / "it.xml").iter("testcase") if done.returncode < 3 else ()
    for case in cases:
        text = ElementTree.tostring(case, encoding="unicode")
        kind = case[0].tag if len(case) else "passed"
        done.outcomes[case.get("name").removeprefix("test_")] = kind, text
    return done


def kinds(done):
    return {name: kind for name, (kind, _) in done.outcomes.items()}


@pytest.fixture(scope="module")
def torch_run(tmp_path_factory):
    words = ["--ferrule-gpu", "t4", "--ferrule-devices=2", "--ferrule-leaks"]
    files = {"conftest.py": "import torch"}
    return run_pytest(tmp_path_factory.mktemp("suite"), TORCH_SUITE, *words, files=files)


@pytest.mark.parametrize("name", TORCH_OUTCOMES)
def test_outcome(torch_run, name):
    assert name in torch_run.outcomes, torch_run.stdout + torch_run.stderr
    (kind, text), (expected, *words) = torch_run.outcomes[name], TORCH_OUTCOMES[name]
    assert kind == expected and all(each in text for each in words), text


def test_nothing_is_left_to_say_at_exit(torch_run):
    assert set(torch_run.outcomes) == set(TORCH_OUTCOMES)
    assert "ferrule: 2 x t4, checks: races" in torch_run.stdout
    assert (torch_run.returncode, torch_run.stderr) == (1, "")


def test_unless_asked_it_imports_and_changes_nothing(tmp_path):
    suite = """
        import os, sys, pytest

        @pytest.mark.ferrule_memory("1MiB")
        def test_untouched():
            assert "ferrule" not in sys.modules and "FERRULE_GPU" not in os.environ

        def test_fixture(ferrule_memory): pass
    """
    done = run_pytest(tmp_path, suite, "--strict-markers", "-o", "ferrule_gpu=t4")
    assert kinds(done) == {"untouched": "passed", "fixture": "skipped"}
    assert "ferrule:" not in done.stdout


def test_settings_reach_the_workers_of_xdist(tmp_path):
    suite = RACY + textwrap.dedent("""
        def test_settings():
            assert "L4" in cuda.get_device_name(2) and cuda.mem_get_info()[1] == 2 << 30
    """)
    ini = "[pytest]\nferrule=true\nferrule_gpu=t4\nferrule_devices=3\nferrule_memory=1GiB"
    words = ["-n2", "--ferrule-gpu=l4", "-Werror"]
    env = {"FERRULE_MEMORY": "2GiB"}
    done = run_pytest(tmp_path, suite, *words, files={"pytest.ini": ini}, env=env)
    assert kinds(done) == {"clean": "passed", "racy": "failure", "settings": "passed"}, done.stdout


def test_the_check_can_be_switched_off(tmp_path):
    assert run_pytest(tmp_path, RACY, "--ferrule-check=none").returncode == 0


def test_the_checks_of_ferrule_run_name_their_test(tmp_path):
    launcher = [sys.executable, "-m", "ferrule", "run", "--check", "races"]
    done = run_pytest(tmp_path, RACY, "-Werror", launcher=launcher)
    assert kinds(done) == {"clean": "passed", "racy": "failure"} and done.stderr == ""


def test_what_happens_on_import_is_the_modules(tmp_path):
    files = {"test_refused.py": "from ferrule.torch.refusals import refusal\nrefusal('do that')()"}
    done = run_pytest(tmp_path, PLAIN + "race()", "--ferrule", files=files)
    assert kinds(done) == {"it": "error", "refused": "skipped"}
    assert re.search(r"ERROR collecting test_it.py _+\nrace: two streams", done.stdout)


def test_a_race_after_the_last_test_still_fails_the_run(tmp_path):
    files = {"conftest.py": "def pytest_sessionfinish(): __import__('test_it').race()"}
    done = run_pytest(tmp_path, PLAIN, "--ferrule", files=files)
    assert done.returncode == 66 and "race: two streams" in done.stderr


def test_a_lost_device_fails_its_test_and_ends_the_run(tmp_path):
    suite = PLAIN + "def test_loses(): ferrule.inject('lose')\ndef test_later(): pass"
    done = run_pytest(tmp_path, suite, "--ferrule")
    assert kinds(done) == {"clean": "passed", "loses": "failure"}
    assert "nothing waited" in done.stdout and "only a new process" in done.stdout


def test_a_bad_option_is_a_usage_error(tmp_path):
    done = run_pytest(tmp_path, PLAIN, "--ferrule-gpu=t5")
    assert done.returncode == 4 and "there is no GPU profile 't5'" in done.stderr


@pytest.mark.slow
def test_another_plugin_may_import_torch_first(tmp_path):
    suite = "import torch\ndef test_it(): assert torch.ones(2, device='cuda').sum() == 2"
    done = run_pytest(
        tmp_path, suite, "-p", "early", "--ferrule", files={"early.py": "import torch"}
    )
    assert kinds(done) == {"it": "passed"}, done.stdout + done.stderr


def test_a_program_that_calls_pytest_is_not_started_again(tmp_path):
    code = "import sys, pytest; sys.modules['torch'] = os; sys.exit(pytest.main(['--ferrule']))"
    done = execute(sys.executable, "-c", "import os;" + code, cwd=tmp_path, check=False)
    assert done.returncode == 4 and "start this program with `ferrule run`" in done.stderr
    assert os.listdir(tmp_path) == []
