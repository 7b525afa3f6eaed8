"""How long `import ferrule.cuda` takes in a fresh interpreter, beside `import torch`; and how long
a first `import torch` under Ferrule waits for the adapter, on two cores."""

import os
import subprocess
import sys
import tempfile
import time

TIMER = "import time; start = time.perf_counter(); import {}; print(time.perf_counter() - start)"


def best_ms(module: str, runs: int) -> float:
    command = [sys.executable, "-c", TIMER.format(module)]
    return 1000 * min(float(subprocess.check_output(command)) for _ in range(runs))


def first_build_seconds() -> tuple[float, float]:
    """Wall time and CPU time."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    command = [sys.executable, "-c", "from ferrule.torch import build; build.ensure_built()"]
    with tempfile.TemporaryDirectory() as cache:
        before, started = os.times(), time.perf_counter()
        subprocess.run(command, env={**os.environ, "FERRULE_CACHE_DIR": cache}, check=True)
        waited, after = time.perf_counter() - started, os.times()
    used = [each.children_user + each.children_system for each in (before, after)]
    return waited, used[1] - used[0]


if __name__ == "__main__":
    ours, theirs = best_ms("ferrule.cuda", 20), best_ms("torch", 3)
    print(f"import ferrule.cuda: {ours:.1f} ms, {ours / theirs:.3f} of torch's {theirs:.0f} ms")
    waited, used = first_build_seconds()
    print(f"the adapter's first build: {waited:.0f} s on two cores, {used:.0f} s of CPU time")
