"""What must keep working when Ferrule is stock PyTorch's allocator. It needs no kernel's result, so
it runs over the doubles as it does on a GPU. Prints each check's verdict, as a line of JSON."""

import ctypes
import gc
import json
import threading
import traceback
from contextlib import contextmanager

import pytest
import torch

from ferrule import _core

MIB = 1 << 20
cuda = torch.cuda
libcuda = ctypes.CDLL("libcuda.so.1")
CHECKS = []
KEPT = []


def check(function):
    CHECKS.append(function)


def block(size_mib, device="cuda"):
    return torch.empty(int(size_mib * MIB), dtype=torch.uint8, device=device)


def active_bytes():
    return cuda.memory_stats()["active_bytes.all.current"]


@contextmanager
def busy(stream):
    """Keeps `stream` from finishing for a while. Yields a function that lets it go early."""
    is_double = hasattr(libcuda, "double_hold")
    if is_double:
        libcuda.double_hold(True)
        stream.record_event()
    else:
        with cuda.stream(stream):
            cuda._sleep(2_000_000_000)

    def release():
        if is_double:
            libcuda.double_hold(False)

    try:
        yield release
    finally:
        release()
        stream.synchronize()


@check
def allocates_and_frees():
    assert cuda.get_allocator_backend() == "ferrule"
    before = cuda.memory_allocated()
    values = torch.arange(5 * MIB, dtype=torch.int32)
    there = values.cuda()
    assert cuda.memory_allocated() == before + 20 * MIB
    assert torch.equal(there.clone().cpu(), values)
    del there
    assert cuda.memory_allocated() == before
    assert cuda.max_memory_allocated() == before + 40 * MIB
    cuda.reset_peak_memory_stats()
    assert torch.accelerator.max_memory_allocated() == before
    assert cuda.memory_reserved() >= 40 * MIB
    cuda.empty_cache()
    assert cuda.memory_reserved() == 0
    assert "Allocated memory" in cuda.memory_summary()
    assert block(0).data_ptr() == 0


@check
def serves_raw_blocks():
    address = cuda.caching_allocator_alloc(MIB)
    assert cuda.memory_allocated() == MIB
    cuda.caching_allocator_delete(address)
    with pytest.raises(RuntimeError, match="invalid device pointer"):
        cuda.caching_allocator_delete(address)


@check
def obeys_the_fraction():
    total = cuda.get_device_properties(0).total_memory
    seen = []
    torch._C._cuda_attach_out_of_memory_observer(lambda *figures: seen.append(figures))
    assert cuda.get_per_process_memory_fraction() == 1
    cuda.set_per_process_memory_fraction(0.0625)
    try:
        assert cuda.get_per_process_memory_fraction() == 0.0625
        kept = block(total / 32 / MIB)
        with pytest.raises(torch.OutOfMemoryError, match=r"CUDA out of memory\. Tried .* allowed"):
            block(total / 24 / MIB)
        assert [(figures[0], figures[2]) for figures in seen] == [(0, total // 16)]
        del kept
        block(total / 24 / MIB)
    finally:
        cuda.set_per_process_memory_fraction(1.0)


@check
def waits_for_recorded_streams():
    side = cuda.Stream()
    used = block(8)
    address = used.data_ptr()
    used.record_stream(side)
    with busy(side):
        del used
        other = block(8)
        assert other.data_ptr() != address
        assert (cuda.memory_allocated(), active_bytes()) == (8 * MIB, 16 * MIB)
    block(1)
    assert active_bytes() == 8 * MIB


@check
def keeps_a_freed_block_for_its_own_stream():
    owner, other = cuda.Stream(), cuda.Stream()
    with cuda.stream(owner):
        address = block(64).data_ptr()
    cuda.synchronize()
    with cuda.stream(other):
        kept = block(64)
    with cuda.stream(owner):
        assert kept.data_ptr() != address == block(64).data_ptr()


@check
def unmaps_nothing_that_an_unrecorded_stream_reads():
    owner, reader = cuda.Stream(), cuda.Stream()
    with cuda.stream(owner):
        source = torch.full((64 * MIB,), 7, dtype=torch.uint8).cuda()
    copy = block(64)
    with busy(reader) as release:
        with cuda.stream(reader):
            copy.copy_(source)
        del source
        timer = threading.Timer(0.1, release)
        timer.start()
        cuda.empty_cache()
        assert reader.query()
        timer.join()
    assert copy[-4:].cpu().tolist() == [7] * 4


@check
def leaves_other_libraries_streams_alone():
    handle, graph = ctypes.c_void_p(), ctypes.c_void_p()
    non_blocking, relaxed = 1, 2
    assert libcuda.cuStreamCreateWithPriority(ctypes.byref(handle), non_blocking, 0) == 0
    with cuda.stream(cuda.ExternalStream(handle.value)):
        block(64)
    assert libcuda.cuStreamBeginCapture_v2(handle, relaxed) == 0
    with cuda.stream(cuda.Stream()):
        block(64)
    assert libcuda.cuStreamEndCapture(handle, ctypes.byref(graph)) == 0
    libcuda.cuGraphDestroy(graph)
    assert libcuda.cuStreamDestroy_v2(handle) == 0
    block(96)
    cuda.empty_cache()


@check
def switches_its_cache_off():
    cached = block(8)
    reserved = cuda.memory_reserved()
    cuda.memory.caching_allocator_enable(False)
    try:
        if is_enabled := getattr(torch._C, "_cuda_cudaCachingAllocator_is_enabled", None):
            assert not is_enabled()  # PyTorch 2.10 cannot be asked.
        uncached = torch.arange(5 * MIB, dtype=torch.int32).cuda()
        del cached
    finally:
        cuda.memory.caching_allocator_enable(True)
    assert (cuda.memory_allocated(), cuda.memory_reserved()) == (0, reserved)
    assert uncached[-1].cpu() == 5 * MIB - 1


@check
def takes_snapshots():
    cuda.memory._record_memory_history(max_entries=100)
    kept = block(12)
    snapshot = cuda.memory._snapshot()
    cuda.memory._record_memory_history(None)
    blocks = [each for segment in snapshot["segments"] for each in segment["blocks"]]
    (live,) = [each for each in blocks if each["state"] == "active_allocated"]
    assert (live["address"], live["size"]) == (kept.data_ptr(), 12 * MIB)
    assert "takes_snapshots" in [frame["name"] for frame in live["frames"]]
    assert "alloc" in [event["action"] for event in snapshot["device_traces"][0]]


@check
def serves_graphs():
    source, side = torch.zeros(MIB, dtype=torch.int32).cuda(), cuda.Stream()
    shared = block(8)
    graph = cuda.CUDAGraph()
    with cuda.graph(graph):
        scratch = source.clone()
        result = scratch.clone()
        # Each of these tempts the allocator to ask a stream or an event, or to give memory back.
        shared.record_stream(cuda.current_stream())
        del scratch, shared
        side.wait_stream(cuda.current_stream())
        with cuda.stream(side):
            block(30)
        cuda.current_stream().wait_stream(side)
        with pytest.raises(torch.OutOfMemoryError):
            block(1 << 20)
    pool = tuple(graph.pool())
    assert pool in [tuple(each["segment_pool_id"]) for each in cuda.memory_snapshot()]
    cuda.empty_cache()
    for value in (3, 4):
        source.copy_(torch.full((MIB,), value, dtype=torch.int32))
        graph.replay()
        assert result.cpu().unique().tolist() == [value]
    graph.replay()
    del graph, result
    cuda.empty_cache()
    assert pool not in [tuple(each["segment_pool_id"]) for each in cuda.memory_snapshot()]


@check
def returns_a_pool_to_its_checkpoint():
    source, graph = block(8), cuda.CUDAGraph()
    with cuda.graph(graph):
        result = source.clone()
    address, pool = result.data_ptr(), graph.pool()
    checkpoint = torch._C._cuda_getCheckpointState(0, pool)
    del result
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool, set())
    heir = torch._C._construct_storage_from_data_pointer(address, source.device, 8 * MIB)
    torch._C._cuda_setCheckpointPoolState(0, checkpoint, [], [heir._cdata])
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool, {address})
    assert cuda.memory_allocated() >= 16 * MIB
    del heir
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool, set())


@check
def serves_pools():
    pool = cuda.MemPool(use_on_oom=True)
    with cuda.use_mem_pool(pool):
        inside = block(12)
    outside = block(12)
    (segment,) = pool.snapshot()
    assert 0 <= inside.data_ptr() - segment["address"] < segment["total_size"]
    assert not 0 <= outside.data_ptr() - segment["address"] < segment["total_size"]
    assert pool.use_count() == 1


@check
def takes_a_pools_memory_from_its_allocator():
    sizes = []

    @ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
    def allocate(size, device, stream):
        address = ctypes.c_uint64()
        libcuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size))
        sizes.append(size)
        return address.value

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
    def free(address, size, device, stream):
        libcuda.cuMemFree_v2(ctypes.c_void_p(address))
        sizes.append(-size)

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.POINTER(ctypes.c_int))
    def listen(context, device, event):
        sizes.extend({3: ["heard of it"], 4: ["heard of its end"]}.get(event[0], []))

    KEPT.append(listen)
    assert ctypes.CDLL(_core.__file__).fe_history_listen(listen, None) == 0
    functions = [ctypes.cast(each, ctypes.c_void_p).value for each in (allocate, free)]
    allocator = torch._C._cuda_customAllocator(*functions)
    pool = cuda.MemPool(allocator)
    with cuda.use_mem_pool(pool):
        block(12)
    del pool
    cuda.empty_cache()
    assert sizes == [12 * MIB, "heard of it", "heard of its end", -12 * MIB]


@check
def tells_the_profiler():
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        kept = block(12)
    assert max(event.device_memory_usage for event in profile.function_events) == kept.nbytes


@check
def takes_settings():
    torch._C._accelerator_setAllocatorSettings("max_split_size_mb:64")
    assert cuda.memory._snapshot()["allocator_settings"]["max_split_size"] == 64 * MIB
    with pytest.raises(ValueError, match="max_split_size_mb"):
        torch._C._accelerator_setAllocatorSettings("max_split_size_mb:1")
    torch._C._accelerator_setAllocatorSettings("")


@check
def copies_between_devices():
    if cuda.device_count() < 2:
        return "need two GPUs"
    values = torch.arange(MIB, dtype=torch.int32)
    far = values.cuda(0).cuda(1)
    assert cuda.memory_allocated(1) == 4 * MIB
    far.record_stream(cuda.default_stream(0))
    assert torch.equal(far.cpu(), values)


# Late, because mapping a whole GPU's pages may be slow.
@check
def runs_out_and_recovers():
    count = cuda.memory_stats()["num_ooms"]
    free, total = cuda.mem_get_info()
    with pytest.raises(torch.OutOfMemoryError, match="GPU 0 has a total capacity of"):
        block((free + total) / 2 / MIB)
    assert cuda.memory_stats()["num_ooms"] == count + 1
    block(64)


# Last, because a shared block is never freed.
@check
def shares_neighbours_under_one_handle():
    kept = block(0.25), block(0.25)
    first, second = (each.untyped_storage()._share_cuda_() for each in kept)
    assert first[1] == second[1]
    assert second[3] - first[3] == kept[1].data_ptr() - kept[0].data_ptr()
    # As a receiver would. Otherwise they are freed at exit, too late for a listener in Python.
    for shared in (first, second):
        torch.UntypedStorage._release_ipc_counter_cuda(*shared[4:6])


cuda.init()
for function in CHECKS:
    try:
        verdict, text = function() or "passed", ""
    except BaseException:
        verdict, text = "failed", traceback.format_exc()[-1500:]
    print(json.dumps({"check": function.__name__, "verdict": verdict, "text": text}), flush=True)
    gc.collect()
    cuda.empty_cache()
