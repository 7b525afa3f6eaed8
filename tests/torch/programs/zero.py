"""DeepSpeed with its default optimizer, against PyTorch's in one process on the CPU."""

import copy

import deepspeed
import pytest
import torch
from deepspeed.ops.adam import FusedAdam
from torch.testing import assert_close

from ranks import run_checks

deepspeed.init_distributed()
RANK, SIZE = torch.distributed.get_rank(), torch.distributed.get_world_size()
SETTINGS = {"lr": 0.01, "betas": (0.9, 0.99), "weight_decay": 0.1}


def follow_pytorch(stage, dtype=torch.float32, tolerance=1e-5):
    torch.manual_seed(0)
    plain = torch.nn.Sequential(torch.nn.Linear(16, 33), torch.nn.Tanh(), torch.nn.Linear(33, 1))
    inputs = torch.randn(SIZE, 4, 16)
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "optimizer": {"type": "AdamW", "params": dict(SETTINGS)},
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 1000},
        "bf16": {"enabled": dtype == torch.bfloat16},
        "gradient_clipping": 0.5,
    }
    if stage == 3:
        config["zero_optimization"]["stage3_param_persistence_threshold"] = 0
    model = copy.deepcopy(plain)
    engine, *_ = deepspeed.initialize(
        model=model, model_parameters=model.parameters(), config=config
    )
    assert type(engine.basic_optimizer) is FusedAdam and engine.device.index == RANK
    optimizer = torch.optim.AdamW(plain.parameters(), **SETTINGS)
    for _ in range(6):
        loss = (engine(inputs[RANK].to(engine.device, dtype)).float() - 1).square().mean()
        engine.backward(loss)
        engine.step()
        wanted = (plain(inputs) - 1).square()
        assert loss.item() == pytest.approx(wanted[RANK].mean().item(), abs=tolerance)
        optimizer.zero_grad()
        wanted.mean().backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), 0.5)
        optimizer.step()


def check_stage_1():
    follow_pytorch(1)


def check_stage_2():
    follow_pytorch(2)


def check_stage_3():
    follow_pytorch(3)


def check_each_stage_in_bfloat16():
    for stage in (1, 2, 3):
        follow_pytorch(stage, torch.bfloat16, 0.02)


def check_adams_other_modes():
    start, grad = torch.randn(2, 50)
    ours, theirs = start.cuda().requires_grad_(), start.clone().requires_grad_()
    coupled = (
        FusedAdam([ours], adam_w_mode=False, **SETTINGS),
        torch.optim.Adam([theirs], **SETTINGS),
    )
    ours.grad, theirs.grad = grad.cuda(), grad
    for optimizer in coupled * 3:
        optimizer.step()
    assert_close(ours.cpu(), theirs)
    assert torch.equal(ours.grad.cpu(), grad)
    FusedAdam([ours], lr=1, betas=(0.5, 0.96), bias_correction=False).step()
    assert_close(ours.cpu(), theirs - grad.sign() * 0.5 / 0.2)


def check_another_op_is_refused():
    with pytest.raises(NotImplementedError, match=r"fused_lamb.*--dry"):
        deepspeed.ops.lamb.FusedLamb([torch.ones(1, device="cuda")])


run_checks(globals(), RANK)
