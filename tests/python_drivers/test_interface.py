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
import atexit, ctypes, gc, os, signal, threading, time
import ferrule
from ferrule import _core, cuda

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.

def queue_fills(count):
    address = cuda.caching_allocator_alloc(8)
    for _ in range(count):
        cuda.fill(address, b"x", 8)
    return address
"""
SLOW_UPLOADS = """
def upload(self, *arguments):
    time.sleep(0.02)
    super().upload(*arguments)
"""


def variant(folder, body, name="variant.py"):
    """The example, with some methods replaced."""
    path = folder / name
    header = "\nimport time\nfrom ferrule import cuda\n\nclass DRIVER(NumPy):\n"
    path.write_text(EXAMPLE.read_text() + header + textwrap.indent(textwrap.dedent(body), "    "))
    return path


def run(code, driver, **options):
    code = PRELUDE + textwrap.dedent(code)
    return run_under_ferrule(code, "--driver", driver, **{"timeout": 60} | options)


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
        timeout=600,
    )


def test_a_thread_may_block_in_the_core_with_the_gil(tmp_path):
    """PyDLL keeps the GIL, as a tensor's destructor may."""
    run(
        """
        core, device = ctypes.PyDLL(_core.__file__), ctypes.c_void_p()
        assert core.fe_device_get(0, ctypes.byref(device)) == 0
        queue_fills(5)
        assert core.fe_device_synchronize(device) == 0

        # The other thread waits for the stream with the allocator's lock, which this one wants.
        cuda.caching_allocator_delete(cuda.caching_allocator_alloc(64 << 20))
        address = queue_fills(20)
        emptier = threading.Thread(target=cuda.empty_cache)
        emptier.start()
        time.sleep(0.1)
        assert core.fe_memory_free(device, ctypes.c_uint64(address)) == 0
        emptier.join()
        """,
        variant(tmp_path, SLOW_UPLOADS),
    )


def test_garbage_is_collected_in_a_child_but_not_within_the_driver(tmp_path):
    driver = variant(
        tmp_path,
        """
        def upload(self, *arguments):
            import gc
            assert not gc.isenabled()
            time.sleep(0.2)
        """,
    )
    run(
        """
        queue_fills(1)
        time.sleep(0.05)
        if not (child := os.fork()):
            raise SystemExit(not gc.isenabled())
        assert os.waitpid(child, 0)[1] == 0
        cuda.synchronize()
        assert gc.isenabled()
        """,
        driver,
    )


def test_the_process_ends_promptly_with_work_queued(tmp_path):
    done = run(
        """
        atexit.register(lambda: cuda.download(bytearray(8), address))
        address = queue_fills(10000)
        raise ValueError("the program's own")
        """,
        variant(tmp_path, SLOW_UPLOADS),
        check=False,
    )
    assert done.returncode == 1
    assert "the program's own" in done.stderr and "the driver has stopped" in done.stderr


@pytest.mark.parametrize(
    ("method", "waiting"),
    [("upload", "queue_fills(10000); cuda.synchronize()"), ("allocate", "queue_fills(0)")],
)
def test_ctrl_c_ends_the_process(tmp_path, method, waiting):
    body = f"""
        def {method}(self, *arguments):
            print("inside", flush=True)
            time.sleep({0.2 if method == "upload" else 60})
        """
    words = ["-m", "ferrule", "run", "--driver", variant(tmp_path, body), sys.executable, "-c"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, *words, PRELUDE + waiting], env=clean_environment(), **pipes
    ) as process:
        try:
            assert process.stdout.readline() == "inside\n"
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert process.returncode == -signal.SIGINT, errors


def test_a_memory_error_empties_the_cache_and_then_is_out_of_memory(tmp_path):
    driver = variant(
        tmp_path,
        """
        last = staticmethod(lambda: None)

        def allocate(self, size_bytes):
            import weakref
            if self.last() is not None:
                raise MemoryError("one buffer at a time")
            buffer = super().allocate(size_bytes)
            self.last = weakref.ref(buffer)
            return buffer
        """,
    )
    done = run(
        """
        cuda.caching_allocator_delete(cuda.caching_allocator_alloc(32 << 20))
        cuda.caching_allocator_alloc(64 << 20)
        print("made room")
        cuda.caching_allocator_alloc(64 << 20)
        """,
        driver,
        check=False,
    )
    assert done.stdout == "made room\n" and "OutOfMemoryError" in done.stderr


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def __init__(:", "SyntaxError"),
        ("device_count = staticmethod(lambda: -1)", "must be a whole number, not -1"),
        ("def __init__(self, _): self.ops = {'plus': None}", "there is no op 'plus'"),
        ("def __init__(self, _): self.ops = {'add': Op(0, ['f32'])}", "add offers 'f32'"),
        ("def allocate(self, _): pass", "`allocate` returned None"),
        ("def upload(self, *_): 1 / 0", "ZeroDivisionError: division by zero (variant.py, line"),
        (
            "def upload(self, *_): cuda.caching_allocator_alloc(99 << 20)",
            "must not use Ferrule's devices",
        ),
    ],
)
def test_a_drivers_mistake_is_an_error_that_names_it(tmp_path, body, message):
    done = run("queue_fills(1); cuda.synchronize()", variant(tmp_path, body), check=False)
    assert done.returncode in (1, 2) and message in done.stderr


def test_a_file_without_a_driver_is_refused(tmp_path):
    (tmp_path / "empty.py").touch()
    done = ferrule_command("routes", "--driver", "empty.py", cwd=tmp_path, check=False)
    assert done.returncode == 2 and "must set DRIVER" in done.stderr


def test_a_c_program_refuses_a_script():
    program = Path(_core.__file__).parent / "bin" / "ferrule-conform"
    done = execute(program, "--driver", EXAMPLE, check=False)
    assert done.returncode == 2 and "only a Python program" in done.stderr


@pytest.mark.skipif(bool(importlib.util.find_spec("mindspore")), reason="MindSpore is installed")
def test_a_missing_mindspore_names_the_extra():
    done = ferrule_command("routes", "--driver", "mindspore", check=False)
    assert done.returncode == 2 and "ferrule[mindspore]" in done.stderr
