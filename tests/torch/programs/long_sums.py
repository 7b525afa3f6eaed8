"""Every op that sums, on thousands of terms in half precision, against float64 on the same inputs.

A case is a function and the shapes of its inputs, whose elements lie between 0.5 and 1.5. A sum of
those that is kept in half precision stops growing, so it is far off. Factors that are powers of two
make sums overflow float16 where their means do not. Inputs are detached where the gradient's
formula starts from a rounded result, as it does on CUDA.
"""

import functools
import itertools
import warnings

import torch
from torch.nn import functional as nn
from torch.utils._pytree import tree_leaves

from ranks import run_checks

aten = torch.ops.aten
N = 4096
# In units of the dtype's epsilon, times the largest element. One rounding takes up to 0.5.
TOLERANCE = 2


def zeros(like, *shape):
    return torch.zeros(shape or N, dtype=torch.long, device=like.device)


def alternating(like, count=N):
    return torch.arange(count, device=like.device) % 2


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def near_one(x):
    """Factors whose product stays near 1, with gradients that reach `x`."""
    steps = torch.tensor([1 + 2**-7, 1 - 2**-7, 1 + 2**-6, 1 - 2**-6], device=x.device).to(x.dtype)
    choice = torch.arange(len(x), device=x.device) * 7 // 3 % 4
    return x - x.detach() + steps[choice].view(-1, *[1] * (x.dim() - 1))


def along_each_dim(name, function):
    yield f"{name} of rows", lambda x: function(x, 1), (3, N)
    yield f"{name} of columns", lambda x: function(x, 0), (N, 3)
    yield f"{name} of many columns", lambda x: function(x, 0), (N // 2, 33)


def in_each_format(name, function, shape, *others):
    yield name, function, shape, *others
    if len(shape) > 3:
        yield f"{name}, channels last", lambda x, *a: function(channels_last(x), *a), shape, *others


def compare(function, shapes, dtype):
    """The error of each result and of each input's gradient, in the units of `TOLERANCE`."""
    torch.manual_seed(0)
    inputs = [(torch.rand(shape) + 0.5).to(dtype) for shape in shapes]
    outcomes = []
    for device, own in (("cpu", torch.float64), ("cuda", dtype)):
        leaves = [each.to(device, own, copy=True).requires_grad_() for each in inputs]
        results = [each.to_dense() for each in tree_leaves(function(*leaves))]
        assert results[0].dtype == own, f"gives {results[0].dtype}"
        outputs = [each for each in results if each.requires_grad]
        cycles = [torch.arange(each.numel()).view(each.shape) % 5 / 4 + 0.5 for each in outputs]
        weights = [cycle.to(each) for cycle, each in zip(cycles, outputs, strict=True)]
        if outputs:
            results += torch.autograd.grad(outputs, leaves, weights, allow_unused=True)
        outcomes.append([a.detach().to_dense().cpu().double() for a in results if a is not None])
    limits = torch.finfo(dtype)
    return [
        float((got - want).abs().max() / want.abs().max().clamp(min=limits.tiny) / limits.eps)
        for want, got in zip(*outcomes, strict=True)
    ]


def held_to_float64(cases):
    @functools.wraps(cases)
    def check():
        failures = []
        for (name, function, *shapes), dtype in itertools.product(
            cases(), (torch.float16, torch.bfloat16)
        ):
            if "max bag" in name and dtype == torch.bfloat16:
                continue  # CUDA has no kernel for its gradient.
            try:
                errors = compare(function, shapes, dtype)
                assert all(each <= TOLERANCE for each in errors), [round(a, 1) for a in errors]
            except (AssertionError, RuntimeError) as error:
                failures.append(f"{name} in {dtype}: {error}")
        assert not failures, "\n".join(failures)

    return check


@held_to_float64
def check_reductions():
    for name, function in {
        "sum": torch.sum,
        "nansum": torch.nansum,
        "mean": lambda x, dim: (x * 64).mean(dim),
        "nanmean": torch.nanmean,
        "var_mean": lambda x, dim: torch.var_mean(x * 64, dim),
        "std": lambda x, dim: (x.detach() * 1024).std(dim),
        "norm": lambda x, dim: aten.norm(x * 64, 2, [dim]),
        "logsumexp": lambda x, dim: x.detach().logsumexp(dim),
        "logcumsumexp": lambda x, dim: x.detach().logcumsumexp(dim),
        "renorm": lambda x, dim: x.detach().renorm(2, 1 - dim, 1),
    }.items():
        yield from along_each_dim(name, function)
    for order in (0, 1, 2, 3):
        yield from along_each_dim(f"{order}-norm", lambda x, d, p=order: x.detach().norm(p, d))
        yield f"whole {order}-norm", lambda x, p=order: x.detach().norm(p), (N,)
        yield f"foreach {order}-norm", lambda x, p=order: torch._foreach_norm([x.detach()], p), (N,)
    yield "whole sum", torch.sum, (12 * N,)
    yield "strided sum", lambda x: x[::2, ::2, ::2].sum((0, 2)), (N // 2, 4, 6)
    yield "sum over outer dims", lambda x: x.sum((0, 2)), (N, 3, 2)
    yield "mean over outer dims", lambda x: (x * 64).mean((0, 2)), (N, 3, 2)
    yield "norm over outer dims", lambda x: x.detach().norm(2, (0, 2)), (N, 3, 2)
    yield "whole mean", lambda x: (x * 64).mean(), (N,)
    yield "whole var", lambda x: (x * 64).var(), (N,)
    yield "trace", lambda x: x.expand(N, N).trace().detach(), (1, N)
    yield "expand", lambda x: x.expand(N, 3) * 1, (1, 3)
    yield "repeat", lambda x: x.repeat(N, 2), (1, 3)
    yield "prod", lambda x: near_one(x).prod(), (N,)
    yield "prod of columns", lambda x: near_one(x).prod(0), (N, 3)
    yield "prod to a dtype", lambda x: near_one(x).float().prod(0, dtype=x.dtype), (N, 3)
    yield "cumprod", lambda x: near_one(x).cumprod(0).detach(), (N,)
    yield "cumsum", lambda x: x.cumsum(0), (N,)
    yield (
        "cummax",
        lambda x: (x - x.detach() + (torch.arange(N, device=x.device) == 0)).cummax(0)[0],
        (N,),
    )
    for reduction in ("sum", "mean"):
        yield (
            f"segment {reduction}",
            lambda x, r=reduction: torch.segment_reduce(x, r, lengths=zeros(x, 2) + N),
            (2 * N, 2),
        )


@held_to_float64
def check_softmax():
    yield from along_each_dim("softmax", lambda x, dim: x.softmax(dim) * 1024)
    yield from along_each_dim("log_softmax", lambda x, dim: x.detach().log_softmax(dim))
    yield from along_each_dim(
        "log_softmax's gradient",
        lambda x, dim: aten._log_softmax_backward_data(x.detach(), x.detach() * -8, dim, x.dtype),
    )
    yield from along_each_dim(
        "masked softmax",
        lambda x, dim: torch._masked_softmax(x, zeros(x, *x.shape).bool(), dim, 2) * 1024,
    )
    for query_count, key_count in ((2, N), (N, 2)):
        yield (
            f"attention of {query_count} to {key_count}",
            lambda q, k, v: nn.scaled_dot_product_attention(q.detach(), k.detach(), v),
            (1, 1, query_count, 8),
            *[(1, 1, key_count, 8)] * 2,
        )


@held_to_float64
def check_normalization():
    def ramp(x):
        """So that the weight's gradient does not cancel. Every sum here is exact."""
        steps = torch.arange(x.size(1), device=x.device).view(-1, *[1] * (x.dim() - 2)) % 4 * 4
        return x - x.detach() + (x.detach() * 4).floor() / 4 + steps

    def batch(x, weight, bias, is_training):
        mean, variance = x.new_zeros(4), x.new_ones(4)
        return nn.batch_norm(x, mean, variance, weight * 1, bias, is_training), mean, variance

    for shape in ((N, 8), (2, N)):
        row = shape[1:]
        yield (
            f"layer {shape}",
            lambda x, w, b: nn.layer_norm(ramp(x), w.shape, w, b),
            shape,
            row,
            row,
        )
        yield f"rms {shape}", lambda x, w: nn.rms_norm(x, w.shape, w), shape, row
    for shape in ((N, 4), (N, 4, 1, 2), (2, 4, 64, 64)):
        for name, function in {
            "group": lambda x, w, b: nn.group_norm(ramp(x), 1, w, b),
            "batch": functools.partial(batch, is_training=True),
            "batch in evaluation": functools.partial(batch, is_training=False),
        }.items():
            yield from in_each_format(f"{name} {shape}", function, shape, (4,), (4,))
    yield (
        "instance",
        lambda x, b: nn.instance_norm(x, weight=torch.ones_like(b), bias=b),
        (2, 4, N),
        (4,),
    )
    yield (
        "statistics",
        lambda x: [a.to(x.dtype) for a in torch.batch_norm_update_stats(x.detach(), None, None, 0)],
        (N, 4),
    )
    yield "weight norm", lambda v, g: torch._weight_norm(v, g, 0), (3, N), (3, 1)
    yield "weight norm of columns", lambda v, g: torch._weight_norm(v, g, 1), (N, 3), (1, 3)
    yield "prelu", lambda x, w: nn.prelu(-x, w), (N, 3), (3,)


@held_to_float64
def check_products():
    yield "linear", nn.linear, (N, 4), (4, 4), (4,)
    yield "mm", torch.mm, (3, N), (N, 3)
    yield "bmm", torch.bmm, (2, 3, N), (2, N, 3)
    yield (
        "addbmm",
        lambda c, a, b: c.addbmm(a.detach(), b.detach()),
        (2, 2),
        (512, 2, 2),
        (512, 2, 2),
    )
    yield "mv", torch.mv, (3, N), (N,)
    yield "dot", torch.dot, (N,), (N,)
    yield (
        "combination",
        lambda x, c: torch._compute_linear_combination(x.detach(), c.detach()),
        (N, 2),
        (2, N),
    )
    for rank, side in ((1, N), (2, 64), (3, 16)):
        image, one = (1, 2, *[side] * rank), (2, 2, *[1] * rank)
        for name in (f"conv{rank}d", f"conv_transpose{rank}d"):
            yield name, getattr(nn, name), image, one, (2,)
        yield f"wide conv{rank}d", getattr(nn, f"conv{rank}d"), image, image
    for op in (aten.thnn_conv2d, aten.slow_conv_dilated2d, aten.slow_conv_transpose2d):
        yield str(op), lambda x, w, f=op: f(x, w, [20, 20]), (1, 1, 40, 40), (1, 1, 20, 20)


@held_to_float64
def check_indexing():
    yield "embedding", lambda w: nn.embedding(alternating(w) * 3, w), (5, 8)
    yield "embedding with padding", lambda w: nn.embedding(alternating(w) * 3, w, 3), (5, 8)
    yield (
        "embedding by frequency",
        lambda w: nn.embedding(alternating(w), w, scale_grad_by_freq=True),
        (5, 8),
    )
    yield (
        "embedding with max_norm",
        lambda w: nn.embedding(zeros(w, 1), w.detach().clone(), max_norm=1),
        (2, N),
    )
    for mode, padding in itertools.product(("sum", "mean", "max"), (None, 1)):
        bag = functools.partial(nn.embedding_bag, mode=mode, padding_idx=padding)
        name = f"{mode} bag, padding {padding}"
        yield f"long {name}", lambda w, f=bag: f(alternating(w)[None] * 2, w), (5, 8)
        yield f"strided {name}", lambda w, f=bag: f(zeros(w)[None], w.t()), (8, 5)
        yield f"many of {name}", lambda w, f=bag: f(zeros(w)[:, None], w), (5, 8)
    yield "large mean bag", lambda w: nn.embedding_bag(zeros(w)[None], w * 64), (5, 8)
    for count, width in ((N, 8), (2, N)):
        yield (
            f"bag of {count} with weights",
            lambda w, s: nn.embedding_bag(zeros(w, *s.shape), w, mode="sum", per_sample_weights=s),
            (2, width),
            (1, count),
        )
    yield "subscript", lambda x: x[zeros(x)], (2, 8)
    yield "two subscripts", lambda x: x[zeros(x), alternating(x)], (2, 8)
    yield "take", lambda x: x.take(zeros(x)), (2, 8)
    yield "repeat_interleave", lambda x: x.repeat_interleave(zeros(x, 2) + N, 0), (2, 3)
    for shape, dim in (((2,), 0), ((2, 20), 0), ((3, 2), 1)):
        yield f"index_select {shape}", lambda x, d=dim: x.index_select(d, zeros(x)), shape
    yield "gather", lambda x: x.gather(0, zeros(x, N, 3)), (2, 3)
    yield "gather of rows", lambda x: x.gather(0, zeros(x, N, 1).expand(N, 20)), (2, 20)


@held_to_float64
def check_updates():
    def rows(x):
        return alternating(x)[:, None].expand(N, x.size(1))

    updates = {
        "index_add": lambda x, s: x.index_add_(0, alternating(x), s),
        "index_add, scaled": lambda x, s: x.index_add_(0, alternating(x).int(), s, alpha=0.5),
        "index_add of numbers": lambda x, s: x[:, 0].index_add_(0, alternating(x), s[:, 0]),
        "index_add of columns": lambda x, s: x.t().index_add_(1, alternating(x), s.t()),
        "index_put": lambda x, s: x.index_put_((alternating(x) - 1,), s, accumulate=True),
        "put": lambda x, s: x.put_(alternating(x), s[:, 0], accumulate=True),
        "scatter_add": lambda x, s: x.scatter_add_(0, rows(x).contiguous(), s),
        "scatter_add of rows": lambda x, s: x.scatter_add_(0, rows(x), s),
        "scatter": lambda x, s: x.scatter_(0, rows(x), s, reduce="add"),
        "scatter of a number": lambda x, _: x.scatter_(0, rows(x), 1, reduce="add"),
        "index_reduce mean": lambda x, s: x.index_reduce_(0, alternating(x), s * 64, "mean"),
        "index_reduce prod": lambda x, s: x.index_reduce_(0, zeros(x), near_one(s), "prod"),
        "scatter_reduce sum": lambda x, s: x.scatter_reduce_(0, rows(x), s, "sum"),
        "scatter_reduce prod": lambda x, s: x.scatter_reduce_(0, rows(x) * 0, near_one(s), "prod"),
        "scatter_reduce mean": lambda x, s: x.scatter_reduce_(
            0, rows(x), s * 64, "mean", include_self=False
        ),
    }
    for (name, update), count in itertools.product(updates.items(), (3, 16 * N)):
        yield (
            f"{name} in {count} rows",
            lambda x, s, f=update: f(x.detach().clone(), s.detach()),
            (count, 2),
            (N, 2),
        )
    yield "new index_add", lambda x, s: x.index_add(0, alternating(x), s), (3, 20), (N, 20)
    yield "new scatter_add", lambda x, s: x.scatter_add(0, rows(x), s), (3, 20), (N, 20)
    yield "new scatter mean", lambda x, s: x.scatter_reduce(0, rows(x), s, "mean"), (3, 20), (N, 20)


@held_to_float64
def check_windows():
    for rank, side in ((1, N), (2, 64), (3, 16)):
        large, small, half = (1, 2, *[side] * rank), (1, 2, *[2] * rank), side // 2
        average, adaptive, highest, adaptive_highest = (
            getattr(nn, f"{name}_pool{rank}d")
            for name in ("avg", "adaptive_avg", "max", "adaptive_max")
        )
        for name, function, shape in (
            ("average", lambda x, f=average, k=side: f(x * 64, k), large),
            ("overlapping average", lambda x, f=average, k=half: f(x[:, :1], k, 1), large),
            ("adaptive average", lambda x, f=adaptive: f(x * 64, 2), large),
            ("uneven average", lambda x, f=adaptive, k=side: f(x, k - 1), small),
            ("overlapping max", lambda x, f=highest, k=half: f(x[:, :1], k, 1), large),
            ("adaptive max", lambda x, f=adaptive_highest, k=side: f(x, k), small),
            ("replicate", lambda x, k=side, r=rank: nn.pad(x, [k, 0] * r, "replicate"), small),
            ("reflect", lambda x, r=rank: nn.pad(x, [2, 2] * r, "reflect"), (1, 2, *[3] * rank)),
        ):
            yield from in_each_format(f"{name} {rank}d", function, shape)
        modes = ("nearest", "nearest-exact", ("linear", "bilinear", "trilinear")[rank - 1])
        for mode in modes + ("bicubic",) * (rank == 2):
            resize = functools.partial(nn.interpolate, size=side, mode=mode)
            yield from in_each_format(f"{mode} {rank}d", resize, small)
        if rank > 1:
            fractional = getattr(nn, f"fractional_max_pool{rank}d")
            yield (
                f"fractional max {rank}d",
                lambda x, f=fractional, k=half, r=rank: f(
                    x, k, k, _random_samples=x.new_zeros(1, 1, r)
                ),
                (1, 1, *[side] * rank),
            )
            yield (
                f"grid_sample {rank}d",
                lambda x, g: nn.grid_sample(x, g.detach() - 1, align_corners=True),
                small,
                (1, *large[2:], rank),
            )
            yield (
                f"grid_sample {rank}d of many channels",
                lambda x, g: nn.grid_sample(x, g - 1, align_corners=True),
                (1, N, *small[2:]),
                (1, *small[2:], rank),
            )
    for mode, (size, shape) in itertools.product(("bilinear", "bicubic"), ((2, 64), (64, 2))):
        smooth = functools.partial(nn.interpolate, size=size, mode=mode, antialias=True)
        yield f"antialiased {mode} to {size}", smooth, (1, 2, shape, shape)
    yield "unfold", lambda x: nn.unfold(x, 20), (1, 1, 40, 40)
    yield "fold", lambda x: nn.fold(x, 39, 20), (1, 400, 400)
    yield "sliding view", lambda x: x.unfold(0, 512, 1) * 1, (1024,)
    yield "overlapping view", lambda x: x.as_strided((512, 512), (1, 1)) * 1, (1024,)


@held_to_float64
def check_losses():
    def nothing(x):
        return torch.zeros_like(x)

    losses = {
        nn.mse_loss: lambda x, gain: (x * gain**0.5, nothing(x)),
        nn.l1_loss: lambda x, gain: (x * gain, nothing(x)),
        nn.smooth_l1_loss: lambda x, gain: (x * gain, nothing(x)),
        nn.huber_loss: lambda x, gain: (x * gain, nothing(x)),
        nn.binary_cross_entropy: lambda x, _: (x / 2, nothing(x)),
        nn.binary_cross_entropy_with_logits: lambda x, _: (x, nothing(x)),
        nn.soft_margin_loss: lambda x, _: (x, nothing(x) - 1),
        nn.nll_loss: lambda x, gain: (x * gain, alternating(x)),
        functools.partial(nn.nll_loss, ignore_index=1): lambda x, gain: (
            x.view(2, 2, 32, 64) * gain,
            alternating(x).view(2, 32, 64),
        ),
        nn.cross_entropy: lambda x, _: (x, alternating(x), x[0].detach()),
        nn.multi_margin_loss: lambda x, _: (x, alternating(x)),
        nn.multilabel_margin_loss: lambda x, _: (x, zeros(x, N, 2) - alternating(x, 2)),
    }

    def evaluate(loss, reduction, x):
        # Unscaled, the gradient of a mean would be subnormal in float16.
        gain = 64 if reduction == "mean" else 1
        return loss(*losses[loss](x, gain), reduction=reduction) * gain

    for loss, reduction in itertools.product(losses, ("mean", "sum")):
        yield f"{reduction} {loss}", functools.partial(evaluate, loss, reduction), (N, 2)


@held_to_float64
def check_sparse():
    def piled(values):
        return torch.sparse_coo_tensor(alternating(values)[None], values.detach(), (3, 2))

    yield "coalesce", lambda v: piled(v).coalesce(), (N, 2)
    yield "to_dense", piled, (N, 2)
    yield "add to dense", lambda v, x: x.detach().clone().add_(piled(v)), (N, 2), (3, 2)
    yield "sparse embedding", lambda w: nn.embedding(zeros(w), w, sparse=True), (3, 2)
    for dim in (0, 1):
        shape = (N, 2) if dim == 0 else (2, N)
        yield f"COO sum {dim}", lambda x, d=dim: torch.sparse.sum(x.detach().to_sparse(), d), shape
        yield f"CSR sum {dim}", lambda x, d=dim: x.detach().to_sparse_csr().sum(d, True), shape
    yield "CSR mm", lambda a, b: a.detach().to_sparse_csr() @ b.detach(), (2, N), (N, 2)
    yield "CSR mv", lambda a, b: a.detach().to_sparse_csr() @ b.detach(), (2, N), (N,)
    yield "COO by COO", lambda a, b: a.detach().to_sparse() @ b.detach().to_sparse(), (2, N), (N, 2)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_checks(globals())
