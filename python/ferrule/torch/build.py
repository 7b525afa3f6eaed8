"""Compiling the adapter for the installed PyTorch, once. Does not import PyTorch."""

import fcntl
import hashlib
import importlib.util
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ferrule import _core, options
from ferrule.compat import releases

_PACKAGE = Path(_core.__file__).parent
_SOURCES = _PACKAGE / "adapters" / "torch"
_OP_FACTS = Path(__file__).with_name("op_facts.py")
_FLAGS = [
    "-std=c++20",
    "-fPIC",
    "-fvisibility=hidden",
    "-DNDEBUG",
    "-DAT_PER_OPERATOR_HEADERS",
    "-w",
]


class _Unit(NamedTuple):
    patterns: tuple[str, ...]
    optimisation: str


# Each unit parses PyTorch's headers anew, which costs more than our code does, so they are few. A
# file goes to the first unit that names it. Of the copies of an inline function the linker keeps
# the first, so the best optimised unit leads.
_UNITS = {
    # What runs on every op, or loops over elements.
    "hot": _Unit(
        (
            "runtime/*",
            "compat/boxing",
            "plan/devices",
            "plan/plan",
            "execute/arithmetic",
            "execute/few_elements",
            "execute/host*",
            "execute/op",
            "execute/scans",
            "execute/unboxed",
            "kernels/copy",
            "kernels/tensors",
        ),
        "-O2",
    ),
    # What runs once for each signature, or spends its time in other ops.
    "cold": _Unit(("compat/*", "kernels/*", "plan/*", "execute/*"), "-Og"),
    "translated": _Unit(("execute/translated/*",), "-O1"),
}
# GCC would collect its garbage from 256 MB on, and find little. Clang ignores this.
_COLLECT_LATE = "--param=ggc-min-heapsize=600000"


class BuildError(RuntimeError):
    pass


class Torch(NamedTuple):
    folder: Path
    version: str


def find_torch() -> Torch:
    """The PyTorch that `import torch` gives, if the adapter supports it."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise BuildError("PyTorch is not installed: run `pip install torch`")
    folder = Path(spec.origin).parent
    text = (folder / "version.py").read_text()
    match = re.search(r"""^__version__ = ['"](\d+\.\d+[^'"]*)""", text, re.MULTILINE)
    if not match:
        raise BuildError(f"cannot tell the version of the PyTorch in {folder}")
    if objection := releases.objection_to_torch(match[1]):
        raise BuildError(objection)
    if re.search(r"""^(hip|xpu)\b.*= ['"]""", text, re.MULTILINE):
        raise BuildError(f"Ferrule needs a CPU or CUDA build of PyTorch, but this is {match[1]}")
    return Torch(folder, match[1])


def find_compiler() -> list[str]:
    if chosen := shlex.split(os.environ.get("CXX", "")):
        if not shutil.which(chosen[0]):
            raise BuildError(f"CXX names the compiler {chosen[0]!r}, which does not exist")
        return chosen
    for name in ("c++", "g++", "clang++"):
        if shutil.which(name):
            return [name]
    raise BuildError(
        "Ferrule compiles its PyTorch adapter on first use, but found no C++ compiler. Install one "
        "(`apt install g++` or `dnf install gcc-c++`), or name one in CXX."
    )


def cache_folder() -> Path:
    if chosen := os.environ.get("FERRULE_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "ferrule"


def include_flags(torch: Torch) -> list[str]:
    headers = torch.folder / "include"
    system = (headers, headers / "torch/csrc/api/include")
    return [f"-I{_SOURCES}", f"-I{_PACKAGE / 'include'}", *(f"-isystem{path}" for path in system)]


def _files_of(unit: str, sources: Path = _SOURCES) -> list[Path]:
    owners: dict[Path, str] = {}
    for name, (patterns, _) in _UNITS.items():
        for pattern in patterns:
            for file in sorted(sources.glob(f"{pattern}.cpp")):
                owners.setdefault(file, name)
    return [file for file, owner in owners.items() if owner == unit]


def write_units(torch: Torch, names: list[str], work: Path, sources: Path = _SOURCES) -> list[Path]:
    """Writes into `work` one source file for each unit, and the table that they include."""
    description = torch.folder.parent / "torchgen/packaged/ATen/native/native_functions.yaml"
    _run([sys.executable, str(_OP_FACTS), str(description), str(work / "op_facts.inc")], torch)
    units = [work / f"{name}.cpp" for name in names]
    for unit in units:
        files = _files_of(unit.stem, sources)
        unit.write_text("".join(f'#include "{file.relative_to(sources)}"\n' for file in files))
    return units


def _digest(seed: str, files: list[Path]) -> str:
    digest = hashlib.sha256(seed.encode())
    for file in sorted(files):
        digest.update(file.name.encode() + b"\0" + file.read_bytes())
    return digest.hexdigest()[:16]


def _run(command: list[str], torch: Torch) -> None:
    # A compiler driven by a Python wrapper must not start Ferrule in turn.
    environment = {**os.environ, "FERRULE_INHERIT": "0"}
    done = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        env=environment,
    )
    if done.returncode:
        lines = (done.stdout + done.stderr).splitlines()
        errors = [line for line in lines if "error" in line.lower()] or lines
        raise BuildError(
            f"{command[0]} could not compile Ferrule's adapter for PyTorch {torch.version} (it "
            f"needs C++20; exit status {done.returncode}):\n" + "\n".join(errors[:20])
        )


@contextmanager
def workshop(subject: str, library: Path) -> Iterator[Path]:
    """A folder to compile in, beside `library`. Says what is being done, and how it ended."""
    print(f"ferrule: compiling {subject} ...", end="", file=sys.stderr, flush=True)
    started = time.monotonic()
    outcome = "failed"
    try:
        with tempfile.TemporaryDirectory(dir=library.parent, prefix="building-") as name:
            yield Path(name)
        outcome = f"done in {time.monotonic() - started:.0f} s"
    finally:
        print("", outcome, file=sys.stderr)


def library_flags(torch: Torch) -> list[str]:
    """No search path is recorded: the libraries are loaded before an adapter is."""
    return [f"-L{torch.folder / 'lib'}", f"-L{_PACKAGE / 'lib'}"]


def _compile(torch: Torch, units: dict[str, Path], library: Path) -> None:
    compiler = find_compiler()
    missing = {name: target for name, target in units.items() if not target.exists()}
    subject = f"the adapter for PyTorch {torch.version}, once (under a minute)"
    with workshop(subject, library) as work:
        sources = write_units(torch, list(missing), work)

        def compile_unit(unit: Path) -> None:
            output = unit.with_suffix(".o")
            tuning = [_UNITS[unit.stem].optimisation, _COLLECT_LATE, "-pipe"]
            flags = [*_FLAGS, *tuning, f"-I{work}", *include_flags(torch)]
            _run([*compiler, *flags, "-c", str(unit), "-o", str(output)], torch)
            output.replace(missing[unit.stem])
            print(".", end="", file=sys.stderr, flush=True)

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(compile_unit, sources))
        libraries = [*library_flags(torch), "-ltorch_cpu", "-lc10", "-lferrule"]
        output = work / library.name
        objects = map(str, units.values())
        _run([*compiler, "-shared", *objects, *libraries, "-o", str(output)], torch)
        output.replace(library)


def cache_folder_for(torch: Torch) -> Path:
    identity = _digest(platform.machine(), [torch.folder / "version.py"])
    return cache_folder() / f"torch-{torch.version}-{identity}"


def public_headers() -> list[Path]:
    return list((_PACKAGE / "include/ferrule").glob("*.h"))


def once(library: Path, make: Callable[[], None]) -> Path:
    """Of several processes that need a library, one makes it and the rest wait."""
    if library.exists():
        return library
    try:
        library.parent.mkdir(parents=True, exist_ok=True)
        with open(library.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not library.exists():
                make()
    except OSError as error:
        raise BuildError(
            f"cannot build Ferrule's adapter in {library.parent}: {error}. FERRULE_CACHE_DIR names "
            "another place."
        ) from error
    return library


def ensure_built() -> Path:
    """The adapter's library."""
    torch = find_torch()
    folder = cache_folder_for(torch)
    shared = [*_SOURCES.rglob("*.h"), *public_headers()]
    common = _digest("", [*shared, Path(__file__), _OP_FACTS])
    # The host driver runs PyTorch's own kernels, and needs no translations to the op layer.
    units = {
        name: folder / f"{name}-{_digest(common, _files_of(name))}.o"
        for name in _UNITS
        if name != "translated" or options.driver_name() != "host"
    }
    library = folder / f"adapter-{_digest(' '.join(unit.name for unit in units.values()), [])}.so"
    return once(library, lambda: _compile(torch, units, library))
