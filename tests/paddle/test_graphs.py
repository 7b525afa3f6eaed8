"""CUDA graphs, against the same work done eagerly."""

import contextlib

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle.device.cuda.graphs import CUDAGraph


@contextlib.contextmanager
def capture(**options):
    graph = CUDAGraph(**options)
    graph.capture_begin()
    try:
        yield graph
    finally:
        graph.capture_end()


@pytest.mark.parametrize("is_on_default", [True, False])
def test_replays_read_new_inputs(is_on_default):
    x, total = paddle.ones([3]), paddle.zeros([3])
    paddle.cuda.synchronize()
    with paddle.cuda.stream(None if is_on_default else paddle.cuda.Stream()):
        with capture() as graph:
            assert paddle.cuda.is_current_stream_capturing()
            y = (x * 2).clone()
            total.add_(y)
        assert not paddle.cuda.is_current_stream_capturing() and total.tolist() == [0] * 3
        for value in 1, 5:
            x.copy_(paddle.full([3], value, "float32"), False)
            graph.replay()
        assert (y.tolist(), total.tolist()) == ([10] * 3, [12] * 3)
    graph.reset()
    with pytest.raises(RuntimeError, match="after reset"):
        graph.replay()


def test_a_training_step_with_dropout():
    def losses(is_captured):
        paddle.seed(3)
        model, x = paddle.nn.Linear(8, 8), paddle.randn([16, 8])
        optimizer = paddle.optimizer.SGD(0.1, model.parameters())

        def step():
            loss = F.dropout(model(x), 0.5).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            return loss

        step()
        if not is_captured:
            return [step().item() for _ in range(4)], paddle.rand([1]).item()
        with capture() as graph:
            loss = step()
        return [graph.replay() or loss.item() for _ in range(4)], paddle.rand([1]).item()

    assert losses(True) == losses(False)


def test_graphs_share_a_pool():
    x, addresses, graphs = paddle.ones([1024]), [], []
    pool_id = paddle.base.core.CUDAGraph.gen_new_memory_pool_id()
    for options in {"pool_id": pool_id}, {"pool_id": pool_id}, {}:
        with capture(**options) as graph:
            addresses.append((x + x).data_ptr())
        graphs.append(graph)
    assert addresses[0] == addresses[1] != addresses[2]


def test_what_a_capture_refuses():
    x = paddle.ones([2])
    with pytest.raises(OSError, match="spoilt"), capture():
        with pytest.raises(RuntimeError, match="one by one"):
            CUDAGraph().capture_begin()
        with pytest.raises(OSError, match="being captured"):
            x.numpy()
    with pytest.raises(RuntimeError, match="No CUDA Graph"):
        CUDAGraph().capture_end()
    np.testing.assert_array_equal((x + x).numpy(), [2, 2])
