"""Ascend's optimizers and layers, and transformers on its path for an NPU."""

import copy
import unittest.mock

import torch
import torch.nn.functional as F
import torch_npu
from pytest import raises
from torch import nn
from torch.testing import assert_close
from torch_npu import optim
from torch_npu.contrib import function, module

from ranks import run_checks

torch.manual_seed(0)


def sums_after_ten_steps(kind, device="npu", **options):
    shapes = ((2, 3), (4, 3), (5, 3))
    params = [torch.arange(3.0 * n, device=device).view(n, m).requires_grad_() for n, m in shapes]
    for each in params:
        each.grad = each.detach() / 100
    optimizer = kind(params, **options)
    for _ in range(10):
        optimizer.step()
    return [each.sum().item() for each in params]


def check_optimizers_follow_pytorch_s():
    for name in ("SGD", "Adam", "AdamW", "Adadelta", "RMSprop"):
        options = {"lr": 0.01, "weight_decay": 0.05}
        expected = sums_after_ten_steps(getattr(torch.optim, name), "cpu", **options)
        found = sums_after_ten_steps(getattr(optim, f"NpuFused{name}"), **options)
        assert_close(found, expected, atol=1e-4, rtol=0)


def check_optimizers_give_the_sums_that_ascend_publishes():
    """They are the baselines of torch_npu's test/optim/test_fused_optimizers.py."""
    warming = {"warmup": 0.1, "t_total": 20, "max_grad_norm": -1}
    for name, options, expected in (
        ("AdamP", {"eps": 1e-5, "lr": 2e-3, "weight_decay": 0.05}, [14.885, 65.714, 104.615]),
        ("BertAdam", {"lr": 0.01, **warming}, [12.982, 61.537, 99.305]),
        ("Lamb", {"lr": 0.01, "eps": 1e-5}, [13.407, 62.683, 101.258]),
        ("RMSpropTF", {"eps": 1e-3, "lr": 0.01, "weight_decay": 1e-5}, [14.9797, 65.911, 104.8588]),
    ):
        found = sums_after_ten_steps(getattr(optim, f"NpuFused{name}"), **options)
        assert_close(found, expected, atol=2e-3, rtol=0)


def check_adamp_moves_scale_free_rows_only_sideways():
    weight = torch.randn(3, 8, device="npu", requires_grad=True)
    before = weight.detach().clone()
    (F.normalize(weight) * torch.randn_like(weight)).sum().backward()
    optim.NpuFusedAdamP([weight], lr=0.1).step()
    assert (weight - before).norm() > 0.1 and ((weight - before) * before).sum(1).abs().max() < 1e-5


def check_fused_gradients_stay_in_place():
    model = nn.Linear(3, 2).npu()
    optimizer = optim.NpuFusedAdamW(model.parameters())
    model(torch.ones(3).npu()).sum().backward()
    assert_close(optimizer.clip_grad_norm_fused_(1).item(), 8**0.5)
    grads, narrow = optimizer.get_combined_grads()
    assert narrow is None and abs(grads.norm() - 1) < 1e-5
    optimizer.zero_grad()
    assert not grads.any() and not model.bias.grad.any()
    with raises(ValueError, match="set_to_none"):
        optimizer.zero_grad(set_to_none=True)


def check_layers_match_pytorch_s():
    x, target = torch.randn(3, 4, 6, 6).npu(), torch.tensor([0, 3, 1]).npu()
    assert_close(
        torch.cat(module.ChannelShuffle(4)(*x.chunk(2, 1)), 1), F.channel_shuffle(x.cpu(), 2).npu()
    )
    smoothed = module.LabelSmoothingCrossEntropy(4, 0.3)(x[..., 0, 0], target)
    assert_close(smoothed, F.cross_entropy(x[..., 0, 0], target, label_smoothing=0.4))
    both, ours = nn.LSTM(6, 2, bidirectional=True).npu(), module.BiLSTM(6, 2).npu()
    for name, value in both.state_dict().items():
        own = ours.bw_rnn if name.endswith("_reverse") else ours.fw_rnn
        getattr(own, name.removesuffix("_reverse")).data.copy_(value)
    assert_close(ours(x[0]), both(x[0])[0])
    focus = module.Focus(4, 5, 3).npu()
    assert focus(x).shape == (3, 5, 3, 3) and "conv.bn.weight" in focus.state_dict()
    kept = module.NpuDropPath(0.5)(torch.ones(99, 2).npu())
    assert kept.unique().tolist() == [0, 2] and kept[:, 0].equal(kept[:, 1])
    fetcher = module.Prefetcher([(x.cpu(), target.cpu())])
    assert_close(fetcher.next(), (x, target))
    assert fetcher.next() == (None, None)
    weights = function.fuse_add_softmax_dropout(False, nn.Identity(), x, x, 4)
    assert_close(weights, (1.5 * x).softmax(-1))


def check_quantized_layers():
    weight, x = (torch.randint(-9, 9, (n, 4), dtype=torch.int8).npu() for n in (3, 2))
    full = module.LinearQuant(4, 3, output_dtype=torch.half).npu()
    half = module.LinearWeightQuant(4, 3, bias=False).npu()
    full.weight.data = half.weight.data = weight
    full.scale.data = half.antiquant_scale.data = torch.full((3,), 0.5).npu()
    assert_close([full(x), half(x.half())], [x.half() @ weight.half().T / 2] * 2)


def check_the_operators_compile_whole():
    def block(x, gamma):
        y = torch_npu.npu_rotary_mul(torch_npu.npu_rms_norm(x, gamma)[0], gamma, gamma)
        return torch_npu.npu_swiglu(torch_npu.npu_fusion_attention(y, y, x, 2, "BSND")[0])

    inputs = [torch.randn(size, device="npu", requires_grad=True) for size in ((1, 5, 2, 8), (8,))]
    outs = [
        each(*inputs) for each in (torch.compile(block, backend="aot_eager", fullgraph=True), block)
    ]
    assert_close(
        *((out, torch.autograd.grad(out.sum(), inputs)) for out in outs), atol=1e-4, rtol=1e-4
    )


def check_trainer_follows_plain_attention_and_adamw():
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 32}
    config = transformers.LlamaConfig(num_attention_heads=4, num_key_value_heads=2, **sizes)
    tokens = torch.arange(12) + torch.arange(8)[:, None]
    masks = torch.arange(12) < torch.tensor([12, 12, 12, 12, 12, 12, 7, 9])[:, None]
    data = [
        {"input_ids": x, "attention_mask": mask.long(), "labels": x.masked_fill(~mask, -100)}
        for x, mask in zip(tokens, masks, strict=True)
    ]

    def train(attention, optimizer):
        torch.manual_seed(0)
        make = transformers.AutoModelForCausalLM.from_config
        model = make(copy.deepcopy(config), attn_implementation=attention)
        arguments = transformers.TrainingArguments(
            "out",
            optim=optimizer,
            bf16=True,
            max_steps=12,
            per_device_train_batch_size=2,
            learning_rate=1e-2,
            logging_steps=1,
            save_strategy="no",
            report_to=[],
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=data)
        trainer.train()
        assert model.device.type == "npu"
        return [
            each["loss"] for each in trainer.state.log_history[:-1]
        ], trainer.optimizer.optimizer

    fused = unittest.mock.Mock(wraps=torch_npu.npu_fusion_attention)
    with unittest.mock.patch(
        "transformers.integrations.npu_flash_attention.npu_fusion_attention", fused
    ):
        losses, optimizer = train("flash_attention_2", "adamw_torch_npu_fused")
    layouts = {call.kwargs.get("input_layout") or call.args[4] for call in fused.call_args_list}
    assert layouts == {"BSND", "TND"} and type(optimizer) is optim.NpuFusedAdamW
    expected, _ = train("eager", "adamw_torch")
    assert_close(losses, expected, atol=0.02, rtol=0)
    assert losses[-1] < 0.7 * losses[0]


run_checks(globals())
