"""The `ferrule` command. Each module of `ferrule.commands` is one subcommand."""

import argparse
import importlib
import pkgutil
import sys
from collections.abc import Sequence
from typing import Any

import ferrule
from ferrule import commands

_STYLE: dict[str, Any] = {
    "allow_abbrev": False,
    "formatter_class": argparse.RawDescriptionHelpFormatter,
}
_OVERVIEW = f"""{str(ferrule.__doc__).splitlines()[0]}

predict a job:
  fit        Say which cards a job fits, its step's time, and its largest batch
  calibrate  Measure this machine's GPU, and write a profile of it

test without a GPU:
  run        Run a script, a module or any command with Ferrule in CUDA's place
  doctor     Check what works here, and say how to mend what does not

save memory:
  replay     Say whether a recorded job fits a card, under each allocator
  smi        List devices, their memory, and your processes that use them

use another device, or write a driver:
  routes     Show how a driver does each op
  conform    Check a driver against the conformance suite
  diff       Compare two dumps, and name the first op whose output departs

examples:
  ferrule fit --gpu l4,a100-80gb,h100 train.py
  ferrule run --gpu t4 pytest
  ferrule run --help"""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("ferrule", "ferrule COMMAND [options]", _OVERVIEW, **_STYLE)
    parser.add_argument("--version", action="version", version=f"ferrule {ferrule.__version__}")
    subparsers = parser.add_subparsers(prog="ferrule", help=argparse.SUPPRESS)
    for found in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{found.name}")
        subparser = subparsers.add_parser(found.name, description=module.__doc__, **_STYLE)
        module.add_arguments(subparser)
        subparser.set_defaults(execute=module.execute, parser=subparser)
    return parser


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = build_parser()
    names = [found.name for found in pkgutil.iter_modules(commands.__path__)]
    if not words:
        parser.exit(2, parser.format_help())
    if words[0] not in (known := [*names, *parser._option_string_actions]):
        parser.error(commands.unknown("command", words[0], known, "ferrule --help"))
    arguments, rest = parser.parse_known_args(words)
    if rest:
        kind = "option" if rest[0].startswith("-") else "place for"
        flags, listing = arguments.parser._option_string_actions, f"ferrule {words[0]} --help"
        arguments.parser.error(commands.unknown(kind, rest[0].split("=")[0], flags, listing))
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse(sys.argv[1:] if argv is None else argv)
    try:
        return int(arguments.execute(arguments))
    except (ferrule.Error, ValueError) as error:
        print(f"ferrule: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
