"""Fused attention: CUDA's choice of kernel, its results and their layout, and its memory."""

import copy
import math
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from support import run_under_ferrule

aten = torch.ops.aten
FLASH, EFFICIENT = SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION
CUDNN, MATH = SDPBackend.CUDNN_ATTENTION, SDPBackend.MATH
TOLERANCES = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 4e-2}


def inputs(dtype=torch.float32, queries=70, keys=70, size=16, heads=(4, 4), value_size=None):
    shapes = [
        (heads[0], queries, size),
        (heads[1], keys, size),
        (heads[1], keys, value_size or size),
    ]
    return [torch.randn(2, *shape).to("cuda", dtype).requires_grad_() for shape in shapes]


def reference(query, key, value, bias=0.0, *, seen=None, factors=1.0, scale=None):
    key, value = (x.repeat_interleave(query.size(-3) // key.size(-3), -3) for x in (key, value))
    scores = query @ key.mT * (scale or query.size(-1) ** -0.5) + bias
    if seen is not None:
        scores = scores.masked_fill(~seen, -math.inf)
    return (aten._safe_softmax(scores, -1) * factors) @ value


def band(queries, keys, right=0, left=None):
    seen = torch.ones(queries, keys, dtype=torch.bool).tril(right)
    return seen if left is None else seen.triu(left)


def assert_agrees(output, leaves, expect):
    """The output, and the gradients of `leaves`, match those of `expect` on the CPU in float64."""
    exact_leaves = [leaf.detach().cpu().double().requires_grad_() for leaf in leaves]
    exact = expect(*exact_leaves)
    grad = torch.randn(exact.shape).to(output.dtype)
    actual = [output, *torch.autograd.grad(output, leaves, grad.cuda())]
    expected = [exact, *torch.autograd.grad(exact, exact_leaves, grad.double())]
    tolerance = TOLERANCES[output.dtype]
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.dtype == output.dtype
        torch.testing.assert_close(ours.cpu().double(), theirs, atol=tolerance, rtol=tolerance)


def choice(*tensors, **options):
    return SDPBackend(torch._fused_sdp_choice(*tensors, **options))


def test_the_kernel_is_chosen_as_on_cuda():
    half = torch.float16
    mask = torch.ones(70, 70, dtype=torch.bool, device="cuda")
    assert choice(*inputs(half)) == FLASH
    assert choice(*inputs(torch.bfloat16, size=5), dropout_p=0.1) == FLASH
    assert choice(*inputs(half, heads=(4, 2)), enable_gqa=True) == FLASH
    assert choice(*inputs()) == EFFICIENT
    assert choice(*inputs(half), mask) == EFFICIENT
    assert choice(*inputs(half, size=264)) == EFFICIENT
    assert choice(*inputs(half, value_size=8)) == EFFICIENT
    assert choice(*inputs(half, keys=80), is_causal=True) == EFFICIENT
    assert choice(*inputs(torch.float64)) == MATH
    assert choice(*inputs(size=6)) == MATH
    assert choice(*inputs(half, size=4), mask) == MATH
    assert choice(*inputs(), mask.T) == MATH
    assert choice(*(x.mT.contiguous().mT for x in inputs(half))) == MATH
    grouped = choice(*inputs(heads=(4, 2)), enable_gqa=True)
    assert grouped == (EFFICIENT if torch.__version__ >= "2.14" else MATH)


def test_flags_and_priorities_decide():
    tensors = inputs(torch.float16)
    for backend in (FLASH, EFFICIENT, CUDNN, MATH):
        with sdpa_kernel(backend):
            assert choice(*tensors) == backend
    with sdpa_kernel([EFFICIENT, FLASH], set_priority=True):
        assert choice(*tensors) == EFFICIENT
    with sdpa_kernel([]), pytest.raises(RuntimeError, match="No viable backend"):
        F.scaled_dot_product_attention(*tensors)


def test_no_available_kernel_is_explained():
    with warnings.catch_warnings(record=True) as reasons, sdpa_kernel(FLASH):
        warnings.simplefilter("always")
        with pytest.raises(RuntimeError, match="No available kernel"):
            F.scaled_dot_product_attention(*inputs())
    assert any("to all be of dtype: {Half, BFloat16}" in str(each.message) for each in reasons)


def test_backends_say_what_they_can_do():
    cuda = torch.backends.cuda
    half, single = (
        cuda.SDPAParams(*inputs(dtype), None, 0.0, False, False)
        for dtype in (torch.float16, torch.float32)
    )
    on_cpu = cuda.SDPAParams(*(x.cpu() for x in inputs()), None, 0.0, False, False)
    assert cuda.is_flash_attention_available()
    assert cuda.can_use_flash_attention(half) and cuda.can_use_cudnn_attention(half)
    assert cuda.can_use_efficient_attention(single)
    assert not cuda.can_use_efficient_attention(on_cpu)
    with pytest.warns(UserWarning, match="Query dtype: float"):
        assert not cuda.can_use_flash_attention(single, debug=True)


def test_an_older_card_has_no_flash_attention():
    code = """
        import torch
        from torch.nn.attention import SDPBackend
        for dtype in (torch.float16, torch.bfloat16):
            x = torch.ones(1, 1, 8, 8, device="cuda", dtype=dtype)
            print(SDPBackend(torch._fused_sdp_choice(x, x, x)).name)
    """
    assert run_under_ferrule(code, "--gpu", "t4").stdout.split() == ["EFFICIENT_ATTENTION", "MATH"]


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(
    "backend, dtype, options",
    [
        (FLASH, torch.float16, {}),
        (FLASH, torch.bfloat16, {"size": 5, "heads": (4, 2)}),
        (EFFICIENT, torch.float32, {}),
        (EFFICIENT, torch.float32, {"keys": 33}),
        (EFFICIENT, torch.float32, {"queries": 1}),
        (EFFICIENT, torch.float32, {"keys": 150, "value_size": 8}),
        (EFFICIENT, torch.float16, {"queries": 130, "value_size": 24}),
        (CUDNN, torch.float16, {"keys": 90, "heads": (4, 1)}),
        (CUDNN, torch.float16, {"value_size": 8}),
    ],
)
def test_values_and_gradients(backend, dtype, options, is_causal):
    tensors = inputs(dtype, **options)
    with sdpa_kernel(backend):
        output = F.scaled_dot_product_attention(*tensors, is_causal=is_causal, enable_gqa=True)
    seen = band(tensors[0].size(2), tensors[1].size(2)) if is_causal else None
    assert_agrees(output, tensors, lambda *exact: reference(*exact, seen=seen))


@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize("shape", [(1, 1, 1, 16), (2, 1, 70, 16), (2, 4, 1, 16)])
def test_a_broadcast_input(shape, position):
    tensors = inputs()
    tensors[position] = torch.randn(shape, device="cuda", requires_grad=True)

    def spread(tensors):
        return [x.expand(2, 4, 70, 16) for x in tensors]

    output = F.scaled_dot_product_attention(*spread(tensors), is_causal=True)
    assert_agrees(output, tensors, lambda *exact: reference(*spread(exact), seen=band(70, 70)))


def test_a_negative_scale():
    tensors = inputs()
    output = F.scaled_dot_product_attention(*tensors, is_causal=True, scale=-0.3)
    assert_agrees(output, tensors, lambda *x: reference(*x, seen=band(70, 70), scale=-0.3))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("value_size", [16, 8])
@pytest.mark.parametrize("shape", [(70, 72), (2, 1, 1, 72), (2, 4, 70, 72)])
def test_masks(shape, value_size, dtype):
    tensors = inputs(dtype, keys=72, value_size=value_size)
    seen = torch.rand(shape) < 0.7
    seen[0] = False
    output = F.scaled_dot_product_attention(*tensors, seen.cuda())
    assert_agrees(output, tensors, lambda *exact: reference(*exact, seen=seen))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("shape", [(4, 70, 70), (2, 4, 70, 70)])
def test_the_bias_has_a_gradient(shape, dtype):
    tensors = [*inputs(dtype), torch.randn(shape).to("cuda", dtype).requires_grad_()]
    with sdpa_kernel(EFFICIENT):
        assert_agrees(F.scaled_dot_product_attention(*tensors), tensors, reference)


def test_the_bias_must_have_the_query_s_dtype():
    with pytest.raises(RuntimeError, match="invalid dtype for bias"):
        F.scaled_dot_product_attention(*inputs(torch.float16), torch.zeros(70, 70, device="cuda"))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("queries, keys", [(1, 9), (70, 100), (140, 50)])
def test_causality_from_the_lower_right(queries, keys, dtype):
    from torch.nn.attention.bias import causal_lower_right

    tensors = inputs(dtype, queries, keys)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Lower right causal bias")
        mask = causal_lower_right(queries, keys)
    output = F.scaled_dot_product_attention(*tensors, mask)
    seen = band(queries, keys, keys - queries)
    assert_agrees(output, tensors, lambda *exact: reference(*exact, seen=seen))


def dropout_factors(dtype, p):
    """Equal scores and an identity for the values make the output show the mask."""
    zeros = torch.zeros(2, 4, 72, 72, device="cuda", dtype=dtype)
    identity = torch.eye(72, device="cuda", dtype=dtype).expand_as(zeros)
    shown = F.scaled_dot_product_attention(zeros, zeros, identity, dropout_p=p)
    return (shown.cpu() > 0) / (1 - p)


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(
    "backend, dtype, words",
    [
        (EFFICIENT, torch.float32, 8 * 72 * 72),
        (FLASH, torch.float16, 8 * 32),
        (CUDNN, torch.float16, 8 * 72 * 72),
    ],
)
def test_dropout_has_one_mask_for_both_passes(backend, dtype, words, is_causal):
    tensors = inputs(dtype, 72, 72)
    with sdpa_kernel(backend):
        factors, later = dropout_factors(dtype, 0.25), dropout_factors(dtype, 0.25)
        torch.manual_seed(0)
        output = F.scaled_dot_product_attention(*tensors, dropout_p=0.25, is_causal=is_causal)
    assert torch.cuda.default_generators[0].get_offset() == words
    assert (factors == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    assert ((factors == 0) & (later == 0)).float().mean() == pytest.approx(0.0625, abs=0.01)
    seen = band(72, 72) if is_causal else None
    assert_agrees(output, tensors, lambda *exact: reference(*exact, seen=seen, factors=factors))


@pytest.mark.parametrize("p", [0.0, 0.25])
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(
    "name, options",
    [
        ("flash", {}),
        ("efficient", {"attn_bias": None, "compute_log_sumexp": True}),
        ("efficient", {"attn_bias": None, "compute_log_sumexp": False}),
        ("cudnn", {"attn_bias": None, "compute_log_sumexp": True}),
    ],
)
def test_results_are_laid_out_as_the_meta_kernels_say(name, options, is_transposed, p):
    def describe(device):
        shape = (2, 70, 4, 16) if is_transposed else (2, 4, 70, 16)
        leaves = [torch.ones(shape, device=device).half().requires_grad_() for _ in range(3)]
        tensors = [x.transpose(1, 2) if is_transposed else x for x in leaves]
        op = getattr(aten, f"_scaled_dot_product_{name}_attention")
        results = list(op(*tensors, dropout_p=p, **options))
        if options.get("compute_log_sumexp", True):
            results += torch.autograd.grad(results[0], tensors, torch.ones_like(results[0]))
        return [
            (x.shape, x.dtype, x.numel() and x.stride()) if torch.is_tensor(x) else x
            for x in results
        ]

    assert describe("cuda") == describe("meta")


@pytest.mark.parametrize("dtype, p", [(torch.float32, 0), (torch.float32, 0.1), (torch.half, 0.1)])
def test_no_square_matrix_takes_device_memory(dtype, p):
    tensors = inputs(dtype, 1024, 1024, heads=(1, 1))
    for _ in range(2):  # The second call puts results straight into device memory.
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        F.scaled_dot_product_attention(*tensors, dropout_p=p, is_causal=True).sum().backward()
        assert torch.cuda.max_memory_allocated() - before < 1024 * 1024 * dtype.itemsize / 2


def test_a_graph_replays_attention_with_fresh_dropout():
    for dtype in (torch.float32, torch.float16):
        tensors = inputs(dtype)

        def step(tensors=tensors):
            output = F.scaled_dot_product_attention(*tensors, dropout_p=0.5)
            return output.detach(), *torch.autograd.grad(output.sum(), tensors)

        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            replayed = step()
        torch.manual_seed(1)
        expected = [step(), step()]
        torch.manual_seed(1)
        for each in expected:
            graph.replay()
            torch.testing.assert_close(replayed, each)


def test_packed_sequences_with_a_window(halts_the_device):
    query_lengths, key_lengths = [5, 0, 70, 9], [7, 3, 80, 9]
    tensors = [
        torch.randn(sum(lengths), heads, 16).to("cuda", torch.half).requires_grad_()
        for lengths, heads in ((query_lengths, 4), (key_lengths, 2), (key_lengths, 2))
    ]
    starts = [
        torch.tensor([0, *lengths]).cumsum(0).to("cuda", torch.int32)
        for lengths in (query_lengths, key_lengths)
    ]

    def attend(*starts, out=(), op=aten._flash_attention_forward):
        window = {"window_size_left": 4, "window_size_right": 1}
        return op(*out, *tensors, *starts, 70, 80, 0.0, False, False, **window)

    def expect(query, key, value):
        outputs = []
        for q, k, v in zip(
            query.split(query_lengths),
            key.split(key_lengths),
            value.split(key_lengths),
            strict=True,
        ):
            seen = band(len(q), len(k), len(k) - len(q) + 1, len(k) - len(q) - 4)
            outputs.append(reference(*(x.transpose(0, 1) for x in (q, k, v)), seen=seen))
        return torch.cat(outputs, 1).transpose(0, 1)

    output, logsumexp, *_ = attend(*starts)
    assert logsumexp.shape == (4, 84)
    assert_agrees(output, tensors, expect)
    if hasattr(aten, "_flash_attention_forward_no_dropout_inplace"):
        given = torch.empty_like(output)
        with torch.no_grad():
            attend(*starts, out=[given], op=aten._flash_attention_forward_no_dropout_inplace)
        assert given.equal(output)
    with pytest.raises(RuntimeError, match="sequence 3 lies outside"):
        attend(starts[0], starts[1] + 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("layout", [torch.jagged, torch.strided], ids=["jagged", "strided"])
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_nested_tensors(layout, dtype):
    leaves = [torch.randn(49, 4, 16).to("cuda", dtype).requires_grad_() for _ in range(3)]
    nested = [torch.nested.as_nested_tensor(list(x.split([9, 40])), layout=layout) for x in leaves]
    if layout == torch.jagged:
        nested = [torch.nested.nested_tensor_from_jagged(x, nested[0].offsets()) for x in leaves]
    elif dtype == torch.float32:  # CUDA trains these with the unfused kernel, which needs them so.
        nested = [x.transpose(1, 2).contiguous().transpose(1, 2) for x in nested]
    output = F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in nested))
    seen = torch.block_diag(torch.ones(9, 9), torch.ones(40, 40)).bool()
    assert_agrees(
        torch.cat(output.unbind(), 1),
        leaves,
        lambda *exact: reference(*(x.transpose(0, 1) for x in exact), seen=seen),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@torch.no_grad()
def test_modules_in_evaluation(dtype):
    layer = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    encoder = torch.nn.TransformerEncoder(layer, 2).eval()
    padding = torch.arange(20) >= torch.tensor([[20], [7], [13]])

    def outputs(encoder, x, padding):
        layer, future = encoder.layers[0], ~band(20, 20).to(x.device)
        return [
            *layer.self_attn(x, x, x),
            layer.self_attn(x, x, x, need_weights=False)[0],
            layer.self_attn(x, x, x, key_padding_mask=padding)[0],
            layer(x),
            layer(x, future),
            layer(x, src_key_padding_mask=padding),
            encoder(x, src_key_padding_mask=padding),
        ]

    x = torch.randn(3, 20, 32)
    actual = outputs(copy.deepcopy(encoder).to("cuda", dtype), x.to("cuda", dtype), padding.cuda())
    for ours, theirs in zip(actual, outputs(encoder, x, padding), strict=True):
        assert ours.is_cuda and ours.dtype == dtype
        torch.testing.assert_close(ours.cpu().float(), theirs, atol=3 * TOLERANCES[dtype], rtol=0)


@torch.no_grad()
def test_the_encoder_s_fast_path_holds_no_square_matrix():
    layer = torch.nn.TransformerEncoderLayer(16, 2, 16, batch_first=True).cuda().eval()
    x = torch.randn(1, 1024, 16, device="cuda")
    layer(x)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    layer(x)
    assert 3 * x.nbytes < torch.cuda.max_memory_allocated() - before < 1024 * 1024 * 2
