"""What the manual shows is a promise, so a change to it must be deliberate.

public_api.txt lists that and nothing else. Run this file as a script to write it anew, and read the
difference: a program that follows the last release's manual must keep working.
"""

import inspect
import re
import runpy
import subprocess
from pathlib import Path
from types import FunctionType

import ferrule
import ferrule.cuda
import ferrule.drivers
from ferrule import cli, options
from ferrule.testing.memory import Memory

LISTING = Path(__file__).with_name("public_api.txt")
PACKAGE = Path(ferrule._core.__file__).parent
HEADERS = sorted((PACKAGE / "include/ferrule").glob("*.h"))
ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES if page.name != "architecture.md")
CODE_WORDS = set(re.findall(r"[\w-]+", " ".join(re.findall(r"```.*?```|`.*?`", MANUAL, re.DOTALL))))


def reference_headers():
    """Those that the manual names, and those that they include."""
    names = re.findall(r"ferrule/(\w+\.h)\b", MANUAL)
    for name in names:
        text = (PACKAGE / "include/ferrule" / name).read_text()
        names += set(re.findall(r'#include "ferrule/(.*)"', text)) - set(names)
    return [header for header in HEADERS if header.name in names]


def is_shown(name):
    """By itself, or as a form of another name: "`seed` and its `_all` form"."""
    affixes = (word for word in CODE_WORDS if "_" in (word[0], word[-1]))
    stems = (
        name.removeprefix(each) if each[-1] == "_" else name.removesuffix(each) for each in affixes
    )
    return name in CODE_WORDS or not CODE_WORDS.isdisjoint(stems)


def c_surface(headers):
    for header in headers:
        text = re.sub(r"/\*.*?\*/|\\\n", "", header.read_text(), flags=re.DOTALL)
        for name, value in re.findall(r"^#define (FE_\w+) +(\S.*)", text, re.MULTILINE):
            if name != "FE_DRIVER_ABI_MINOR" and re.match(r"[\d(]", value):
                yield f"c #define {name} {value.strip()}"
        text = " ".join(re.sub(r"^#.*|FE_(BEGIN|END)_C|FE_NODISCARD", "", text, flags=re.M).split())
        # Members are numbered, so that appending is the only change that keeps every line.
        for kind, body, name in re.findall(r"typedef (struct|enum) \w+ \{(.*?)\} (\w+);", text):
            members = filter(None, map(str.strip, body.split(";" if kind == "struct" else ",")))
            yield from (f"c {name}[{i}] {member}" for i, member in enumerate(members))
        text = re.sub(r"typedef (struct|enum) \w+ \{.*?\} \w+;", "", text)
        yield from (f"c {line.strip()}" for line in text.split(";") if line.strip())


def describe(name, value):
    if inspect.isclass(value):
        yield f"python class {name}({value.__bases__[0].__name__})"
        yield from (f"python {name}.{field}" for field in getattr(value, "_fields", ()))
        for member, function in vars(value).items():
            is_public = not member.startswith("_") or member == "__init__"
            if is_public and isinstance(function, FunctionType | staticmethod | property):
                yield from describe(f"{name}.{member}", function)
    elif callable(value):
        parameters = inspect.signature(value).parameters.values()
        bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
        yield f"python {name}{bare}"
    else:
        yield f"python {name}"


def surface():
    """Each line that could be listed, and whether the manual shows it."""
    lines = dict.fromkeys(c_surface(HEADERS), False)
    lines |= dict.fromkeys(c_surface(reference_headers()), True)
    for module in (ferrule, ferrule.cuda, ferrule.drivers, ferrule.patches):
        for name in module.__all__:
            for line in describe(f"{module.__name__}.{name}", getattr(module, name)):
                # The manual leaves these modules' classes to PyTorch's, and to docstrings.
                is_whole = module in (ferrule.cuda, ferrule.drivers)
                last = re.search(r"(\w+)(\(|$)", line)[1]
                lines[line] = is_shown(name) and (is_whole or is_shown(last))
    flags = {"--" + option.name.replace("_", "-"): option for option in options.OPTIONS}
    for flag, option in flags.items():
        lines[f"option {option.name} {option.variable}"] = is_shown(flag)
    for command, parser in cli.build_parser()._subparsers._group_actions[0].choices.items():
        taken = [flag for action in parser._actions for flag in action.option_strings]
        # Several commands take every option, but only `run` has a use for them all.
        passed_on = flags if command != "run" and set(flags) <= set(taken) else ()
        for flag in taken:
            is_own = flag not in {*passed_on, "-h", "--help"}
            example = re.search(rf"ferrule {command} [^`\n]*(?<![\w-]){flag}\b", MANUAL)
            lines[f"command {command} {flag}"] = bool(example) or (is_own and is_shown(flag))
    plugin = runpy.run_path(str(ROOT / "python/pytest_ferrule.py"))
    for name in ("", "-leaks", *(f"-{each}" for each in plugin["_OPTIONS"])):
        lines[f"pytest --ferrule{name}"] = is_shown(f"--ferrule{name}")
    for name, method in vars(Memory).items():
        if not name.startswith("_"):
            lines[next(describe(f"ferrule_memory.{name}", method))] = is_shown(name)
    return lines


def shown():
    return [line for line, is_in_manual in surface().items() if is_in_manual]


def test_everything_listed_exists_with_that_signature():
    assert set(LISTING.read_text().splitlines()) - set(surface()) == set()


def test_everything_listed_is_in_the_manual():
    assert set(LISTING.read_text().splitlines()) & set(surface()) - set(shown()) == set()


def test_everything_in_the_manual_is_listed():
    assert set(shown()) - set(LISTING.read_text().splitlines()) == set()


def test_the_library_exports_what_the_headers_declare():
    library = PACKAGE / "lib/libferrule.so"
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    declared = set(re.findall(r"^c FE_API .*?(\w+)\(", "\n".join(c_surface(HEADERS)), re.MULTILINE))
    of_drivers = {"fe_driver_entry", "fe_driver_entry_for_script"}
    assert set(re.findall(r" [A-Z] (\w+)", symbols)) == declared - of_drivers


if __name__ == "__main__":
    LISTING.write_text("".join(f"{line}\n" for line in shown()))
