"""Usage: ferrule run [--dry] --gpu CARD oracle.py SELECTION

Prints a line of JSON for each call: its entry, its sample, its arguments, and what a program sees
of it. agreement.py compares a dry run's lines, which are PyTorch's CUDA code's, with `host`'s.

Entries are those of PyTorch's OpInfo database ("sort"), of its modules ("nn.LSTM"), and the kinds
of large call in $FERRULE_JOBS/grid.py ("grid.ordering"). SELECTION has parts with commas
between them: "all", a pattern, or "N/SEED" for a choice of one entry in N.
"""

import contextlib
import functools
import gc
import importlib
import json
import math
import os
import random
import sys
import warnings
from fnmatch import fnmatchcase

import compare
import numpy
import observing
import torch
from torch.testing._internal import common_methods_invocations as database
from torch.testing._internal.common_modules import module_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import ferrule

SAMPLE_COUNTS = {torch.float32: 8, torch.bfloat16: 3, torch.float16: 2, torch.int64: 2}
SAMPLE_COUNTS |= dict.fromkeys((torch.float64, torch.complex64, torch.complex128, torch.chalf), 1)
SAMPLE_COUNTS |= dict.fromkeys((torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32), 1)
MODULE_COUNTS = {torch.float32: 4, torch.bfloat16: 1, torch.float16: 1, torch.float64: 1}
LEARNING_DTYPES = (torch.float32, torch.bfloat16)
# `host` really computes them, so these bound how long a kind of large call takes.
GRID_CASES = int(os.environ.get("GRID_CASES", "40"))
GRID_ELEMENTS = int(os.environ.get("GRID_ELEMENTS", 1 << 21))


class DrawnOnHost(TorchDispatchMode):
    """A dry run knows small tensors that come from the host, so both runs get the same values."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        device = args[0].device if args and compare.is_tensor(args[0]) else kwargs.get("device")
        if torch.Tag.nondeterministic_seeded not in op.tags or "cuda" not in str(device):
            return op(*args, **kwargs)
        is_in_place = op.__name__.partition(".")[0].endswith("_")
        on_host = [each.cpu() if compare.is_tensor(each) else each for each in args]
        drawn = op(*on_host, **kwargs | ({"device": "cpu"} if "device" in kwargs else {}))
        return args[0].copy_(drawn) if is_in_place else drawn.to(device)


def seed():
    torch.default_generator.manual_seed(0)
    numpy.random.seed(0)
    random.seed(0)


def drawn(make_samples, count):
    seed()
    with DrawnOnHost():
        try:
            return compare.choose(make_samples(), count)
        except Exception:  # The entry cannot make its samples in this dtype.
            return []


def calls_of_op(entry):
    if compare.onlyCPU in entry.decorators:
        return
    for dtype, count in SAMPLE_COUNTS.items():
        learns = dtype in LEARNING_DTYPES and entry.supports_autograd
        samples = functools.partial(entry.sample_inputs, "cuda", dtype, learns, set_seed=False)
        calls = [((each.input, *each.args), each.kwargs) for each in drawn(samples, count)]
        for number, call in enumerate(calls):
            yield f"{dtype} {number}", entry, call
        if dtype == torch.float32 and calls:
            for name, call in observing.in_other_layouts(calls):
                yield name, entry, call
    if entry.error_inputs_func:
        for number, case in enumerate(drawn(lambda: entry.error_inputs("cuda"), 48)):
            sample = case.sample_input
            yield f"error {number}", entry, ((sample.input, *sample.args), sample.kwargs)


def calls_of_module(entry):
    for training in (True, False) if entry.train_and_eval_differ else (True,):
        for dtype, count in MODULE_COUNTS.items():
            learns = dtype in LEARNING_DTYPES
            samples = functools.partial(
                entry.module_inputs_func, entry, "cuda", dtype, learns, training
            )
            for number, sample in enumerate(drawn(samples, count)):
                made, given = sample.constructor_input, sample.forward_input
                if given is None:
                    continue
                module = entry.module_cls(*made.args, **made.kwargs).to("cuda", dtype)
                for parameter in module.train(training).parameters():
                    parameter.requires_grad = learns  # A lazy one refuses `requires_grad_`.
                yield f"{dtype} {training} {number}", module, (given.args, given.kwargs)


def calls_of_grid(grid, kind):
    def noise(shape, dtype=torch.float32, grad=False):
        """Positive, since a dry run takes a selection by unknown values to be the largest."""
        grid.need(math.prod(shape) <= GRID_ELEMENTS)
        return torch.rand(shape, device="cuda", dtype=dtype).add_(1).requires_grad_(grad)

    def ids(high, *shape):
        grid.need(math.prod(shape) <= GRID_ELEMENTS)
        return torch.randint(high, shape).cuda()

    def run(number):
        for attempt in range(200):
            observing.forget_allocations()
            try:
                return kind(random.Random(f"{kind.__name__}/{number}/{attempt}"))
            except grid.TooLarge:
                continue
            finally:
                torch.backends.cuda.matmul.allow_tf32 = False

    grid.noise, grid.ids = noise, ids
    for number in range(GRID_CASES):
        yield str(number), run, ((number,), {})


def all_entries():
    entries = {each.full_name: functools.partial(calls_of_op, each) for each in database.op_db}
    entries |= {each.name: functools.partial(calls_of_module, each) for each in module_db}
    if folder := os.environ.get("FERRULE_JOBS"):
        sys.path.append(folder)
        grid = importlib.import_module("grid")
        for kind in grid.KINDS:
            entries[f"grid.{kind.__name__}"] = functools.partial(calls_of_grid, grid, kind)
    return entries


def select(names, selection):
    chosen = set()
    for part in selection.split(","):
        share, _, seed = part.partition("/")
        if share.isdigit():
            chosen.update(random.Random(seed).sample(names, len(names) // int(share)))
        else:
            chosen.update(name for name in names if part == "all" or fnmatchcase(name, part))
    return [name for name in names if name in chosen]


def observe(work):
    """What is seen of the work, and the tensors that it gives."""
    seed()
    observing.forget_allocations()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            results = [each for each in tree_leaves(work()) if compare.is_tensor(each)]
        except Exception as error:
            if "device-side assert" in str(error):
                ferrule.reset_device()
            words = str(error).strip().partition("\n")[0][:200]
            return {"error": [type(error).__name__, words]}, []
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return {
        "allocations": observing.allocations(),
        "layouts": list(map(observing.layout_of, results)),
        "waits": any("called a synchronizing" in str(each.message) for each in caught),
    }, results


def describe(value):
    if compare.is_tensor(value):
        return observing.layout_of(value).partition(" at ")[0] + " on the CPU" * value.is_cpu
    return type(value).__name__ if callable(value) or "0x" in repr(value) else repr(value)


def record(name, sample, function, call):
    is_module = isinstance(function, torch.nn.Module)
    shown = repr(function) * is_module + str(compare.map_arguments(describe, call))
    seen, results = observe(lambda: function(*call[0], **call[1]))
    print(json.dumps([name, sample, shown, seen]))
    given = [*tree_leaves(call), *(function.parameters() if is_module else ())]
    inputs = [each for each in given if compare.is_tensor(each) and each.requires_grad]
    outputs = [each for each in results if each.requires_grad and each.layout == torch.strided]
    if inputs and outputs:
        ones = [torch.ones_like(each) for each in outputs]
        seen, _ = observe(lambda: torch.autograd.grad(outputs, inputs, ones, allow_unused=True))
        print(json.dumps([name, f"{sample} backward", shown, seen]))


def warm_up():
    """What libraries keep from their first use on would go to whichever entry came first."""
    one = torch.ones(8, 8, device="cuda")
    torch.addmm(one[0], one @ one, one)
    with contextlib.suppress(RuntimeError):
        torch.nn.LSTM(8, 8, 2, dropout=0.5).cuda()(one)


def main(selection):
    warnings.simplefilter("ignore")
    database.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
    torch.autograd.set_multithreading_enabled(False)
    warm_up()
    entries = all_entries()
    gc.freeze()
    gc.disable()  # It would free other calls' tensors at any moment.
    for name in select(list(entries), selection):
        for call in entries[name]():
            record(name, *call)
        gc.collect()
        torch.cuda.empty_cache()


main(*sys.argv[1:])
