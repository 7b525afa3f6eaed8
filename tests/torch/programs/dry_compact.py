"""PyTorch's own CUDA code over Ferrule's allocator, in a dry run."""

import gc
import traceback

import pytest
import torch
import torch.distributed as dist
from torch import nn

MIB = 1 << 20
cuda = torch.cuda


def block(size_mib):
    return torch.empty(size_mib * MIB, dtype=torch.uint8, device="cuda")


def used_bytes():
    free, total = cuda.mem_get_info()
    return total - free


def check_scattered_gaps_serve_one_block():
    assert cuda.get_allocator_backend() == "ferrule"
    kept = [block(64) for _ in range(200)][::2]
    kept.append(block(6000))
    assert cuda.max_memory_reserved() < 1.1 * 200 * 64 * MIB


def check_small_values_are_known():
    assert (torch.arange(5, device="cuda") * 2).cpu().tolist() == [0, 2, 4, 6, 8]
    assert torch.tensor([3, 1, 2]).cuda().sort().values.tolist() == [1, 2, 3]


def check_a_block_waits_for_the_predicted_end_of_a_stream():
    side, used = cuda.Stream(), block(8)
    with cuda.stream(side):
        cuda._sleep(100_000_000_000)
    address = used.data_ptr()
    used.record_stream(side)
    del used
    assert block(8).data_ptr() != address
    side.synchronize()
    block(1)
    stats = cuda.memory_stats()
    assert stats["active_bytes.all.current"] == stats["allocated_bytes.all.current"]


def check_a_graph_allocates_from_its_own_pool():
    graphs = [cuda.CUDAGraph() for _ in range(2)]
    for graph in graphs:
        with cuda.graph(graph):
            kept = block(12)
        (segment,) = cuda.memory_snapshot(graph.pool())
        assert segment["address"] == kept.data_ptr()
        graph.replay()


def check_the_cache_can_be_switched_off():
    gc.collect()
    cuda.empty_cache()
    before = used_bytes()
    cuda.memory.caching_allocator_enable(False)
    try:
        kept = block(100)
        assert used_bytes() == before + kept.nbytes
        del kept
        assert used_bytes() == before
    finally:
        cuda.memory.caching_allocator_enable(True)


def check_nccl_registers_pools():
    device = torch.device("cuda", 0)
    dist.init_process_group("nccl", device_id=device)
    backend = dist.group.WORLD._get_backend(device)
    for allocator in (backend.mem_allocator, None):
        cuda.empty_cache()
        pool, before = cuda.MemPool(allocator), used_bytes()
        with cuda.use_mem_pool(pool):
            early = block(12)
        backend.register_mem_pool(pool)
        with cuda.use_mem_pool(pool):
            late = block(30)
        assert used_bytes() - before == 42 * MIB
        assert [segment["is_expandable"] for segment in pool.snapshot()] == [False] * 2
        dist.all_reduce(late)
        backend.deregister_mem_pool(pool)
        del early, late, pool


def check_ddp_trains():
    model = nn.parallel.DistributedDataParallel(nn.Linear(512, 512).cuda())
    for _ in range(3):
        model(torch.randn(64, 512, device="cuda")).sum().backward()
    assert model.module.weight.grad.shape == (512, 512)
    with pytest.raises(torch.OutOfMemoryError):
        block(20_000)
    dist.destroy_process_group()


for name, check in list(globals().items()):
    if name.startswith("check_"):
        try:
            check()
            print(name, "passed")
        except BaseException:  # What pytest.raises throws is no Exception.
            traceback.print_exc()
