"""`torch.compile(mode="reduce-overhead")`, on PyTorch's own CUDA graph trees."""

import copy
import json

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters
from torch._inductor import cudagraph_trees
from torch.nn.attention.flex_attention import flex_attention
from torch.testing import assert_close

from cuda_doubles import HAS_CUDA_BUILD
from ranks import PROGRAMS
from support import ferrule_command

OVERWRITTEN = "accessing tensor output of CUDAGraphs that has been overwritten"


@pytest.fixture(autouse=True)
def fresh_trees():
    counters.clear()
    yield
    torch._dynamo.reset()


def figures(*flags):
    done = ferrule_command("run", "--gpu", "t4", *flags, PROGRAMS / "graph_trees.py")
    return json.loads(done.stdout)


def recorded_count():
    manager = cudagraph_trees.get_manager(0, create_if_none_exists=False)
    assert manager.path_state != cudagraph_trees.ExecutionState.WARMUP
    return manager.new_graph_id().id


@pytest.mark.slow
@pytest.mark.skipif(not HAS_CUDA_BUILD, reason="needs PyTorch's CUDA build")
def test_memory_is_that_of_pytorchs_own_allocator():
    for ours, theirs in zip(figures(), figures("--dry"), strict=True):
        # PyTorch keeps generators' states on the device, in a segment of the capturing stream.
        for name, allowance in {"peak": 8 << 10, "reserved_bytes": 2 << 20, "segment": 1}.items():
            assert name not in ours or 0 <= theirs.pop(name) - ours.pop(name) <= allowance
        assert ours == theirs


@pytest.mark.slow
def test_the_compact_policy_serves_trees():
    assert len(figures("--allocator", "compact", "--check", "races")) == 30


def test_a_result_lasts_until_the_next_step():
    compiled = torch.compile(lambda x: x.sin() + 1, mode="reduce-overhead")
    kept = []
    for value in range(4):
        data = torch.full((5,), float(value), device="cuda")
        torch.compiler.cudagraph_mark_step_begin()
        kept.append(compiled(data))
        assert_close(kept[-1], data.sin() + 1)
    assert recorded_count() == 1
    with pytest.raises(RuntimeError, match=OVERWRITTEN):
        kept[0] + 1


@pytest.mark.slow
def test_training_replays_both_passes():
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Dropout(0.3), nn.Linear(8, 2)).cuda()
    twin, histories = copy.deepcopy(model), []
    for module in (model, torch.compile(twin, mode="reduce-overhead")):
        optimizer, losses = torch.optim.SGD(module.parameters(), 0.1), []
        torch.manual_seed(1)
        for _ in range(5):
            optimizer.zero_grad()
            loss = module(torch.randn(6, 4, device="cuda")).square().mean()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        histories.append([losses, list(module.parameters())])
    assert_close(*histories, rtol=1e-5, atol=1e-5)
    assert recorded_count() == 2


@pytest.mark.slow
def test_work_on_the_cpu_is_left_between_two_graphs():
    def detour(x):
        return (x.cos().cpu() + 1).cuda() * 2

    compiled = torch.compile(detour, mode="reduce-overhead")
    for value in range(4):
        data = torch.full((5,), float(value), device="cuda")
        assert_close(compiled(data), detour(data))
    assert recorded_count() == 2


@pytest.mark.slow
def test_flex_attention_runs_outside_a_graph():
    compiled = torch.compile(lambda x: flex_attention(x, x, x), mode="reduce-overhead")
    for _ in range(3):
        data = torch.randn(1, 1, 16, 16, device="cuda")
        expected = nn.functional.scaled_dot_product_attention(data, data, data)
        assert_close(compiled(data), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_a_graph_that_changes_its_input_is_skipped():
    compiled = torch.compile(lambda x: x.add_(1) * 2, mode="reduce-overhead")
    data = torch.zeros(5, device="cuda")
    results = [compiled(data) for _ in range(3)]
    assert [result[0].item() for result in results] == [2, 4, 6]
    assert counters["inductor"]["cudagraph_skips"] == 1
