"""cuDNN's paths and TF32 against the CPU's float64. Needs a --gpu that has TF32."""

import copy
import itertools
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention.varlen import varlen_attn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul


def tf32(x):
    """To nearest even, in arithmetic of its own."""
    fraction, exponent = torch.frexp(x.detach().cpu().double())
    return torch.ldexp((fraction * 2048).round() / 2048, exponent)


def near(ours, exact, tolerance=1e-5):
    exact = exact.detach()
    assert_close(ours.cpu().double(), exact, rtol=0, atol=tolerance * exact.abs().max().item())


def error(ours, exact):
    return ((ours.cpu() - exact).norm() / exact.norm()).item()


def captured(work):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = work()
    return graph, result


def products_round_when_asked():
    a, b, c = torch.randn(3, 2, 33, 33, device="cuda")
    exact = a.cpu().double() @ b.cpu().double()
    near(a @ b, exact)
    torch.set_float32_matmul_precision("high")
    rounded = tf32(a) @ tf32(b)
    near(a @ b, rounded)
    near(a[0].t() @ b[0, :, ::2], tf32(a[0]).t() @ tf32(b[0, :, ::2]))
    near(c.clone().baddbmm_(a, b), c.cpu() + rounded)
    near(a[0].expand(2, -1, -1).bmm(b), tf32(a[0]) @ tf32(b))
    near(F.linear(a[0], b[0].t(), c[0, 0]), rounded[0] + c[0, 0].cpu())
    near(a[0] @ b[0, :, 0], exact[0, :, 0])
    graph, result = captured(lambda: a @ b)
    odd = torch.tensor([[1 + 2**-11, 1 + 3 * 2**-11], [2**-140, -(2**-100)]], device="cuda")
    assert (odd @ torch.eye(2, device="cuda")).tolist() == [[1, 1 + 2**-9], [0, -(2**-100)]]
    barely_nan = torch.full((2, 2), 0x7F800001, dtype=torch.int32).view(torch.float32).cuda()
    assert (barely_nan @ barely_nan).isnan().all()
    torch.set_float32_matmul_precision("highest")
    graph.replay()
    near(result, rounded)
    near(a @ b, exact)


def convolutions_round_by_default():
    for convolve, shape in ((F.conv1d, (9,)), (F.conv2d, (5, 5)), (F.conv_transpose2d, (5, 5))):
        given = [torch.randn(2, 8, *shape), torch.randn(8, 8, *[3] * len(shape)), torch.randn(8)]
        ours = [each.cuda().requires_grad_() for each in given]
        rounded = [tf32(given[0]), tf32(given[1]), given[2].double()]
        result, wanted = convolve(*ours), convolve(*(each.requires_grad_() for each in rounded))
        near(result, wanted)
        grad = torch.randn(result.shape)
        slopes = torch.autograd.grad(result, ours, grad.cuda())
        for position, slope in enumerate(torch.autograd.grad(wanted, rounded[:2], tf32(grad))):
            near(slopes[position], slope)
        near(slopes[2], grad.double().transpose(0, 1).flatten(1).sum(1))
        exact = convolve(*(each.double() for each in given))
        with cudnn.flags(enabled=True, allow_tf32=False):
            near(convolve(*ours), exact)
        with cudnn.flags(enabled=False):
            near(convolve(*ours), exact)
    image, lone = torch.randn(2, 8, 5, 5), torch.randn(8, 1, 3, 3)
    exact = F.conv2d(image.double(), lone.double(), groups=8)
    near(F.conv2d(image.cuda(), lone.cuda(), groups=8), exact)


def unrolled(layer, steps, states, is_packed):
    """The results, and the gradients of everything."""
    like = next(layer.parameters())
    steps, *states = inputs = [each.to(like).requires_grad_() for each in (steps, *states)]
    if is_packed:
        steps = pack_padded_sequence(steps, [4, 2, 2, 1], layer.batch_first)
    output, last = layer(steps, tuple(states) if len(states) > 1 else states[0])
    results = [output.data if is_packed else output, *tree_leaves(last)]
    loss = sum(each.square().sum() for each in results)
    return [*results, *torch.autograd.grad(loss, [*inputs, *layer.parameters()])]


def recurrent_layers_match_the_cpus():
    kinds = [(nn.RNN, {}), (nn.RNN, {"nonlinearity": "relu"}), (nn.GRU, {}), (nn.LSTM, {})]
    kinds.append((nn.LSTM, {"proj_size": 2}))
    for (kind, extra), is_full in itertools.product(kinds, (False, True)):
        layer = kind(3, 5, 2, bias=is_full, batch_first=is_full, bidirectional=is_full, **extra)
        widths = [layer.proj_size or 5] + [5] * (kind is nn.LSTM)
        given = torch.randn(4, 4, 3), [torch.randn(2 + 2 * is_full, 4, each) for each in widths]
        for is_packed in (False, True):
            exact = unrolled(copy.deepcopy(layer).double(), *given, is_packed)
            with cudnn.flags(enabled=True, allow_tf32=False):
                ours = unrolled(copy.deepcopy(layer).cuda(), *given, is_packed)
            for got, wanted in zip(ours, exact, strict=True):
                near(got, wanted)
        if extra.get("nonlinearity") or not is_full:
            continue
        for dtype, least, most in ((torch.float32, 1e-5, 4e-3), (torch.float16, 1e-4, 1e-2)):
            ours = unrolled(copy.deepcopy(layer).to("cuda", dtype), *given, True)
            assert all(least < error(*pair) < most for pair in zip(ours, exact, strict=True))


def recurrent_dropout_has_its_own_state():
    layer = nn.GRU(4, 16, 2, dropout=0.5).to("cuda", torch.float64)
    steps = torch.randn(3, 2, 4, device="cuda", dtype=torch.float64)

    def seeded(steps):
        torch.cuda.manual_seed(1)
        return layer(steps)[0]

    first, offset = seeded(steps), torch.cuda.default_generators[0].get_offset()
    assert not torch.equal(layer(steps)[0], first)
    assert torch.cuda.default_generators[0].get_offset() == offset
    with torch.no_grad():
        graph, result = captured(lambda: layer(steps)[0])
    graph.replay()
    once = result.clone()
    graph.replay()
    assert not torch.equal(result, once)
    assert torch.equal(seeded(steps), first)
    assert torch.autograd.gradcheck(seeded, steps.requires_grad_(), fast_mode=True)


def recurrent_layers_are_captured():
    layer, steps = nn.LSTM(4, 8).cuda(), torch.zeros(3, 2, 4, device="cuda")

    def work():
        return torch.autograd.grad(layer(steps)[0].square().sum(), list(layer.parameters()))

    graph, slopes = captured(work)
    steps.normal_()
    graph.replay()
    assert_close(slopes, work())


def scattered_weights_warn_and_give_the_same():
    layer, steps = nn.LSTM(4, 8).cuda(), torch.randn(3, 2, 4, device="cuda")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        wanted = layer(steps)[0]
    layer.weight_hh_l0.data = layer.weight_hh_l0.data.clone()
    with pytest.warns(UserWarning, match="not part of single contiguous chunk"):
        assert torch.equal(layer(steps)[0], wanted)
    layer.flatten_parameters()
    with torch.autocast("cuda"):
        low = layer(steps)[0]
    slopes = [torch.autograd.grad(each.sum(), layer.weight_hh_l0)[0] for each in (low, wanted)]
    assert low.dtype == torch.float16 and 0 < error(slopes[0], slopes[1].cpu()) < 1e-2


def same_as_on_the_cpu(name, work, *given):
    outcomes = []
    for place in ({"device": "cuda"}, {"dtype": torch.float64}):
        inputs = [each.to(**place).requires_grad_() for each in given]
        result = work(*inputs)
        outcomes.append([result, *torch.autograd.grad(result.sin().sum(), inputs)])
    assert outcomes[0][0].grad_fn.name().startswith(name)
    for got, wanted in zip(*outcomes, strict=True):
        near(got, wanted, 1e-4)


def other_layers_match_the_cpus():
    image, (weight, bias) = torch.randn(3, 4, 5, 5), torch.randn(2, 4)
    for is_training in (True, False):

        def normalize(x, weight, bias, is_training=is_training):
            mean, variance = x.new_zeros(4), x.new_full([4], 2)
            result = F.batch_norm(x, mean, variance, weight, bias, is_training)
            near(mean, x.cpu().double().mean((0, 2, 3)) * 0.1 * is_training, 1e-4)
            return result

        same_as_on_the_cpu("CudnnBatchNorm", normalize, image, weight, bias)
    same_as_on_the_cpu(
        "CudnnGridSampler",
        lambda x, grid: F.grid_sample(x, grid, align_corners=True),
        image,
        torch.randn(3, 2, 2, 2),
    )
    labels = torch.tensor([1, 2, 2, 3, 1], dtype=torch.int32)
    same_as_on_the_cpu(
        "CudnnCtcLoss",
        lambda x: F.ctc_loss(x.log_softmax(2), labels, [6, 6], [3, 2], reduction="none"),
        torch.randn(6, 2, 4),
    )


def packed_attention_matches_each_sequences():
    """From some release on, `varlen_attn` takes cuDNN's ops on this card."""
    given = [each.half().cuda().requires_grad_() for each in torch.randn(3, 200, 2, 16)]
    starts = torch.tensor([0, 60, 200], dtype=torch.int32, device="cuda")
    ours = varlen_attn(*given, starts, starts, 140, 140)
    exact = [each.detach().cpu().double().requires_grad_() for each in given]
    parts = zip(*(each.transpose(0, 1).split([60, 140], 1) for each in exact), strict=True)
    wanted = torch.cat([F.scaled_dot_product_attention(*each) for each in parts], 1).transpose(0, 1)
    near(ours, wanted, 2e-3)
    slopes = [torch.autograd.grad(y.square().sum(), x) for y, x in ((ours, given), (wanted, exact))]
    for got, slope in zip(*slopes, strict=True):
        near(got, slope, 5e-3)
    query = given[0][None].transpose(1, 2)
    assert "Cudnn" in F.scaled_dot_product_attention(query, query, query).grad_fn.name()


torch.manual_seed(0)
products_round_when_asked()
convolutions_round_by_default()
recurrent_layers_match_the_cpus()
recurrent_dropout_has_its_own_state()
recurrent_layers_are_captured()
scattered_weights_warn_and_give_the_same()
other_layers_match_the_cpus()
packed_attention_matches_each_sequences()
