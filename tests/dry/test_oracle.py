"""`host` refuses, lays out, allocates and waits as PyTorch's own CUDA code does in a dry run.

FERRULE_OPINFO chooses the entries, as tests/torch/opinfo/oracle.py describes. With `-s`, the number
of entries that agree is printed.
"""

import os
from fnmatch import fnmatchcase

import pytest

from cuda_doubles import HAS_CUDA_BUILD
from support import ROOT, ferrule_command

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not HAS_CUDA_BUILD, reason="needs PyTorch's CUDA build"),
]

FOLDER = ROOT / "tests/torch/opinfo"
# Capabilities 9.0, 7.5, 8.0 and 8.9. Each has its own sample, and all have what depends on a card.
SAMPLES = {"h100": "24/0", "t4": "60/1", "a100-80gb": "60/2", "l4": "60/3"}
BY_CARD = "*scaled_dot_product_attention,torch._scaled_mm,nn.functional.conv2d,nn.GRU,sum"
MEMORY = ("peak", "allocations")
# Entries, the aspects in which they may differ, and why.
EXCEPTIONS = [
    ("cumprod prod masked.prod", ("layouts", *MEMORY), "only we know if the input has a zero"),
    ("to_sparse", ("allocations",), "a dry run takes all rows to differ"),
    ("unique", ("layouts",), "a dry run takes both truth values to occur"),
    ("linalg.eig", ("refusal",), "its gradient checks values, which a dry run takes to pass"),
    ("matrix_exp", MEMORY, "CUDA chooses its polynomial by the values; we count the costliest"),
    ("unique unique_consecutive", ("waits",), "with a dim, CUDA waits where PyTorch cannot see it"),
    ("multinomial", MEMORY, "with replacement, we count one float64 copy for two in float32"),
    ("mode", MEMORY, "for long rows, we leave out Thrust's counters"),
    ("sparse.sampled_addmm", MEMORY, "we leave out a copy of its sparse operand"),
    ("torch._scaled_mm_v2", MEMORY, "at capability 8.9, we leave out CUTLASS's workspace"),
]


@pytest.fixture
def agreement(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return __import__("agreement")


def record(selection, *flags):
    hashing = {"PYTHONHASHSEED": 0}  # Some entries take their samples from a set.
    words = "run", *flags, FOLDER / "oracle.py", selection
    return ferrule_command(*words, env=hashing, timeout=4 * 3600).stdout


def is_excepted(entry, aspect):
    return any(
        aspect in aspects and any(fnmatchcase(entry, each) for each in patterns.split())
        for patterns, aspects, _ in EXCEPTIONS
    )


@pytest.mark.parametrize("card", SAMPLES)
def test_host_agrees_with_pytorchs_cuda_code(agreement, card):
    selection = os.environ.get("FERRULE_OPINFO") or f"{SAMPLES[card]},{BY_CARD}"
    cudas, ours = (
        agreement.read(record(selection, *flags, "--gpu", card)) for flags in (["--dry"], [])
    )
    # A dry run may draw other samples, where values choose them.
    assert len(cudas.keys() & ours.keys()) > 0.9 * len(ours) > 0
    found = agreement.differences(cudas, ours)
    print(card, *agreement.summary(found), sep="\n")
    faults = [
        f"{aspect} of {examples[0]}"
        for aspect, entries in found.items()
        for entry, examples in entries.items()
        if examples and not is_excepted(entry, aspect)
    ]
    assert not faults, "\n".join(faults)
