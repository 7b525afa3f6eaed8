"""Ascend's fused optimizers. They keep gradients in place, so `zero_grad` only zeroes them."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import _names
from .utils.combine_tensors import is_combined_tensor_valid, npu_combine_tensors

_names.add_submodules(
    __name__,
    "npu_fused_optim_base npu_fused_sgd npu_fused_adam npu_fused_adamw npu_fused_adadelta "
    "npu_fused_rmsprop npu_fused_rmsprop_tf npu_fused_lamb npu_fused_adamp npu_fused_bert_adam",
)

Group = dict[str, Any]
Betas = tuple[float, float]


def _check(**ranges: tuple[float, float]) -> None:
    """Each value must be at least 0, and below its limit."""
    for name, (value, limit) in ranges.items():
        if not 0 <= value < limit:
            raise ValueError(f"Invalid {name.replace('_', ' ')}: {value}")


class NpuFusedOptimizerBase(torch.optim.Optimizer):
    def _trained(self, *groups: Group) -> list[Tensor]:
        groups = groups or self.param_groups
        return [each for group in groups for each in group["params"] if each.grad is not None]

    def zero_grad(self, set_to_none: bool = False) -> None:
        if set_to_none:
            raise ValueError("set_to_none is not supported in fused optimizers")
        super().zero_grad(set_to_none=False)

    def clip_grad_norm_fused_(self, max_norm: float, norm_type: float = 2) -> Tensor:
        return torch.nn.utils.clip_grad_norm_(self._trained(), max_norm, norm_type).float()

    def _combined(self, kind: str, tensors: list[Tensor]) -> list[Tensor | None]:
        """One flat tensor for those in float32, and one for the others."""
        known = getattr(self, f"_combined_{kind}", [None, None])
        setattr(self, f"_combined_{kind}", known)
        for place, is_narrow in enumerate((False, True)):
            own = [each for each in tensors if (each.dtype != torch.float) == is_narrow]
            if not is_combined_tensor_valid(known[place], own):
                known[place] = npu_combine_tensors(own)
        return list(known)

    def get_combined_params(self) -> list[Tensor | None]:
        return self._combined("params", self._trained())

    def get_combined_grads(self) -> list[Tensor | None]:
        return self._combined("grads", [each.grad for each in self._trained()])


class NpuFusedSGD(NpuFusedOptimizerBase, torch.optim.SGD):
    pass


class NpuFusedAdam(NpuFusedOptimizerBase, torch.optim.Adam):
    pass


class NpuFusedAdamW(NpuFusedOptimizerBase, torch.optim.AdamW):
    pass


class NpuFusedAdadelta(NpuFusedOptimizerBase, torch.optim.Adadelta):
    pass


class NpuFusedRMSprop(NpuFusedOptimizerBase, torch.optim.RMSprop):
    pass


class _OwnRule(NpuFusedOptimizerBase):
    """For those that PyTorch does not have."""

    def _prepare(self) -> None:
        """Runs once a step, before any update."""

    def _update(self, param: Tensor, state: dict[str, Any], group: Group) -> None:
        raise NotImplementedError

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        if any(each.grad.is_sparse for each in self._trained()):
            raise RuntimeError(f"{type(self).__name__} does not support sparse gradients")
        self._prepare()
        for group in self.param_groups:
            for param in self._trained(group):
                state = self.state[param]
                state["step"] = state.get("step", 0) + 1
                self._update(param, state, group)
        return loss


def _kept(state: dict[str, Any], name: str, like: Tensor, initial: float = 0) -> Tensor:
    if name not in state:
        state[name] = torch.full_like(like, initial)
    return state[name]


def _moments(state: dict[str, Any], grad: Tensor, betas: Betas) -> tuple[Tensor, Tensor]:
    """The running mean of the gradient, and the root of that of its square."""
    mean = _kept(state, "exp_avg", grad).lerp_(grad, 1 - betas[0])
    square = _kept(state, "exp_avg_sq", grad).mul_(betas[1])
    return mean, square.addcmul_(grad, grad, value=1 - betas[1]).sqrt()


def _norm(tensor: Tensor) -> Tensor:
    return torch.linalg.vector_norm(tensor.float())


class NpuFusedLamb(_OwnRule):
    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0,
        adam: bool = False,
        use_global_grad_norm: bool = False,
    ) -> None:
        _check(learning_rate=(lr, math.inf), epsilon_value=(eps, math.inf))
        _check(beta_parameter_at_index_0=(betas[0], 1), beta_parameter_at_index_1=(betas[1], 1))
        super().__init__(
            params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        )
        self.adam, self.use_global_grad_norm = adam, use_global_grad_norm

    def _prepare(self) -> None:
        self._divisor = 1
        if self.use_global_grad_norm and (trained := self._trained()):
            self._divisor = _norm(torch.stack([_norm(each.grad) for each in trained])).clamp(min=1)

    def _update(self, param: Tensor, state: dict[str, Any], group: Group) -> None:
        mean, spread = _moments(state, param.grad / self._divisor, group["betas"])
        change = (mean / (spread + group["eps"])).add_(param, alpha=group["weight_decay"])
        if not self.adam:
            size, length = _norm(param).clamp(max=10), _norm(change)
            change *= torch.where((size == 0) | (length == 0), 1, size / length)
        param.sub_(change, alpha=group["lr"])


class NpuFusedAdamP(_OwnRule):
    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        delta: float = 0.1,
        wd_ratio: float = 0.1,
        nesterov: bool = False,
    ) -> None:
        adam = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(
            params, adam | {"delta": delta, "wd_ratio": wd_ratio, "nesterov": nesterov}
        )

    @staticmethod
    def _project(param: Tensor, change: Tensor, group: Group) -> tuple[Tensor, float]:
        """Where the gradient is all but orthogonal to each row, or else to the whole, the change
        loses its part along that. Also returns how much of the decay applies."""
        for count in (len(param), 1) if param.dim() > 1 else ():
            rows, grads, changes = (x.reshape(count, -1) for x in (param, param.grad, change))
            units, others = (
                x / (x.norm(dim=1, keepdim=True) + group["eps"]) for x in (rows, grads)
            )
            if (units * others).sum(1).abs().max() < group["delta"] / math.sqrt(rows.shape[1]):
                along = units * (units * changes).sum(1, keepdim=True)
                return (changes - along).view(param.shape), group["wd_ratio"]
        return change, 1

    def _update(self, param: Tensor, state: dict[str, Any], group: Group) -> None:
        mean, spread = _moments(state, param.grad, group["betas"])
        first, second = (1 - beta ** state["step"] for beta in group["betas"])
        if group["nesterov"]:
            mean = mean.lerp(param.grad, 1 - group["betas"][0])
        change, ratio = self._project(param, mean / (spread / second**0.5 + group["eps"]), group)
        param.mul_(1 - group["lr"] * group["weight_decay"] * ratio)
        param.sub_(change, alpha=group["lr"] / first)


# The share of the learning rate after the warm-up, from the shares of the run done and warming.
_SCHEDULES: dict[str, Callable[[float, float], float]] = {
    "warmup_cosine": lambda done, warmup: (1 + math.cos(math.pi * done)) / 2,
    "warmup_constant": lambda done, warmup: 1,
    "warmup_linear": lambda done, warmup: max(1 - done, 0) / (1 - warmup),
    "warmup_poly": lambda done, warmup: math.sqrt(max(1 - done, 0)),
}


class NpuFusedBertAdam(_OwnRule):
    def __init__(
        self,
        params: Any,
        lr: float,
        warmup: float = -1,
        t_total: int = -1,
        schedule: str = "warmup_linear",
        b1: float = 0.9,
        b2: float = 0.999,
        e: float = 1e-6,
        weight_decay: float = 0.01,
        max_grad_norm: float = 1.0,
    ) -> None:
        _check(learning_rate=(lr, math.inf), warmup=(0 if warmup == -1 else warmup, 1))
        _check(b1_parameter=(b1, 1), b2_parameter=(b2, 1), epsilon_value=(e, math.inf))
        if schedule not in _SCHEDULES:
            raise ValueError(f"Invalid schedule parameter: {schedule}")
        pace = {"lr": lr, "warmup": warmup, "t_total": t_total, "schedule": schedule}
        rule = {"b1": b1, "b2": b2, "e": e, "weight_decay": weight_decay}
        super().__init__(params, {**pace, **rule, "max_grad_norm": max_grad_norm})

    def _prepare(self) -> None:
        """Gradients are clipped together if they share a group and a dtype."""
        for group in self.param_groups:
            trained = self._trained(group) if group["max_grad_norm"] > 0 else []
            for dtype in {each.dtype for each in trained}:
                alike = [each for each in trained if each.dtype == dtype]
                torch.nn.utils.clip_grad_norm_(alike, group["max_grad_norm"])

    def _update(self, param: Tensor, state: dict[str, Any], group: Group) -> None:
        mean, spread = _moments(state, param.grad, (group["b1"], group["b2"]))
        rate, warmup = group["lr"], group["warmup"]
        if group["t_total"] != -1:
            done = (state["step"] - 1) / group["t_total"]
            rate *= done / warmup if done < warmup else _SCHEDULES[group["schedule"]](done, warmup)
        change = (mean / (spread + group["e"])).add_(param, alpha=group["weight_decay"])
        param.sub_(change, alpha=rate)


class NpuFusedRMSpropTF(_OwnRule):
    """As TensorFlow's: the mean square starts at 1, and epsilon is under the root."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-2,
        alpha: float = 0.9,
        eps: float = 1e-10,
        weight_decay: float = 0,
        momentum: float = 0.0,
        centered: bool = False,
        decoupled_decay: bool = False,
        lr_in_momentum: bool = True,
    ) -> None:
        numbers = {"alpha": alpha, "weight_decay": weight_decay, "momentum": momentum}
        _check(learning_rate=(lr, math.inf), epsilon_value=(eps, math.inf))
        _check(**{f"{name}_value": (value, math.inf) for name, value in numbers.items()})
        switches = {"decoupled_decay": decoupled_decay, "lr_in_momentum": lr_in_momentum}
        super().__init__(
            params, {"lr": lr, "eps": eps, "centered": centered, **numbers, **switches}
        )

    def _update(self, param: Tensor, state: dict[str, Any], group: Group) -> None:
        grad, rate, weight = param.grad, group["lr"], 1 - group["alpha"]
        if group["decoupled_decay"]:
            param.mul_(1 - group["weight_decay"])
        else:
            grad = grad.add(param, alpha=group["weight_decay"])
        variance = _kept(state, "square_avg", param, 1).lerp_(grad.square(), weight)
        if group["centered"]:
            variance = variance - _kept(state, "grad_avg", param).lerp_(grad, weight).square()
        change = grad / (variance + group["eps"]).sqrt()
        if group["momentum"] > 0:
            inner, rate = (rate, 1) if group["lr_in_momentum"] else (1, rate)
            velocity = _kept(state, "momentum_buffer", param).mul_(group["momentum"])
            change = velocity.add_(change, alpha=inner)
        param.sub_(change, alpha=rate)
