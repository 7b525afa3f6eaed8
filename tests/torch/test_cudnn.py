"""Where CUDA takes cuDNN's path, so does the device, and a card that has TF32 uses it."""

import json
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import drivers
from cuda_doubles import HAS_CUDA_BUILD
from support import ferrule_command, run_under_ferrule

PROGRAMS = Path(__file__).parent / "programs"
CALLS = Path(__file__).parent / "opinfo" / "cudnn_calls.py"


@pytest.mark.parametrize("driver", ["host", pytest.param("opencl", marks=pytest.mark.slow)])
def test_values_on_a_card_with_tf32(driver):
    variables = drivers.opencl() if driver == "opencl" else {}
    flags = "--gpu", "h100", "--memory", "1GiB"
    ferrule_command("run", *flags, PROGRAMS / "cudnn_values.py", env=variables)


@pytest.mark.parametrize(
    ("card", "variables"), [("t4", {}), ("h100", {"NVIDIA_TF32_OVERRIDE": 0})], ids=str
)
def test_no_tf32_where_there_is_none(card, variables):
    code = """
        import torch
        x = torch.full((1, 2, 1), 1 + 2**-20, device="cuda")
        assert torch.conv1d(x, torch.ones_like(x)).item() == 2 + 2**-19
    """
    run_under_ferrule(code, "--gpu", card, env=variables)


def test_no_tf32_without_a_card():
    image, weight = torch.randn(2, 8, 5, 5), torch.randn(8, 8, 3, 3)
    torch.testing.assert_close(F.conv2d(image.cuda(), weight.cuda()).cpu(), F.conv2d(image, weight))


@pytest.mark.skipif(not HAS_CUDA_BUILD, reason="needs PyTorch's CUDA build")
@pytest.mark.parametrize(
    ("card", "kinds"),
    [("h100", ()), ("t4", ("attention", "convolution"))],
)
def test_calls_agree_with_cudas(card, kinds):
    def observe(*flags):
        done = ferrule_command("run", *flags, "--gpu", card, CALLS, 20, *kinds)
        lines = map(json.loads, done.stdout.splitlines())
        return {tuple(call): "refused" if "error" in seen else seen for *call, seen in lines}

    ours, cudas = observe(), observe("--dry")
    assert ours == cudas and len(ours) > 40


def test_recurrent_layers_refuse_as_cudnn_does():
    layer, steps = torch.nn.GRU(2, 3).cuda(), torch.ones(4, 1, 2, device="cuda", requires_grad=True)
    (slope,) = torch.autograd.grad(layer(steps)[0].sum(), steps, create_graph=True)
    with pytest.raises(RuntimeError, match="_cudnn_rnn_backward"):
        slope.sum().backward()
    with pytest.raises(RuntimeError, match="hx is not contiguous"):
        layer(steps, torch.zeros(1, 1, 6, device="cuda")[..., ::2])
    with pytest.raises(RuntimeError, match="only be called in training mode"):
        layer.eval()(steps)[0].sum().backward()
    with torch.backends.cudnn.flags(enabled=False):
        layer(steps)[0].sum().backward()


def test_recurrent_ops_check_what_they_are_given():
    layer, state = torch.nn.GRU(2, 3).cuda(), torch.zeros(1, 2, 3, device="cuda")

    def run(rows, batch_sizes, weights=layer._flat_weights):
        data = torch.ones(rows, 2, device="cuda")
        return torch.gru(data, torch.tensor(batch_sizes), state, weights, True, 1, 0, True, False)

    assert run(3, [2, 1])[0].shape == (3, 3)
    with pytest.raises(RuntimeError, match="do not describe a packed input"):
        run(3, [2, 2])
    with pytest.raises(RuntimeError, match="Expected hidden size"):
        run(3, [1, 1, 1])
    with pytest.raises(RuntimeError, match="Expected 4 weights"), pytest.warns(UserWarning):
        run(3, [2, 1], layer._flat_weights[:2])
