"""The error for what only NVIDIA's own stack can do."""

from collections.abc import Callable
from typing import NoReturn

from ferrule.unsupported import unsupported

TRY_DRY = "To predict memory and time without computing, use `ferrule run --dry`."


def refusal(action: str, advice: str = "") -> Callable[..., NoReturn]:
    """A function that takes any arguments and raises. `action` follows "Ferrule cannot"."""

    def refuse(*args: object, **kwargs: object) -> NoReturn:
        message = f"Ferrule cannot {action}: that needs NVIDIA's hardware or binaries. {advice}"
        raise unsupported(message.rstrip())

    return refuse
