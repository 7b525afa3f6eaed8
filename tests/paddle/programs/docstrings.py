"""Runs each example in the docstrings of Paddle's device modules, and prints those that fail."""

import ast
import contextlib
import io
import json
import re
import warnings
from pathlib import Path

import paddle

FILES = "cuda/__init__.py", "device/__init__.py", "device/cuda/__init__.py"


def examples():
    for file in FILES:
        for node in ast.walk(ast.parse((Path(paddle.__file__).parent / file).read_text())):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                lines = re.findall(r"^ *(?:>>>|\.\.\.) (.*)", ast.get_docstring(node) or "", re.M)
                if lines:
                    yield f"{file.removesuffix('/__init__.py')}/{node.name}", "\n".join(lines)


warnings.simplefilter("ignore")
failures, count = {}, 0
for name, code in examples():
    count += 1
    paddle.set_device("gpu:0")
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            # Examples for plug-ins name one that Paddle tests itself with.
            exec(code.replace("custom_cpu", "gpu"), {"__name__": "__main__", "paddle": paddle})
    except Exception as error:
        failures[name] = f"{type(error).__name__}: {' '.join(str(error).split())[-160:]}"
print(
    json.dumps(
        {"count": count, "failures": failures},
    )
)
