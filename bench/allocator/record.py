"""Usage: ferrule run --dry --gpu h100 record.py [JOB ...]

Prints a line of JSON for each job: the trace of its allocations, and that trace's length after each
step. Most jobs are those of FERRULE_JOBS.
"""

import collections
import gc
import json
import os
import sys
from collections.abc import Callable

import torch

sys.path.insert(0, os.environ["FERRULE_JOBS"])
import jobs
import workloads

STEP_COUNT = 6
Step = Callable[[], object]


def pipeline_stage(in_flight: int = 4, microbatches: int = 8) -> Step:
    """A middle stage under the schedule of one forward pass, then one backward."""
    with torch.device("cuda"):
        layer = torch.nn.TransformerEncoderLayer(2048, 16, 8192, batch_first=True, norm_first=True)
        stage = torch.nn.TransformerEncoder(layer, 6, enable_nested_tensor=False).bfloat16()
    optimizer = torch.optim.AdamW(stage.parameters())

    def step() -> None:
        waiting: collections.deque[torch.Tensor] = collections.deque()
        for turn in range(microbatches + in_flight - 1):
            if turn < microbatches:
                received = workloads.noise(2, 2048, 2048, dtype=torch.bfloat16)
                waiting.append(stage(received.requires_grad_()))
            if turn >= in_flight - 1:
                waiting[0].backward(torch.randn_like(waiting[0]))
                waiting.popleft()
        optimizer.step()
        optimizer.zero_grad()

    return step


JOBS: dict[str, Callable[[], Step]] = {
    "pipeline-stage": pipeline_stage,
    "growing-kv-cache": lambda: workloads.generation(jobs.LLAMA_1B, 64, 512, 48),
    **{
        name: jobs.JOBS[name]
        for name in (
            "mixtral-small",
            "resnet50-amp-nhwc",
            "convnext-tiny-amp",
            "deeplab-fp32",
            "gpt2-compiled",
            "t5-base-amp",
            "llama-1b-amp-checkpoint",
            "llama-8b-lora",
        )
    },
}


def record(name: str) -> None:
    torch.cuda.memory._record_memory_history(context=None, clear_history=True)
    step, lengths = JOBS[name](), []
    for _ in range(STEP_COUNT):
        step()
        trace = torch.cuda.memory._snapshot()["device_traces"][0]
        lengths.append(len(trace))
    print(json.dumps({"job": name, "trace": trace, "steps": lengths}), flush=True)


for job in sys.argv[1:] or JOBS:
    record(job)
    torch.compiler.reset()
    gc.collect()
    torch.cuda.empty_cache()
