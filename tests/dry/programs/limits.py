"""Prints what comes of calls at the limits of CUDA's kernels: an error, or their allocations."""

import json
import warnings

import observing
import torch
from torch.nn import functional as nn
from torch.nn.attention import SDPBackend, sdpa_kernel

GRID = 65535


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, device="cuda", dtype=dtype)


def vast(*shape):
    """Both refuse it before they compute, but CUDA may allocate first."""
    return ones(dtype=torch.half).expand(shape)


def last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def backward(function, x):
    y = function(x.requires_grad_())
    y.backward(torch.ones_like(y))


def attend(backend, batch, heads, dropout=0.0):
    x = ones(batch, heads, 2, 8, dtype=torch.half)
    with sdpa_kernel(backend):
        nn.scaled_dot_product_attention(x, x, x, dropout_p=dropout)


def shrink(x, mode, size=1):
    return nn.interpolate(x, size, mode=mode, antialias=True)


# For each, the largest size that some release takes, and a call of that size.
EDGES = [
    (GRID, lambda n: nn.fractional_max_pool2d(ones(n, 1, 2, 2), 1, 1)),
    (GRID, lambda n: nn.fractional_max_pool3d(ones(1, n, 2, 2, 2), 1, 1)),
    (8 * GRID, lambda n: nn.avg_pool3d(ones(1, 1, 1, n, 1), 1)),
    (16 * GRID, lambda n: nn.max_pool3d(ones(1, 1, n, 1), (1, 2, 1), ceil_mode=True)),
    (4 * GRID, lambda n: nn.max_pool3d(last(ones(1, 2, 1, n, 2)), 1)),
    (8 * GRID, lambda n: nn.max_unpool3d(x := ones(1, 1, 1, n, 1), x.long(), 1)),
    (GRID, lambda n: backward(lambda x: nn.group_norm(x, n), ones(2, n, 2))),
    (GRID, lambda n: backward(lambda x: nn.pad(x, (1, 1), "reflect"), ones(n, 1, 2))),
    (6140, lambda n: backward(lambda x: nn.adaptive_avg_pool2d(x, 2), last(ones(1, 4, 2, n)))),
    (184, lambda n: shrink(ones(1, 1, n, 1), "bilinear")),
    (190, lambda n: shrink(ones(1, 1, 1, n).half(), "bicubic")),
    (
        190,
        lambda n: torch.ops.aten._upsample_bilinear2d_aa_backward(
            ones(1, 1, 1, 1), (1, 1), (1, 1, 2, n), False
        ),
    ),
    (GRID, lambda n: attend(SDPBackend.FLASH_ATTENTION, n, 1)),
]

CALLS = [
    lambda: attend(SDPBackend.EFFICIENT_ATTENTION, 1, GRID + 1),
    lambda: nn.interpolate(ones(1, 1, 1, 1), (GRID + 1, 512)),
    lambda: nn.interpolate(ones(2, 2, 1).half(), 2**29),
    lambda: nn.avg_pool2d(vast(2**11, 1, 2**10, 2**10), 1),
    lambda: nn.pad(vast(2**11, 1, 2**10, 2**10), (1, 1, 0, 0), "reflect"),
    lambda: nn.pad(vast(2**11, 1, 2**10, 2**10), (1, 1, 0, 0), "replicate"),
    lambda: vast(2**31).unique(),
    lambda: torch.where(ones(2).bool(), ones(2).half(), -1e9),
    lambda: torch.full((), 1e5, dtype=torch.half, device="cuda"),
    lambda: nn.threshold(ones(2).half(), 1e5, 0),
    lambda: ones(2).half().index_add(0, ones(2).long(), ones(2).half(), alpha=1e5),
    lambda: ones(2).half().clamp(-1e9, 1e9),
    lambda: ones(2).half().add(ones(2).half(), alpha=1e39),
    lambda: torch.addcmul(torch.tensor(1.0), ones(2), ones(2)),
    lambda: ones(2).addcmul_(torch.tensor(1.0), ones(2)),
    lambda: ones(2).addcmul_(ones(2), torch.tensor(1.0)),
    lambda: ones(2).lerp_(torch.tensor(1.0), 0.5),
    lambda: ones(2).lerp(ones(2), torch.tensor(0.5)),
    lambda: ones(2).masked_fill(torch.tensor(True), 0),
    lambda: ones(2).to(torch.uint16) * 2,
    lambda: ones(2).to(torch.uint16) * 2.5,
    lambda: ones(2).to(torch.float8_e4m3fn).mul_(2),
    lambda: ones(2).to(torch.uint32) & 1,
    lambda: ones(2).to(torch.uint16)[ones(1).long()],
    lambda: ones(2).to(torch.float8_e5m2).roll(1),
    lambda: ones(2).to(torch.float8_e5m2).gather(0, ones(2).long()),
    lambda: ones(2).to(torch.uint64).any(),
    lambda: torch._amp_foreach_non_finite_check_and_unscale_([ones(2).bfloat16()], ones(), ones()),
]

ALLOCATING = [
    lambda: ones(6, 8)[:, ::2].cpu(),
    lambda: ones(6, 8).t().cpu(),
    lambda: ones(6, 8)[:, :4].copy_(torch.ones(4)),
    lambda: torch.ones(6, 8).to("cuda", torch.half),
    lambda: torch.ones(6, 8).t().to("cuda", torch.half, non_blocking=True),
    lambda: ones(6, 8).to("cpu", torch.half, non_blocking=True),
    lambda: torch.where(ones(6).bool(), ones(6), ones(6).half()),
    lambda: torch.where(torch.tensor(True), torch.tensor(1.0), ones(6).half()),
    lambda: 2 ** ones(6),
    lambda: torch._foreach_norm([ones(70000).half(), ones(7).half()]),
    lambda: torch._foreach_max([ones(70000).long(), ones(7).long()]),
    lambda: torch._foreach_div([ones(6, 8).t(), ones(7)], [2, 3]),
]


def report(call, *arguments, shows_allocations=False):
    observing.forget_allocations()
    try:
        kept = call(*arguments)  # noqa: F841
        outcome = observing.allocations() if shows_allocations else "runs"
    except RuntimeError as error:
        outcome = type(error).__name__
    print(json.dumps([f"line {call.__code__.co_firstlineno} {arguments}", outcome]))


warnings.simplefilter("ignore")
for size, call in EDGES:
    report(call, size)
    report(call, size + 1)
for call in CALLS:
    report(call)
for call in ALLOCATING:
    report(call, shows_allocations=True)
