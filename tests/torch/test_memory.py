"""The memory functions of torch.cuda, and what counts as device memory."""

import gc

import pytest
import torch

from support import execute, run_under_ferrule

MIB = 1 << 20


@pytest.fixture(autouse=True)
def empty_second_device():
    gc.collect()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    with torch.cuda.device(1):
        torch.cuda.reset_peak_memory_stats()
        torch.cuda.reset_accumulated_memory_stats()
        assert torch.cuda.memory_reserved() == 0
        yield
        torch.cuda.set_per_process_memory_fraction(1.0)


def grab(size_bytes):
    return torch.empty(size_bytes, dtype=torch.uint8, device="cuda")


@pytest.mark.parametrize(
    "exhaust",
    [
        lambda: grab(64 * MIB),
        lambda: torch.ones(4096, 1, device="cuda") + torch.ones(4096, device="cuda"),
        lambda: torch.neg(torch.ones(1, device="cuda").expand(16 * MIB), out=grab(0).float()),
    ],
)
def test_running_out_is_recoverable(exhaust):
    torch.cuda.set_per_process_memory_fraction(32 / 8192)
    for attempt in (1, 2):
        with pytest.raises(torch.OutOfMemoryError) as caught:
            exhaust()
        message = str(caught.value)
        assert message.startswith("CUDA out of memory. Tried to allocate 64.00 MiB. GPU 1 has a")
        assert "32.00 MiB allowed" in message and torch.cuda.memory_stats()["num_ooms"] == attempt
    assert grab(MIB).fill_(1).sum() == MIB


def test_a_result_too_big_for_the_machine_is_the_devices_shortage():
    column = torch.ones(1 << 20, 1, device="cuda")
    with pytest.raises(torch.OutOfMemoryError, match=r"4096\.00 GiB"):
        column * column.T


@pytest.mark.parametrize(
    ("operation", "result_bytes"),
    [
        (lambda x, w: torch.nn.functional.conv2d(x, w, padding=1, groups=16), 4 * MIB),
        (lambda x, w: x.view(torch.int32) + x, 4 * MIB),
        (lambda x, w: x.half().softmax(1), 4 * MIB),
    ],
)
def test_a_cpu_kernels_scratch_is_not_device_memory(operation, result_bytes):
    x, w = torch.ones(16, 16, 64, 64, device="cuda"), torch.ones(16, 1, 3, 3, device="cuda")
    before = torch.cuda.memory_allocated()
    # The first call learns which allocations are results; later ones use that.
    for _ in range(3):
        operation(x, w)
    assert torch.cuda.max_memory_allocated() == before + result_bytes


def test_cublas_workspaces_are_kept_for_each_stream_or_last_one_call():
    x = torch.ones(2, 2, device="cuda")
    kept_bytes = 0 if torch.__version__ >= (2, 15) else 8519680
    for count, stream in enumerate([torch.cuda.default_stream(), torch.cuda.Stream()], 1):
        with torch.cuda.stream(stream):
            x @ x @ x
        torch.cuda.empty_cache()
        assert torch.cuda.memory_allocated() == 512 + count * kept_bytes
    assert torch.cuda.max_memory_allocated() > 8519680


def test_a_mem_pool_keeps_its_memory_apart():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        address = grab(MIB).data_ptr()
        assert pool.use_count() == 2
    assert grab(MIB).data_ptr() != address
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 2 * MIB
    del pool
    assert torch.cuda.memory_reserved() == 0


def test_pinned_memory_is_cached_and_counted():
    before = torch.cuda.host_memory_stats()["active_bytes.current"]
    pinned = torch.empty(3 * MIB, dtype=torch.uint8, pin_memory=True)
    assert pinned[5:].is_pinned() and not pinned.clone().is_pinned()
    assert torch.cuda.host_memory_stats()["active_bytes.current"] == before + 4 * MIB
    address = pinned.data_ptr()
    del pinned
    assert torch.empty(4 * MIB, dtype=torch.uint8, pin_memory=True).data_ptr() == address


def test_a_profile_settings_and_observers():
    run_under_ferrule(
        """
        import pytest, torch
        assert torch.cuda.get_device_name() == "Ferrule host (as H100)"
        assert torch.cuda.get_device_capability() == (9, 0)
        kept = torch.empty(70 << 30, dtype=torch.uint8, device="cuda")
        assert torch.cuda.memory_stats()["segment.all.current"] == 0, "expandable"
        seen = []
        torch._C._cuda_attach_out_of_memory_observer(lambda *figures: seen.append(figures))
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(20 << 30, dtype=torch.uint8, device="cuda")
        assert [figures[:2] for figures in seen] == [(0, 20 << 30)]
        with pytest.raises(ValueError, match="nonsense"):
            torch._C._accelerator_setAllocatorSettings("nonsense:1")
        """,
        "--gpu",
        "H100",
        env={"PYTORCH_ALLOC_CONF": "expandable_segments:True"},
    )


def test_a_pluggable_allocator_keeps_statistics_and_the_fraction(tmp_path):
    (tmp_path / "plugin.c").write_text("""
        #include <stdlib.h>
        long live_bytes;
        void *take(size_t n, int device, void *stream) { live_bytes += n; return malloc(n); }
        void give(void *p, size_t size, int device, void *stream) { live_bytes -= size; free(p); }
    """)
    execute("cc", "-shared", "-fPIC", "plugin.c", "-o", "plugin.so", cwd=tmp_path)
    run_under_ferrule(
        """
        import ctypes, pytest, torch
        plugin = torch.cuda.memory.CUDAPluggableAllocator("./plugin.so", "take", "give")
        live = ctypes.c_long.in_dll(ctypes.CDLL("./plugin.so"), "live_bytes")
        torch.cuda.change_current_allocator(plugin)
        x = torch.ones(1024, device="cuda") * 2
        assert x.sum() == 2048 and live.value == 4096 == torch.cuda.memory_allocated()
        torch.cuda.set_per_process_memory_fraction(0.25)
        assert torch.cuda.get_per_process_memory_fraction() == 0.25
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(100 << 20, device="cuda")
        with pytest.raises(RuntimeError, match="already initialized"):
            torch.cuda.change_current_allocator(plugin)
        pool = torch.cuda.MemPool(plugin.allocator())
        with torch.cuda.use_mem_pool(pool):
            y = x + 1
        assert live.value == 4096 + (2 << 20)
        """,
        "--memory=1GiB",
        cwd=tmp_path,
    )


def test_under_compact_a_repeating_step_stops_calling_the_driver():
    run_under_ferrule(
        """
        import torch
        from torch import nn
        layer = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
        model = nn.TransformerEncoder(layer, 3).cuda()
        optimizer = torch.optim.AdamW(model.parameters())
        calls, losses = [], []
        for _ in range(8):
            loss = model(torch.ones(8, 128, 128, device="cuda")).sub(1).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            stats = torch.cuda.memory_stats()
            calls.append(stats["num_device_alloc"] + stats["num_device_free"])
            losses.append(loss.item())
        assert calls[2] == calls[-1] and losses[-1] < losses[0], (calls, losses)
        """,
        "--allocator=compact",
    )
