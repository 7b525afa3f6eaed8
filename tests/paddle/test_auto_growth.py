"""Reserved memory. The figures are worked out from Paddle's AutoGrowthBestFitAllocator."""

import os

import paddle
import pytest
from paddle import cuda

from support import run_under_ferrule

MIB = 1 << 20
pytestmark = pytest.mark.skipif("FERRULE_DRIVER" in os.environ, reason="the default of host alone")


def block(size):
    return paddle.empty([size], "uint8")


@pytest.fixture
def reserved():
    """On a stream that has nothing cached."""
    with cuda.stream(cuda.Stream()):
        cuda.empty_cache()
        before = cuda.memory_reserved()
        yield lambda: cuda.memory_reserved() - before


def test_a_chunk_is_as_large_as_its_request(reserved):
    held = [block(4)]
    assert reserved() == 256
    held.append(block(MIB + 1))
    assert reserved() == MIB + 512
    held.clear()
    assert reserved() == MIB + 512
    cuda.empty_cache()
    assert reserved() == 0


def test_the_best_fit_is_cut_from_its_end_and_joined_again(reserved):
    large, small = block(8192), block(4096)
    start = small.data_ptr()
    del large, small
    first, second = block(1024), block(256)
    assert (first.data_ptr(), second.data_ptr()) == (start + 3072, start + 2816)
    del first, second
    assert block(4096).data_ptr() == start and reserved() == 12288


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"FLAGS_auto_growth_chunk_size_in_mb": 3}, [3, 3, 7]),
        (
            {
                "FLAGS_small_pool_size_in_mb": 1,
                "FLAGS_small_pool_auto_growth_chunk_size_in_mb": 5,
                "FLAGS_large_pool_auto_growth_chunk_size_in_mb": 8,
            },
            [5, 13, 13],
        ),
    ],
)
def test_sizes_of_chunks(reserved, flags, expected):
    paddle.set_flags(flags)
    try:
        steps = [(block(size * MIB), reserved()) for size in (1, 2, 4)]
    finally:
        paddle.set_flags(dict.fromkeys(flags, 0))
    assert [size / MIB for _, size in steps] == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "expected"), [("free_idle_chunk", "0 0"), ("free_when_no_cache_hit", "256 512")]
)
def test_flags_that_free_chunks(flag, expected):
    code = """
        import paddle

        for size in 256, 512:
            paddle.empty([size], "uint8")
            print(paddle.cuda.memory_reserved(), end=" ")
    """
    assert run_under_ferrule(code, env={f"FLAGS_{flag}": 1}).stdout.strip() == expected
