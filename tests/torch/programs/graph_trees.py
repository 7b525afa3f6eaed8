"""Walks Inductor's CUDA graph trees through warm-up, recording, replay and a fork in the tree, with
plain ops for graphs. Prints the allocator's figures along the way, as JSON. Values are checked only
where they are computed."""

import json
import os

import torch
from torch._inductor import config, cudagraph_trees

MIB = 1 << 20
FIGURES = ("allocated_bytes", "reserved_bytes", "inactive_split_bytes", "segment", "allocation")
config.triton.slow_path_cudagraph_asserts = True
seen = []


def graphed(count, function):
    def boxed(inputs):
        arguments = inputs.copy()
        inputs.clear()
        return function(*arguments)

    options = {"device_index": 0, "is_backward": False, "is_inference": True}
    made = cudagraph_trees.cudagraphify_impl(
        boxed, [source], (), stack_traces=[None] * count, **options
    )
    return lambda *arguments: made(list(arguments))


def expect(tensor, value):
    stats = torch.cuda.memory_stats()
    seen.append({name: stats[f"{name}.all.current"] for name in FIGURES})
    seen[-1]["peak"] = torch.cuda.max_memory_allocated()
    assert "FERRULE_DRY" in os.environ or tensor.cpu().unique().tolist() == [value]


def is_refused(use, tensor):
    try:
        use(tensor)
    except RuntimeError as error:
        assert "CUDAGraphs that has been overwritten by a subsequent run" in str(error), error
        return True
    return False


source = torch.ones(3 * MIB, device="cuda")
root = graphed(3, lambda x: [(x + 1) * 2, x[:100] * 3, x.repeat(2) * 5])
left = graphed(1, lambda x: [(x + 1) * 10])
right = graphed(2, lambda x: [(x.repeat(3) + 2) * 100, x[:7] + 1])

for value, branch in enumerate([left] * 3 + [right] * 3 + [left, right]):
    torch.compiler.cudagraph_mark_step_begin()
    source.fill_(value)
    large, small, dropped = root(source)
    del dropped
    results = branch(large)
    doubled = (value + 1) * 2
    expect(results[0], (doubled + 1) * 10 if branch is left else (doubled + 2) * 100)
    expect(large, doubled)
    expect(small, value * 3)
    del large, small, results

manager = cudagraph_trees.get_manager(0, create_if_none_exists=False)
assert manager.debug_checkpointing_counter >= 2
assert manager.path_state == cudagraph_trees.ExecutionState.EXECUTION

# The results of a warm-up, of a recording and of a replay, each after the next step has begun.
fresh = graphed(1, lambda x: [x[:9] * 2])
for _ in range(3):
    torch.compiler.cudagraph_mark_step_begin()
    old = fresh(source)[0]
    view = old[1:]
    torch.compiler.cudagraph_mark_step_begin()
    expect(left(source)[0], 80)
    uses = (torch.neg, torch.sum, torch.clone, torch.Tensor.cpu, torch.Tensor.data_ptr)
    seen.append([is_refused(use, stale) for stale in (old, view) for use in uses])
assert all(seen[-5]) and all(seen[-3])
print(json.dumps(seen))
