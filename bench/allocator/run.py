"""Measures the `compact` allocator against its peers, and prints tables in Markdown.

Installs Vulkan Memory Allocator with micromamba. FERRULE_CUDA_PYTHON, the python of an environment
with PyTorch's CUDA build, adds PyTorch's allocator. FERRULE_TRACES, a folder of snapshots, adds
their replays, which need the ferrule package in this interpreter. With FERRULE_JOBS too, that
Python records more jobs in a dry run, once.
"""

import json
import lzma
import os
import pickle
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / "bench-allocator"
PEERS = BUILD / "peers"
SEEDS = range(1, 6)
MIB = 1 << 20

Row = dict[str, Any]


def run(*command: str | Path) -> str:
    environment = {**os.environ, "FERRULE_DRIVER_PATH": str(BUILD / "lib" / "ferrule")}
    for name in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"):
        environment.pop(name, None)
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def measure(program: str, *arguments: str) -> list[Row]:
    output = run(BUILD / "bench" / "allocator" / program, *arguments)
    return [json.loads(line) for line in output.splitlines()]


def show(title: str, header: list[str], rows: list[list[str]]) -> None:
    print(f"\n## {title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(row), "|", flush=True)


def build() -> None:
    headers = PEERS / "include" / "vma"
    if not headers.is_dir() and shutil.which("micromamba"):
        packages = ["vulkan-memory-allocator=3.3.0", "vulkan-headers"]
        run("micromamba", "create", "-y", "-p", PEERS, "-c", "conda-forge", *packages)
    options = [
        "-DFERRULE_BENCHMARKS=ON",
        f"-DFERRULE_VMA_PREFIX={PEERS if headers.is_dir() else ''}",
        f"-DFERRULE_CUDA_PYTHON={os.environ.get('FERRULE_CUDA_PYTHON', '')}",
    ]
    run("cmake", "-S", ROOT, "-B", BUILD, *options)
    run("cmake", "--build", BUILD, "--parallel", str(os.cpu_count()), "--target", "churn", "steps")


def churn() -> None:
    runs = [{(row["name"], row["blocks"]): row for row in measure("churn", str(s))} for s in SEEDS]

    def ratio(key: tuple[str, int], peer: tuple[str, int]) -> str:
        if peer not in runs[0]:
            return ""
        return f"{statistics.median(each[key]['ns'] / each[peer]['ns'] for each in runs):.3g}"

    rows = []
    for key in runs[0]:
        name, blocks = key
        reserved = max(each[key]["reserved"] for each in runs)
        time_ns = statistics.median(each[key]["ns"] for each in runs)
        peers = [("VMA", blocks), ("PyTorch", blocks), (name, blocks // 10)]
        ratios = [ratio(key, peer) for peer in peers]
        rows.append(
            [name, f"{blocks:,}", f"{time_ns:.0f}", *ratios, f"{reserved:.3f}" * bool(reserved)]
        )
    header = ["Allocator", "Blocks", "ns", "/ VMA", "/ PyTorch", "/ at 1,000", "Reserved / peak"]
    show("Random replacement", header, rows)
    if ("VMA", 1000) not in runs[0]:
        print("\nVulkan Memory Allocator was left out: installing it needs micromamba.")
    if ("PyTorch", 1000) not in runs[0]:
        print("\nPyTorch was left out: FERRULE_CUDA_PYTHON is not set.")


def steps() -> None:
    rows = [
        [
            row["name"],
            f"{row['late']} of {row['jobs']}",
            f"{row['reserved']:.3f}",
            f"{row['ns']:.0f}",
        ]
        for row in measure("steps")
    ]
    header = ["Policy", "Jobs with driver calls after pass 3", "Reserved / peak", "ns"]
    show("Repeating steps", header, rows)


def replay(trace: Path, policy: str) -> Row:
    command = [sys.executable, "-m", "ferrule", "replay", "--json", "--allocator", policy]
    result: Row = json.loads(run(*command, trace))
    return result


def traces() -> None:
    folder = os.environ.get("FERRULE_TRACES")
    if not folder:
        print("\nRecordings were left out: FERRULE_TRACES is not set.")
        return
    rows = []
    for trace in sorted(Path(folder).glob("*.pickle")):
        results = [replay(trace, policy) for policy in ("compact", "torch")]
        peak = results[0]["peak_requested_bytes"]
        ratios = [f"{result['peak_reserved_bytes'] / peak:.4f}" for result in results]
        rows.append([trace.stem, f"{peak / MIB:,.0f}", *ratios, f"{1.03 + 8 * MIB / peak:.4f}"])
    header = ["Recording", "Peak, MiB", "compact / peak", "torch / peak", "1.03 + 8 MiB"]
    show("Recordings", header, rows)


def large_snapshots() -> Iterator[tuple[str, Row]]:
    if folder := os.environ.get("FERRULE_TRACES"):
        for path in sorted(Path(folder).glob("large/*.pickle.xz")):
            yield path.name.partition(".")[0], pickle.loads(lzma.decompress(path.read_bytes()))
    python = os.environ.get("FERRULE_CUDA_PYTHON")
    if not python or not os.environ.get("FERRULE_JOBS"):
        print("\nNo job was recorded: that needs FERRULE_CUDA_PYTHON and FERRULE_JOBS.")
        return
    if not (recorded := BUILD / "recorded.jsonl").exists():
        dry_run = [python, "-m", "ferrule", "run", "--dry", "--gpu", "h100"]
        recorded.write_text(run(*dry_run, Path(__file__).with_name("record.py")))
    for job in map(json.loads, recorded.read_text().splitlines()):
        yield job["job"], {"segments": [], "device_traces": [job["trace"]], "steps": job["steps"]}


def replay_snapshot(snapshot: Row, policy: str) -> Row:
    (path := BUILD / "job.pickle").write_bytes(pickle.dumps(snapshot))
    return next(each for each in replay(path, policy)["runs"] if each["allocator"] == policy)


def large_jobs() -> None:
    rows = []
    for name, snapshot in large_snapshots():
        expandable = snapshot | {"allocator_settings": {"expandable_segments": True}}
        runs = [replay_snapshot(snapshot, "compact")]
        runs += [replay_snapshot(each, "torch") for each in (snapshot, expandable)]
        late_calls = ""
        if steps := snapshot.get("steps"):
            early = snapshot | {"device_traces": [snapshot["device_traces"][0][: steps[2]]]}
            early_calls = replay_snapshot(early, "compact")["driver_calls"]
            late_calls = str(runs[0]["driver_calls"] - early_calls)
        ratios = [each["peak_reserved_bytes"] / each["peak_requested_bytes"] for each in runs]
        calls = [f"{each['driver_calls']:,}" for each in runs]
        rows.append([name, *(f"{ratio:.3f}" for ratio in ratios), *calls, late_calls])
    peers = ["torch", "expandable"]
    header = ["Job", "Reserved / requested", *peers, "Driver calls", *peers, "After step 3"]
    show("Large jobs: `compact`, then its peers", header, rows)


if __name__ == "__main__":
    build()
    churn()
    steps()
    traces()
    large_jobs()
