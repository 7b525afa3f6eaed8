"""Usage: ferrule run ways.py SELECTION WAY [WAY ...]

Prints a line of JSON for each sample of each entry. For each way of calling it, and its backward
pass, that has the layouts of the results and the allocations, or else the error.

A thread has its own plans, so the ways that follow the word `cold` start without any.
"""

import itertools
import json
import random
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import compare
import torch
from observing import allocations, forget_allocations, in_other_layouts, layout_of
from torch.utils._pytree import tree_leaves
from worker import database, select

SAMPLE_COUNTS = {torch.float32: 4, torch.bfloat16: 1, torch.int64: 1}


def calls_of(entry):
    for dtype, count in SAMPLE_COUNTS.items():
        if dtype not in entry.supported_dtypes("cuda") or compare.onlyCPU in entry.decorators:
            continue
        torch.manual_seed(0)
        random.seed(0)
        learns = entry.supports_autograd and dtype in entry.supported_backward_dtypes("cuda")
        learns &= dtype.is_floating_point
        samples = compare.choose(entry.sample_inputs("cuda", dtype, learns, set_seed=False), 48)
        calls = [((each.input, *each.args), each.kwargs) for each in samples]
        for number, call in enumerate(calls[:count]):
            yield f"{dtype} {number}", call
        if dtype == torch.float32 and calls:
            yield from in_other_layouts(calls)


def describe(call):
    """Some entries choose their samples by value, so a dry run's sample 3 may be another call."""
    leaves = tree_leaves(call)
    tensors = [f"{each.dtype} {[*each.shape]}" for each in leaves if compare.is_tensor(each)]
    return ", ".join([*tensors, *(str(each) for each in leaves if isinstance(each, int))])


def evaluate(entry, args, kwargs):
    results = [each for each in tree_leaves(entry(*args, **kwargs)) if compare.is_tensor(each)]
    inputs = [x for x in tree_leaves((args, kwargs)) if compare.is_tensor(x) and x.requires_grad]
    outputs = [each for each in results if each.requires_grad and each.layout == torch.strided]
    if inputs and outputs:
        ones = [torch.ones_like(each) for each in outputs]
        results += torch.autograd.grad(outputs, inputs, ones, allow_unused=True)
    return [each for each in results if each is not None]


def capture(*call):
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    try:
        return graph, evaluate(*call)
    finally:
        graph.capture_end()


def observe(way, *call):
    forget_allocations()
    try:
        graph, results = capture(*call) if way == "captured" else (None, evaluate(*call))
        seen = {"allocations": allocations(), "layouts": list(map(layout_of, results))}
        if graph:
            graph.replay()
        return seen
    except Exception as error:
        return {"error": str(error.__context__ or error).partition("\n")[0][:200]}


def observe_each(ways, stream, *call):
    with torch.cuda.stream(stream), torch.autograd.set_multithreading_enabled(False):
        return [observe(way, *call) for way in ways]


def main(selection, *ways):
    warnings.simplefilter("ignore")
    # It would read and set the generator's state within a capture.
    database.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
    groups = [list(group) for cold, group in itertools.groupby(ways, "cold".__eq__) if not cold]
    stream = torch.cuda.Stream()

    def in_new_thread(*job):
        torch.cuda.synchronize()
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(observe_each, *job).result()

    for entry in select(selection):
        for name, call in calls_of(entry):
            seen = [each for group in groups for each in in_new_thread(group, stream, entry, *call)]
            print(json.dumps([entry.full_name, f"{name}: {describe(call)}", seen]), flush=True)
        torch.cuda.empty_cache()


main(*sys.argv[1:])
