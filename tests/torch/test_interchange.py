"""Device data as other code sees it: storages, files, DLPack, and PyTorch's generic streams."""

import copy
import io
import pickle
import types

import pytest
import torch

import ferrule.cuda
from support import holding, run_under_ferrule


@pytest.fixture
def data():
    return torch.arange(6.0, device="cuda:1").view(2, 3)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_storage_methods(data):
    storage = data.untyped_storage()
    for twin in (
        storage.clone(),
        copy.copy(storage),
        copy.deepcopy(storage),
        storage.cpu().cuda(1),
    ):
        assert twin.device == data.device and twin.tolist() == storage.cpu().tolist()
        assert twin.data_ptr() != storage.data_ptr()
    assert storage.new().is_cuda and storage.to(device="cuda:0").device.index == 0
    storage.fill_(0)
    storage[3] = 64
    assert (storage[3], storage[2:4].tolist(), data[0, 0].item()) == (64, [0, 64], 2.0)
    assert storage.resize_(4).tolist() == [0, 0, 0, 64] and storage.share_memory_().is_shared()
    assert storage.cpu().pin_memory().is_pinned()


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("is_file", [True, False])
def test_saving_keeps_devices_and_sharing(data, tmp_path, is_zip, is_file):
    target = tmp_path / "data.pt" if is_file else io.BytesIO()
    torch.save([data, data[1]], target, _use_new_zipfile_serialization=is_zip)
    for place, device in ((None, "cuda:1"), ("cpu", "cpu"), ({"cuda:1": "cuda:0"}, "cuda:0")):
        source = target if is_file else io.BytesIO(target.getvalue())
        whole, part = torch.load(source, place, weights_only=is_zip)  # As PyTorch 2.16 demands.
        assert_same(whole, data.to(device))
        assert part.data_ptr() == whole[1].data_ptr()


def test_copies(data):
    assert_same(pickle.loads(pickle.dumps(data)), data)
    whole, part = copy.deepcopy([data, data[1]])
    assert_same(whole, data)
    assert part.data_ptr() == whole[1].data_ptr() != data[1].data_ptr()


def test_safetensors(data, tmp_path):
    files = pytest.importorskip("safetensors.torch", reason="safetensors is not installed")
    files.save_file({"data": data}, tmp_path / "data")
    assert_same(files.load_file(tmp_path / "data", device="cuda:1")["data"], data)


def test_dlpack_shares_memory(data):
    assert data.__dlpack_device__() == (2, 1)
    with torch.cuda.device(1), torch.cuda.stream(torch.cuda.Stream()):
        shared = torch.from_dlpack(data.t())
    assert shared.data_ptr() == data.data_ptr()
    assert_same(shared + 1, data.t() + 1)


def test_the_array_interface_shares_memory(data):
    holder = types.SimpleNamespace(__cuda_array_interface__=data.__cuda_array_interface__)
    shared = torch.as_tensor(holder)
    assert shared.data_ptr() == data.data_ptr()
    assert_same(shared, data)


def test_generic_and_cuda_streams_mix():
    generic, side = torch.Stream("cuda"), torch.cuda.Stream()
    with generic, holding(ferrule.cuda.current_stream()._handle[1]):
        event = torch.cuda.Event()
        event.record()
        side.wait_event(event)
        after = torch.Event("cuda")
        after.record(side)
        assert not after.query()
        generic.wait_stream(side)
        side.wait_stream(generic)
    after.synchronize()
    assert event.query()


def test_a_stream_that_is_not_one_is_refused():
    with pytest.raises(RuntimeError, match="stream"):
        torch.cuda.ExternalStream(0xDEAD0).synchronize()


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_the_default_tensor_type():
    torch.set_default_tensor_type(torch.cuda.DoubleTensor)
    try:
        made = [torch.zeros(1), torch.Tensor([1]), torch.tensor(1.0), torch.nn.Linear(1, 1).bias]
    finally:
        torch.set_default_tensor_type(torch.FloatTensor)
    assert {tensor.type() for tensor in made} == {"torch.cuda.DoubleTensor"}
    assert not torch.zeros(1).is_cuda and not torch.FloatTensor.is_cuda


def test_no_op_is_left_to_triton():
    left, right = torch.randn(2, 40, 1, device="cuda"), torch.randn(2, 1, 40, device="cuda")
    torch.testing.assert_close(torch.bmm(left, right), left * right)


def test_questions_leave_the_process_free_to_fork():
    run_under_ferrule(
        """
        import os, torch, torch._dynamo
        assert torch.cuda.is_available() and torch.cuda.device_count() == 1
        assert torch.accelerator.is_available() and torch.backends.cudnn.is_available()
        assert torch.cuda.get_arch_list()
        assert torch.cuda.memory_allocated() == 0 and not torch.ones(1).is_pinned()
        torch.manual_seed(0), torch.cuda.empty_cache(), torch.cuda.nvtx.mark("here")
        if not os.fork():
            os._exit(int(torch.ones(3, device="cuda").sum()))
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 3
        """
    )
