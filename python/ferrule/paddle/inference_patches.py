"""Running predictors on the device.

A config that has chosen a plug-in cannot go back to the CPU, as `disable_gpu` would have it. So the
choice is kept beside the config, and applied to a copy when a predictor is made.
"""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from ferrule import patches


class _Choice(NamedTuple):
    kind: str = "cpu"
    device: int = 0
    pool_mebibytes: int = 100
    precision: tuple[Any, ...] = ()


_choices: weakref.WeakKeyDictionary[Any, _Choice] = weakref.WeakKeyDictionary()


def _choice_of(config: Any) -> _Choice:
    return _choices.get(config, _Choice())


def _enable_use_gpu(
    config: Any, memory_pool_init_size_mb: int, device_id: int = 0, precision_mode: Any = None
) -> None:
    precision = () if precision_mode is None else (precision_mode,)
    _choices[config] = _Choice("gpu", device_id, memory_pool_init_size_mb, precision)


def _disable_gpu(config: Any) -> None:
    if _choice_of(config).kind == "gpu":
        del _choices[config]


def _enable_xpu(config: Any, *tuning: Any, **named_tuning: Any) -> None:
    _choices[config] = _choice_of(config)._replace(kind="xpu")


def _set_xpu_device_id(config: Any, device_id: int = 0) -> None:
    _choices[config] = _choice_of(config)._replace(device=device_id)


_METHODS: dict[str, Callable[..., Any]] = {
    "enable_use_gpu": _enable_use_gpu,
    "disable_gpu": _disable_gpu,
    "use_gpu": lambda config: _choice_of(config).kind == "gpu",
    "gpu_device_id": lambda config: _choice_of(config).device,
    "memory_pool_init_size_mb": lambda config: _choice_of(config).pool_mebibytes,
    "enable_xpu": _enable_xpu,
    "set_xpu_device_id": _set_xpu_device_id,
    "use_xpu": lambda config: _choice_of(config).kind == "xpu",
    "xpu_device_id": lambda config: _choice_of(config).device,
}


@patches.register("api", when="paddle.base.core")
def predict_on_devices(patcher: patches.Patcher) -> None:
    from ferrule.paddle import places, plugin

    core = patcher.module
    config_class = core.AnalysisConfig

    def placed(config: Any) -> Any:
        choice = _choice_of(config)
        if choice.kind == "cpu":
            return config
        copy = config_class(config)
        copy.enable_custom_device(
            plugin.DEVICE_TYPE, places.checked_index(choice.device), *choice.precision
        )
        return copy

    def construct(original: Callable[..., None], config: Any, *args: Any) -> None:
        original(config, *args)
        if args and isinstance(args[0], config_class):
            _choices[config] = _choice_of(args[0])

    def create(original: Callable[..., Any], config: Any) -> Any:
        return original(placed(config))

    def construct_from(original: Callable[..., None], made: Any, config: Any, *args: Any) -> None:
        original(made, placed(config), *args)

    for name, method in _METHODS.items():
        patcher.replace(config_class, name, method)
    patcher.wrap(config_class, "__init__", construct)
    for name in "create_predictor", "create_paddle_predictor":
        patcher.wrap(core, name, create)
    for made_class in core.PaddleInferPredictor, core.PredictorPool:
        patcher.wrap(made_class, "__init__", construct_from)
