"""Liger's layers, whose Triton kernels we did not write, against plain PyTorch in float64."""

import pytest
import torch
from torch.nn import functional

ops = pytest.importorskip("liger_kernel.ops", reason="Liger is not installed")

TOLERANCES = {torch.float32: 1e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}
LABELS = [3, 299, -100, 0, 17, 150]


def rotate(q, k, cos, sin):
    def turned(x):
        first, second = x.chunk(2, -1)
        return x * cos.repeat(1, 1, 2) + torch.cat([-second, first], -1) * sin.repeat(1, 1, 2)

    return torch.cat([turned(q), turned(k)], 1)


def liger_rotate(q, k, cos, sin):
    return torch.cat(ops.LigerRopeFunction.apply(q, k, cos.repeat(1, 1, 2), sin.repeat(1, 1, 2)), 1)


def labels():
    return torch.tensor(LABELS, device="cuda")


# The shapes of the inputs, how many of them have gradients, Liger's function and PyTorch's.
LAYERS = {
    "rms_norm": (
        [(6, 100), (100,)],
        2,
        lambda x, w: ops.LigerRMSNormFunction.apply(x, w, 1e-6),
        lambda x, w: functional.rms_norm(x, (100,), w, 1e-6),
    ),
    "layer_norm": (
        [(6, 100), (100,), (100,)],
        3,
        lambda x, w, b: ops.LigerLayerNormFunction.apply(x, w, b, 1e-6),
        lambda x, w, b: functional.layer_norm(x, (100,), w, b, 1e-6),
    ),
    "swiglu": (
        [(6, 100), (6, 100)],
        2,
        lambda a, b: ops.LigerSiLUMulFunction.apply(a, b),
        lambda a, b: functional.silu(a) * b,
    ),
    "geglu": (
        [(6, 100), (6, 100)],
        2,
        lambda a, b: ops.LigerGELUMulFunction.apply(a, b),
        lambda a, b: functional.gelu(a, approximate="tanh") * b,
    ),
    "rope": ([(2, 6, 5, 24), (2, 3, 5, 24), (1, 5, 12), (1, 5, 12)], 2, liger_rotate, rotate),
    "fused_cross_entropy": (
        [(6, 8), (300, 8)],
        2,
        lambda x, w: ops.LigerFusedLinearCrossEntropyFunction.apply(x, w, labels())[0],
        lambda x, w: functional.cross_entropy(x @ w.T, labels()),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("name", LAYERS)
def test_forward_and_backward(name, dtype):
    shapes, trained, *functions = LAYERS[name]
    values = [torch.randn(shape, device="cuda").to(dtype) for shape in shapes]
    outcomes = []
    for function, kind in zip(functions, (dtype, torch.float64), strict=True):
        leaves = [x.to(kind, copy=True).requires_grad_(i < trained) for i, x in enumerate(values)]
        result = function(*(leaf.clone() for leaf in leaves))  # Liger works in place.
        outcome = result.detach().clone()
        torch.manual_seed(1)
        result.backward(torch.randn(result.shape, device="cuda").to(dtype).to(kind))
        outcomes.append([outcome, *(leaf.grad for leaf in leaves[:trained])])
    for got, wanted in zip(*outcomes, strict=True):
        assert (got.double() - wanted).norm() < TOLERANCES[dtype] * wanted.norm()
