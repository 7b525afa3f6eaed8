"""Every collective, on three spawned ranks."""

import os
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from pytest import raises
from torch.distributed import ReduceOp

from ranks import run_checks

SIZE = 3
RANKS = range(SIZE)
PATIENCE = timedelta(seconds=60)
INEXACT = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
INTEGERS = (torch.int8, torch.uint8, torch.int32, torch.int64)
IS_NCCL2 = torch.__version__ >= "2.15"

rank = None


def made_by(owner, *shape, dtype=torch.float32):
    """What each rank contributes, which the others can work out."""
    count = torch.Size(shape).numel()
    return ((torch.arange(count) + owner) % 3 + owner + 1).view(shape).to("cuda", dtype)


def everyones(*shape, **options):
    return torch.stack([made_by(owner, *shape, **options) for owner in RANKS])


def blank(*shape, **options):
    return torch.zeros(shape, device="cuda", **options)


def same(actual, expected):
    """`assert_close` would have each rank spend seconds importing."""
    pairs = zip(actual, expected, strict=True) if isinstance(actual, list) else [(actual, expected)]
    for ours, theirs in pairs:
        assert (ours.device, ours.dtype, ours.shape) == (theirs.device, theirs.dtype, theirs.shape)
        assert torch.allclose(ours.cpu(), theirs.cpu(), rtol=1e-6), f"{ours} is not {theirs}"


def check_identity():
    assert dist.is_nccl_available() and dist.get_backend() == "nccl"
    backend = dist.group.WORLD._get_backend(torch.device("cuda"))
    assert isinstance(backend, dist.ProcessGroupNCCL) and backend.name() == (
        "nccl2" if IS_NCCL2 else "nccl"
    )
    assert backend.options.is_high_priority_stream


def check_reductions():
    for dtype in INEXACT + INTEGERS:
        for shape in ((), (0,), (1001,), (2, 3)):
            rows = everyones(*shape, dtype=dtype).double()
            for op, expected in (
                (ReduceOp.SUM, rows.sum(0)),
                (ReduceOp.AVG, rows.sum(0) / SIZE),
                (ReduceOp.PRODUCT, rows.prod(0)),
                (ReduceOp.MIN, rows.amin(0)),
                (ReduceOp.MAX, rows.amax(0)),
            ):
                tensor = made_by(rank, *shape, dtype=dtype)
                dist.all_reduce(tensor, op)
                same(tensor, expected.to(dtype))


def check_unusual_reductions():
    flags = torch.tensor([True, rank == 1, False], device="cuda")
    dist.all_reduce(flags)
    assert flags.view(torch.uint8).tolist() == [1, 1, 0]
    large = torch.full((2,), 60000.0, dtype=torch.float16, device="cuda")
    dist.all_reduce(large, ReduceOp.AVG)
    assert large.tolist() == [60000, 60000]
    waves = made_by(rank, 4) * (1 + 2j)
    dist.all_reduce(waves)
    same(waves, everyones(4).sum(0) * (1 + 2j))
    for factor in (0.5, torch.tensor([0.5], device="cuda")):
        tensor = made_by(rank, 4)
        dist.all_reduce(tensor, dist._make_nccl_premul_sum(factor))
        same(tensor, everyones(4).sum(0) / 2)
    small = made_by(rank, 4, dtype=torch.float8_e4m3fn)
    if torch.cuda.get_device_capability() >= (9, 0):
        dist.all_reduce(small)
        same(small.float(), everyones(4).sum(0))
    else:
        with raises(RuntimeError, match="Float8"):
            dist.all_reduce(small)
    image = made_by(rank, 2, 3, 2, 2).contiguous(memory_format=torch.channels_last)
    dist.all_reduce(image)
    same(image, everyones(2, 3, 2, 2).sum(0))


def check_reduce_writes_only_the_root():
    tensor = made_by(rank, 5)
    dist.reduce(tensor, 1, ReduceOp.AVG)
    same(tensor, everyones(5).mean(0) if rank == 1 else made_by(rank, 5))


def check_broadcast():
    for dtype in (*INEXACT, *INTEGERS, torch.bool, torch.complex64, torch.float8_e5m2):
        whole = made_by(rank, 9, dtype=dtype)
        dist.broadcast(whole[2:7], 2)
        expected = made_by(rank, 9, dtype=dtype)
        expected[2:7] = made_by(2, 9, dtype=dtype)[2:7]
        assert whole._version == 0 and torch.equal(
            whole.view(torch.int8), expected.view(torch.int8)
        )


def check_all_gather():
    whole = blank(SIZE, 4)
    whole[rank] = made_by(rank, 4)
    dist.all_gather_into_tensor(whole, whole[rank])
    same(whole, everyones(4))
    columns = blank(4, SIZE)
    dist.all_gather(list(columns.unbind(1)), made_by(rank, 4))
    same(columns.T, everyones(4))
    uneven = [blank(2 * owner) for owner in RANKS]
    dist.all_gather(uneven, made_by(rank, 2 * rank))
    same(uneven, [made_by(owner, 2 * owner) for owner in RANKS])


def check_reduce_scatter():
    for dtype in (torch.float32, torch.bfloat16):
        part, whole = blank(4, dtype=dtype), made_by(rank, SIZE * 4, dtype=dtype)
        dist.reduce_scatter_tensor(part, whole, ReduceOp.AVG)
        same(part, everyones(SIZE, 4, dtype=dtype).mean(0)[rank])
        same(whole, made_by(rank, SIZE * 4, dtype=dtype))
    part = blank(rank + 1)
    dist.reduce_scatter(part, [made_by(rank, owner + 1) for owner in RANKS])
    same(part, everyones(rank + 1).sum(0))


def check_gather_and_scatter():
    parts = [blank(2, 2) for _ in RANKS] if rank == 1 else None
    dist.gather(made_by(rank, 2, 2), parts, 1)
    if parts:
        same(torch.stack(parts), everyones(2, 2))
    own = blank(2, 2)
    dist.scatter(own, parts, 1)
    same(own, made_by(rank, 2, 2))


def check_all_to_all():
    received = blank(SIZE, 2)
    dist.all_to_all_single(received, made_by(rank, SIZE, 2))
    same(received, everyones(SIZE, 2)[:, rank])
    sent = [made_by(rank, peer, 2) for peer in RANKS]
    received = blank(SIZE * rank, 2)
    dist.all_to_all_single(received, torch.cat(sent), [rank] * SIZE, list(RANKS))
    same(received, everyones(rank, 2).flatten(0, 1))
    parts = [blank(rank, 2) for _ in RANKS]
    dist.all_to_all(parts, sent)
    same(torch.stack(parts), everyones(rank, 2))


def check_messages_match_in_order_whatever_their_tags():
    if rank == 0:
        dist.isend(made_by(5, 3), 2, tag=1)
        dist.send(made_by(6, 3), 2, tag=2)
    elif rank == 2:
        first, second = blank(3), blank(3)
        assert dist.recv(first, 0, tag=2) == 0
        dist.irecv(second, 0, tag=1).wait()
        same([first, second], [made_by(5, 3), made_by(6, 3)])


def check_batched_messages():
    received = [blank(100_000) for _ in RANKS]
    batch = [dist.P2POp(dist.isend, made_by(rank, 100_000), peer) for peer in RANKS]
    batch += [dist.P2POp(dist.irecv, received[peer], peer) for peer in RANKS]
    (work,) = dist.batch_isend_irecv(batch)
    work.wait()
    same(torch.stack(received), everyones(100_000))


def check_objects():
    gathered = [None] * SIZE
    dist.all_gather_object(gathered, "x" * rank)
    assert gathered == ["", "x", "xx"]
    items = [{"from": rank}]
    dist.broadcast_object_list(items, 2)
    assert items == [{"from": 2}]
    dist.scatter_object_list(items, gathered if rank == 0 else None, 0)
    assert items == ["x" * rank]
    dist.gather_object(rank, gathered if rank == 0 else None, 0)
    assert rank != 0 or gathered == [0, 1, 2]


def check_async_work_waits_for_no_peer():
    store = dist.distributed_c10d._get_default_store()
    tensor = made_by(rank, 4)
    if rank:
        store.wait(["started"])
    work = dist.all_reduce(tensor, async_op=True)
    if rank == 0:
        was_completed = work.is_completed()
        try:
            with raises(dist.DistBackendError, match="timing out"):
                work.wait(timedelta(milliseconds=10))
        finally:
            store.set("started", "")
        assert not was_completed
    while not work.is_completed():
        time.sleep(0.001)
    same(tensor, everyones(4).sum(0))
    assert work.wait() and work.result()[0] is tensor


def check_async_work_runs_in_order_until_a_synchronize():
    tensor, whole = made_by(rank, 4), blank(SIZE, 4)
    time.sleep(0.05 * rank)
    dist.all_reduce(tensor, async_op=True)
    dist.all_gather_into_tensor(whole, tensor, async_op=True)
    torch.cuda.synchronize()
    same(whole, everyones(4).sum(0).expand(SIZE, 4))


def check_futures_can_start_collectives():
    def reduce_again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    future = dist.all_reduce(made_by(rank, 4), async_op=True).get_future().then(reduce_again)
    same(future.wait(), SIZE * everyones(4).sum(0))


def check_streams_and_modes():
    source, tensor = made_by(rank, 4).cpu().pin_memory(), blank(4)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side), torch.inference_mode(), torch.device("cuda"):
        torch.cuda._sleep(20_000_000)
        tensor.copy_(source, non_blocking=True)
        torch.cuda.set_sync_debug_mode("error")
        try:
            dist.all_reduce(tensor)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    torch.cuda.current_stream().wait_stream(side)
    same(tensor, everyones(4).sum(0))


def check_finished_work_holds_no_memory():
    before = torch.cuda.memory_allocated()
    dist.all_reduce(blank(1000))
    dist.all_reduce(blank(1000), async_op=True).get_future().wait()
    assert torch.cuda.memory_allocated() == before


def check_coalescing():
    tensors, wholes = [made_by(rank, 2), made_by(rank, 3)], [blank(SIZE * 2), blank(SIZE * 3)]
    with dist._coalescing_manager(device=tensors[0].device, async_ops=True) as manager:
        for whole, tensor in zip(wholes, tensors, strict=True):
            dist.all_gather_into_tensor(whole, tensor)
    manager.wait()
    same(wholes, [everyones(2).flatten(), everyones(3).flatten()])
    with dist._coalescing_manager():
        for tensor in tensors:
            dist.all_reduce(tensor)
    same(tensors, [everyones(2).sum(0), everyones(3).sum(0)])


def check_refusals_leave_the_group_usable():
    for error, words, attempt in (
        (RuntimeError, "device type cpu", lambda: dist.all_reduce(torch.ones(1))),
        (ValueError, "contiguous", lambda: dist.all_reduce(blank(2, 3).T)),
        (ValueError, "BAND", lambda: dist.all_reduce(blank(1, dtype=torch.int32), ReduceOp.BAND)),
        (TypeError, "boolean", lambda: dist.all_reduce(blank(1).bool(), ReduceOp.AVG)),
        (RuntimeError, "sparse", lambda: dist.all_reduce(blank(2).to_sparse())),
        (ValueError, "world_size", lambda: dist.all_gather_into_tensor(blank(4), blank(2))),
        (RuntimeError, "divide equally", lambda: dist.all_to_all_single(blank(4), blank(4))),
        (ValueError, "dense|contiguous", lambda: dist.isend(blank(4)[::2], (rank + 1) % SIZE)),
        (RuntimeError, "recvAnysource", lambda: dist.recv(blank(1))),
    ):
        with raises(error, match=words):
            attempt()
    dist.barrier(device_ids=[rank])


def check_the_backend_can_be_called_directly():
    tensor = made_by(rank, 2)
    dist.group.WORLD._get_backend(tensor.device).allreduce(tensor, ReduceOp.AVG).wait()
    same(tensor, everyones(2).mean(0))


def check_subgroups():
    pair = dist.new_group([0, 2], timeout=PATIENCE)
    halves = dist.split_group(split_ranks=[[0], [1, 2]], timeout=PATIENCE)
    tensor = made_by(rank, 2)
    dist.all_reduce(tensor, group=halves)
    same(tensor, everyones(2)[[1, 2] if rank else [0]].sum(0))
    if rank != 1:
        tensor = made_by(rank, 2)
        dist.broadcast(tensor, 2, pair)
        same(tensor, made_by(2, 2))
        dist.destroy_process_group(pair)
        with raises(dist.DistBackendError, match="aborted"):
            pair.allreduce([tensor])


def check_a_backend_for_each_device():
    group = dist.new_group(backend="cpu:gloo,cuda:nccl", timeout=PATIENCE)
    for tensor in (made_by(rank, 3), made_by(rank, 3).cpu()):
        dist.all_reduce(tensor, group=group)
        same(tensor.cuda(), everyones(3).sum(0))
    dist.barrier(group)


def check_gloo_takes_device_tensors():
    group = dist.new_group(backend="gloo", timeout=PATIENCE)
    tensor, on_host = made_by(rank, 2, 3).T, made_by(rank, 3).cpu()
    works = [dist.all_reduce(each, group=group, async_op=True) for each in (tensor, on_host)]
    assert works[0].get_future().wait()[0] is tensor and works[1].wait() and works[1].is_completed()
    same([tensor.T, on_host.cuda()], [everyones(2, 3).sum(0), everyones(3).sum(0)])
    parts = [blank(2) for _ in RANKS]
    dist.all_gather(parts, made_by(rank, 2), group)
    same(torch.stack(parts), everyones(2))
    dist.broadcast(parts[rank], 1, group)
    same(parts[rank], made_by(1, 2))
    dist.barrier(group, device_ids=[rank])
    with raises(RuntimeError, match="cannot send"):
        dist.send(tensor, (rank + 1) % SIZE, group)


def check_a_second_life_with_the_default_backend():
    dist.destroy_process_group()
    meet("second", device_id=torch.device("cuda", rank))
    tensor = made_by(rank, 2)
    dist.all_reduce(tensor, ReduceOp.AVG)
    same(tensor, everyones(2).mean(0))
    assert isinstance(dist.group.WORLD._get_backend(tensor.device), dist.ProcessGroupNCCL)


def check_ranks_that_share_a_device_are_refused():
    dist.destroy_process_group()
    with raises(dist.DistBackendError, match="Duplicate GPU detected : rank 1 and rank 2"):
        device = torch.device("cuda", min(rank, 1))
        meet("third", backend="nccl", device_id=device if IS_NCCL2 else None)
        dist.all_reduce(torch.ones(1, device=device))


def meet(name, **options):
    path = f"file://{os.environ['VERDICTS']}/{name}"
    dist.init_process_group(
        init_method=path, rank=rank, world_size=SIZE, timeout=PATIENCE, **options
    )


def main(own_rank):
    global rank
    rank = own_rank
    torch.cuda.set_device(rank)
    options = dist.ProcessGroupNCCL.Options(is_high_priority_stream=True)
    options._timeout, options.config.max_ctas = PATIENCE, 8
    meet("first", backend="nccl", pg_options=options, device_id=torch.device("cuda", rank))
    run_checks(globals(), rank)


if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, nprocs=SIZE, start_method=os.environ["START"])
