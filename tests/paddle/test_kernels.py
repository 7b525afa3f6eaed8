"""Each kernel against Paddle's CPU, gradients included."""

import contextlib
import math
import re

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import _C_ops
from paddle.base import core
from paddle.incubate import softmax_mask_fuse_upper_triangle

import ferrule
from ferrule import _core

RANDOM = np.random.default_rng(0)
# Relative to the largest element of the reference.
TOLERANCES = {"float64": 1e-6, "float32": 3e-5, "float16": 6e-3, "bfloat16": 5e-2}
CASES = {}
used_kernels = set()


def real(*shape):
    return RANDOM.standard_normal(shape)


def positive(*shape):
    return RANDOM.uniform(0.3, 2, shape)


def chances(*shape):
    values = positive(*shape)
    return values / values.sum(-1, keepdims=True)


def tied(*shape):
    return RANDOM.integers(-2, 3, shape).astype("float64")


def distinct(*shape):
    return (RANDOM.permutation(math.prod(shape)).reshape(shape) - 100) / 32


def whole(high, *shape, low=0, dtype="int64"):
    return RANDOM.integers(low, high, shape).astype(dtype)


def flags(*shape):
    return RANDOM.random(shape) < 0.5


def case(name, function, *inputs, reference=None, grads=True):
    """`reference` stands in where the CPU has no such kernel."""
    assert name not in CASES
    CASES[name] = function, reference or function, inputs, grads


def assigned(x, index, value):
    x = x * 1
    x[index] = value
    return x


for name in ["add", "subtract", "multiply", "divide", "maximum", "minimum", "pow"]:
    op = getattr(paddle, name)
    case(name, op, positive(3, 4), positive(3, 4))
    case(f"{name} broadcast", op, positive(2, 1, 4), positive(3, 1))
    case(f"{name} 0-d", op, positive(), positive(3))
    case(f"{name} empty", op, positive(0, 3), positive(1, 3))
for name in ["add", "subtract", "multiply", "floor_divide", "remainder", "maximum", "minimum"]:
    case(f"{name} integers", getattr(paddle, name), whole(9, 3, 4, low=-9), whole(5, 4, low=1))
for name in ["equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal"]:
    case(name, getattr(paddle, name), tied(3, 4), tied(4))
for name in ["and", "or", "xor"]:
    case(f"logical_{name}", getattr(paddle, f"logical_{name}"), flags(3, 4), flags(4))
    case(f"bitwise_{name}", getattr(paddle, f"bitwise_{name}"), whole(99, 3, 4), whole(99, 4))
for name in [
    "abs",
    "square",
    "exp",
    "expm1",
    "sin",
    "cos",
    "erf",
    "tanh",
    "floor",
    "ceil",
    "round",
]:
    case(name, getattr(paddle, name), real(3, 5) * 2)
for name in ["sqrt", "rsqrt", "reciprocal", "log", "log2", "log10", "log1p"]:
    case(name, getattr(paddle, name), positive(3, 5))
for name in [
    "relu",
    "relu6",
    "sigmoid",
    "log_sigmoid",
    "silu",
    "swish",
    "hardswish",
    "hardsigmoid",
    "hardtanh",
    "leaky_relu",
    "softplus",
    "elu",
    "gelu",
    "softmax",
    "log_softmax",
]:
    case(name, getattr(F, name), real(3, 7) * 3)
for name in ["isnan", "isinf", "isfinite"]:
    case(name, getattr(paddle, name), np.array([1, np.nan, np.inf, -np.inf]))
case("maximum ties", paddle.maximum, tied(4, 5), tied(4, 5))
case("minimum ties", paddle.minimum, tied(4, 5), tied(4, 5))
case("remainder", paddle.remainder, tied(3, 4) * 2.5, np.array(-2.0), grads=False)
case("logical_not", paddle.logical_not, flags(5))
case("bitwise_not", paddle.bitwise_not, whole(99, 5, dtype="int32"))
case("sign", paddle.sign, tied(9), grads=False)
case("round decimals", lambda x: paddle.round(x, 1), np.array([1.26, -0.53]))
case("gelu tanh", lambda x: F.gelu(x, approximate=True), real(3, 5))
case(
    "scale", lambda x: [x * 3, x + 2, paddle.scale(x, 2, 3), paddle.scale(x, 2, 3, False)], real(4)
)
case("scale integers", lambda x: [x * 3, x + 2, -x], whole(2**60, 4, low=2**59))
case("increment", lambda x: paddle.increment(x, 2), whole(9, 1))
case("powers", lambda x: [x**2, x**3, x**-0.5, x**0], positive(5))
case("lerp", paddle.lerp, real(3, 4), real(4), positive(3, 1), grads=False)
case("clip", lambda x: [x.clip(-1, 1), x.clip(min=0)], tied(4, 5))
case("clip integers", lambda x: [x.clip(2, 5), x.clip(max=4)], whole(9, 9, dtype="int32"))
case("where", paddle.where, flags(3, 4), real(3, 4), real(3, 4))
case("masked_fill", lambda x, m: x.masked_fill(m, -2.0), real(2, 3, 4), flags(3, 4))
case("swiglu", lambda a, b: [_C_ops.swiglu(a, b), _C_ops.swiglu(a, None)], real(3, 4), real(3, 4))
case("add_n", lambda *x: paddle.add_n(list(x)), real(3), real(3), real(3))
case("shared input", lambda x: x * x + x.sin() + x, real(3, 4))
case("in place", lambda x, y: (x * 1).add_(y).scale_(2).tanh_(), real(3, 4), real(4))
case("in place softmax", lambda x: F.softmax_(x * 1), real(3, 4))
case("in place comparison", lambda x, y: (x * 1).equal_(y), tied(3, 4), tied(4), grads=False)
case("in place cast", lambda x: (x * 1).cast_("int64"), tied(300), grads=False)
case("casts", lambda x: [x.cast(t) for t in ("int8", "int64", "bool", "float64")], tied(9))
case("fills", lambda x: [paddle.full_like(x, 2), (x * 1).fill_(3)], real(2, 3), grads=False)
case("full", lambda: [paddle.full([2, 3], 1.5), paddle.ones([2], "bool"), paddle.full([1], 1 + 2j)])
case(
    "full from tensor", lambda v: _C_ops.full_with_tensor(v, [2, 3], v.dtype), real(1), grads=False
)
case("clone", lambda x: [x.clone(), x.unsqueeze(1).squeeze(1)], real(3, 4))
case("complex view", lambda: paddle.to_tensor([[1 + 2j, 3j], [4, 5]]).T.contiguous())
case("assign_value", lambda: paddle.assign(np.array([[1.5, 2], [3, 4]], "float32")))
case("arange", lambda: [paddle.arange(7), paddle.arange(5, 0, -2), paddle.arange(0, 1, 0.3)])
case(
    "arange of tensors",
    lambda *x: _C_ops.arange(*x, paddle.int64, x[0].place),
    np.array([1]),
    np.array([9]),
    np.array([3]),
)
case(
    "npu_identity",
    lambda x: _C_ops.npu_identity(x, -1),
    real(3),
    reference=paddle.clone,
    grads=False,
)

for name in ["sum", "mean", "max", "min", "amax", "amin"]:
    op = getattr(paddle, name)
    case(name, lambda x, op=op: [op(x), op(x, 1), op(x, [0, -1], keepdim=True)], tied(3, 4, 5))
    case(f"{name} 0-d", op, real())
case("sum of nothing", lambda x: x.sum(0), real(0, 3))
case("sum integers", lambda x, m: [x.sum(1), m.sum()], whole(9, 3, 4, dtype="int32"), flags(9))
case("prod", lambda x: [x.prod(), x.prod(1)], positive(2, 3), grads=False)
case("any and all", lambda x: [x.any(), x.any(1), x.all(0)], flags(3, 4))
case("mean_all", _C_ops.mean_all, real(3, 4))
case("squared_l2_norm", _C_ops.squared_l2_norm, real(3, 4), grads=False)
case(
    "clip_by_norm",
    lambda x: [_C_ops.clip_by_norm(x, limit) for limit in (1, 99)],
    real(9),
    reference=lambda x: [x / x.norm(), x],
    grads=False,
)
for p in 1, 2, 3, math.inf:
    case(f"norm {p}", lambda x, p=p: paddle.linalg.vector_norm(x, p, axis=1), distinct(3, 4))
case("normalize", F.normalize, real(3, 4))
case("argmax", lambda x: [x.argmax(), x.argmax(1), x.argmin(0, True, "int32")], distinct(3, 4, 5))
case("cumsum", lambda x: [x.cumsum(), x.cumsum(1)], real(3, 4, 2))
case("cumsum backwards", lambda x: _C_ops.cumsum(x, 1, False, True, True), real(3, 4))
case("topk", lambda x: [*x.topk(3), *x.topk(2, 0, largest=False)], distinct(4, 6))
case("sort", lambda x: [x.sort(0), x.argsort(-1, descending=True)], distinct(4, 6))

for a, b in [
    ((3, 4), (4, 5)),
    ((2, 3, 4), (4, 5)),
    ((3, 4), (2, 4, 5)),
    ((2, 1, 3, 4), (1, 3, 4, 2)),
    ((4,), (4,)),
    ((4,), (2, 4, 5)),
    ((2, 3, 4), (4,)),
    ((3, 0), (0, 2)),
]:
    case(f"matmul {a} {b}", paddle.matmul, real(*a), real(*b))
for flips in (False, True), (True, False), (True, True):
    for shape in (4, 4), (2, 4, 4):
        case(
            f"matmul {flips} {shape}",
            lambda a, b, flips=flips: paddle.matmul(a, b, *flips),
            real(2, 4, 4),
            real(*shape),
        )
case("bmm", paddle.bmm, real(2, 3, 4), real(2, 4, 5))
case("linear", F.linear, real(2, 3, 4), real(4, 5), real(5), reference=lambda x, w, b: x @ w + b)

case("softmax axis", lambda x: [F.softmax(x, 1), F.log_softmax(x, 0)], real(3, 4, 5))
case("layer_norm", lambda x, w, b: F.layer_norm(x, [4, 5], w, b), real(3, 4, 5), real(20), real(20))
case("layer_norm plain", lambda x: F.layer_norm(x, [5]), real(3, 4, 5))
case(
    "rms_norm",
    lambda x, w: F.rms_norm(x, [6], w, 1e-5)[0],
    real(2, 3, 6),
    real(6),
    reference=lambda x, w: x * paddle.rsqrt((x * x).mean(-1, keepdim=True) + 1e-5) * w,
)
for layout in "NCHW", "NHWC":
    case(
        f"group_norm {layout}",
        lambda x, w, b, layout=layout: F.group_norm(x, 2, 1e-5, w, b, layout),
        real(2, 4, 4, 4),
        real(4),
        real(4),
    )
    for training in True, False:

        def batch_norm(x, w, b, layout=layout, training=training):
            wide = "float64" if x.dtype == paddle.float64 else "float32"
            running = paddle.full([3], 0.5, wide), paddle.full([3], 2.0, wide)
            y = F.batch_norm(x, *running, w.cast(wide), b.cast(wide), training, data_format=layout)
            return [y, *running]

        case(f"batch_norm {layout} {training}", batch_norm, real(4, 3, 2, 3), real(3), real(3))

for options in {}, {"reduction": "none"}, {"ignore_index": 2}, {"label_smoothing": 0.1}:
    case(
        f"cross_entropy {options}",
        lambda x, y, options=options: F.cross_entropy(x, y, **options),
        real(9, 4),
        np.arange(9) % 4,
    )
case(
    "cross_entropy axis", lambda x, y: F.cross_entropy(x, y, axis=1), real(2, 4, 3), whole(4, 2, 3)
)
case(
    "cross_entropy soft",
    lambda x, y: F.cross_entropy(x, y.detach(), soft_label=True),
    real(5, 4),
    chances(5, 4),
)
case(
    "cross_entropy of chances",
    lambda x, y: F.cross_entropy(x, y, use_softmax=False),
    chances(5, 4),
    whole(4, 5),
)
for reduction in "mean", "sum", "none":
    case(
        f"nll_loss {reduction}",
        lambda x, y, w, reduction=reduction: F.nll_loss(x, y, w.detach(), 1, reduction),
        real(8, 4),
        np.arange(8) % 4,
        positive(4),
        # The CPU's own kernel corrupts the heap in float64.
        reference=lambda x, y, w, reduction=reduction: F.nll_loss(
            x.cast("float32"), y, w.detach().cast("float32"), 1, reduction
        ).cast(x.dtype),
    )
case("bce", lambda p, y: F.binary_cross_entropy(p, y.detach()), chances(3, 4), chances(3, 4))
case(
    "bce with logits",
    lambda x, y, w: [
        F.binary_cross_entropy_with_logits(x, y.detach()),
        F.binary_cross_entropy_with_logits(x, y.detach(), pos_weight=w.detach()),
    ],
    real(3, 4),
    chances(3, 4),
    positive(3, 4),
)
case("smooth_l1", lambda x, y: F.smooth_l1_loss(x, y, delta=0.5), real(3, 4), real(3, 4))
case("mse and l1", lambda x, y: [F.mse_loss(x, y), F.l1_loss(x, y)], real(3, 4), real(3, 4))

for options in (
    {},
    {"stride": 2, "padding": 1},
    {"padding": "SAME", "stride": [2, 1]},
    {"padding": [1, 0, 2, 1], "dilation": [2, 1]},
    {"data_format": "NHWC", "padding": "VALID"},
):
    case(
        f"conv2d {options}",
        lambda *x, options=options: F.conv2d(*x, **options),
        real(2, 6, 7, 6),
        real(4, 6, 3, 2),
        real(4),
    )
case("conv2d groups", lambda x, w: F.conv2d(x, w, groups=2), real(2, 4, 5, 5), real(6, 2, 3, 3))
case("conv2d depthwise", lambda x, w: F.conv2d(x, w, groups=4), real(2, 4, 5, 5), real(4, 1, 3, 3))
case("conv1d", lambda x, w: F.conv1d(x, w, padding=1), real(2, 3, 7), real(4, 3, 3))
case("conv3d", lambda x, w: F.conv3d(x, w, padding=1), real(1, 2, 3, 4, 3), real(3, 2, 2, 3, 2))
case(
    "conv2d_transpose",
    lambda x, w: F.conv2d_transpose(x, w, stride=2, padding=1, output_padding=1),
    real(2, 3, 4, 4),
    real(3, 2, 3, 3),
)
for name in "max_pool2d", "avg_pool2d":
    for options in (
        {},
        {"stride": 2, "padding": 1},
        {"stride": 2, "ceil_mode": True},
        {"padding": "SAME", "stride": 2},
        {"data_format": "NHWC"},
    ):
        case(
            f"{name} {options}",
            lambda x, name=name, options=options: getattr(F, name)(x, 3, **options),
            distinct(1, 3, 8, 6),
        )
case(
    "pool past the end",
    lambda x: F.max_pool2d(x, 2, 2, 1, ceil_mode=True)[..., :3, :3],
    distinct(1, 1, 5, 5),
    grads=False,
)
case("avg_pool2d inclusive", lambda x: F.avg_pool2d(x, 3, 2, 1, exclusive=False), real(2, 2, 5, 5))
case("adaptive", lambda x: [F.adaptive_avg_pool2d(x, n) for n in (1, 2, 3, 5)], real(2, 2, 4, 6))

case("views", lambda x: x.transpose([2, 0, 1])[1:, ::2].reshape([-1]).unsqueeze(0), real(3, 4, 5))
case("slices", lambda x: [x[1], x[:, -2:], x[::-1, 3:0:-2], x[..., None, 2]], real(3, 4, 5))
case("flip", lambda x: x.flip([0, -1]), real(3, 4, 2))
case("concat", lambda *x: paddle.concat(x, 1), real(2, 3, 2), real(2, 0, 2), real(2, 1, 2))
case("concat part", lambda a, b: paddle.concat([a.detach(), b], -1), real(2, 3), real(2, 2))
case("stack", lambda *x: paddle.stack(x, -1), real(2, 3), real(2, 3))
case("unstack", lambda x: paddle.unstack(x, 1), real(2, 3, 2))
case("split", lambda x: [*x.split([1, -1, 2], 1), *x.split(2)], real(4, 6))
case("expand", lambda x: x.expand([2, -1, 4]), real(3, 1))
case("expand_as", lambda x, y: x.expand_as(y.detach()), real(3, 1), real(2, 3, 4))
case("tile", lambda x: x.tile([2, 1, 3]), real(3, 2))
case("pad", lambda x: F.pad(x, [1, 0, 2, 1], value=3), real(3, 2))
case("triangles", lambda x: [x.tril(1), x.triu(-1)], real(2, 3, 4))
case("set a number", lambda x: assigned(x, np.s_[1, None, ::2], 7), real(3, 4), grads=False)
case("set a tensor", lambda x, v: assigned(x, np.s_[:, 1], v), real(3, 4), real(3), grads=False)
case("set a row", lambda x, v: assigned(x, np.s_[1:], v), real(3, 4), real(4), grads=False)
case(
    "set from itself",
    lambda x: (y := x * 1).__setitem__(np.s_[1:], y[:-1]) or y,
    real(4),
    reference=lambda x: paddle.concat([x[:1], x[:-1]]),
    grads=False,
)
case(
    "gather", lambda x, i: [paddle.gather(x, i, 1), paddle.gather(x, i[0])], real(4, 4), whole(4, 6)
)
case("index_select", lambda x, i: x.index_select(i, -1), real(2, 4), whole(4, 6, dtype="int32"))
case("take_along_axis", lambda x, i: x.take_along_axis(i, 1), real(3, 4), whole(4, 3, 6))
case("gather_nd", paddle.gather_nd, real(3, 4, 2), whole(3, 2, 5, 2))
case(
    "index",
    lambda x, i: [x[i], x[:, i], x[1:, i, 1], x.transpose([1, 0, 2])[i]],
    real(4, 4, 3),
    whole(4, 2, 5, low=-4),
)
case("indices", lambda x, i, j: [x[i, j], x[i, :, j]], real(3, 3, 3), whole(3, 5, 1), whole(3, 4))
case(
    "embedding", lambda i, w: [F.embedding(i, w), F.embedding(i, w, 2)], whole(4, 3, 5), real(4, 3)
)
case("one_hot", lambda i: F.one_hot(i, 5), whole(5, 2, 3))


def plain_attention(q, k, v, mask=0, is_causal=False):
    k, v = (paddle.repeat_interleave(x, q.shape[2] // x.shape[2], axis=2) for x in (k, v))
    q, k, v = (x.transpose([0, 2, 1, 3]) for x in (q, k, v))
    scores = paddle.matmul(q, k, transpose_y=True) / math.sqrt(q.shape[-1]) + mask
    if is_causal:
        scores += paddle.full(scores.shape, -1e9, q.dtype).triu(1 + k.shape[2] - q.shape[2])
    return (F.softmax(scores) @ v).transpose([0, 2, 1, 3])


for heads, length, is_causal in (4, 5, False), (2, 5, True), (1, 7, True):
    case(
        f"attention {heads} {length} {is_causal}",
        lambda *x, causal=is_causal: F.flash_attention.flash_attention(*x, causal=causal)[0],
        real(2, 5, 4, 8),
        real(2, length, heads, 8),
        real(2, length, heads, 8),
        reference=lambda *x, causal=is_causal: plain_attention(*x, is_causal=causal),
    )
case(
    "attention masked",
    lambda q, k, v, mask: F.scaled_dot_product_attention(q, k, v, mask.detach()),
    *(real(2, 5, 4, 8) for _ in "qkv"),
    real(2, 1, 5, 5),
)
case(
    "causal softmax",
    softmax_mask_fuse_upper_triangle,
    real(1, 2, 32, 32),
    reference=lambda x: F.softmax(x + paddle.full(x.shape, -1e9, x.dtype).triu(1)),
)
case(
    "dropout in test",
    lambda x: _C_ops.dropout(x, None, 0.25, True, "downgrade_in_infer", 0, False),
    real(3, 3),
    grads=False,
)


def fallback_count():
    return {name: count for name, count, _ in _core.fallbacks()}


@contextlib.contextmanager
def on_device(runs_backward=False):
    """Notes the kernels that run, and insists that none is the CPU's."""
    before = fallback_count()
    paddle.set_device("gpu:0")
    paddle.set_flags({"FLAGS_low_precision_op_list": 1})
    try:
        yield
    finally:
        paddle.set_flags({"FLAGS_low_precision_op_list": 0})
        # Paddle notes forward kernels alone, under their ops' old names.
        for name in core.get_low_precision_op_list():
            name = core._get_phi_kernel_name(name.rstrip("_"))
            used_kernels.update([name, f"{name}_grad"] if runs_backward else [name])
    assert fallback_count() == before


def evaluate(function, inputs, wants_grads, rounding, dtype):
    tensors = []
    for values in inputs:
        tensor = paddle.to_tensor(values)
        if tensor.is_floating_point():
            tensor = tensor.cast("float32").cast(rounding).cast(dtype).detach()
            tensor.stop_gradient = not wants_grads
        tensors.append(tensor)
    outputs = function(*tensors)
    outputs = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
    live = [y for y in outputs if y.is_floating_point() and not y.stop_gradient]
    if live:
        weights = (np.cos(np.arange(y.size)).round(1).reshape(y.shape) for y in live)
        weights = [paddle.to_tensor(w).cast(y.dtype) for w, y in zip(weights, live, strict=True)]
        paddle.autograd.backward(live, weights)
    return outputs + [x.grad for x in tensors if x.grad is not None]


def to_numpy(tensor):
    tensor = tensor.detach().cpu()
    with paddle.device.device("cpu"):
        return (tensor.cast("float64") if tensor.is_floating_point() else tensor).numpy()


def compare(name, dtype, prepare=lambda function: function):
    function, reference, inputs, wants_grads = CASES[name]
    wide = "float64" if dtype == "float64" else "float32"
    paddle.set_device("cpu")
    expected = evaluate(reference, inputs, wants_grads, dtype, wide)
    with on_device(wants_grads):
        actual = evaluate(prepare(function), inputs, wants_grads, dtype, dtype)
    assert [x.shape for x in actual] == [x.shape for x in expected]
    for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        assert got.dtype == wanted.dtype or dtype != wide
        got, wanted = to_numpy(got), to_numpy(wanted)
        if wanted.dtype.kind == "f":
            margin = TOLERANCES[dtype] * np.abs(wanted).max(initial=0.1)
            np.testing.assert_allclose(got, wanted, 0, margin, err_msg=f"result {index}")
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=f"result {index}")


@pytest.mark.parametrize("name", CASES)
def test_kernel(name):
    has_reals = any(values.dtype.kind == "f" for values in CASES[name][2])
    for dtype in TOLERANCES if has_reals else ["float32"]:
        compare(name, dtype)


MOVERS = [
    n for n in CASES if re.match("views|slices|clone|split|set a|index|indices|unstack|expand", n)
]


@pytest.mark.parametrize("name", MOVERS)
def test_without_views(name):
    paddle.set_flags({"FLAGS_use_stride_kernel": False})
    try:
        compare(name, "float32")
    finally:
        paddle.set_flags({"FLAGS_use_stride_kernel": True})


STATIC = (
    "views slices split concat sum topk tile gather scale clip powers linear layer_norm adaptive"
)


@pytest.mark.parametrize("name", [*STATIC.split(), "cross_entropy {}", "conv2d {}", "embedding"])
def test_in_static_program(name):
    """There a kernel's arguments come another way, and attributes may be tensors."""

    def traced(function):
        return lambda *inputs: paddle.jit.to_static(
            paddle.jit.not_to_static(lambda x: function(*x)), full_graph=True, backend=None
        )(list(inputs))

    compare(name, "float32", traced)


def halved(option, half):
    """The CPU lacks these options, which come to halving the rate."""
    is_on_cpu = paddle.get_device() == "cpu"
    return {"learning_rate": 0.05} if is_on_cpu else {"learning_rate": 0.1, option: half}


OPTIMIZERS = {
    "sgd": lambda **k: paddle.optimizer.SGD(0.1, **k),
    "momentum": lambda **k: paddle.optimizer.Momentum(0.1, weight_decay=0.01, **k),
    "nesterov": lambda **k: paddle.optimizer.Momentum(0.1, use_nesterov=True, **k),
    "rescaled": lambda **k: paddle.optimizer.Momentum(**halved("rescale_grad", 0.5), **k),
    "adam": lambda **k: paddle.optimizer.Adam(0.1, weight_decay=0.01, epsilon=0.01, **k),
    "amsgrad": lambda **k: paddle.optimizer.Adam(0.1, beta2=0.5, amsgrad=True, **k),
    "adamw": lambda **k: paddle.optimizer.AdamW(
        **halved("lr_ratio", lambda _: 0.5),
        weight_decay=0.1,
        grad_clip=paddle.nn.ClipGradByGlobalNorm(1),
        **k,
    ),
}


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizer(name, dtype):
    start, targets = tied(3, 4), [tied(3, 4) for _ in range(4)]

    def train(dtype):
        weight = paddle.base.framework.EagerParamBase.from_tensor(
            paddle.to_tensor(start).cast(dtype)
        )
        optimizer = OPTIMIZERS[name](parameters=[weight], multi_precision=dtype != "float32")
        for target in targets:
            (weight * paddle.to_tensor(target).cast(dtype)).sum().backward()
            optimizer.step()
            optimizer.clear_grad()
        return to_numpy(weight)

    paddle.set_device("cpu")
    expected = train("float32")
    with on_device():
        np.testing.assert_allclose(train(dtype), expected, atol=TOLERANCES[dtype])


def test_loss_scaling():
    def run():
        scale = paddle.full([1], 8.0)
        good, bad = paddle.zeros([1], "int32"), paddle.zeros([1], "int32")
        history = []
        for value in 1, 2, 3, math.inf, math.nan, math.inf, 4:
            grads = [paddle.to_tensor([4.0, 8.0]), paddle.to_tensor([float(value)])]
            _, found = _C_ops.check_finite_and_unscale_(grads, scale)
            _C_ops.update_loss_scaling_(grads, found, scale, good, bad, 2, 2, 2.0, 0.25, False)
            history.append([x.tolist() for x in (*grads, found, scale, good, bad)])
        return history

    paddle.set_device("cpu")
    expected = run()
    with on_device():
        assert run() == expected


COUNT = 20000
SAMPLERS = {
    "uniform": lambda: paddle.uniform([COUNT], min=-1, max=3),
    "uniform_": lambda: paddle.empty([COUNT]).uniform_(2, 3),
    "normal": lambda: paddle.normal(1.0, 2.0, [COUNT]),
    "normal_": lambda: paddle.empty([COUNT]).normal_(-1, 0.5),
    "truncated": lambda: paddle.create_parameter(
        [COUNT],
        "float32",
        default_initializer=paddle.nn.initializer.TruncatedNormal(1, 0.5, 0.5, 3),
    ),
    "randint": lambda: paddle.randint(-3, 4, [COUNT]),
    "randperm": lambda: paddle.randperm(COUNT),
    "bernoulli": lambda: paddle.bernoulli(paddle.full([COUNT], 0.3)),
    "exponential": lambda: paddle.empty([COUNT]).exponential_(2),
    "multinomial": lambda: paddle.multinomial(paddle.arange(4.0).tile([COUNT // 2, 1]), 2),
    "replacing": lambda: paddle.multinomial(paddle.arange(4.0).tile([COUNT // 5, 1]), 5, True),
    "dropout": lambda: F.dropout(paddle.ones([COUNT]), 0.25),
    "downscaled": lambda: F.dropout(paddle.ones([COUNT]), 0.25, mode="downscale_in_infer"),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_sampler(name):
    def draw():
        return np.sort(SAMPLERS[name]().numpy().ravel()), SAMPLERS[name]().numpy()

    paddle.set_device("cpu")
    expected, _ = draw()
    with on_device():
        paddle.seed(5)
        actual, second = draw()
        assert not np.array_equal(second, SAMPLERS[name]().numpy())
        paddle.seed(5)
        np.testing.assert_array_equal(draw()[1], second)
    # Kolmogorov and Smirnov's test, which equal distributions fail once in 200,000 times.
    points = np.concatenate([actual, expected])
    gaps = np.searchsorted(actual, points, "right") - np.searchsorted(expected, points, "right")
    assert np.abs(gaps).max() / COUNT < 0.025


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("mode", ["upscale_in_train", "downscale_in_infer"])
def test_dropout_gradient_has_the_same_mask(mode, dtype):
    with on_device(runs_backward=True):
        x = paddle.ones([101], dtype)
        x.stop_gradient = False
        y = F.dropout(x, 0.5, mode=mode)
        y.sum().backward()
    np.testing.assert_array_equal(to_numpy(x.grad), to_numpy(y))


def test_attention_gradient_has_the_same_dropout():
    q, k, v = (paddle.randn([1, 9, 2, 8]) for _ in "qkv")
    v.stop_gradient = False
    with on_device():
        y = F.scaled_dot_product_attention(q, k, v, dropout_p=0.5)
        y.sum().backward()
    assert not paddle.allclose(y, F.scaled_dot_product_attention(q, k, v), atol=0.01)
    # The result is linear in the values.
    assert (v.grad * v).sum().item() == pytest.approx(y.sum().item(), abs=1e-4)


@pytest.mark.parametrize(
    "call",
    [
        lambda: paddle.ones([3]).topk(4),
        lambda: paddle.multinomial(paddle.to_tensor([1.0, -1.0])),
        lambda: paddle.multinomial(paddle.to_tensor([1.0, 0.0]), 2),
        lambda: paddle.arange(*map(paddle.to_tensor, (0, 5, 0))),
    ],
)
def test_bad_arguments(call):
    with pytest.raises(ValueError, match="InvalidArgument"):
        call()


def test_index_out_of_range_halts_the_device():
    table = paddle.ones([3, 2])
    try:
        with pytest.raises(OSError, match="index 7"):
            F.embedding(paddle.to_tensor([7]), table).numpy()
        for call in (table.numpy, table.exp):
            with pytest.raises(OSError, match="index 7"):
                call()
    finally:
        ferrule.reset_device()
    assert table.sum() == 6


def test_every_kernel_has_run(request):
    if request.config.option.keyword or any("::" in word for word in request.config.args):
        pytest.skip("it needs the whole file to have run")
    ours = {
        name
        for name, keys in core._get_registered_phi_kernels("function").items()
        if any(key.startswith("(gpu,") for key in keys)
    }
    # Paddle does not note these, which have the cases "views", "add_n" and "arange".
    unnoted = {"contiguous", "strided_copy", "add_n", "arange_tensor"}
    in_other_files = {"assign_raw", "poisson", "sync_batch_norm", "sync_batch_norm_grad"}
    assert len(ours) > 200
    assert not (unrun := ours - used_kernels - unnoted - in_other_files), " ".join(unrun)
