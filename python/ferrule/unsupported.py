"""Refusing what CUDA can do and Ferrule cannot."""

from ferrule import _core


def unsupported(message: str) -> NotImplementedError:
    """The error to raise. The plugin for pytest skips a test that ends with it, which it must not
    do for an error that CUDA gives too."""
    _core.note_refusal(message.encode(errors="replace").decode())
    return NotImplementedError(message)
