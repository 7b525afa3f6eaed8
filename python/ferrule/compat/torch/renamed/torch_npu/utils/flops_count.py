"""Counting the arithmetic of products, convolutions and attention."""

from typing import Any


class FlopsCounter:
    def __init__(self) -> None:
        self._mode: Any = None
        self._paused_at: int | None = None
        self._skipped = 0

    def _total(self) -> int:
        return int(self._mode.get_total_flops()) if self._mode else 0

    def start(self) -> None:
        from torch.utils.flop_counter import FlopCounterMode

        if self._mode is None:
            self._mode = FlopCounterMode(display=False).__enter__()

    def stop(self) -> None:
        """The counts go back to zero."""
        if self._mode is not None:
            self._mode.__exit__(None, None, None)
        self._mode, self._paused_at, self._skipped = None, None, 0

    def pause(self) -> None:
        if self._paused_at is None:
            self._paused_at = self._total()

    def resume(self) -> None:
        if self._paused_at is not None:
            self._skipped += self._total() - self._paused_at
            self._paused_at = None

    def get_flops(self) -> list[int]:
        """Without the pauses, and with them."""
        recorded = self._total() if self._paused_at is None else self._paused_at
        return [recorded - self._skipped, self._total()]
