"""Triton's kernels as Ferrule compiles them, beside Triton's interpreter and PyTorch's own ops.

Usage: ferrule run bench/triton_kernels.py
Times are of the CPU, on one thread, in float16: the interpreter is wrong in bfloat16.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

Call = Callable[[], object]


def workloads() -> dict[str, tuple[Call, Call]]:
    import torch
    from liger_kernel import ops
    from torch.nn import functional

    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    import triton_models as models

    torch.set_num_threads(1)
    x, y = torch.randn(2, 256, 1024, device="cuda").half()
    qkv = torch.randn(3, 4, 256, 64, device="cuda").half()
    weight, turns = y[0], qkv[0, :1]
    labels = torch.randint(0, 256, (256,), device="cuda")

    def rotate(heads: torch.Tensor) -> torch.Tensor:
        return heads * turns + torch.cat([-heads[..., 32:], heads[..., :32]], -1) * turns

    return {
        "addition": (lambda: models.add(x, y), lambda: x + y),
        "softmax": (lambda: models.softmax(x), lambda: x.softmax(1)),
        "matrix product": (lambda: models.matmul(x, y.T), lambda: x @ y.T),
        "dropout": (lambda: models.dropout(x, 0.5, 7), lambda: functional.dropout(x)),
        "layer norm": (
            lambda: models.layer_norm(x, weight),
            lambda: functional.layer_norm(x, (1024,), weight),
        ),
        "attention": (
            lambda: models.causal_attention(*qkv),
            lambda: functional.scaled_dot_product_attention(*qkv[:, None], is_causal=True),
        ),
        "Liger's RMSNorm": (
            lambda: ops.LigerRMSNormFunction.apply(x, weight, 1e-6),
            lambda: functional.rms_norm(x, (1024,), weight, 1e-6),
        ),
        "Liger's LayerNorm": (
            lambda: ops.LigerLayerNormFunction.apply(x, weight, weight, 1e-6),
            lambda: functional.layer_norm(x, (1024,), weight, weight, 1e-6),
        ),
        "Liger's SwiGLU": (
            lambda: ops.LigerSiLUMulFunction.apply(x, y),
            lambda: functional.silu(x) * y,
        ),
        "Liger's GeGLU": (
            lambda: ops.LigerGELUMulFunction.apply(x, y),
            lambda: functional.gelu(x, approximate="tanh") * y,
        ),
        "Liger's RoPE": (
            lambda: ops.LigerRopeFunction.apply(qkv[1:2], qkv[2:], turns, turns),
            lambda: (rotate(qkv[1:2]), rotate(qkv[2:])),
        ),
        "Liger's cross-entropy": (
            lambda: ops.LigerFusedLinearCrossEntropyFunction.apply(x, y, labels),
            lambda: functional.cross_entropy(x @ y.T, labels),
        ),
    }


def milliseconds(call: Call, turns: int) -> float:
    """The best turn, counting any compiler that it starts."""
    times = []
    for _ in range(turns):
        start = time.process_time() + sum(os.times()[2:4])
        call()
        times.append(time.process_time() + sum(os.times()[2:4]) - start)
    return min(times) * 1e3


def interpret() -> None:
    times: dict[str, float | None] = {}
    for name, (kernel, _) in workloads().items():
        try:
            times[name] = milliseconds(kernel, 2)
        except Exception:  # It has no libdevice, for one thing.
            times[name] = None
    print(json.dumps(times))


def compare() -> None:
    # Triton chooses its interpreter as it is imported.
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    output = subprocess.check_output([sys.executable, __file__], env=environment, text=True)
    interpreted = json.loads(output.splitlines()[-1])
    calls = workloads()
    print(f"{'ms':24}{'first call':>12}{'Ferrule':>10}{'interpreter':>13}{'PyTorch':>10}")
    with tempfile.TemporaryDirectory() as empty:
        os.environ["TRITON_CACHE_DIR"] = os.environ["FERRULE_CACHE_DIR"] = empty
        for name, (kernel, plain) in calls.items():
            first, later = milliseconds(kernel, 1), milliseconds(kernel, 20)
            slow = "fails" if interpreted[name] is None else f"{interpreted[name]:.0f}"
            print(f"{name:24}{first:12.0f}{later:10.2f}{slow:>13}{milliseconds(plain, 20):10.2f}")


if __name__ == "__main__":
    interpret() if os.environ.get("TRITON_INTERPRET") else compare()
