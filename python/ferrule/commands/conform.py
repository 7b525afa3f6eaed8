"""Check a driver against the conformance suite."""

import argparse
import ctypes
import os
import signal
from pathlib import Path

from ferrule import _core


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # The native program reads every word, --help too, so no word may look like a flag here.
    parser.prefix_chars = "\0"
    parser.add_argument("words", nargs=argparse.REMAINDER)


def execute(arguments: argparse.Namespace) -> int:
    # Within this process, so that the workers that it forks can run a driver that is in Python.
    suite = Path(_core.__file__).parent / "lib" / "libferrule_conform.so"
    try:
        main = ctypes.CDLL(str(suite)).main
    except OSError as error:
        raise ValueError(f"cannot load the conformance suite: {error}") from None
    # Python ignores the first, and would put off the second until the suite had ended.
    for number in (signal.SIGPIPE, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    words = [os.fsencode(word) for word in ("ferrule conform", *arguments.words)]
    buffers = [ctypes.create_string_buffer(word) for word in words]
    pointers = (ctypes.c_void_p * (len(words) + 1))(*map(ctypes.addressof, buffers))
    return int(main(len(words), pointers))
