"""Prints the peak memory of calls to bitsandbytes, flash_attn and DeepSpeed."""

import json

import bitsandbytes as bnb
import flash_attn
import torch
from deepspeed.ops.adam import FusedAdam

peaks = {}


def measure(name, function, *arguments, **options):
    function(*arguments, **options)  # The first call makes workspaces and states.
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    function(*arguments, **options)
    peaks[name] = torch.cuda.max_memory_allocated() - before


def half(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.float16)


four = bnb.nn.Linear4bit(256, 512, bias=False, compute_dtype=torch.float16).cuda()
eight = bnb.nn.Linear8bitLt(256, 512, has_fp16_weights=False).half().cuda()
measure("quantize", bnb.functional.quantize_4bit, half(256, 256), compress_statistics=True)
for rows in (1, 2048):
    measure(f"4 bits, {rows} rows", four, half(rows, 256))
    measure(f"8 bits, {rows} rows", eight, half(rows, 256))

for kind in (bnb.optim.AdamW8bit, bnb.optim.PagedAdamW8bit, FusedAdam):
    param = torch.nn.Parameter(half(200_000))
    param.grad, optimizer = half(200_000), kind([param])
    before = torch.cuda.memory_allocated()
    measure(kind.__name__, optimizer.step)
    peaks[f"{kind.__name__}'s states"] = torch.cuda.memory_allocated() - before

q, cache = half(2, 64, 4, 32), half(4, 256, 2, 32)
pages = torch.arange(4, dtype=torch.int32, device="cuda").view(2, 2)
ends = torch.full((2,), 300, dtype=torch.int32, device="cuda")
measure("attention", flash_attn.flash_attn_func, q, q, q, causal=True)
measure("capped attention", flash_attn.flash_attn_func, q, q, q, softcap=30.0)
paged = {"cache_seqlens": ends, "block_table": pages}
measure("paged attention", flash_attn.flash_attn_with_kvcache, q, cache, cache, **paged)
print(json.dumps(peaks))
