"""Products in int8, float8, float4 and int4, and in groups: their values, and their limits."""

import itertools
import json
from pathlib import Path

import pytest
import torch

from support import ferrule_command

PROGRAM = Path(__file__).parent / "programs" / "narrow_products.py"


def seen_under(card, part):
    return json.loads(ferrule_command("run", "--gpu", card, PROGRAM, part).stdout)


@pytest.fixture(scope="module")
def hopper():
    return seen_under("h100", "hopper")


def test_values_are_float64s_to_within_rounding(hopper):
    errors = {name: each for name, each in hopper.items() if isinstance(each, float)}
    assert errors.pop("saturated") == torch.finfo(torch.float8_e4m3fn).max
    assert len(errors) == 11
    for name, error in errors.items():
        assert error < (2**-8 if name.endswith("bf16") else 1e-6), name


def test_refusals_name_their_causes(hopper):
    refusals = {words: each for words, each in hopper.items() if not isinstance(each, float | list)}
    assert len(refusals) == 7
    for words, message in refusals.items():
        assert words in (message or "")


def test_int4_weights_lie_as_a_tensor_core_reads_them(hopper):
    """In PTX's mma.m16n8k16, lane t has column t // 4 of B, at rows 2 * (t % 4) + 0, 1, 8 and 9.

    A word serves two such tiles, and the kernel widens its nibbles i and i + 4 together.
    """
    levels, packed = hopper["levels"], hopper["packed"]
    for warp, step, lane, word, pair, half in itertools.product(*map(range, (2, 4, 32, 2, 4, 2))):
        depth = 64 * step + 32 * word + 8 * pair + 2 * (lane % 4) + half
        nibble = packed[warp][step][lane][word] >> 4 * (pair + 4 * half) & 15
        assert nibble == levels[8 * warp + lane // 4][depth]


@pytest.mark.slow
def test_scales_for_short_runs_are_read_from_their_tiles():
    errors = seen_under("b200", "blackwell")
    assert len(errors) == 2 and max(errors.values()) < 1e-6
