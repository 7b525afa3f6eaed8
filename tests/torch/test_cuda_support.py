"""Every public name of torch.cuda and torch.accelerator. These rows make the docs' table."""

import ctypes
import mmap
import os

import pytest
import support_table
import torch
from support_table import INERT, REFUSED, WORKS, find, row
from torch import accelerator, cuda
from torch.backends import cudnn

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*(Storage|Tensor)")

MIB = 1 << 20
KINDS = "Byte Char Short Int Long Half BFloat16 Float Double"


def kinds(suffix, extra=""):
    return " ".join(kind + suffix for kind in f"{KINDS} {extra}".split())


def needs_nvidia():
    return pytest.raises(NotImplementedError, match="NVIDIA's")


def block(size=MIB, device="cuda"):
    return torch.empty(size, dtype=torch.uint8, device=device)


@pytest.fixture
def subject(request):
    return find(*request.param)


def test_every_name_has_a_row():
    listed = {(m, name) for m, names, *_ in support_table.rows_of(globals()) for name in names}
    public = {*support_table.public_names("torch.cuda")}
    assert (public | {*support_table.public_names("torch.accelerator")}) - listed == set()


def test_the_docs_are_current():
    page = support_table.PAGE.read_text()
    assert page == support_table.render(globals()), "run python tests/support_table.py"


@row("torch.cuda", "is_available device_count init is_initialized")
def test_presence():
    cuda.init()
    assert cuda.is_available() and cuda.is_initialized() and cuda.device_count() == 2


@row("torch.cuda", "current_device set_device device device_of can_device_access_peer synchronize")
def test_choosing_a_device():
    with cuda.device(1):
        other = block()
        cuda.set_device(0)
        assert cuda.current_device() == 0
    with cuda.device_of(other):
        assert cuda.current_device() == 1
    cuda.synchronize(1)
    assert cuda.can_device_access_peer(0, 1) and not cuda.can_device_access_peer(1, 1)
    with pytest.raises(torch.AcceleratorError, match="invalid device ordinal"):
        cuda.set_device(2)


@row(
    "torch.cuda",
    "get_device_properties get_device_name get_device_capability get_arch_list get_gencode_flags "
    "is_bf16_supported is_tf32_supported has_half has_magma",
    note="From the GPU profile. Clock rates and bus width are 0.",
)
def test_describing_a_device():
    facts = cuda.get_device_properties(1)
    assert facts == cuda.get_device_properties("cuda:1") != cuda.get_device_properties(0)
    assert facts.total_memory == 8 << 30 and "Ferrule" in cuda.get_device_name()
    arch = "sm_{}{}".format(*cuda.get_device_capability())
    assert arch in cuda.get_arch_list() and arch in cuda.get_gencode_flags()
    assert cuda.is_bf16_supported(False) == cuda.is_tf32_supported() == (facts.major >= 8)
    assert cuda.has_half and not cuda.has_magma


@row("torch.cuda", kinds("Tensor", "Bool"))
def test_typed_tensors(subject):
    made = subject([1, 0])
    assert subject.is_cuda and isinstance(made, subject) and not isinstance(made.cpu(), subject)
    assert (made.device.type, made.dtype, made.tolist()) == ("cuda", subject.dtype, [1, 0])
    assert isinstance(torch.ones(1).type(subject), subject)


@row("torch.cuda.sparse", kinds("Tensor"))
def test_typed_sparse_tensors(subject):
    made = subject(2, 3)
    assert made.is_cuda and made.is_sparse and made.dtype == subject.dtype and made.shape == (2, 3)


@row("torch.cuda", kinds("Storage", "Bool ComplexFloat ComplexDouble"))
def test_typed_storages(subject):
    made = subject([1, 0])
    assert made.is_cuda and made.dtype == subject.dtype and made.tolist() == [1, 0]
    assert subject(3).fill_(1).cpu().tolist() == [1, 1, 1]


@row("torch.cuda", "Stream StreamContext stream current_stream default_stream set_stream Event")
def test_streams_and_events():
    side, context = cuda.Stream(priority=-1), cuda.stream(None)
    assert isinstance(context, cuda.StreamContext) and side.priority == -1
    start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
    with cuda.stream(side):
        assert cuda.current_stream() == side
        start.record()
        cuda._sleep(20_000_000)
        end.record()
        cuda.set_stream(cuda.default_stream())
        assert cuda.current_stream().cuda_stream == 0
    end.synchronize()
    assert start.elapsed_time(end) >= 19


@row("torch.cuda", "execute_on_streams")
def test_executing_on_streams(subject):
    streams, data = [cuda.Stream(), cuda.Stream()], torch.ones(2, device="cuda")
    results = subject(streams, lambda x: (cuda.current_stream(), x + 1), data.unbind())
    assert results == [(stream, 2) for stream in streams]


@row("torch.cuda", "ExternalStream get_stream_from_external", note="For streams that Ferrule made.")
def test_external_streams():
    handle = ctypes.c_void_p()
    cuda.check_error(cuda.cudart().cudaStreamCreate(ctypes.addressof(handle)))
    external = cuda.ExternalStream(handle.value)
    assert external == cuda.get_stream_from_external(handle.value)
    with external:
        assert cuda.current_stream().cuda_stream == handle.value
        assert torch.ones(3, device="cuda").sum() == 3
    cuda.check_error(cuda.cudart().cudaStreamDestroy(handle.value))
    assert cuda.cudart().cudaStreamDestroy(handle.value) == 400


@row("torch.cuda", "cudart check_error CudaError cudaStatus DeferredCudaCallError")
def test_runtime_calls():
    runtime, host = cuda.cudart(), torch.zeros(1024)
    assert runtime.cudaHostRegister(host.data_ptr(), 4096, 0) == cuda.cudaStatus.SUCCESS
    assert host[5:].is_pinned() and host.cuda(non_blocking=True).sum() == 0
    with pytest.raises(cuda.CudaError, match=r"already mapped"):
        cuda.check_error(runtime.cudaHostRegister(host.data_ptr() + 8, 8, 0))
    cuda.check_error(runtime.cudaHostUnregister(host.data_ptr()))
    assert not host.is_pinned() and runtime.cudaHostUnregister(host.data_ptr()) == 713
    assert runtime.cudaHostRegister(0, 8, 0) == 1
    assert str(cuda.CudaError(2)) == "out of memory (2)"
    assert issubclass(cuda.DeferredCudaCallError, Exception)


@row("torch.cuda", "set_sync_debug_mode get_sync_debug_mode")
def test_sync_debug_mode():
    data = torch.ones(2, device="cuda")
    cuda.set_sync_debug_mode("error")
    try:
        assert cuda.get_sync_debug_mode() == 2
        total = data.sum()
        for waits in (total.item, data.cpu, data.nonzero, cuda.current_stream().synchronize):
            with pytest.raises(RuntimeError, match="synchronizing CUDA operation"):
                waits()
    finally:
        cuda.set_sync_debug_mode("default")


@row(
    "torch.cuda",
    "memory_allocated max_memory_allocated memory_reserved max_memory_reserved memory_cached "
    "max_memory_cached",
)
def test_memory_counters(subject):
    cuda.empty_cache()
    cuda.reset_peak_memory_stats()
    before = subject()
    kept = block(512 * MIB)
    assert subject() - before == kept.nbytes


@row("torch.cuda", "reset_peak_memory_stats reset_max_memory_allocated reset_max_memory_cached")
def test_resetting_peaks(subject):
    block(64 * MIB)
    subject()
    assert cuda.max_memory_allocated() == cuda.memory_allocated()


@row(
    "torch.cuda",
    "memory_stats memory_stats_as_nested_dict reset_accumulated_memory_stats memory_summary "
    "memory_snapshot mem_get_info empty_cache get_allocator_backend",
)
def test_memory_reports():
    cuda.reset_accumulated_memory_stats()
    kept = block(512 * MIB)
    assert cuda.memory_stats()["allocation.all.allocated"] == 1
    assert cuda.memory_stats_as_nested_dict()["allocation"]["all"]["allocated"] == 1
    assert "CUDA memory summary" in cuda.memory_summary()
    assert kept.data_ptr() in [segment["address"] for segment in cuda.memory_snapshot()]
    free, total = cuda.mem_get_info()
    del kept
    cuda.empty_cache()
    assert total == 8 << 30 and cuda.mem_get_info()[0] >= free + 512 * MIB
    assert cuda.get_allocator_backend() == "native"


@row("torch.cuda", "set_per_process_memory_fraction get_per_process_memory_fraction")
def test_memory_fraction():
    cuda.set_per_process_memory_fraction(0.25)
    try:
        assert cuda.get_per_process_memory_fraction() == 0.25
        with pytest.raises(torch.OutOfMemoryError):
            block(3 << 30)
    finally:
        cuda.set_per_process_memory_fraction(1.0)


@row(
    "torch.cuda",
    "host_memory_stats host_memory_stats_as_nested_dict reset_peak_host_memory_stats "
    "reset_accumulated_host_memory_stats",
)
def test_pinned_memory_reports():
    cuda.reset_accumulated_host_memory_stats()
    cuda.reset_peak_host_memory_stats()
    kept = torch.empty(MIB, dtype=torch.uint8, pin_memory=True)
    assert cuda.host_memory_stats()["active_bytes.allocated"] == kept.nbytes
    assert cuda.host_memory_stats_as_nested_dict()["active_bytes"]["peak"] >= kept.nbytes


@row("torch.cuda", "caching_allocator_alloc caching_allocator_delete MemPool use_mem_pool")
def test_raw_blocks_and_pools():
    pool, before = cuda.MemPool(), cuda.memory_allocated()
    with cuda.use_mem_pool(pool):
        address = cuda.caching_allocator_alloc(MIB)
    assert cuda.memory_allocated() == before + MIB and len(pool.snapshot()) == 1
    cuda.caching_allocator_delete(address)
    assert cuda.memory_allocated() == before


@row("torch.cuda", "HostMemPool", INERT, "Its users are counted. Pinned memory has one cache.")
def test_host_pools(subject):
    pool = subject()
    with cuda.use_mem_pool(pool):
        assert torch.ones(1, pin_memory=True).is_pinned() and pool.use_count() == 2
    assert pool.use_count() == 1 and pool.id != subject().id


def test_pools_over_python_functions():
    if not hasattr(cuda.MemPool, "from_py_allocator"):
        pytest.skip("this PyTorch has no MemPool.from_py_allocator")
    segment, freed = mmap.mmap(-1, 2 * MIB), []
    address = ctypes.addressof(ctypes.c_char.from_buffer(segment))
    pool = cuda.MemPool.from_py_allocator(
        lambda size, *_: address if size == 2 * MIB else None,
        lambda *arguments: freed.append(arguments[:3]),
    )
    with cuda.use_mem_pool(pool):
        assert block(512).data_ptr() == address
        with pytest.raises(torch.OutOfMemoryError):
            block(64 * MIB)
    del pool
    assert freed == [(address, 2 * MIB, 0)]


@row("torch.cuda", "CUDAPluggableAllocator change_current_allocator")
def test_pluggable_allocators():
    cuda.init()
    allocator = cuda.CUDAPluggableAllocator("libc.so.6", "malloc", "free")
    with pytest.raises(RuntimeError, match="already initialized"):
        cuda.change_current_allocator(allocator)


@row(
    "torch.cuda",
    "caching_allocator_enable caching_allocator_disabled",
    "Raises",
    "The cache cannot be switched off.",
)
def test_the_cache_stays_on(subject):
    with pytest.raises(NotImplementedError, match="caching allocator"):
        subject(False) if "enable" in subject.__name__ else subject().__enter__()


@row("torch.cuda", "device_memory_used list_gpu_processes utilization memory_usage")
def test_management_queries():
    pytest.importorskip("pynvml")
    free, total = cuda.mem_get_info(1)
    assert cuda.device_memory_used(1) >= total - free  # Other workers of this run count too.
    assert 0 <= cuda.utilization(1) <= 100 and 0 <= cuda.memory_usage(1) <= 100
    assert f"process {os.getpid():>10}" in cuda.list_gpu_processes(1)


@row("torch.cuda", "temperature power_draw clock_rate", "Raises", "NVML's `NotSupported`.")
def test_sensors(subject):
    with pytest.raises(pytest.importorskip("pynvml").NVMLError_NotSupported):
        subject()


@row("torch.cuda", "current_blas_handle current_solver_handle", REFUSED)
def test_handles(subject):
    with needs_nvidia():
        subject()


@row("torch.cuda", "GreenContext", REFUSED)
def test_green_contexts(subject):
    with needs_nvidia():
        subject.create(num_sms=8)


@row("torch.cuda.green_contexts", "SMPartition", REFUSED)
def test_partitions(subject):
    with needs_nvidia():
        subject.from_device()


@row(
    "torch.cuda.green_contexts",
    "get_num_locality_domains is_localization_supported",
    note="A device is one locality domain.",
)
def test_locality_domains(subject):
    assert subject() == ("num" in subject.__name__)


@row("torch.cuda", "LocalizedAllocator", "Raises", "As on a GPU with one locality domain.")
def test_localized_allocators(subject):
    with pytest.raises(RuntimeError, match="localization must be supported"):
        subject(0)


@row("torch.cuda", "_compile_kernel", REFUSED)
def test_cuda_source():
    with needs_nvidia():
        cuda._compile_kernel("__global__ void f() {}", "f")


@row(
    "torch.cuda.jiterator",
    "_create_jit_fn",
    note="Built by the host's compiler, so without CUDA's intrinsics.",
)
def test_jiterator():
    function = cuda.jiterator._create_jit_fn("template <typename T> T f(T x) { return x + 1; }")
    assert function(torch.ones(1, device="cuda")) == 2


@row(
    "torch.cuda",
    "manual_seed manual_seed_all seed seed_all initial_seed default_generators get_rng_state "
    "get_rng_state_all set_rng_state set_rng_state_all",
)
def test_generators():
    cuda.seed()
    cuda.seed_all()
    cuda.manual_seed_all(5)
    cuda.manual_seed(6)
    assert (cuda.initial_seed(), cuda.default_generators[1].initial_seed()) == (6, 5)
    state, states = cuda.get_rng_state(), cuda.get_rng_state_all()
    drawn = torch.rand(3, device="cuda")
    for restore in (lambda: cuda.set_rng_state(state), lambda: cuda.set_rng_state_all(states)):
        restore()
        assert torch.equal(torch.rand(3, device="cuda"), drawn)


@row(
    "torch.cuda",
    "CUDAGraph graph graph_pool_handle is_current_stream_capturing make_graphed_callables",
)
def test_graphs():
    data, graph = torch.ones(2, device="cuda"), cuda.CUDAGraph()
    with cuda.graph(graph, pool=cuda.graph_pool_handle()):
        assert cuda.is_current_stream_capturing()
        data += 1
    graph.replay()
    graphed = cuda.make_graphed_callables(torch.exp, (data.clone().requires_grad_(),))
    assert data.tolist() == [2, 2] and torch.equal(graphed(data.requires_grad_()), data.exp())


@row("torch.cuda", "export_dot export_graph_data", REFUSED)
def test_graph_exports(subject, tmp_path):
    data, graph = torch.ones(2, device="cuda"), cuda.CUDAGraph(keep_graph=True)
    with cuda.graph(graph):
        data += 1
    with needs_nvidia():
        subject(str(tmp_path / "graph"))(graph)


@row(
    "torch.cuda.graphs",
    "register_graph_capture_start_hook register_graph_capture_end_hook "
    "register_graph_instantiate_hook register_graph_replay_start_hook "
    "register_graph_replay_end_hook",
)
def test_graph_hooks(subject):
    calls, data, graph = [], torch.ones(2, device="cuda"), cuda.CUDAGraph()
    with subject(lambda *_: calls.append(1)):
        with cuda.graph(graph):
            data += 1
        graph.replay()
    assert calls


@row("torch.cuda.graphs", "register_graph_destroy_hook")
def test_graph_destroy_hook(subject):
    calls = []
    with subject(calls.append):
        cuda.CUDAGraph().reset()
    assert calls


@row(
    "torch.cuda.graph_annotations",
    "is_available mark_kernels get_kernel_annotations clear_kernel_annotations",
    INERT,
    "Nothing is recorded.",
)
def test_graph_annotations():
    annotations = find("torch.cuda", "graph_annotations")
    annotations.clear_kernel_annotations()
    data = torch.ones(2, device="cuda")
    with cuda.graph(cuda.CUDAGraph(), enable_annotations=True), annotations.mark_kernels("step"):
        data += 1
    assert not annotations.is_available() and not annotations.get_kernel_annotations()


@row("torch.cuda.graph_annotations", "get_kernel_py_stacks", INERT, "Nothing is recorded.")
def test_kernel_stacks(subject):
    assert not subject()


@row("torch.cuda.graph_annotations", "dump_kernel_py_stacks", INERT, "Nothing is recorded.")
def test_dumping_kernel_stacks(subject, tmp_path):
    subject(str(tmp_path / "stacks.json.gz"))
    assert list(tmp_path.iterdir())


@row("torch.cuda.amp", "autocast GradScaler custom_fwd custom_bwd amp_definitely_not_available")
def test_mixed_precision():
    class Double(torch.autograd.Function):
        forward = staticmethod(cuda.amp.custom_fwd(lambda _, x: x * 2, cast_inputs=torch.float32))
        backward = staticmethod(cuda.amp.custom_bwd(lambda _, gradient: gradient * 2))

    weight, scaler = torch.ones(2, 2, device="cuda", requires_grad=True), cuda.amp.GradScaler(4.0)
    with cuda.amp.autocast():
        product = weight @ weight
        doubled = Double.apply(product)
    scaler.scale(doubled.sum()).backward()
    assert (product.dtype, doubled.dtype, weight.grad[0, 0]) == (torch.half, torch.float, 32)
    assert not cuda.amp.amp_definitely_not_available()


@row(
    "torch.cuda.comm",
    "broadcast broadcast_coalesced reduce_add reduce_add_coalesced scatter gather",
)
def test_communication():
    from torch.cuda import comm

    data = torch.arange(4.0, device="cuda")
    assert torch.equal(comm.reduce_add(comm.broadcast(data, [0, 1])), 2 * data)
    (total,) = comm.reduce_add_coalesced(comm.broadcast_coalesced([data], [0, 1]))
    parts = comm.scatter(total, [0, 1])
    assert parts[1].device.index == 1 and torch.equal(comm.gather(parts), 2 * data)


@row("torch.cuda.nccl", "all_reduce reduce broadcast all_gather reduce_scatter")
def test_nccl_calls():
    from torch.cuda import nccl

    parts = [torch.ones(1, device=index) for index in range(2)]
    wholes = [torch.zeros(2, device=index) for index in range(2)]
    nccl.all_reduce(parts)
    nccl.reduce(parts)
    nccl.broadcast(parts)
    nccl.all_gather(parts, wholes)
    nccl.reduce_scatter(wholes, parts)
    assert [part.item() for part in parts] == [8, 8]


@row("torch.cuda", "ipc_collect")
def test_ipc_collect():
    assert cuda.ipc_collect() is None


@row("torch.cuda.nvtx", "range_push range_pop range_start range_end mark range")
def test_nvtx():
    with cuda.nvtx.range("step {}", 1):
        cuda.nvtx.mark("here")
        assert (cuda.nvtx.range_push("inner"), cuda.nvtx.range_pop()) == (1, 1)
    first, second = cuda.nvtx.range_start("a"), cuda.nvtx.range_start("b")
    cuda.nvtx.range_end(first)
    assert first != second and cuda.nvtx.range_pop() < 0
    with pytest.raises(TypeError):
        cuda.nvtx.range_push(1)


@row(
    "torch.cuda.profiler", "start stop profile", INERT, "Signals for Nsight. Use `torch.profiler`."
)
def test_nsight_signals():
    with cuda.profiler.profile():
        assert cuda.profiler.stop() is None and cuda.profiler.start() is None


@row("torch.cuda.profiler", "init", "Raises", "As on CUDA 12 and later.")
def test_nvprof_set_up(subject, tmp_path):
    with pytest.raises(AssertionError, match="profiler initialization"):
        subject(str(tmp_path / "profile"))


@row(
    "torch.cuda.gds",
    "GdsFile gds_register_buffer gds_deregister_buffer is_available",
    note="Copies through the host.",
)
def test_direct_storage(tmp_path):
    source, target = torch.arange(5.0, device="cuda"), torch.zeros(5, device="cuda:1")
    assert getattr(cuda.gds, "is_available", lambda: True)()
    try:
        os.close(os.open(tmp_path / "data", os.O_CREAT | os.O_DIRECT, 0o600))
    except OSError:
        pytest.skip("the temporary folder's file system has no direct access")
    file = cuda.gds.GdsFile(str(tmp_path / "data"), os.O_RDWR)
    cuda.gds.gds_register_buffer(source.untyped_storage())
    file.save_storage(source.untyped_storage(), offset=3)
    cuda.gds.gds_deregister_buffer(source.untyped_storage())
    file.load_storage(target.untyped_storage(), offset=3)
    assert target.tolist() == source.tolist() and (tmp_path / "data").stat().st_size == 23
    if hasattr(file, "load_storage_async"):
        assert file.save_storage_async(source.untyped_storage(), offset=23) == 20
        assert file.load_storage_async(target.untyped_storage(), offset=35) == 8
        assert target.tolist() == [3, 4, 2, 3, 4]


@row(
    "torch.cuda.tunable",
    "enable is_enabled tuning_enable tuning_is_enabled record_untuned_enable "
    "record_untuned_is_enabled set_max_tuning_duration get_max_tuning_duration "
    "set_max_tuning_iterations get_max_tuning_iterations set_rotating_buffer_size "
    "get_rotating_buffer_size set_cublaslt_requested_algo_count get_cublaslt_requested_algo_count "
    "set_filename get_filename set_numerical_check_tolerances get_results get_validators read_file "
    "tune_gemm_in_file wildcard_fallback_enable wildcard_fallback_is_enabled",
    INERT,
    "Settings are kept. A product has one kernel, so there are no results.",
)
def test_tunable(tmp_path):
    tunable = cuda.tunable
    for setter, getter in [
        ("enable", "is_enabled"),
        ("tuning_enable", "tuning_is_enabled"),
        ("record_untuned_enable", "record_untuned_is_enabled"),
        ("wildcard_fallback_enable", "wildcard_fallback_is_enabled"),
        ("set_max_tuning_duration", "get_max_tuning_duration"),
        ("set_max_tuning_iterations", "get_max_tuning_iterations"),
        ("set_rotating_buffer_size", "get_rotating_buffer_size"),
        ("set_cublaslt_requested_algo_count", "get_cublaslt_requested_algo_count"),
    ]:
        for value in (0, 1) if hasattr(tunable, setter) else ():
            getattr(tunable, setter)(value)
            assert getattr(tunable, getter)() == value
    tunable.set_filename("results.csv", insert_device_ordinal=True)
    tunable.set_numerical_check_tolerances(True)
    (tmp_path / "untuned.csv").write_text("GemmTunableOp_float_NN,nn_2_3_4_ld_2_4_2\n")
    tunable.tune_gemm_in_file(str(tmp_path / "untuned.csv"))
    assert tunable.get_filename() == "results0.csv" and tunable.get_validators()
    assert not tunable.get_results() and not tunable.read_file()
    tunable.enable(False)


@row("torch.cuda.tunable", "dynamic_dims_mask", INERT)
def test_tuning_masks(subject):
    with subject(M=True):
        assert torch.ones(1, 1, device="cuda").mm(torch.ones(1, 1, device="cuda")) == 1


@row("torch.cuda.tunable", "mgpu_tune_gemm_in_file", REFUSED)
def test_tuning_in_processes(subject):
    with needs_nvidia():
        subject("untuned*.csv", 2)


@row(
    "torch.accelerator",
    "is_available device_count current_accelerator current_device_index current_device_idx "
    "set_device_index set_device_idx device_index current_stream set_stream synchronize",
)
def test_accelerator():
    assert accelerator.is_available() and accelerator.device_count() == 2
    assert accelerator.current_accelerator().type == "cuda"
    with accelerator.device_index(1):
        assert accelerator.current_device_index() == cuda.current_device() == 1
        accelerator.set_device_index(0)
        assert accelerator.current_device_idx() == 0
        accelerator.set_device_idx(1)
    side = cuda.Stream()
    accelerator.set_stream(side)
    assert (
        cuda.current_stream() == side and accelerator.current_stream().stream_id == side.stream_id
    )
    accelerator.set_stream(cuda.default_stream())
    accelerator.synchronize()


@row(
    "torch.accelerator",
    "memory_allocated max_memory_allocated memory_reserved max_memory_reserved memory_stats "
    "get_memory_info reset_peak_memory_stats reset_accumulated_memory_stats empty_cache",
)
def test_accelerator_memory():
    block(512 * MIB)
    accelerator.empty_cache()
    accelerator.reset_peak_memory_stats()
    accelerator.reset_accumulated_memory_stats()
    kept = block()
    assert accelerator.memory_stats()["allocated_bytes.all.allocated"] == kept.nbytes
    assert accelerator.memory_allocated() == accelerator.max_memory_allocated() > 0
    assert accelerator.memory_reserved() == accelerator.max_memory_reserved()
    assert accelerator.get_memory_info() == cuda.mem_get_info()


@row("torch.accelerator", "empty_host_cache")
def test_accelerator_host_cache(subject):
    torch.empty(MIB, pin_memory=True)
    before = cuda.host_memory_stats()["allocated_bytes.current"]
    subject()
    assert cuda.host_memory_stats()["allocated_bytes.current"] < before


@row("torch.accelerator", "Graph")
def test_accelerator_graph(subject):
    data, graph = torch.ones(1, device="cuda"), subject()
    with torch.Stream(), graph:
        data += 1
    graph.replay()
    assert data.item() == 2


@row("torch.accelerator", "get_device_capability", "Raises", "As on CUDA.")
def test_accelerator_capability(subject):
    with pytest.raises(RuntimeError, match="doesn't support getting device capabilities"):
        subject()


@row("torch.accelerator.random", "initial_seed get_rng_state get_rng_state_all")
def test_accelerator_generators(subject):
    assert repr(subject()) == repr(getattr(cuda, subject.__name__)())


@row(
    "torch.backends.cudnn",
    "is_available version is_acceptable flags enabled benchmark benchmark_limit deterministic "
    "allow_tf32",
    WORKS,
    "`enabled` and `allow_tf32` act as on CUDA. The other flags are kept and change no result.",
)
def test_cudnn(recwarn):
    assert cudnn.is_available() and cudnn.version() >= 91501 and cudnn.enabled
    assert cudnn.is_acceptable(torch.ones(1, device="cuda"))
    with cudnn.flags(True, benchmark=True, benchmark_limit=3, deterministic=True):
        assert cudnn.benchmark and cudnn.deterministic and cudnn.benchmark_limit == 3
        assert cudnn.allow_tf32
    torch.nn.LSTM(2, 2).cuda().flatten_parameters()
    assert cudnn.benchmark_limit == 10 and not [w for w in recwarn if "cuDNN" in str(w.message)]


@row(
    "torch.backends.cuda",
    "is_built matmul cufft_plan_cache preferred_blas_library preferred_linalg_library",
    INERT,
    "Of the settings, only TF32's changes results.",
)
def test_backend_settings():
    backend = torch.backends.cuda
    assert backend.is_built() and backend.cufft_plan_cache.size == 0
    for allows, limit in ((True, 7), (False, 4096)):
        backend.matmul.allow_tf32, backend.cufft_plan_cache[1].max_size = allows, limit
        assert (backend.matmul.allow_tf32, backend.cufft_plan_cache[1].max_size) == (allows, limit)
    assert backend.preferred_blas_library("cublaslt").name == "Cublaslt"
    assert backend.preferred_blas_library("cublas").name == "Cublas"
    assert backend.preferred_linalg_library("cusolver").name == "Cusolver"
    assert backend.preferred_linalg_library("default").name == "Default"


@row("torch.backends.cuda", "cublas_workspace_size")
def test_workspace_size(subject):
    default_bytes = subject()
    assert subject(MIB) == MIB
    data = torch.ones(2, 2, device="cuda")
    torch._C._cuda_clearCublasWorkspaces()
    cuda.reset_peak_memory_stats()
    before = cuda.memory_allocated()
    data @ data
    assert cuda.max_memory_allocated() == before + 512 + MIB
    torch._C._cuda_resetCublasWorkspaceSize()
    torch._C._cuda_clearCublasWorkspaces()
    assert subject() == default_bytes


@row(
    "torch.backends.cuda",
    "SDPAParams is_flash_attention_available can_use_flash_attention can_use_efficient_attention "
    "enable_flash_sdp flash_sdp_enabled",
)
def test_attention_backends():
    backend, data = torch.backends.cuda, torch.ones(1, 1, 8, 64, device="cuda", dtype=torch.half)
    call = backend.SDPAParams(data, data, data, None, 0.0, False, False)
    assert backend.is_flash_attention_available() and backend.can_use_efficient_attention(call)
    for is_on in (False, True):
        backend.enable_flash_sdp(is_on)
        assert backend.flash_sdp_enabled() == backend.can_use_flash_attention(call) == is_on


@row("torch.utils.cpp_extension", "CUDAExtension load load_inline", REFUSED, "With CUDA sources.")
def test_cuda_extensions(tmp_path):
    from torch.utils import cpp_extension

    with needs_nvidia():
        cpp_extension.CUDAExtension("kernels", ["kernels.cu"])
    with needs_nvidia():
        cpp_extension.load("kernels", "kernels.cu", build_directory=str(tmp_path))
    with needs_nvidia():
        cpp_extension.load_inline("kernels", "", "void f() {}", build_directory=str(tmp_path))


@pytest.mark.parametrize("order", [(3, 0, 1, 2), (0, 3, 1, 2)])
def test_one_sample_is_pooled_in_three_dimensions_however_it_lies(order):
    def pooled(x):
        y = torch.max_pool3d(x.requires_grad_(), 2)
        return y.cpu(), torch.autograd.grad(y, x, y)[0].cpu()

    x = torch.randn(4, 6, 8, 4).permute(order)
    torch.testing.assert_close(pooled(x.cuda()), pooled(x.contiguous()))
