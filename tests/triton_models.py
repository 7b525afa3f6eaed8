"""Kernels of the kinds in Triton's tutorials. bench/triton_kernels.py times them too."""

import torch
import triton
import triton.language as tl


@triton.jit
def _add(left, right, sums, count, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    inside = at < count
    tl.store(sums + at, tl.load(left + at, inside) + tl.load(right + at, inside), inside)


def add(left, right):
    sums = torch.empty_like(left)
    _add[(triton.cdiv(left.numel(), 1024),)](left, right, sums, left.numel(), 1024)
    return sums


@triton.jit
def _softmax(scores, shares, height, width, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    for row in tl.range(tl.program_id(0), height, tl.num_programs(0), num_stages=2):
        values = tl.load(scores + row * width + columns, columns < width, float("-inf"))
        grown = tl.exp(values.to(tl.float32) - tl.max(values))
        tl.store(shares + row * width + columns, grown / tl.sum(grown), columns < width)


def softmax(scores):
    shares, (height, width) = torch.empty_like(scores), scores.shape
    _softmax[(min(height, 8),)](scores, shares, height, width, triton.next_power_of_2(width))
    return shares


@triton.jit
def _matmul(a, b, c, m, n, k, b_down, b_across, TILE: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    inner = tl.arange(0, DEPTH)
    left = a + rows % m * k + inner[None, :]
    right = b + inner[:, None] * b_down + columns % n * b_across
    total = tl.zeros((TILE, TILE), tl.float32)
    for done in range(0, k, DEPTH):
        inside = inner < k - done
        total += tl.dot(tl.load(left, inside[None, :], 0), tl.load(right, inside[:, None], 0))
        left += DEPTH
        right += DEPTH * b_down
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


def matmul(a, b, kernel=_matmul, **options):
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    options = {"TILE": 64, "DEPTH": 32} | options if kernel is _matmul else options

    def grid(meta):
        return triton.cdiv(m, meta["TILE"]), triton.cdiv(n, meta["TILE"])

    kernel[grid](a, b, c, m, n, k, *b.stride(), **options)
    return c


@triton.jit
def _dropout(values, kept, count, rate, seed, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    scaled = tl.load(values + at, at < count) / (1 - rate)
    tl.store(kept + at, tl.where(tl.rand(seed, at) > rate, scaled, 0), at < count)


def dropout(values, rate, seed):
    kept = torch.empty_like(values)
    _dropout[(triton.cdiv(values.numel(), 1024),)](values, kept, values.numel(), rate, seed, 1024)
    return kept


@triton.jit
def _standardize(row, inside, width):
    values = tl.load(row, inside, 0).to(tl.float32)
    centred = tl.where(inside, values - tl.sum(values) / width, 0)
    scale = tl.rsqrt(tl.sum(centred * centred) / width + 1e-5)
    return centred * scale, scale


@triton.jit
def _norm(x, weight, y, width, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    at, inside = tl.program_id(0) * width + columns, columns < width
    standard, _ = _standardize(x + at, inside, width)
    tl.store(y + at, standard * tl.load(weight + columns, inside), inside)


@triton.jit
def _norm_backward(x, weight, dy, dx, dweight, lock, width, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    at, inside = tl.program_id(0) * width + columns, columns < width
    standard, scale = _standardize(x + at, inside, width)
    given = tl.load(dy + at, inside, 0).to(tl.float32)
    pulled = given * tl.load(weight + columns, inside, 0)
    common = (standard * tl.sum(standard * pulled) + tl.sum(pulled)) / width
    tl.store(dx + at, (pulled - common) * scale, inside)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(dweight + columns, tl.load(dweight + columns, inside) + given * standard, inside)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


def layer_norm(x, weight):
    y, (height, width) = torch.empty_like(x), x.shape
    _norm[(height,)](x, weight, y, width, triton.next_power_of_2(width))
    return y


def layer_norm_backward(x, weight, dy):
    dx, dweight = torch.empty_like(x), torch.zeros_like(weight, dtype=torch.float32)
    lock, (height, width) = torch.zeros(1, dtype=torch.int32, device=x.device), x.shape
    arguments = (x, weight, dy, dx, dweight, lock, width, triton.next_power_of_2(width))
    _norm_backward[(height,)](*arguments)
    return dx, dweight.to(weight.dtype)


@triton.jit
def _attend(q, k, v, out, length, scale, HEAD: tl.constexpr, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    head = tl.program_id(1) * length * HEAD + tl.arange(0, HEAD)[None, :]
    queries = tl.load(q + head + rows * HEAD, rows < length, 0)
    highest = tl.full((TILE,), float("-inf"), tl.float32)
    total, mixed = tl.zeros((TILE,), tl.float32), tl.zeros((TILE, HEAD), tl.float32)
    for first in range(0, (tl.program_id(0) + 1) * TILE, TILE):
        seen = first + tl.arange(0, TILE)
        at, inside = head + seen[:, None] * HEAD, seen[:, None] < length
        scores = tl.dot(queries, tl.load(k + at, inside, 0).T) * (scale * 1.44269504)
        scores = tl.where(seen[None, :] <= rows, scores, float("-inf"))
        raised = tl.maximum(highest, tl.max(scores, 1))
        weights, fading = tl.exp2(scores - raised[:, None]), tl.exp2(highest - raised)
        mixed = tl.dot(
            weights.to(queries.dtype), tl.load(v + at, inside, 0), mixed * fading[:, None]
        )
        highest, total = raised, total * fading + tl.sum(weights, 1)
    tl.store(out + head + rows * HEAD, mixed / total[:, None], rows < length)


def causal_attention(q, k, v):
    out, (heads, length, width) = torch.empty_like(q), q.shape
    _attend[(triton.cdiv(length, 64), heads)](q, k, v, out, length, width**-0.5, width, 64)
    return out
