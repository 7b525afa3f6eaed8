"""What `torch.backends` asks about NVIDIA's libraries, and the calls that need the real ones."""

import enum
import types
from collections.abc import Callable
from typing import Any

from torch._C import _BlasBackend, _LinalgBackend

from ferrule.torch import adapter
from ferrule.torch.refusals import refusal


def setting(getter: str, setter: str, default: Any) -> dict[str, Callable[..., Any]]:
    """Bindings for a value that only guides NVIDIA's libraries, and so is merely kept."""
    kept = [default]

    def assign(value: Any) -> None:
        if not isinstance(value, int):
            raise RuntimeError(
                f"{setter} expects {type(default).__name__}, but got {type(value).__name__}"
            )
        kept[0] = type(default)(value)

    return {getter: lambda: kept[0], setter: assign}


def _cudnn_release() -> tuple[int, int, int]:
    version = adapter.fetch("cudnn_version")
    return version // 10000, version // 100 % 100, version % 100


_cudnn = types.ModuleType("torch._C._cudnn")
_cudnn.__dict__.update(
    is_cuda=True,
    RNNMode=enum.IntEnum("RNNMode", ["rnn_relu", "rnn_tanh", "lstm", "gru"], start=0),
    getCompileVersion=_cudnn_release,
    getRuntimeVersion=_cudnn_release,
    getVersionInt=lambda: adapter.fetch("cudnn_version"),
)


def _preference(library: str, default: Any) -> dict[str, Callable[..., Any]]:
    """ATen would turn down a library that it cannot find."""
    kept = {"choice": default}

    def assign(choice: Any) -> None:
        kept["choice"] = default if choice.name == "Default" else choice

    name = f"{library}_preferred_backend"
    return {f"_get_{name}": lambda: kept["choice"], f"_set_{name}": assign}


def _workspace(library: str) -> dict[str, Callable[..., Any]]:
    is_lt = library == "CublasLt"

    def assign(size: int) -> None:
        if not isinstance(size, int) or size < 0:
            raise RuntimeError(
                f"{library.lower()} workspace size must be a non-negative integer, but got {size!r}"
            )
        adapter.call("size_blas_workspace", is_lt, size)

    name = f"{library}WorkspaceSize"
    return {
        f"_cuda_get{name}": lambda: adapter.fetch("blas_workspace_bytes", is_lt),
        f"_cuda_set{name}": assign,
        f"_cuda_reset{name}": lambda: adapter.call("size_blas_workspace", is_lt, -1),
    }


BINDINGS = {
    "_has_cudnn": True,
    "_cudnn": _cudnn,
    "_cudnn_clear_dropout_state": lambda: adapter.call("clear_dropout_states"),
    **setting("_cuda_get_cudnn_benchmark_limit", "_cuda_set_cudnn_benchmark_limit", 10),
    **setting(
        "_cuda_get_conv_benchmark_empty_cache", "_cudnn_set_conv_benchmark_empty_cache", True
    ),
    "_has_cusparselt": False,
    "_cusparselt": None,
    "_has_magma": False,
    **_preference("blas", _BlasBackend.Cublas),
    **_preference("linalg", _LinalgBackend.Default),
    **_workspace("Cublas"),
    **_workspace("CublasLt"),
    "_cuda_getCurrentBlasHandle": refusal("give a cuBLAS handle"),
    "_cuda_getCurrentSolverHandle": refusal("give a cuSOLVER handle"),
}
