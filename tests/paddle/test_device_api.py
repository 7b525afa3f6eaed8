"""Every public name of `paddle.cuda` and `paddle.device.xpu`, and every spelling of a device."""

import ctypes
import inspect
import json
import re
import types

import numpy as np
import paddle
import pytest
from paddle import cuda
from paddle.device import xpu

from ferrule import _core
from ferrule import cuda as ferrule_cuda
from support import ROOT, ferrule_command, holding, run_under_ferrule

GIB, MIB = 1 << 30, 1 << 20
both = pytest.mark.parametrize("api", [cuda, xpu], ids=["cuda", "xpu"])
pytestmark = pytest.mark.filterwarnings("ignore:(?s).*deprecated")


def test_every_name_has_a_test():
    """A name counts once a test here takes it from its module, or from both."""
    source = inspect.getsource(inspect.getmodule(test_every_name_has_a_test))
    for label, module in ("cuda", cuda), ("xpu", xpu):
        public = {
            name
            for name, value in vars(module).items()
            if not name.startswith("_")
            and not isinstance(value, types.ModuleType)
            and getattr(value, "__module__", "").startswith(("paddle", "ferrule"))
        }
        imported_for_own_use = {"deprecated", "device_manual_seed_all"}
        assert public >= set(module.__all__)
        tested = set(re.findall(rf"(?<![\w.])(?:{label}|api)\.(\w+)", source))
        assert public - imported_for_own_use - tested == set()


def handle_of(stream):
    base = getattr(stream, "stream_base", stream)
    return base.device_index, base.stream_id


def keep_busy(stream):
    _core.stream_sleep(handle_of(stream), 20 * 10**6)


def held(stream):
    return holding(handle_of(stream)[1])


def place_of(tensor):
    return str(tensor.place)


@both
def test_device_count(api):
    assert api.device_count() == 2


def test_availability():
    assert cuda.is_available() and cuda.is_initialized()
    assert paddle.is_compiled_with_cuda() and paddle.device.is_compiled_with_xpu()
    assert paddle.static.cuda_places() == [paddle.CUDAPlace(0), paddle.CUDAPlace(1)]
    assert cuda.is_bf16_supported(including_emulation=False)
    assert cuda.is_current_stream_capturing() is False


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        *((s, "gpu:0") for s in ("gpu", "cuda", "dcu", "GPU", "gpu:0", 0, None)),
        *((s, "gpu:1") for s in ("gpu:1", "cuda:1", "dcu:1", " cuda:1 ", "CUDA:1", 1)),
        (paddle.CUDAPlace(1), "gpu:1"),
        (paddle.CustomPlace("gpu", 1), "gpu:1"),
        (paddle.device("cuda", 1), "gpu:1"),
        ("xpu", "xpu:0"),
        ("xpu:1", "xpu:1"),
        (paddle.XPUPlace(1), "xpu:1"),
        ("cpu", "cpu"),
    ],
    ids=repr,
)
def test_spellings(spelling, name):
    with cuda.device(spelling):
        assert paddle.get_device() == name
        assert cuda.current_device() == int(name.endswith("1"))
        result = paddle.ones([2]) + paddle.to_tensor([1.0, 2.0])
        assert place_of(result) == f"Place({name.replace('xpu', 'gpu')})"
        assert result.tolist() == [2, 3]
    assert paddle.get_device() == "gpu:0"


@pytest.mark.parametrize("spelling", [-1, "tpu", "npu:0", "ipu", "gpu:2", "xpu:2", 2, "gpu:x"])
def test_bad_spellings(spelling):
    with pytest.raises(ValueError):
        cuda.device(spelling)


def test_device_context_restores_after_an_error():
    paddle.set_device("xpu:1")
    with pytest.raises(KeyError), cuda.device(0):
        raise KeyError
    assert paddle.get_device() == "xpu:1"


def test_set_device():
    for device in (
        1,
        "cuda:1",
        paddle.CUDAPlace(1),
        paddle.XPUPlace(1),
        paddle.CustomPlace("gpu", 1),
    ):
        cuda.set_device(0)
        cuda.set_device(device)
        assert cuda.current_device() == xpu.extract_xpu_device_id(None, "test") == 1
    with pytest.raises(ValueError, match="Unsupported device type"):
        cuda.set_device(1.0)


def test_on_the_cpu():
    cuda.set_device("cpu")
    for call in cuda.synchronize, cuda.current_stream:
        with pytest.raises(TypeError):
            call()
    for call in lambda: cuda.set_device(0), lambda: cuda.device(1), cuda.mem_get_info:
        with pytest.raises(ValueError):
            call()


def test_places():
    place = paddle.ones([1]).place
    assert place.is_gpu_place() and place.is_xpu_place() and place == paddle.CUDAPlace(0)
    assert isinstance(paddle.set_device("gpu"), paddle.CUDAPlace)
    assert (
        isinstance(paddle.XPUPlace(1), paddle.XPUPlace)
        and str(paddle.XPUPlace(1)) == "Place(xpu:1)"
    )
    assert not isinstance(paddle.CPUPlace(), paddle.CUDAPlace)
    assert not paddle.CPUPlace().is_gpu_place()


def test_moving_tensors_and_layers():
    x = paddle.arange(4.0).cpu()
    assert not x.is_cuda and x.cuda().is_cuda
    for moved in x.cuda(1), x.to("cuda:1"), x.to("xpu:1"), x.cuda().to(paddle.CUDAPlace(1)):
        assert place_of(moved) == "Place(gpu:1)" and moved.tolist() == [0, 1, 2, 3]
    assert place_of(paddle.to_tensor([1], place="xpu:1")) == "Place(gpu:1)"
    assert place_of(paddle.zeros([1], device="cuda:1")) == "Place(gpu:1)"
    layer = paddle.nn.Linear(2, 2)
    assert place_of(layer.cuda(paddle.CUDAPlace(1)).weight) == "Place(gpu:1)"
    assert place_of(layer.to("cpu").weight) == "Place(cpu)"
    assert place_of(layer.xpu().weight) == "Place(gpu:0)"
    for pinned in x.cuda().pin_memory(), paddle.arange(4.0, device="cuda", pin_memory=True):
        assert not pinned.is_cuda and pinned.cuda(blocking=False).tolist() == [0, 1, 2, 3]


def test_properties():
    facts = _core.device_properties(1)
    for device in None, 1, "gpu:1", "cuda:1", paddle.CUDAPlace(1):
        properties = cuda.get_device_properties(device)
        assert properties.total_memory == 8 * GIB
        assert properties.multi_processor_count == facts["multiprocessor_count"]
        assert cuda.get_device_name(device) == facts["name"]
        assert cuda.get_device_capability(device) == (properties.major, properties.minor) >= (8, 0)
    assert repr(properties).startswith("_gpuDeviceProperties(name='")
    for device in 2, -1, "cpu", 1.5:
        with pytest.raises(ValueError):
            cuda.get_device_properties(device)


@both
def test_synchronize(api):
    stream = api.Stream(1)
    with held(stream):
        api.synchronize()
    keep_busy(stream)
    api.synchronize(1)
    assert stream.query()
    for device in "xpu", "xpu:1", paddle.XPUPlace(1):
        api.synchronize(device)


def test_bad_devices_for_xpu_streams():
    for call, device in (xpu.synchronize, "gpu"), (xpu.synchronize, 1.0), (xpu.current_stream, 1.0):
        with pytest.raises(ValueError):
            call(device)


@both
def test_streams_and_events(api):
    first, second, third = api.Stream(), api.Stream(), api.Stream()
    assert api.Event().query()
    with held(first):
        event = first.record_event()
        second.wait_event(event)
        third.wait_stream(second)
        assert not (first.query() or second.query() or third.query() or event.query())
        api.current_stream().synchronize()
    third.synchronize()
    assert first.query() and event.query()


def test_priorities():
    for priority, urgency in (-1, -1), (1, -1), (0, 0), (2, 0), (7, 0):
        stream = cuda.Stream(priority=priority).stream_base
        assert ferrule_cuda.ExternalStream(stream.cuda_stream).priority == urgency


@pytest.mark.parametrize("make", [lambda: cuda.Event(enable_timing=True), xpu.create_event])
def test_elapsed_time(make):
    start, end = make(), make()
    with pytest.raises(OSError, match="invalid resource handle"):
        start.elapsed_time(end)
    start.record()
    keep_busy(cuda.current_stream())
    end.record()
    assert start.elapsed_time(end) >= 20
    end.synchronize()
    assert end.query()


def test_untimed_events():
    stream = cuda.current_stream()
    with pytest.raises(OSError, match="enable_timing"):
        stream.record_event().elapsed_time(stream.record_event())


def test_xpu_streams():
    stream = xpu.create_stream(paddle.XPUPlace(1))
    assert stream.place == paddle.XPUPlace(1) and stream.xpu_stream
    for device in 1, "xpu:1", paddle.XPUPlace(1):
        assert xpu.current_stream(device).place == stream.place
        assert xpu.current_stream(device).xpu_stream == 0


def current_handle(device=None):
    return cuda.current_stream(device).stream_base.cuda_stream


@pytest.mark.parametrize("context", [cuda.stream, cuda.StreamContext])
def test_work_goes_to_the_current_stream(context):
    stream, x = cuda.Stream(), paddle.ones([4])
    cuda.synchronize()
    with held(stream):
        with context(stream), context(None):
            assert (current_handle(), current_handle(1)) == (stream.stream_base.cuda_stream, 0)
            x.scale_(2)
        assert current_handle() == 0 and x.tolist() == [1] * 4
    assert x.tolist() == [2] * 4


def test_set_stream():
    stream = cuda.Stream()
    previous = cuda.set_stream(stream)
    assert current_handle() == stream.stream_base.cuda_stream
    assert cuda.set_stream(previous).stream_base is stream.stream_base
    assert current_handle() == 0


def test_external_stream():
    owner = cuda.Stream(1)
    borrowed = cuda.get_stream_from_external(owner.stream_base.cuda_stream, 1)
    with held(borrowed):
        assert not owner.query()
    del borrowed
    assert owner.query()
    with pytest.raises(ValueError, match="native handle"):
        cuda.get_stream_from_external(12345)


@both
def test_memory_statistics(api):
    paddle.set_device("gpu:1")
    api.empty_cache()
    api.reset_max_memory_allocated()
    api.reset_max_memory_reserved()
    allocated, reserved, elsewhere = (
        api.memory_allocated(),
        api.memory_reserved(),
        api.memory_allocated(0),
    )
    for size, rounded in (1, 256), (256, 256), (257, 512), (64 * MIB, 64 * MIB):
        tensor = paddle.empty([size], "uint8")
        assert api.memory_allocated() == allocated + rounded
        del tensor
    assert (api.memory_allocated(), api.memory_allocated(0)) == (allocated, elsewhere)
    assert api.max_memory_allocated(1) == allocated + 64 * MIB
    peak = api.memory_reserved(paddle.XPUPlace(1))
    assert peak >= reserved + 64 * MIB
    api.empty_cache()
    assert api.memory_reserved() == reserved
    api.reset_max_memory_allocated(1)
    assert (api.max_memory_allocated(), api.max_memory_reserved("xpu:1")) == (allocated, peak)
    api.reset_max_memory_reserved(1)
    assert api.max_memory_reserved() == reserved


def test_reset_peak_memory_stats():
    paddle.empty([64 * MIB], "uint8")
    cuda.empty_cache()
    cuda.reset_peak_memory_stats("ignored")
    assert cuda.max_memory_allocated() == cuda.memory_allocated("gpu:0")
    assert cuda.max_memory_reserved() >= cuda.memory_reserved() + 64 * MIB


@both
def test_bad_devices_for_statistics(api):
    for device, error in ("xpu", ValueError), ("xpu:a", ValueError), (1.0, ValueError):
        with pytest.raises(error):
            api.memory_allocated(device)
    for device in -1, 2, "xpu:2":
        with pytest.raises(AssertionError):
            api.max_memory_reserved(device)


def test_free_memory():
    cuda.empty_cache()
    free, total = cuda.mem_get_info()
    tensor = paddle.empty([64 * MIB], "uint8")
    for device in 0, "gpu:0", "cuda", paddle.CUDAPlace(0):
        assert cuda.mem_get_info(device) == (free - tensor.size, total)
    assert xpu.memory_total() == total == 8 * GIB
    assert xpu.memory_used("xpu:0") == total - free + tensor.size
    cuda.ipc_collect()
    assert cuda.mem_get_info()[0] == free - tensor.size
    for device in "cpu", 2:
        with pytest.raises(ValueError):
            cuda.mem_get_info(device)


def test_exhaustion():
    before = cuda.memory_allocated()
    with pytest.raises(MemoryError, match="Out of memory error on gpu"):
        paddle.empty([9, GIB], "uint8")
    with pytest.raises(MemoryError, match="Out of memory error on gpu"):
        paddle.ones([GIB >> 12, 1]) + paddle.ones([1 << 14])
    assert cuda.memory_allocated() == before and paddle.ones([2]).sum() == 2


@pytest.mark.parametrize(
    "limit",
    [
        lambda mib: ferrule_cuda.set_per_process_memory_fraction(mib / 8192 or 1.0, 0),
        lambda mib: paddle.set_flags({"FLAGS_gpu_memory_limit_mb": mib}),
    ],
)
def test_limits_on_memory(limit):
    cuda.empty_cache()
    limit(512)
    try:
        paddle.empty([256 * MIB], "uint8")
        with pytest.raises(MemoryError):
            paddle.empty([513 * MIB], "uint8")
    finally:
        limit(0)
    assert paddle.empty([513 * MIB], "uint8").size


def draw():
    return paddle.rand([4]).tolist()


@both
def test_generators(api):
    api.manual_seed("7")
    first, state = draw(), api.get_rng_state()
    second = draw()
    api.set_rng_state(state)
    assert draw() == second != first
    with cuda.device(1):
        assert draw() != first
        api.set_rng_state(state, 1)
        assert draw() == second
    with cuda.device("cpu"):
        api.manual_seed(3)
    assert api.get_rng_state("cpu").current_seed() == 3
    api.manual_seed(7)
    assert draw() == first


def test_seeding_every_device():
    cuda.manual_seed_all(11)
    assert [cuda.get_rng_state(d).current_seed() for d in (0, 1, "cpu")] == [11] * 3
    states, first = paddle.get_cuda_rng_state(), draw()
    paddle.set_cuda_rng_state(states)
    assert len(states) == 2 and draw() == first


def test_runtime_errors():
    runtime = cuda.cudart()
    cuda.check_error(runtime.cudaError.success)
    with pytest.raises(cuda.CudaError, match=r"^out of memory \(2\)$") as caught:
        cuda.check_error(2)
    assert isinstance(caught.value, RuntimeError)


def test_runtime_calls():
    runtime, handle = cuda.cudart(), ctypes.c_void_p()
    cuda.check_error(runtime.cudaStreamCreate(ctypes.addressof(handle)))
    assert cuda.get_stream_from_external(handle.value).query()
    assert [runtime.cudaStreamDestroy(handle.value) for _ in "12"] == [0, 400]
    array = np.zeros(64)
    assert [runtime.cudaHostRegister(array.ctypes.data + n, 64, 0) for n in (0, 8)] == [0, 712]
    assert [runtime.cudaHostUnregister(array.ctypes.data) for _ in "12"] == [0, 713]


def test_autocast():
    x = paddle.ones([2, 2])
    with cuda.amp.autocast():
        assert (x @ x).dtype == paddle.float16
    with cuda.amp.autocast(dtype=paddle.bfloat16):
        assert (x @ x).dtype == paddle.bfloat16
    with cuda.amp.autocast(enabled=False):
        assert (x @ x).dtype == paddle.float32


@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        (cuda.FloatTensor, paddle.float32),
        (cuda.DoubleTensor, paddle.float64),
        (cuda.HalfTensor, paddle.float16),
        (cuda.BFloat16Tensor, paddle.bfloat16),
        (cuda.ByteTensor, paddle.uint8),
        (cuda.CharTensor, paddle.int8),
        (cuda.ShortTensor, paddle.int16),
        (cuda.IntTensor, paddle.int32),
        (cuda.LongTensor, paddle.int64),
        (cuda.BoolTensor, paddle.bool),
    ],
)
def test_typed_tensors(make, dtype):
    tensor = make([1, 0])
    assert tensor.dtype == dtype and tensor.is_cuda and tensor.cast("int32").tolist() == [1, 0]
    assert make(2, 3).shape == [2, 3]


def test_gpu_flags():
    paddle.set_flags({"FLAGS_cudnn_deterministic": True, "FLAGS_check_nan_inf": False})
    assert paddle.get_flags(["FLAGS_cudnn_deterministic", "FLAGS_check_nan_inf"]) == {
        "FLAGS_cudnn_deterministic": True,
        "FLAGS_check_nan_inf": False,
    }
    with pytest.raises(ValueError):
        paddle.set_flags({"FLAGS_cudnn_misspelt": True})


def test_debug_level(capfd):
    x = paddle.ones([3])
    xpu.set_debug_level(0x1)
    try:
        x.exp().tolist()
    finally:
        xpu.set_debug_level()
    x.sin().tolist()
    trace = capfd.readouterr().err
    assert "exp" in trace and "sin" not in trace


def test_ranges_and_a_small_device(tmp_path):
    code = """
        import paddle
        from paddle import cuda

        cuda.nvtx.range_push("outer step")
        try:
            paddle.ones([100 << 20], "uint8")
        except MemoryError:
            print(cuda.mem_get_info()[1] >> 20, cuda.is_bf16_supported(False))
        cuda.nvtx.range_pop()
        try:
            paddle.cumprod(paddle.ones([2]), 0)
        except NotImplementedError as error:
            print(error)
    """
    timeline = tmp_path / "timeline.json"
    options = "--gpu", "t4", "--memory", "1GiB", "--no-fallback", "--timeline", timeline
    done = run_under_ferrule(code, *options, env={"FLAGS_gpu_memory_limit_mb": 64})
    assert done.stdout.startswith("1024 False\n") and "paddle::cumprod" in done.stdout
    assert "outer step" in [e.get("name") for e in json.loads(timeline.read_text())["traceEvents"]]
    assert "custom" not in done.stderr.lower()


def test_printing_streams():
    assert str(cuda.current_stream()).endswith("stream=0x0>")
    stream = cuda.Stream()
    assert str(stream).endswith(f"stream={stream.stream_base.cuda_stream:#x}>")


def test_programs_are_told_a_version_of_cuda():
    assert int(paddle.version.cuda().split(".")[0]) >= 12
    assert eval("cuda()", {"__name__": "paddle.sparse", "cuda": paddle.version.cuda}) == "False"


@pytest.mark.slow
def test_examples_in_docstrings(tmp_path):
    program = ROOT / "tests/paddle/programs/docstrings.py"
    done = ferrule_command("run", "--devices", "2", program, cwd=tmp_path)
    report = json.loads(done.stdout.splitlines()[-1])
    assert report["count"] > 90
    failed = {name for name, error in report["failures"].items() if "matplotlib" not in error}
    assert failed == {
        "cuda/get_stream_from_external",  # These two make up a handle.
        "device/get_stream_from_external",
        "device/IPUPlace",
        "device/autocast",  # These two call what Paddle does not have.
        "device/stream_guard",
        "device/elapsed_time",  # Its events are untimed, which CUDA refuses.
    }, report
