"""Collectives in CUDA graphs, on two forked ranks. Each replay must do what an eager call does."""

import copy
import gc

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from pytest import raises
from torch import nn
from torch.testing import assert_close

import ferrule
from ranks import run_checks

SIZE = 2
rank = peer = None


def captured(step):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        results = step()
    return graph, results


def assert_replays_as_eager(step):
    source = torch.zeros(SIZE * 3, device="cuda")
    step(source)
    graph, results = captured(lambda: step(source))
    for seed in (1, 2):
        source.copy_(torch.arange(SIZE * 3) * seed + 10 * rank)
        graph.replay()
        assert_close(results, step(source))


def every_collective(source, is_async):
    results = []

    def call(function, result, *arguments, **options):
        work = function(*arguments, async_op=is_async, **options)
        if is_async:
            work.wait()
        results.append([part + 1 for part in result] if type(result) is list else result + 1)

    def room(count=SIZE * 3):
        return torch.zeros(count, device="cuda")

    def rooms():
        return [room(3) for _ in range(SIZE)]

    parts, first = list((source * 2).chunk(SIZE)), source[:3]
    call(dist.all_reduce, x := source * 2, x)
    call(dist.all_reduce, x := source.half(), x, dist.ReduceOp.AVG)
    call(dist.broadcast, x := source * 2, x, 1)
    call(dist.reduce, x := source * 2, x, 0, dist.ReduceOp.MAX)
    call(dist.all_gather, x := rooms(), x, first)
    call(dist.all_gather_into_tensor, x := room(), x, first * 2)
    call(dist.reduce_scatter, x := room(3), x, parts)
    call(dist.reduce_scatter_tensor, x := room(3), x, source * 2)
    call(dist.all_to_all, x := rooms(), x, parts)
    call(dist.all_to_all_single, x := room(), x, source * 2)
    call(dist.gather, x := rooms(), first, x if rank == 0 else None, 0)
    call(dist.scatter, x := room(3), x, parts if rank == 1 else None, 1)
    return results


def check_every_collective_replays():
    assert_replays_as_eager(lambda source: every_collective(source, False))


def check_every_collective_replays_asynchronously():
    assert_replays_as_eager(lambda source: every_collective(source, True))


def check_a_capture_sends_nothing_and_a_replay_sums():
    total = torch.full((2,), rank + 1.0, device="cuda")
    graph, _ = captured(lambda: dist.all_reduce(total))
    assert total.tolist() == [rank + 1] * 2
    graph.replay()
    graph.replay()
    assert total.tolist() == [6, 6]


def check_inputs_last_until_the_wait():
    def step(source):
        gathered = torch.zeros(SIZE * len(source), device="cuda")
        part = source * 2
        address = part.data_ptr()
        work = dist.all_gather_into_tensor(gathered, part, async_op=True)
        del part
        other = source - 100
        if torch.cuda.is_current_stream_capturing():
            assert other.data_ptr() != address
        work.wait()
        return gathered, other

    assert_replays_as_eager(step)


def check_messages_and_batches_replay():
    def step(source):
        alone, batched, summed = torch.zeros_like(source), torch.zeros_like(source), source + 1
        for sender in range(SIZE):
            dist.send(source * 2, peer) if rank == sender else dist.recv(alone, peer)
        ops = [dist.P2POp(dist.isend, source * 3, peer), dist.P2POp(dist.irecv, batched, peer)]
        for work in dist.batch_isend_irecv(ops):
            work.wait()
        with dist._coalescing_manager(device=source.device, async_ops=True) as manager:
            dist.all_reduce(summed[:2])
            dist.all_reduce(summed[2:])
        manager.wait()
        return alone, batched, summed

    assert_replays_as_eager(step)


def check_groups_may_be_called_in_any_order():
    groups = [dist.new_group(), dist.new_group()]

    def step(source):
        sums = [source * 2, source * 3]
        order = (0, 1) if rank else (1, 0)
        for work in [dist.all_reduce(sums[i], group=groups[i], async_op=True) for i in order]:
            work.wait()
        return sums

    assert_replays_as_eager(step)


def check_functional_collectives_replay():
    assert_replays_as_eager(lambda x: functional.all_reduce(x * 2, "sum", dist.group.WORLD) + 1)


def check_a_step_of_ddp_replays():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 1)).cuda()
    data, side = torch.randn(6, 4, device="cuda"), torch.cuda.Stream()

    def trainer():
        module = nn.parallel.DistributedDataParallel(copy.deepcopy(model))
        optimizer = torch.optim.SGD(module.parameters(), 0.1)

        def step():
            optimizer.zero_grad()
            module(data).square().mean().backward()
            optimizer.step()

        for _ in range(3):
            step()
        return module, step

    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        (graphed, graphed_step), (eager, eager_step) = trainer(), trainer()
    torch.cuda.current_stream().wait_stream(side)
    graph, _ = captured(graphed_step)
    for seed in range(3):
        data.copy_(torch.randn(6, 4, generator=torch.Generator().manual_seed(SIZE * seed + rank)))
        graph.replay()
        eager_step()
    assert_close(graphed.state_dict(), eager.state_dict())


def check_a_graph_keeps_no_tensor():
    gc.collect()
    before = torch.cuda.memory_allocated()
    graph, _ = captured(lambda: dist.all_reduce(torch.ones(9, device="cuda"), async_op=True).wait())
    assert torch.cuda.memory_allocated() == before
    graph.replay()


def check_what_cuda_cannot_capture_fails():
    values, stream = torch.ones(4, device="cuda"), torch.cuda.current_stream()
    with raises(torch.AcceleratorError, match="unjoined"):
        captured(lambda: dist.all_reduce(values, async_op=True))
    torch.cuda.set_stream(stream)
    with raises(torch.AcceleratorError, match="captur"):
        captured(dist.barrier)
    torch.cuda.set_stream(stream)
    with raises(ValueError, match="contiguous"):
        captured(lambda: dist.all_reduce(values[::2]))


def check_a_replay_on_freed_memory_is_an_illegal_address():
    gone = [torch.ones(30 << 18, device="cuda")]
    graph, _ = captured(lambda: dist.all_reduce(gone[0]))
    gone.clear()
    torch.cuda.empty_cache()
    with raises(torch.AcceleratorError, match="illegal"):
        graph.replay()
    ferrule.reset_device()


def check_a_replay_raises_what_the_group_does():
    group, values = dist.new_group(), torch.ones(4, device="cuda")
    graph, _ = captured(lambda: dist.all_reduce(values, group=group))
    dist.destroy_process_group(group)
    with raises(dist.DistBackendError, match="aborted"):
        graph.replay()


def main(own_rank):
    global rank, peer
    rank, peer = own_rank, 1 - own_rank
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", store=dist.FileStore("store", SIZE), rank=rank, world_size=SIZE)
    run_checks(globals(), rank)
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, nprocs=SIZE, start_method="fork")
