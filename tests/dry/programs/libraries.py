"""PyTorch's own CUDA code over each stand-in. pytest runs this inside a dry run as two H100s."""

import ctypes
import os
import subprocess
import time

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves

MIB = 1 << 20


def square(device, *batch):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(*batch, 40, 40, generator=generator)
    return (x @ x.mT + torch.eye(40)).to(device)


def sparse(device):
    return torch.eye(40).to_sparse_csr().to(device)


def trained(module, *inputs):
    outputs = tree_leaves(module.to(inputs[0].device)(*inputs))
    sum(output.sum() for output in outputs).backward()
    return outputs, [p.grad for p in module.parameters()]


def ones(device, *shape):
    return torch.ones(shape, device=device)


def ctc(device):
    scores = ones(device, 20, 2, 5).log_softmax(-1)
    labels = torch.ones(6, dtype=torch.int32)
    return F.ctc_loss(scores, labels, (20, 20), (3, 3))


CALLS = {
    "products": lambda d: (
        square(d) @ square(d, 3),
        square(d) @ ones(d, 40),
        ones(d, 9) @ ones(d, 9),
    ),
    "linear": lambda d: trained(nn.Linear(40, 8), square(d)),
    "convolution": lambda d: trained(nn.Conv2d(4, 8, 3, groups=2), ones(d, 2, 4, 9, 9)),
    "transposed": lambda d: trained(nn.ConvTranspose3d(4, 2, 3, 2), ones(d, 2, 4, 5, 5, 5)),
    "batch norm": lambda d: trained(nn.BatchNorm2d(4), ones(d, 2, 4, 9, 9)),
    "lstm": lambda d: trained(nn.LSTM(5, 8, 2, dropout=0.5, bidirectional=True), ones(d, 7, 2, 5)),
    "projected": lambda d: trained(nn.LSTM(5, 8, 2, proj_size=3), ones(d, 7, 2, 5)),
    "gru": lambda d: trained(nn.GRU(5, 8, 3, bias=False), ones(d, 7, 2, 5)),
    "ctc": ctc,
    "sampler": lambda d: F.grid_sample(
        ones(d, 1, 2, 4, 4), ones(d, 1, 3, 3, 2), align_corners=True
    ),
    "fft": lambda d: (torch.fft.irfft(torch.fft.rfft(square(d))), torch.fft.fft2(square(d, 3))),
    "solve": lambda d: [torch.linalg.solve(x, x) for x in (square(d), square(d, 3))],
    "factor": lambda d: [
        f(square(d, 2)) for f in (torch.linalg.cholesky, torch.linalg.qr, torch.inverse)
    ],
    "spectra": lambda d: [f(square(d)) for f in (torch.linalg.eigh, torch.linalg.svd)],
    "least squares": lambda d: torch.linalg.lstsq(square(d), square(d)).solution,
    "sparse": lambda d: [x.to_dense() for x in (sparse(d) @ square(d), sparse(d) @ sparse(d))],
    "sparse rows": lambda d: trained(nn.Embedding(9, 4, sparse=True), ones(d, 3).long())[1][
        0
    ].coalesce(),
    "jiterator": lambda d: torch.special.zeta(square(d), 2),
}


@pytest.mark.parametrize("name", CALLS)
def test_results_have_the_cpus_shapes(name):
    found, wanted = (
        [(x.shape, x.dtype) for x in tree_leaves(CALLS[name](d))] for d in ("cuda", "cpu")
    )
    assert found == wanted


def scratch_of(action):
    action()
    torch.cuda.reset_peak_memory_stats()
    kept = action()
    size = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    del kept
    return size


def test_a_convolution_transposes_into_its_workspace_unless_channels_are_last():
    x, w = ones("cuda", 32, 64, 64, 64).half(), ones("cuda", 64, 64, 1, 1).half()
    assert 2 * x.nbytes <= scratch_of(lambda: F.conv2d(x, w)) < 2 * x.nbytes + 2 * MIB
    x = x.contiguous(memory_format=torch.channels_last)
    assert scratch_of(lambda: F.conv2d(x, w)) < MIB


@pytest.mark.parametrize("backend", ["CUDNN_ATTENTION", "FLASH_ATTENTION", "EFFICIENT_ATTENTION"])
def test_attention_sums_the_queries_gradient_in_float32(backend):
    q, k, v = (ones("cuda", 4, 8, 2048, 64).bfloat16().requires_grad_() for _ in range(3))
    with sdpa_kernel(getattr(SDPBackend, backend)):
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    gradient = torch.ones_like(y)
    size = scratch_of(lambda: torch.autograd.grad(y, (q, k, v), gradient, retain_graph=True))
    assert 2 * q.nbytes <= size < 8 * q.nbytes


def test_a_recurrent_layers_weights_fill_one_buffer_without_overlap():
    layer = nn.LSTM(5, 8, 2, proj_size=3, bidirectional=True).cuda()
    spans = sorted((p.data_ptr(), p.data_ptr() + p.nbytes) for p in layer.parameters())
    assert [end for _, end in spans[:-1]] == [start for start, _ in spans[1:]]
    assert layer.weight_ih_l0.untyped_storage().nbytes() == spans[-1][1] - spans[0][0]


def test_the_card_runs_out_and_recovers():
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    assert total == torch.cuda.get_device_properties(0).total_memory > free + 500 * MIB
    with pytest.raises(torch.OutOfMemoryError, match="this process has"):
        torch.empty(free + 2 * MIB, dtype=torch.uint8, device="cuda")
    torch.empty(free - 2 * MIB, dtype=torch.uint8, device="cuda")
    torch.cuda.empty_cache()
    assert torch.cuda.mem_get_info()[0] == free


def test_a_launch_is_held_to_the_grids_limits():
    with pytest.raises(RuntimeError, match=r"invalid (configuration )?argument"):
        F.avg_pool3d(ones("cuda", 1, 1, 1, 1 << 20, 1), 1)


def test_a_graph_replays_copies_and_refuses_to_be_read():
    source, target = torch.zeros(3, dtype=torch.long, device="cuda"), ones("cuda", 3).long()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        target.copy_(source)
        torch.rand(4, device="cuda").exp()
    source.fill_(5)
    assert target.tolist() == [1] * 3
    graph.replay()
    assert target.tolist() == [5] * 3
    with pytest.raises(RuntimeError, match="capture"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        source.sum().item()


def test_two_devices_in_one_process():
    torch.cuda.set_stream(torch.cuda.default_stream())
    assert torch.arange(4, device="cuda:0").to("cuda:1").tolist() == [0, 1, 2, 3]
    model = nn.DataParallel(nn.Linear(512, 512).cuda())
    model(ones("cuda", 8, 512)).sum().backward()
    assert torch.cuda.max_memory_allocated(1) >= model.module.weight.nbytes
    parts = [torch.full((2,), i + 1, device=f"cuda:{i}") for i in range(2)]
    torch.cuda.nccl.all_reduce(parts)
    assert [part.tolist() for part in parts] == [[3, 3]] * 2


def test_a_call_without_a_stand_in_fails_by_name():
    library = ctypes.CDLL("libcudart.so")
    library.cudaGetErrorString.restype = ctypes.c_char_p
    status = library.cudaMalloc3DArray(None, None, None, 0)
    assert status == 801 and b"cudaMalloc3DArray" in library.cudaGetErrorString(status)


def test_none_of_nvidias_own_code_for_a_gpu_is_loaded():
    with open("/proc/self/maps") as file:
        mapped = file.read()
    for name in ("cuda.so", "cudart", "cublas", "cudnn", "cufft", "cusolver", "cusparse.", "nccl"):
        assert f"/lib{name}" not in mapped


def test_a_real_gpu_cannot_be_opened():
    with pytest.raises(OSError, match="No such device"):
        os.open("/dev/nvidiactl", os.O_RDWR)


def test_nvidia_smi_agrees_with_pytorch():
    query = ["--query-gpu=name,uuid,memory.total,memory.free", "--format=csv,noheader,nounits"]
    card = torch.cuda.get_device_properties(1)
    torch.ones(1, device="cuda:1")
    row = subprocess.check_output(["nvidia-smi", "-i", "1", *query], text=True)
    free, total = (str(size >> 20) for size in torch.cuda.mem_get_info(1))
    assert row.strip().split(", ") == [card.name, f"GPU-{card.uuid}", total, free]
    assert subprocess.check_output(["nvidia-smi", "-L"], text=True).count("UUID") == 2
    assert subprocess.run(["nvidia-smi", "topo", "-m"], capture_output=True).returncode == 2


def test_utilisation_is_in_predicted_time():
    query = [
        "nvidia-smi",
        "-i",
        "1",
        "--query-gpu=utilization.gpu",
        "--format=csv,noheader,nounits",
    ]
    matrix = torch.empty(1 << 16, 1 << 16, device="cuda:1")
    matrix @ matrix  # Some ten seconds of work.
    assert int(subprocess.check_output(query)) == 100
    torch.cuda.synchronize(1)
    time.sleep(0.6)
    assert int(subprocess.check_output(query)) == 0
