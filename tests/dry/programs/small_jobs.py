"""Prints the top-level ATen calls and the peaks of small versions of the jobs in FERRULE_JOBS."""

import gc
import json
import os
import sys

import torch

sys.path.insert(0, os.environ["FERRULE_JOBS"])
import workloads as w

GPT2 = {"model_type": "gpt2", "n_embd": 256, "n_layer": 2, "n_head": 4, "vocab_size": 4000}
LLAMA = w.decoder("llama", 256, 512, 2, 4, 2, 4000)
MIXTRAL = w.decoder("mixtral", 128, 256, 2, 4, 2, 1000, num_local_experts=4)
BERT = w.decoder("bert", 256, 512, 2, 4, 4, 4000)
T5 = {"model_type": "t5", "d_model": 128, "d_ff": 256, "num_layers": 1, "vocab_size": 4000}
VIT = {"model_type": "vit", "hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}


def pictures():
    return {"pixel_values": w.noise(2, 3, 224, 224), "labels": w.ids(4, 2) % 2}


JOBS = {
    "mlp": lambda: w.regression(lambda: torch.nn.Linear(784, 512), (128, 784)),
    "gpt2-eager": lambda: w.language(GPT2, 2, 128, "tf32", attention="eager"),
    "gpt2-amp": lambda: w.language(GPT2, 2, 128, "amp-bf16", optimizer="fused", clip=True),
    "trainer": lambda: w.trainer(GPT2, 2, 64, bf16=True),
    "llama-checkpoint": lambda: w.language(LLAMA, 2, 64, "amp-bf16", checkpoint=True, accumulate=2),
    "llama-lora": lambda: w.language(LLAMA, 1, 256, "bf16", lora=4),
    "llama-generate": lambda: w.generation(LLAMA, 2, 128, 4),
    "llama-varying": lambda: w.language(LLAMA, 2, 128, "amp-fp16", padded=True, varying=True),
    "mixtral": lambda: w.language(MIXTRAL, 2, 128, "bf16"),
    "bert": lambda: w.language(BERT, 2, 128, "amp-bf16", "AutoModelForMaskedLM", padded=True),
    "t5": lambda: w.language(
        T5 | {"decoder_start_token_id": 0}, 2, 128, "amp-bf16", "AutoModelForSeq2SeqLM"
    ),
    "vit": lambda: w.hub_model("AutoModelForImageClassification", VIT, pictures, "amp-bf16"),
    "resnet": lambda: w.vision("resnet18", (8, 3, 32, 32), "fp32", num_classes=10),
    "resnet-nhwc": lambda: w.vision("resnet18", (4, 3, 64, 64), "amp-fp16", channels_last=True),
    "mobilenet": lambda: w.vision("mobilenet_v3_small", (4, 3, 96, 96), "amp-bf16"),
    "lstm": lambda: w.recurrent(torch.nn.LSTM, 128, 2, 8, 35, "fp32", 2000, dropout=0.5),
    "recommender": lambda: w.recommender(4, 20_000, 16, 512),
    "gpt2-ddp": lambda: w.language(GPT2, 2, 128, "amp-bf16", wrap=w.alone_under_ddp),
    "llama-fsdp": lambda: w.sharded(LLAMA, 4, 1, 128),
}


def is_top_level(event):
    parent = event.cpu_parent
    while parent and not parent.name.startswith(("aten::", "c10d::")):
        parent = parent.cpu_parent
    return event.name.startswith("aten::") and not parent


def observe(name):
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    torch.manual_seed(0)
    step = JOBS[name]()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        step()
        step()
    return {
        "calls": [event.name for event in profile.events() if is_top_level(event)],
        "allocated": torch.cuda.max_memory_allocated(),
        "reserved": torch.cuda.max_memory_reserved(),
    }


if __name__ == "__main__":
    print(json.dumps({name: observe(name) for name in sys.argv[1:] or JOBS}))
