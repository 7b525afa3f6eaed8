"""Calls that the host executor does not leave to PyTorch's CPU kernel, against that kernel."""

import operator

import pytest
import torch
from torch.testing import assert_close

ARITHMETIC = [getattr(operator, name) for name in ("add", "sub", "mul", "truediv")]
ARITHMETIC += [getattr(operator, f"i{each.__name__}") for each in ARITHMETIC]
SPECIAL = torch.tensor([0.0, -0.0, 1e-42, -3e38, torch.inf, -torch.inf, torch.nan, 1 / 3])


def bits(tensor):
    return tensor.cpu().nan_to_num(7.0, torch.inf, -torch.inf).view(torch.int32).tolist()


def operands():
    yield SPECIAL.repeat(8, 1), SPECIAL.repeat(8, 1).t().contiguous()
    for shape in ((), (1,), (3, 1, 5), (256,), (257,)):
        yield torch.randn(shape), torch.randn(shape)
    yield torch.randn(2, 1, 1, 3).permute(0, 3, 1, 2), torch.randn(2, 3, 1, 1)
    yield torch.randn(3, 4), torch.randn(4)
    yield torch.randn(4), torch.randn(4, dtype=torch.float16)


@pytest.mark.parametrize("op", ARITHMETIC, ids=lambda op: op.__name__)
def test_arithmetic_on_a_few_elements_is_the_cpus(op):
    torch.manual_seed(0)
    # CUDA divides by a number by multiplying, which is exact for these.
    numbers = (2, -0.5) if "div" in op.__name__ else (0.1, -0.0, 2**40 + 1, 1e300)
    for left, right in operands():
        for other in (right, *numbers) * 3:  # The first call of a kind makes its plan.
            found = op(left.cuda(), other.cuda() if other is right else other)
            wanted = op(left.clone(), other)
            assert (bits(found), found.stride()) == (bits(wanted), wanted.stride())


def test_a_few_elements_keep_their_scales_overlaps_and_signs():
    for _ in range(3):
        x = torch.arange(6.0, device="cuda")
        assert x.add(x, alpha=2).tolist() == [0, 3, 6, 9, 12, 15]
        assert (x[2:4] - x[4:]).tolist() == [-2, -2]
        assert torch.empty_like(x).copy_(x._neg_view()).tolist() == (-x).tolist()
        for overlapping in (x[1:].add_, x[1:].copy_):
            with pytest.raises(RuntimeError, match="single memory location"):
                overlapping(x[:-1])


@pytest.mark.parametrize("count", [6, 600])
def test_a_lazy_clone_is_copied_before_it_is_written(count):
    for _ in range(20):
        x = torch.arange(float(count), device="cuda")
        original = x._lazy_clone()
        assert (x.mul_(2)[1].item(), original[1].item()) == (2, 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("rows", [1, 7, 16])
def test_thin_products_are_float64s_rounded_once(dtype, rows):
    torch.manual_seed(rows)
    shapes = (rows, 515), (515, 203), (203, 515), (203,), (rows, 1)
    given = [torch.randn(shape).to(dtype) for shape in shapes]

    def products(x, matrix, weight, bias, column):
        return [
            x @ matrix,
            x.t().contiguous().t() @ weight.t(),
            x[:, 3:] @ matrix[3:, 1:],
            torch.nn.functional.linear(x, weight, bias),
            column.addmm(x, matrix, beta=-2, alpha=0.5),
            (bias * torch.nan).addmm(x, matrix, beta=0),
            bias.addmm(x * torch.nan, matrix, alpha=0),
            bias.repeat(rows, 1).addmm_(x, matrix),
        ]

    wanted = products(*(each.double() for each in given))
    wanted[6] = given[3].double().expand(rows, -1)  # As cuBLAS reads no factor.
    for _ in range(3):
        found = products(*(each.cuda() for each in given))
        assert {each.dtype for each in found} == {dtype}
        rounding = torch.finfo(dtype).eps / 2
        assert_close([each.cpu().double() for each in found], wanted, rtol=rounding, atol=2e-4)


@pytest.mark.parametrize("kind", [torch.nn.RNN, torch.nn.GRU, torch.nn.LSTM])
def test_recurrent_steps_that_are_thin_products(kind):
    torch.manual_seed(0)
    layer, x = kind(8, 256).double(), torch.randn(17, 3, 8)

    def results(x):
        y = layer(x)[0]
        return [
            each.cpu().float() for each in (y, *torch.autograd.grad(y.sum(), layer.weight_hh_l0))
        ]

    wanted = results(x.double())
    layer.float().cuda()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert_close(results(x.cuda()), wanted, rtol=1e-4, atol=1e-4)
