"""PyTorch under the name `npu`, beyond the device's API.

Usage: ferrule run --as npu --devices 3 npu.py, with ASCEND_RT_VISIBLE_DEVICES=2,0
"""

import copy
import importlib.metadata
import io
import os
import pickle
import unittest
from multiprocessing.reduction import ForkingPickler

import torch
import torch.nn.functional as F
import torch_npu
from pytest import raises
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

from ranks import run_checks

MIB = 1 << 20


def saved(value):
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


def check_ascend_s_variables_are_followed():
    os.environ["PYTORCH_NPU_ALLOC_CONF"] = "page_size:1g,expandable_segments:True"  # Read late.
    assert torch.npu.device_count() == 2 and torch.npu.get_device_properties(0).pci_bus_id == 0x12
    torch.empty(64 * MIB, device="npu")
    assert torch.npu.memory_snapshot()[0]["is_expandable"]
    torch_npu.npu.empty_virt_addr_cache()
    assert torch.npu.memory_reserved() == 0 < torch.npu.max_memory_reserved()
    with raises(ValueError, match="base_addr_aligned_kb cannot be '99'"):
        torch.npu.memory._set_allocator_settings("base_addr_aligned_kb:99")
    torch.npu.memory._set_allocator_settings("expandable_segments:False, segment_size_mb:40")
    with raises(RuntimeError, match="expandable_segments:True"):
        torch_npu.npu.empty_virt_addr_cache()


def check_cuda_is_absent():
    assert not torch.cuda.is_available() and torch.cuda.device_count() == 0
    assert torch.accelerator.current_accelerator(check_available=True).type == "npu"
    assert torch.get_device_module() is torch.npu
    with raises(RuntimeError, match="device is named 'npu'"):
        torch.ones(1).cuda()


def check_every_name_of_torch_cuda_is_mirrored():
    present = [name for name in torch.cuda.__all__ if hasattr(torch.cuda, name)]
    assert [name for name in present if not hasattr(torch.npu, name)] in ([], ["nccl"])


def check_the_stand_in():
    from torch_npu.npu import amp, memory

    assert torch_npu.npu is torch.npu and memory is torch.npu.memory and amp is torch.npu.amp
    assert torch.npu.Stream().npu_stream and torch.npu.is_jit_compile_false()
    allocator = memory.NPUPluggableAllocator("libc.so.6", "malloc", "free")
    with raises(RuntimeError, match="already initialized"):
        memory.change_current_allocator(allocator)
    for function in (torch_npu.npu_mla_prolog, torch.ops.npu.npu_nms_v4, torch.npu.set_dump):
        with raises(NotImplementedError, match="needs Ascend's hardware"):
            function(torch.ones(1))
    assert not hasattr(torch_npu, "nonsense")


def check_the_stand_in_has_metadata_and_bindings():
    from torch_npu._C._distributed_c10d import ProcessGroupHCCL
    from torch_npu.npu import _sanitizer
    from torch_npu.npu.utils import get_cann_version

    version = importlib.metadata.version("torch-npu")
    assert version == torch_npu.__version__ and version[:4] == torch.__version__[:4]
    assert torch.npu.npurt().npuStreamCreate is torch.npu.cudart().cudaStreamCreate
    assert _sanitizer is torch.npu._sanitizer and not get_cann_version()
    assert ProcessGroupHCCL.Options() and torch_npu._C._npu_getDeviceCount() == 2
    x = torch.arange(6.0, device="npu")[2:]
    borrowed = torch_npu._C._weak_ref_tensor(x)
    assert borrowed.data_ptr() == x.data_ptr() and borrowed.tolist() == [2, 3, 4, 5]


def check_options_are_checked_and_remembered():
    torch.npu.set_option({"ACL_OP_DEBUG_LEVEL": 2, "ALLOW_MATMUL_HF32": "enable"})
    assert torch.npu.matmul.allow_hf32 and torch_npu._C._npu_getOption("ACL_OP_DEBUG_LEVEL") == b"2"
    with torch.npu.aclnn.flags(allow_hf32=False):
        assert not torch.npu.conv.allow_hf32
    assert torch.npu.aclnn.allow_hf32
    with raises(ValueError, match="ACL_PRECISION_MODE"):
        torch.npu.set_option({"ACL_PRECISION_MODE": "500"})
    with raises(NotImplementedError, match="mdldumpswitch"):
        torch.npu.set_option({"mdldumpswitch": "enable"})


def check_formats_label_storages():
    x, kinds = torch.randn(2, 3, device="npu"), torch_npu.Format
    assert torch_npu.npu_format_cast(x, kinds.FRACTAL_NZ) is x
    torch.npu.config.allow_internal_format = True
    cast = torch_npu.npu_format_cast(x, kinds.FRACTAL_NZ)
    assert cast.equal(x) and torch_npu.get_npu_format(cast[1:]) is kinds.FRACTAL_NZ
    assert torch_npu.get_npu_format(x) is kinds.ND
    assert torch_npu.get_npu_format(torch_npu.npu_format_cast_(x, 0)) is kinds.NCHW
    with raises(RuntimeError, match="99 is not one of"):
        torch_npu.npu_format_cast(x, 99)


def check_combined_tensors_share_memory():
    parts = [torch.ones(2, 2, device="npu"), torch.zeros(3, device="npu")]
    combined = torch_npu.utils.npu_combine_tensors(parts).add_(1)
    assert parts[0].tolist() == [[2, 2]] * 2 and parts[1].tolist() == [1] * 3
    assert torch_npu.utils.is_combined_tensor_valid(combined, parts)
    assert not torch_npu.utils.is_combined_tensor_valid(combined, [parts[0].clone()])


def check_flops_are_counted():
    x, counter = torch.ones(4, 4, device="npu"), torch_npu.utils.FlopsCounter()
    for step in (counter.start, counter.pause, counter.resume):
        step()
        x @ x
    assert counter.get_flops() == [2 * 128, 3 * 128]
    counter.stop()


def check_a_schedule_takes_ascend_s_order():
    schedule = torch_npu.profiler.schedule(1, 2, 1)
    assert [schedule(i).name for i in range(4)] == ["NONE", "WARMUP", "RECORD", "RECORD_AND_SAVE"]


def check_saving_in_a_new_folder():
    from torch_npu.utils._path_manager import PathManager

    PathManager.make_dir_safety("a/b")
    torch_npu.utils.save_async(torch.ones(2).npu().npu_dtype_cast(torch.half), "a/b/c", model=None)
    assert_close(torch.load("a/b/c"), torch.ones(2).npu().half())
    PathManager.remove_path_safety("a")
    assert not os.path.exists("a")


def check_a_stretch_is_deterministic_both_ways():
    x, seen = torch.ones(1, device="npu", requires_grad=True), []
    inside = torch.npu.enable_deterministic_with_backward(x) * 2
    seen.append(torch.are_deterministic_algorithms_enabled())
    inside.register_hook(lambda _: seen.append(torch.are_deterministic_algorithms_enabled()))
    torch.npu.disable_deterministic_with_backward(inside).backward()
    assert seen == [True, True] and not torch.are_deterministic_algorithms_enabled()


def check_ranges_nest():
    from torch_npu.npu.mstx import mstx

    assert mstx is torch.npu.mstx
    assert [mstx.range_push("a"), mstx.range_push("b"), mstx.range_pop()] == [0, 1, 1]
    assert mstx.mstx_range("c", torch.npu.current_stream())(mstx.range_pop)() == 0


def check_ascend_s_test_cases_tell_right_from_wrong():
    from torch_npu.testing.common_utils import SupportedDevices, create_common_tensor
    from torch_npu.testing.decorator import Dtypes, instantiate_tests
    from torch_npu.testing.testcase import TestCase

    @instantiate_tests
    class Cases(TestCase):
        @Dtypes(torch.half, torch.float)
        def test_right(self, device, dtype):
            on_cpu, on_npu = create_common_tensor(["f4", 0, (3, 4)], 1, 2, device)
            self.assertRtolEqual(on_cpu.to(dtype).numpy(), on_npu.to(dtype).cpu().numpy())
            self.assertEqual({"a": [on_cpu, 2]}, {"a": (on_npu + 1e-6, torch.tensor(2))})
            self.assertNotEqual(on_cpu, on_npu + 1)
            for wrong in (on_npu * 1.01, on_npu[:1], on_npu * torch.nan, on_npu * torch.inf):
                for compare in (self.assertEqual, self.assertRtolEqual):
                    self.assertRaises(AssertionError, compare, on_cpu, wrong)

        @SupportedDevices(["Ascend910B"])
        def test_elsewhere(self):
            self.fail()

    result = unittest.defaultTestLoader.loadTestsFromTestCase(Cases).run(unittest.TestResult())
    assert not result.failures + result.errors and (result.testsRun, len(result.skipped)) == (3, 1)


def check_tensors_and_storages():
    x = torch.arange(3.0).npu(1)
    assert x.is_npu and not x.is_cuda and str(x.device) == "npu:1" and not x.cpu().is_npu
    assert x.untyped_storage().resize_(64).is_npu and x.tolist() == [0, 1, 2]
    assert torch.from_dlpack(x).data_ptr() == x.data_ptr()
    made = torch.npu.LongTensor([1, 2])
    assert isinstance(made, torch.npu.LongTensor) and not isinstance(x, torch.npu.LongTensor)
    assert made.type(torch.npu.HalfTensor).type() == "torch.npu.HalfTensor"
    assert pickle.loads(pickle.dumps(torch.Tensor.npu)) is torch.Tensor.npu
    assert b"rebuild_cuda_tensor" in bytes(ForkingPickler.dumps(x))
    with raises(RuntimeError, match="two devices, npu:1 and cpu"):
        x + torch.ones(3)


def check_moving_a_module_keeps_its_parameters():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    weight = model[1].weight = model[0].weight
    assert model.npu()[1].weight is weight and weight.is_npu
    assert model.cpu()[0].weight is weight and weight.is_cpu


def check_autocast_has_cuda_s_policies():
    def ops_of(key):
        names = torch._C._dispatch_get_registrations_for_dispatch_key(key)
        return {name for name in names if name.startswith("aten::") and "cudnn" not in name}

    assert ops_of("AutocastPrivateUse1") == ops_of("AutocastCUDA")
    full = torch.ones(2, 2, device="npu")
    half = full.half()
    with torch.npu.amp.autocast():
        lowered = [full @ full, torch.einsum("ij,jk", full, full), half.atan2(half), half + 1]
        raised = [half.exp(), half.sum(), torch.ops.aten.norm.Scalar(half), half.atan2(full)]
        lowered.append(half.sum(dtype=torch.half))
        assert full.double().exp().dtype == torch.double and half.long().sum().dtype == torch.long
        with raises(RuntimeError, match="unsafe to autocast"):
            F.binary_cross_entropy(full, full)
    assert {x.dtype for x in lowered} == {torch.half} and {x.dtype for x in raised} == {torch.float}


def check_a_scaler_skips_an_overflowing_step():
    weight = torch.ones(1, device="npu", requires_grad=True)
    optimizer, scaler = torch.optim.SGD([weight], 1), torch.npu.amp.GradScaler(2.0**16)
    for expected in (1, 0):
        optimizer.zero_grad()
        scaler.scale(weight.half().float()).backward()
        scaler.step(optimizer)
        scaler.update()
        assert weight.item() == expected


def check_a_static_scaler_keeps_its_scale_and_always_steps():
    weight = torch.ones(1, device="npu", requires_grad=True)
    scaler = torch.npu.amp.GradScaler(2.0**16, dynamic=False)
    scaler.scale(weight.half().float()).backward()
    scaler.step(torch.optim.SGD([weight], 1))
    scaler.update()
    assert weight.isinf() and scaler.get_scale() == 2**16 and not scaler.state_dict()["dynamic"]


def check_optimizers_match_the_cpu():
    for options in ({"foreach": True}, {"fused": True}):
        on_cpu = nn.Linear(3, 3)
        ours = copy.deepcopy(on_cpu).npu()
        for model in (on_cpu, ours):
            model(torch.ones_like(model.bias)).square().sum().backward()
            torch.optim.AdamW(model.parameters(), **options).step()
        assert_close(ours.state_dict(), on_cpu.state_dict(), check_device=False)


def check_fused_attention_matches_plain():
    def attend(backend, head_size):
        torch.manual_seed(0)
        x = torch.randn(1, 2, 5, head_size, device="npu", dtype=torch.half, requires_grad=True)
        with sdpa_kernel(backend):
            output = F.scaled_dot_product_attention(x, x, x, is_causal=True)
        return output, torch.autograd.grad(output.sum(), x)

    for case in ((SDPBackend.FLASH_ATTENTION, 12), (SDPBackend.EFFICIENT_ATTENTION, 16)):
        assert_close(attend(*case), attend(SDPBackend.MATH, case[1]), atol=1e-2, rtol=1e-2)


def check_flex_attention_matches_plain():
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    x = torch.randn(1, 2, 128, 16, device="npu", requires_grad=True)
    mask = create_block_mask(lambda b, h, i, j: j <= i, None, None, 128, 128, "npu")
    outs = (
        flex_attention(x, x, x, block_mask=mask),
        F.scaled_dot_product_attention(x, x, x, is_causal=True),
    )
    assert_close(*((out, torch.autograd.grad(out.sum(), x)) for out in outs), atol=1e-4, rtol=1e-4)
    with torch.autocast("npu"):
        assert flex_attention(x, x, x, block_mask=mask).dtype == torch.half


def check_checkpoints_cross_names():
    x = torch.arange(3.0, device="npu:1")
    assert_close(torch.load(io.BytesIO(saved(x))), x)
    foreign = io.BytesIO(bytes.fromhex(os.environ["SAVED_ON_CUDA"]))
    with raises(RuntimeError, match="map_location"):
        torch.load(copy.copy(foreign))
    for place in ("npu:1", {"cuda:0": "npu:1"}):
        assert_close(torch.load(copy.copy(foreign), map_location=place), x)
    with open("saved_on_npu", "wb") as file:
        file.write(saved(x))


def check_generators_draw_what_cuda_s_do():
    torch.manual_seed(0)
    drawn = torch.rand(2, device="npu")
    assert_close(drawn.tolist(), [0.3990, 0.5167], atol=5e-5, rtol=0)
    assert torch.rand(2, device="npu", generator=torch.Generator("npu").manual_seed(0)).equal(drawn)


def check_graphs_replay():
    x, graph = torch.ones(2, device="npu"), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        x *= 2
    graph.replay()
    graph.replay()
    assert x.tolist() == [4, 4]


def check_a_loader_pins():
    (batch,) = torch.utils.data.DataLoader(torch.ones(2, 2), batch_size=2, pin_memory=True)
    assert batch.is_pinned() and batch.npu(non_blocking=True).sum() == 4


def check_the_profiler_shows_kernels():
    x = torch.ones(2, 2, device="npu")
    tools = torch_npu.profiler
    with tools.profile(
        activities=[tools.ProfilerActivity.CPU, tools.ProfilerActivity.NPU],
        experimental_config=tools._ExperimentalConfig(tools.ProfilerLevel.Level1),
        on_trace_ready=tools.tensorboard_trace_handler("traces", analyse_flag=False),
    ) as profiler:
        x @ x
    (kernel,) = (e for e in profiler.events() if e.name == "aten::mm kernel")
    assert kernel.device_type == torch.autograd.DeviceType.PrivateUse1 and os.listdir("traces")


def check_the_device_s_calls_break_no_graph():
    side = torch.npu.Stream()

    def step(x):
        if x.is_npu and torch.npu.is_available() and torch.npu.get_device_properties(0).major:
            x = x * torch.npu.get_per_process_memory_fraction() + torch.npu.current_device()
        side.wait_stream(torch.npu.current_stream())
        with torch.npu.stream(side), torch.npu.amp.autocast():
            x = x @ x
        with torch.npu.device(1):
            return x.npu()

    data = torch.ones(2, 2, device="npu")
    assert_close(torch.compile(step, backend="eager", fullgraph=True)(data), step(data))


def check_inductor_runs_on_the_right_device():
    x = torch.ones(2, 2, device="npu:1")
    assert_close(torch.compile(lambda x: x @ x @ x)(x), 4 * x)


def check_transfer_to_npu():
    """Last, since it changes PyTorch for good."""
    from torch_npu.contrib import transfer_to_npu  # noqa: F401

    cuda = torch.device("cuda:1")
    made = [
        torch.zeros(1).cuda(cuda),
        torch.zeros(1).to(cuda),
        torch.zeros(1).new_ones(1, device="cuda:1"),
        torch.randn(1, device=cuda, generator=torch.Generator("cuda")),
        nn.Linear(1, 1).to(cuda).bias,
        nn.Linear(1, 1, device=cuda).bias,
        torch.load(io.BytesIO(saved(torch.ones(1))), map_location=cuda),
    ]
    assert {str(x.device) for x in made} == {"npu:1"} and made[0].is_cuda
    assert torch.cuda.memory_allocated(cuda) == torch.npu.memory_allocated(1) > 0
    assert torch.amp.GradScaler().is_enabled() and len(torch.cuda.default_generators) == 2
    assert isinstance(torch.default_generator, torch.Generator)
    with torch.cuda.device(cuda), torch.cuda.stream(torch.cuda.Stream(cuda)):
        assert torch.npu.current_device() == 1
    with cuda, torch.autocast("cuda"):
        assert torch.ones(1).device == made[0].device and torch.is_autocast_enabled()
    assert torch.ones(1).type("torch.cuda.HalfTensor").is_npu
    assert torch.UntypedStorage(4, device=cuda).device == made[0].device
    event = torch.Event("cuda")
    event.record(torch.cuda.Stream(cuda))
    assert event.device.type == "npu" and isinstance(torch.npu.Event(), torch.Event)
    assert torch.get_device_module("cuda") is torch.npu and nn.LazyLinear(1).to(cuda).bias.is_npu
    assert torch.cuda.memory.memory_allocated("cuda:1") == torch.npu.memory_allocated(1)
    assert torch.cuda.get_rng_state(cuda).equal(torch.npu.get_rng_state(1))
    assert torch.cuda.amp.GradScaler().is_enabled() and torch.cuda.get_device_name(cuda)
    assert_close(torch.compile(torch.sin, backend="eager")(made[0]), made[0].sin())


run_checks(globals())
