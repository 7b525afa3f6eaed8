"""Under `paddle.distributed.launch`: each rank checks the collectives against NumPy, trains a
ResNet on its part of a batch, and then sees the last rank die."""

import copy
import json
import os
import sys
from pathlib import Path

import numpy as np
import paddle
import paddle.distributed as dist
import pytest
from paddle import nn
from paddle.vision.models.resnet import BasicBlock

dist.init_parallel_env()
RANK, COUNT = dist.get_rank(), dist.get_world_size()
LAST = COUNT - 1


def values(rank, size):
    return np.random.default_rng(rank).integers(1, 5, size)


def check(tensor, expected):
    assert str(tensor.place) == f"Place(gpu:{RANK})"
    np.testing.assert_array_equal(tensor.cast("float64").numpy(), expected)


def check_reductions():
    ops = dist.ReduceOp
    for dtype in "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float32", "float64":
        for op, fold in (
            (ops.SUM, np.sum),
            (ops.MAX, np.max),
            (ops.MIN, np.min),
            (ops.PROD, np.prod),
        ):
            for size in 1, 7:
                x = paddle.to_tensor(values(RANK, size)).cast(dtype)
                dist.all_reduce(x, op)
                check(x, fold([values(rank, size) for rank in range(COUNT)], axis=0))
    x = paddle.to_tensor([RANK * 6.0])
    dist.all_reduce(x, ops.AVG)
    check(x, [3 * LAST])
    dist.reduce_scatter(x, [paddle.to_tensor([RANK * 6.0])] * COUNT, ops.AVG)
    check(x, [3 * LAST])
    dist.all_reduce(x := paddle.to_tensor([RANK]), ops.AVG)
    check(x, [LAST // 2])


def check_collectives(size):
    every = np.array([values(rank, (COUNT, size)) for rank in range(COUNT)], "float32")

    def own():
        return paddle.to_tensor(every[RANK])

    dist.broadcast(x := own(), LAST)
    check(x, every[LAST])
    dist.reduce(x := own(), LAST)
    check(x, every.sum(0) if RANK == LAST else every[RANK])
    dist.all_gather(parts := [], own())
    check(paddle.stack(parts), every)
    dist.reduce_scatter(x := paddle.empty([size]), list(own()))
    check(x, every.sum(0)[RANK])
    dist.scatter(x, list(own()), LAST)
    check(x, every[LAST, RANK])
    dist.alltoall(parts := [], list(own()))
    check(paddle.stack(parts), every[:, RANK])
    ring = [
        dist.P2POp(dist.isend, own(), (RANK + 1) % COUNT),
        dist.P2POp(dist.irecv, x := own(), (RANK - 1) % COUNT),
    ]
    for task in dist.batch_isend_irecv(ring):
        task.wait()
    check(x, every[RANK - 1])


def check_the_rest():
    dist.all_gather_object(objects := [], {"rank": RANK})
    assert objects == [{"rank": rank} for rank in range(COUNT)]
    x = paddle.to_tensor([RANK])
    if RANK == 0:
        dist.send(x, LAST)
    dist.barrier()
    if RANK == LAST:
        dist.recv(x, 0)
        check(x, [0])
    with pytest.raises(NotImplementedError, match="NCCL"):
        dist.stream.all_reduce(paddle.ones([1], "int16"))
    group = dist.new_group([0, LAST], backend="nccl")
    if RANK in group.ranks:
        with pytest.raises(RuntimeError, match=r"is at all_reduce \(sum\) of 1 float32"):
            dist.all_reduce(paddle.ones([RANK + 1]), group=group)
        with pytest.raises(RuntimeError, match="broke earlier"):
            dist.all_reduce(paddle.ones([1]), group=group)


def train(model, images, labels):
    optimizer = paddle.optimizer.Momentum(0.02, parameters=model.parameters())
    losses = []
    for _ in range(5):
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(loss.detach())
    return paddle.stack(losses)


def compare_training():
    paddle.seed(RANK)  # DataParallel must hand out the first rank's weights.
    model = nn.Sequential(
        *(nn.Conv2D(3, 8, 3), nn.BatchNorm2D(8), nn.ReLU(), BasicBlock(8, 8), BasicBlock(8, 8)),
        *(nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(8, 4)),
    )
    random = np.random.default_rng(0)
    images = paddle.to_tensor(random.normal(size=(12, 3, 8, 8)), "float32")
    labels = paddle.to_tensor(random.integers(0, 4, 12))
    alone = copy.deepcopy(model)
    parallel = paddle.DataParallel(nn.SyncBatchNorm.convert_sync_batchnorm(model))
    shared = train(parallel, images[RANK::COUNT].contiguous(), labels[RANK::COUNT].contiguous())
    dist.all_reduce(shared, dist.ReduceOp.AVG)
    whole = train(alone, images, labels)
    return {
        name: losses.tolist() + layers.eval()(images)[0].tolist()
        for name, losses, layers in (("shared", shared, model), ("whole", whole, alone))
    }


check_reductions()
check_collectives(3)
check_collectives(1 << 20)
check_the_rest()
report = compare_training()
if RANK == LAST:
    os._exit(0)
with pytest.raises(OSError, match="has ended or failed"):
    dist.all_reduce(paddle.ones([1]))
if RANK == 0:
    Path(sys.argv[1]).write_text(json.dumps(report))
