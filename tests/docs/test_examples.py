"""Runs the code in the README and the manual, each block in a folder of its own.

A `python` block that begins `# NAME.py` is a file for its page's other blocks. A command must exit
with 0, unless its comment says `Exits with N`. A `console` block's output must appear too, but
for its numbers and spacing.
"""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

import drivers
from cuda_doubles import HAS_CUDA_BUILD
from support import ROOT, execute

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|console|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
FILE = re.compile(r"# (\w+\.py)\n")

# What the examples call the reader's own.
FILES = {
    "train.py": Path(__file__).with_name("train.py").read_text(),
    "train_npu.py": "import torch, torch_npu\nassert torch.ones(2).npu().sum().is_npu\n",
    "test_model.py": "import torch\ndef test_it(): assert torch.ones(2).cuda(1).sum() == 2\n",
}
CANNOT_RUN = {
    r"^(pip|apt) install": "it installs packages, as the Makefile has done",
    r"^make ": "it is the Makefile's own, which runs these tests",
    r"--driver cuda": "it needs an NVIDIA GPU; tests/cuda runs it over doubles",
    r"--driver mindspore": "it needs an environment of its own; `make test-mindspore` runs it",
    r"^ferrule calibrate": "it needs an NVIDIA GPU",
    r"\$HOME|build/c |pkg-config": "it installs into $HOME; tests/c tests an installation",
}
SLOW = r"ferrule fit|torchrun|--ranks|opencl train|--debug dump|paddle"
DRY = r"ferrule fit|--dry"


def _parse(language, text):
    """A block's commands, and the lines that it says they print."""
    if language == "python":
        return [] if FILE.match(text) else [f"python - <<'END'\n{text}END"], []
    lines = text.splitlines()
    if language == "sh":
        return lines, []
    return [x[2:] for x in lines if x[:2] == "$ "], [x for x in lines if x[:2] != "$ "]


def _examples(is_dry):
    for page in PAGES:
        text = page.read_text()
        for block in BLOCK.finditer(text):
            if bool(re.search(DRY, block[2])) != is_dry:
                continue
            name = f"{page.name}:{text[: block.start()].count(chr(10)) + 1}"
            commands, printed = _parse(*block.groups())
            for command in list(commands):
                if why := [why for words, why in CANNOT_RUN.items() if re.search(words, command)]:
                    commands.remove(command)
                    skip = pytest.mark.skip(reason=f"`{command}` is not run: {why[0]}")
                    yield pytest.param(page, [command], [], id=name, marks=skip)
            if commands:
                marks = [pytest.mark.slow] if re.search(SLOW, block[2]) else []
                yield pytest.param(page, commands, printed, id=name, marks=marks)


def _shape(text):
    return " ".join(re.sub(r"-?\d[\d.,]*( (\w?iB|B|[mµu]?s)\b)?", "N", text).split())


def _run(folder, page, commands, printed):
    named = {FILE.match(b)[1]: b for _, b in BLOCK.findall(page.read_text()) if FILE.match(b)}
    for name, text in (FILES | named).items():
        (folder / name).write_text(text)
    (folder / "examples").symlink_to(ROOT / "examples")
    if "mine.so" in " ".join(commands):
        shutil.copy(drivers.build("example"), folder / "mine.so")
    script = ""
    for command in commands:
        status = re.search(r"# Exits with (\d+)", command)
        script += f"{command}\ntest $? = {status[1] if status else 0} || exit\n"
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    done = execute("bash", "-c", script, cwd=folder, env={"PATH": path}, timeout=1800)
    output = done.stdout + done.stderr
    assert [line for line in printed if _shape(line) not in _shape(output)] == [], output


@pytest.mark.parametrize(("page", "commands", "printed"), list(_examples(is_dry=False)))
def test_example(tmp_path, page, commands, printed):
    _run(tmp_path, page, commands, printed)


@pytest.mark.skipif(not HAS_CUDA_BUILD, reason="a dry run needs PyTorch's CUDA build")
@pytest.mark.parametrize(("page", "commands", "printed"), list(_examples(is_dry=True)))
def test_example_of_a_dry_run(tmp_path, page, commands, printed):
    _run(tmp_path, page, commands, printed)
