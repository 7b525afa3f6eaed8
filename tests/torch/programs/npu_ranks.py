"""Two ranks on the `hccl` backend. It forks them, which spares an import of PyTorch."""

import copy
import os

import torch
import torch._dynamo  # DDP would import it in each rank.
import torch.distributed as dist
import torch_npu
from torch import nn
from torch.testing import assert_close

from ranks import run_checks

rank = int(os.fork() == 0)
torch.npu.set_device(rank)
dist.init_process_group(init_method=f"file://{os.getcwd()}/meeting", rank=rank, world_size=2)


def check_hccl_is_the_default():
    assert dist.is_hccl_available() and dist.get_backend_config() == "npu:hccl"


def check_collectives():
    for backend in ("hccl", "gloo"):
        total = torch.tensor([rank + 1.0], device="npu")
        dist.all_reduce(total, group=dist.new_group(backend=backend))
        assert total.item() == 3


def check_uneven_collectives_after_reinit():
    assert torch_npu.distributed.reinit_process_group() is dist.group.WORLD
    whole, own = torch.empty(3, device="npu"), torch.full((rank + 1,), rank + 1.0, device="npu")
    torch_npu.distributed.all_gather_into_tensor_uneven(whole, own, [1, 2])
    torch_npu.distributed.reduce_scatter_tensor_uneven(own, whole, [1, 2])
    assert whole.tolist() == [1, 2, 2] and own.tolist() == [[2], [4, 4]][rank]


def check_one_rank_s_overflow_stops_a_sharded_scaler_on_both():
    weight = torch.ones(1, device="npu", requires_grad=True)
    optimizer, scaler = (
        torch.optim.SGD([weight], 1),
        torch.npu.amp.ShardedGradScaler(init_scale=4.0),
    )
    for factor, expected in ((torch.inf if rank else 1, 1), (1, 0)):
        optimizer.zero_grad()
        scaler.scale(weight * factor).backward()
        scaler.step(optimizer)
        scaler.update()
        assert weight.item() == expected and scaler.get_scale() == 2


def check_ddp_matches_one_process():
    torch.manual_seed(0)
    alone, data = nn.Linear(3, 2).npu(), torch.randn(4, 3).npu()
    model = nn.parallel.DistributedDataParallel(copy.deepcopy(alone), device_ids=[rank])
    alone(data).square().mean().backward()
    model(data.chunk(2)[rank]).square().mean().backward()
    assert_close(model.module.weight.grad, alone.weight.grad)


def check_transfer_to_npu_makes_nccl_hccl():
    from torch_npu.contrib import transfer_to_npu  # noqa: F401

    total, group = torch.ones(1).cuda(), dist.new_group(backend="nccl")
    dist.all_reduce(total, group=group)
    assert total.item() == 2 and dist.get_backend(group) == "hccl"
    assert dist.init_device_mesh("cuda", (2,)).device_type == "npu"


run_checks(globals(), rank)
dist.barrier()
dist.destroy_process_group()
if rank == 0:
    os.wait()
