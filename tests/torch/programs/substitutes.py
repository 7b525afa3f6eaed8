"""The kernels that take the place of PyTorch's on the host, against the CPU's float64."""

import contextlib
import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from ranks import run_checks

torch.backends.cudnn.allow_tf32 = False
torch.set_num_threads(2)
torch.manual_seed(0)


def near(ours, exact, tolerance=1e-5):
    exact = exact.detach()
    scale = exact.nan_to_num(0, 0, 0).abs().max().item()
    assert_close(
        ours.detach().cpu().double(), exact, rtol=0, atol=tolerance * scale, equal_nan=True
    )


def compare(function, *inputs, tolerance=1e-5):
    """The result, and each input's gradient."""
    ours = [each.cuda().requires_grad_() for each in inputs]
    exact = [each.double().requires_grad_() for each in inputs]
    result, expected = function(*ours), function(*exact)
    near(result, expected, tolerance)
    grad = torch.randn(result.shape[::-1]).to(result.dtype).permute(*reversed(range(result.dim())))
    grad = grad.contiguous() if result.size(0) % 2 else grad
    grads = torch.autograd.grad(result, ours, grad.cuda())
    for pair in zip(grads, torch.autograd.grad(expected, exact, grad.double()), strict=True):
        near(*pair, tolerance)


def convolution(**settings):
    return lambda x, *rest: (F.conv1d if x.dim() == 3 else F.conv2d)(x, *rest, **settings)


def check_depthwise_convolutions():
    for size, stride, padding, dilation in itertools.product(
        [(1, 1), (3, 3), (2, 7)], [1, 2, (3, 4)], [0, (1, 5)], [1, (2, 3)]
    ):
        function = convolution(stride=stride, padding=padding, dilation=dilation, groups=5)
        compare(function, torch.randn(2, 5, 9, 37), torch.randn(5, 1, *size), torch.randn(5))
    wide, filters = convolution(padding=3, groups=37), torch.randn(37, 1, 7, 7)
    compare(wide, torch.randn(3, 37, 30, 28), filters)
    compare(wide, torch.randn(3, 30, 28, 37).permute(0, 3, 1, 2), filters, torch.randn(37))
    compare(wide, torch.randn(1, 37, 1, 1), filters)
    compare(wide, torch.randn(2, 37, 5, 6).bfloat16(), filters.bfloat16(), tolerance=2**-8)
    compare(convolution(stride=2, padding=3, groups=4), torch.randn(3, 4, 99), torch.randn(4, 1, 4))


def check_an_infinite_pixel_reaches_only_the_taps_that_meet_it():
    image = torch.randn(1, 2, 6, 6)
    image[0, 0, 2, 0] = math.inf
    compare(convolution(groups=2), image, torch.randn(2, 1, 3, 3))


def check_pointwise_convolutions():
    compare(convolution(), torch.randn(3, 5, 12, 13), torch.randn(7, 5, 1, 1), torch.randn(7))
    compare(convolution(), torch.randn(2, 1, 200), torch.randn(3, 1, 1))
    compare(convolution(), torch.randn(2, 6, 200), torch.randn(6, 3, 1).transpose(0, 1))


def check_bad_convolutions_get_pytorchs_errors():
    image, filters = torch.ones(1, 4, 2, 2).cuda(), torch.ones(4, 1, 3, 3).cuda()
    with pytest.raises(RuntimeError, match="Kernel size can't be greater"):
        F.conv2d(image, filters, groups=4)
    with pytest.raises(RuntimeError, match="expected bias to be 1-dimensional with 4"):
        F.conv2d(image, filters, torch.ones(3).cuda(), padding=1, groups=4)


def check_batch_norms():
    def normalize(x, *parameters):
        return F.batch_norm(x, None, None, *parameters, training=True)

    for shape in [(3, 5, 7, 7), (2, 33, 40, 41), (1, 1, 64), (2, 3, 4, 5, 6)]:
        x, (weight, bias) = torch.randn(shape) + 3, torch.randn(2, shape[1])
        compare(normalize, x)
        compare(normalize, x, weight, bias)
        compare(normalize, x.bfloat16(), weight, bias, tolerance=2**-8)
        exact = torch.rand(2, shape[1], dtype=torch.double)
        ours = exact.float().cuda()
        F.batch_norm(x.cuda(), *ours, training=True, momentum=0.3)
        F.batch_norm(x.double(), *exact, training=True, momentum=0.3)
        near(ours, exact)


class OneOpAtATime(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **kwargs or {})


OPTIMIZERS = [
    (torch.optim.AdamW, {}),
    (torch.optim.Adam, {"weight_decay": 0.1}),
    (torch.optim.Adam, {"amsgrad": True, "maximize": True, "weight_decay": 0.1}),
    (torch.optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    (torch.optim.RMSprop, {"centered": True, "momentum": 0.5}),
    (torch.optim.Adagrad, {"weight_decay": 0.1}),
    (torch.optim.Adadelta, {}),
    (torch.optim.Adamax, {}),
    (torch.optim.NAdam, {}),
    (torch.optim.RAdam, {}),
]


def lie_apart(random):
    return [random(70001), random(()), random(2, 3, 4, 5).permute(0, 3, 1, 2), random(33, 7)]


def overlap(random):
    whole = random(900)
    return [whole[:600], whole[300:]]


def have_gaps(random):
    return [random(5), random(6, 8)[:, ::2], random(0)]


def train(kind, settings, make, device, dtype):
    """The parameters after some steps, with their versions, and what those steps allocated."""
    generator = torch.Generator().manual_seed(1)

    def random(*shape):
        return (torch.rand(*shape, generator=generator) + 0.5).to(device, dtype)

    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()
    parameters = make(random)
    optimizer = kind(parameters, lr=0.1, foreach=True, **settings)
    for _ in range(2):
        for each in parameters:
            each.grad = torch.empty_like(each).copy_(random(each.shape))
        optimizer.step()
    stats = torch.cuda.memory_stats()
    counts = [stats[f"allocated_bytes.all.{name}"] for name in ("peak", "allocated", "current")]
    return [each.cpu() for each in parameters], counts, [each._version for each in parameters]


def check_optimizers_in_one_pass():
    for (kind, settings), make in itertools.product(OPTIMIZERS, [lie_apart, overlap, have_gaps]):
        exact, _, versions = train(kind, settings, make, "cpu", torch.double)
        ours, counts, our_versions = train(kind, settings, make, "cuda", torch.float)
        with OneOpAtATime():
            singly, single_counts, _ = train(kind, settings, make, "cuda", torch.float)
        assert counts == single_counts, (kind, settings)
        assert_close(ours, singly, rtol=0, atol=0)
        assert our_versions == versions
        assert_close([each.double() for each in ours], exact, rtol=0, atol=2e-6)


def check_square_roots_are_correctly_rounded():
    squares = torch.rand(5000)
    assert torch.equal(squares.cuda().sqrt().cpu(), squares.double().sqrt().float())


def check_a_step_that_fails_keeps_what_it_has_done():
    results = []
    for context in (contextlib.nullcontext, OneOpAtATime):
        parameter = torch.ones(9, device="cuda")
        parameter.grad = torch.ones_like(parameter)
        optimizer = torch.optim.AdamW([parameter], lr=0.5, weight_decay=1)
        optimizer.step()
        optimizer.state[parameter]["exp_avg_sq"].resize_(4)
        with context(), pytest.raises(RuntimeError):
            optimizer.step()
        results.append(optimizer.state[parameter]["exp_avg"].tolist())
    assert results[0] == results[1] == pytest.approx([0.19] * 9)


if __name__ == "__main__":
    run_checks(globals())
