"""Usage: ferrule run [--dry] --gpu CARD large_calls.py [PATTERN]

Prints oracle.py's lines for calls that OpInfo's samples are too small or too plain to make: each
path through CUDA's reductions, sorts, indexing and algebra, in place, with out=, and under
deterministic algorithms. A dry run takes a selection by unknown values to be the largest, so here
it is.
"""

import json
import re
import sys
import warnings
from pathlib import Path

import observing
import torch
from torch.utils._pytree import tree_leaves

aten, linalg, fft = torch.ops.aten, torch.linalg, torch.fft
N = 100_000


def x(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype, device="cuda")


def h(*shape):
    return x(*shape, dtype=torch.bfloat16)


def z(*shape):
    return x(*shape, dtype=torch.complex64)


def b(*shape):
    return x(*shape, dtype=torch.bool)


def i(*shape, dtype=torch.int64):
    return torch.zeros(shape, dtype=dtype, device="cuda")


def distinct(count, dtype=torch.int64):
    return torch.arange(count, device="cuda").to(dtype)


def eye(*shape, dtype=torch.float32):
    """Matrices of full rank."""
    return torch.eye(*shape[-2:], dtype=dtype, device="cuda").expand(shape).contiguous()


def f8(*shape):
    return x(*shape, dtype=torch.float8_e4m3fn)


def ends(count, step):
    return distinct(count, torch.int32).add(1).mul(step)


def sparse(like, layout=torch.sparse_coo):
    return torch.ones(like.shape, dtype=like.dtype).tril().to_sparse(layout=layout).cuda()


def gaps(tensor):
    return observing.with_gaps(tensor)


def observe(call):
    """The arguments are made first, so that only the call's own allocations are seen."""
    name, _, listed = call.partition("(")
    arguments, options = eval(f"(lambda *given, **named: (given, named))({listed}")
    function = eval(name if "." in name else f"torch.{name}")
    observing.forget_allocations()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            results = tree_leaves(function(*arguments, **options))
        except Exception as error:
            return {"error": [type(error).__name__, str(error)[:200]]}
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return {
        "allocations": observing.allocations(),
        "layouts": [observing.layout_of(each) for each in results if torch.is_tensor(each)],
        "waits": any("called a synchronizing" in str(each.message) for each in caught),
    }


def main(pattern=""):
    for line in Path(__file__).with_suffix(".txt").read_text().splitlines():
        if line and not line.startswith("#") and re.search(pattern, line):
            call = line.removeprefix("deterministic ")
            torch.use_deterministic_algorithms(call != line)
            print(json.dumps([line, "", "", observe(call)]))


main(*sys.argv[1:])
