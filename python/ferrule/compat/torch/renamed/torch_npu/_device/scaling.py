"""Ascend's scalers of gradients."""

from typing import Any

import torch

from . import utils


class GradScaler(torch.amp.GradScaler):
    """Without `dynamic`, the scale stays as it is and no step is skipped."""

    get_npu_overflow_flag = staticmethod(utils.get_npu_overflow_flag)
    clear_npu_overflow_flag = staticmethod(utils.clear_npu_overflow_flag)

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        dynamic: bool = True,
        enabled: bool = True,
    ) -> None:
        if enabled and not backoff_factor < 1 < growth_factor:
            raise ValueError("The growth factor must be > 1.0, and the backoff factor < 1.0.")
        super().__init__("npu", init_scale, growth_factor, backoff_factor, growth_interval, enabled)
        self._dynamic = dynamic

    def _unscale_grads_(self, *args: Any, **kwargs: Any) -> Any:
        overflows = super()._unscale_grads_(*args, **kwargs)
        if not self._dynamic:
            for each in overflows.values():
                each.zero_()
        return overflows

    def update(self, new_scale: Any = None) -> None:
        is_held = self._enabled and not self._dynamic and new_scale is None
        super().update(self._scale if is_held else new_scale)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "dynamic": self._dynamic} if self._enabled else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._dynamic = state_dict.get("dynamic", self._dynamic)


def __getattr__(name: str) -> Any:
    """FSDP is slow to import."""
    if name not in ("ShardedGradScaler", "_ShardedGradScaler"):
        raise AttributeError(f"torch.npu.amp has no attribute {name!r}")
    from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

    return ShardedGradScaler
