"""The stand-in for `flash_attn`, against attention written out in float64."""

import itertools
import sys

import pytest
import torch
from torch.testing import assert_close

from support import execute, run_under_ferrule

flash = pytest.importorskip("flash_attn")

HEADS = 4
OPTIONS = [
    {},
    {"causal": True, "softmax_scale": 0.3},
    {"window_size": (3, 2)},
    {"window_size": (4, -1), "causal": True},
    {"softcap": 1.5, "causal": True},
    {"alibi_slopes": [0.5, 0.25, 0.1, 0.0], "window_size": (6, 1)},
]
each_option = pytest.mark.parametrize("options", OPTIONS, ids=lambda each: "+".join(each))


def random(*shape, dtype=torch.float16):
    return torch.randn(shape, dtype=dtype, device="cuda", requires_grad=True)


def ints(values):
    return torch.tensor(values, dtype=torch.int32, device="cuda")


def exact(*tensors):
    return [each.detach().cpu().double().requires_grad_() for each in tensors]


def for_device(options):
    return {k: torch.tensor(v).cuda() if isinstance(v, list) else v for k, v in options.items()}


def reference(q, k, v, causal=False, window_size=(-1, -1), softcap=0, **rest):
    """One sequence's output and logsumexp."""
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q, k) * rest.get("softmax_scale", q.shape[2] ** -0.5)
    scores = softcap * torch.tanh(scores / softcap) if softcap else scores
    behind = torch.arange(len(k) - len(q), len(k))[:, None] - torch.arange(len(k))
    scores = scores - torch.tensor(rest.get("alibi_slopes", [0]))[:, None, None] * behind.abs()
    left, right = (sys.maxsize if side < 0 else side for side in window_size)
    weights = scores.exp() * ((behind <= left) & (behind >= (0 if causal else -right)))
    total = weights.sum(2)
    out = torch.einsum("hqk,khd->qhd", weights / (total + (total == 0))[..., None], v)
    return out, total.log().masked_fill(total == 0, torch.inf).detach()


def agree(got, wanted):
    tolerance = 2e-2 if got.dtype == torch.bfloat16 else 3e-3
    assert got.is_cuda
    assert_close(got.cpu().double(), wanted, atol=tolerance, rtol=tolerance)


def agree_with_gradients(got, inputs, wanted, exact_inputs):
    agree(got, wanted)
    grad = torch.randn_like(got)
    ours = torch.autograd.grad(got, inputs, grad)
    theirs = torch.autograd.grad(wanted, exact_inputs, grad.cpu().double())
    for pair in zip(ours, theirs, strict=True):
        agree(*pair)


@each_option
@pytest.mark.parametrize(
    ("queries", "keys", "key_heads", "size", "dtype"),
    [(9, 9, 4, 16, torch.float16), (5, 12, 2, 20, torch.bfloat16), (12, 7, 1, 8, torch.float16)],
)
def test_a_batch(options, queries, keys, key_heads, size, dtype):
    q = random(2, queries, HEADS, size, dtype=dtype)
    inputs = q, *(random(2, keys, key_heads, size, dtype=dtype) for _ in "kv")
    out, logsumexp, _ = flash.flash_attn_func(
        *inputs, return_attn_probs=True, **for_device(options)
    )
    wide = exact(*inputs)
    outs, totals = zip(*(reference(*each, **options) for each in zip(*wide)), strict=True)  # noqa: B905
    agree(logsumexp, torch.stack(totals))
    agree_with_gradients(out, inputs, torch.stack(outs), wide)


@each_option
def test_sequences_of_several_lengths(options):
    queries, keys = [3, 0, 9, 2, 1], [8, 2, 4, 0, 7]
    inputs = random(15, HEADS, 16), random(21, 2, 16), random(21, 2, 16)
    starts = [ints([0, *itertools.accumulate(each)]) for each in (queries, keys)]
    out, logsumexp, _ = flash.flash_attn_varlen_func(
        *inputs, *starts, 9, 8, return_attn_probs=True, **for_device(options)
    )
    q, k, v = wide = exact(*inputs)
    parts = zip(q.split(queries), k.split(keys), v.split(keys), strict=True)
    outs, totals = zip(*(reference(*each, **options) for each in parts), strict=True)
    agree(logsumexp, torch.cat(totals, 1))
    agree_with_gradients(out, inputs, torch.cat(outs), wide)


def test_the_packed_forms():
    qkv, starts = random(2, 6, 3, HEADS, 16), ints([0, 6, 12])
    flat = qkv.flatten(0, 1)
    for out in (
        flash.flash_attn_qkvpacked_func(qkv, causal=True),
        flash.flash_attn_kvpacked_func(qkv[:, :, 0], qkv[:, :, 1:], causal=True),
        flash.flash_attn_varlen_qkvpacked_func(flat, starts, 6, causal=True),
        flash.flash_attn_varlen_kvpacked_func(
            flat[:, 0], flat[:, 1:], starts, starts, 6, 6, causal=True
        ),
    ):
        (wide,) = exact(qkv)
        wanted = torch.stack([reference(*each.unbind(1), causal=True)[0] for each in wide])
        agree_with_gradients(out.view(wanted.shape), [qkv], wanted, [wide])


@pytest.mark.parametrize("options", [{}, {"alibi_slopes": [0.0] * HEADS}], ids=["fused", "alibi"])
def test_the_backward_pass_drops_what_the_forward_pass_dropped(options):
    q, k = random(1, 32, HEADS, 32), random(1, 32, HEADS, 32)
    # With these values, the output is the weights.
    v = torch.eye(32).half().cuda()[None, :, None].repeat(1, 1, HEADS, 1).requires_grad_()
    weights = flash.flash_attn_func(q, k, v, 0.25, **for_device(options))
    is_kept = weights.cpu() != 0
    assert is_kept.float().mean() == pytest.approx(0.75, abs=0.03)
    wide = exact(q, k, v)
    kept = (torch.einsum("bqhd,bkhd->bqhk", *wide[:2]) / 32**0.5).softmax(3) * is_kept / 0.75
    wanted = torch.einsum("bqhk,bkhd->bqhd", kept, wide[2])
    agree_with_gradients(weights, (q, k, v), wanted, wide)


def turned(x, angles, is_interleaved):
    """By complex numbers. `x` is [length, heads, size], and `angles` [length, pairs]."""
    pairs = angles.shape[1]
    order = torch.arange(2 * pairs)
    order = order.view(pairs, 2) if is_interleaved else order.view(2, pairs).T
    product = torch.view_as_complex(x[..., order].contiguous()) * (1j * angles[:, None]).exp()
    out = x.clone()
    out[..., order] = torch.view_as_real(product)
    return out


@each_option
@pytest.mark.parametrize("layout", ["plain", "chosen", "heads_first", "paged"])
def test_a_cache_is_extended_and_attended(options, layout):
    ends, new, angles = [255, 40], 3, torch.rand(512, 8).double() * 6
    rows, starts = ([2, 0], [5, 17]) if layout in ("chosen", "heads_first") else ([0, 1], [0, 0])
    q, k, v = random(2, new, HEADS, 24), random(2, new, 2, 24), random(2, new, 2, 24)
    wanted_caches = torch.randn(2, 3, 512, 2, 24).half()
    caches, where = wanted_caches.cuda(), {}
    if layout == "paged":
        caches, where = (
            caches.view(2, 6, 256, 2, 24).flip(1),
            {"block_table": ints([[5, 4], [3, 2]])},
        )
    elif layout != "plain":
        where = {"cache_batch_idx": ints(rows), "cache_leftpad": ints(starts)}
    if layout == "heads_first":
        caches = caches.transpose(2, 3).contiguous().transpose(2, 3)
    waves = [each.half().cuda() for each in (angles.cos(), angles.sin())]
    out, logsumexp = flash.flash_attn_with_kvcache(
        *(q, *caches, k, v, *waves, ints(ends)),
        rotary_interleaved=layout == "plain",
        return_softmax_lse=True,
        **where | for_device(options),
    )
    wanted_caches = wanted_caches.double()
    with torch.no_grad():
        for item, own in enumerate(zip(*exact(q, k, v), strict=True)):
            places, cache = slice(ends[item], ends[item] + new), wanted_caches[:, rows[item]]
            cache[0, places] = turned(own[1], angles[places], layout == "plain")
            cache[1, places] = own[2]
            query = turned(own[0], angles[places][: new if options else 1], layout == "plain")
            wanted = reference(query, *cache[:, starts[item] : places.stop], **options)
            agree(out[item], wanted[0])
            agree(logsumexp[item], wanted[1])
    stored = caches.flip(1) if layout == "paged" else caches
    agree(stored.reshape(wanted_caches.shape), wanted_caches)


@pytest.mark.parametrize("is_paged", [False, True])
def test_decoding_is_captured(is_paged):
    q, k, v = (random(1, 1, HEADS, 16).detach() for _ in range(3))
    caches, ends = random(2, 1, 256, HEADS, 16).detach(), ints([4])
    pages, graph = ints([[0]]) if is_paged else None, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = flash.flash_attn_with_kvcache(q, *caches, k, v, cache_seqlens=ends, block_table=pages)
    ends += 5
    graph.replay()
    assert torch.equal(caches[0, 0, 9], k[0, 0])
    agree(out[0], reference(*exact(q[0], *caches[:, 0, :10]))[0])


@pytest.mark.parametrize("options", [{}, {"softcap": 20.0}], ids=["fused", "softcap"])
def test_no_score_takes_device_memory(options):
    q = random(1, 1024, 1, 8)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    flash.flash_attn_func(q, q, q, **options).sum().backward()
    assert torch.cuda.max_memory_allocated() - before < 1024 * 1024


def test_the_two_passes_can_be_called_apart():
    from flash_attn.flash_attn_interface import _flash_attn_backward, _flash_attn_forward

    inputs = [random(1, 6, HEADS, 16) for _ in range(3)]
    settings = (0.0, 0.25, True, -1, -1, 0.0, None, False)
    out, logsumexp, _, _ = _flash_attn_forward(*inputs, *settings)
    grads = [torch.empty_like(each) for each in inputs]
    _flash_attn_backward(torch.ones_like(out), *inputs, out, logsumexp, *grads, *settings)
    wide = exact(*inputs)
    reference(*(each[0] for each in wide), causal=True)[0].sum().backward()
    for grad, each in zip(grads, wide, strict=True):
        agree(grad, each.grad)


@pytest.mark.parametrize("options", [{}, {"softcap": 5.0}], ids=["fused", "softcap"])
def test_what_the_real_one_refuses(options):
    q, starts = random(1, 4, HEADS, 16), ints([0, 4])
    for words, inputs in {
        "only support fp16 and bf16": [q.float()] * 3,
        "same dtype": [q, q.bfloat16(), q],
        "on CUDA": [q.cpu()] * 3,
        "at most 256": [random(1, 4, 1, 264)] * 3,
        "must divide": [q, q[:, :, :3], q[:, :, :3]],
        "v must have shape": [q, q, q[..., :8]],
    }.items():
        with pytest.raises(RuntimeError, match=words):
            flash.flash_attn_func(*inputs, **options)
    with pytest.raises(RuntimeError, match="cu_seqlens_q must have dtype int32"):
        flash.flash_attn_varlen_func(q[0], q[0], q[0], starts.long(), starts, 4, 4, **options)
    with pytest.raises(RuntimeError, match="divisible by 256"):
        flash.flash_attn_with_kvcache(q, q, q, block_table=ints([[0]]), **options)
    with pytest.raises(RuntimeError, match="Softcapping does not support dropout"):
        flash.flash_attn_func(q, q, q, 0.1, softcap=5.0)


def test_padding_is_removed_and_put_back():
    from flash_attn import bert_padding

    x, mask = random(2, 4, 3), torch.tensor([[0, 1, 1, 0], [1, 1, 1, 0]]).cuda()
    rows, indices, starts, longest, lengths = bert_padding.unpad_input(x, mask)
    assert (starts.tolist(), longest, lengths.tolist()) == ([0, 2, 5], 3, [2, 3])
    assert starts.dtype == torch.int32 and torch.equal(rows, x[mask.bool()])
    padded = bert_padding.pad_input(rows, indices, 2, 4)
    assert torch.equal(padded, x * mask[..., None])
    assert torch.equal(torch.autograd.grad(padded.sum(), x)[0][..., 0], mask.half())
    packed = torch.tensor([[2, 1, 0, 0], [4, 0, 0, 0]]).cuda()
    _, indices, starts, longest = bert_padding.unpad_input_for_concatenated_sequences(x, packed)
    assert (indices.tolist(), starts.tolist(), longest) == ([0, 1, 2, 4, 5, 6, 7], [0, 2, 3, 7], 4)


@pytest.mark.parametrize("is_interleaved", [False, True])
def test_the_rotary_embedding(is_interleaved):
    from flash_attn.layers import rotary

    x, angles = random(2, 5, 3, 12), torch.arange(9.0).double()[:, None] / 10 ** torch.arange(4)
    waves, offsets = (angles.cos().half().cuda(), angles.sin().half().cuda()), ints([4, 4])
    module = rotary.RotaryEmbedding(8, interleaved=is_interleaved, device="cuda")
    for out in (
        rotary.apply_rotary_emb(x, *waves, is_interleaved, False, offsets),
        rotary.apply_rotary_emb(x * 1, *waves, is_interleaved, True, 4),
        rotary.apply_rotary_emb(
            x.flatten(0, 1), *waves, is_interleaved, False, offsets, ints([0, 5, 10]), 5
        ),
        rotary.apply_rotary_emb_torch(x, *(each[4:] for each in waves), is_interleaved),
        module(torch.stack([x] * 3, 2), seqlen_offset=4)[:, :, 1],
        module(x * 1, torch.stack([x] * 2, 2), seqlen_offset=4)[0],
    ):
        (wide,) = exact(x)
        wanted = torch.stack([turned(each, angles[4:], is_interleaved) for each in wide])
        agree_with_gradients(out.reshape(x.shape), [x], wanted, [wide])


@pytest.mark.slow
def test_transformers_gets_the_results_of_its_own_attention():
    transformers = pytest.importorskip("transformers")
    shape = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 50}
    config = transformers.LlamaConfig(**shape, num_attention_heads=4, num_key_value_heads=2)
    model = transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="flash_attention_2", dtype=torch.float16
    ).cuda()
    tokens = torch.randint(50, (2, 7), device="cuda")
    mask = (torch.arange(7) >= torch.tensor([[0], [3]])).cuda()
    got = model(tokens, attention_mask=mask).logits[mask]
    assert model.generate(tokens, attention_mask=mask, min_length=9, max_length=9).shape == (2, 9)
    model.set_attn_implementation("sdpa")
    agree(got, model.cpu().double()(tokens.cpu(), attention_mask=mask.cpu()).logits[mask.cpu()])


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"softcap": 3.0}], ids=["fused", "softcap"])
def test_it_compiles_into_one_graph(options):
    def attend(q):
        return flash.flash_attn_varlen_func(q, q, q, starts, starts, 5, 5, causal=True, **options)

    q, starts = random(8, HEADS, 16), ints([0, 3, 8])
    outs = attend(q), torch.compile(attend, fullgraph=True, backend="aot_eager")(q)
    assert_close(*outs)
    assert_close(*(torch.autograd.grad(each.sum(), q) for each in outs), atol=4e-3, rtol=4e-3)


PROBE = """
    import importlib.metadata, importlib.util, sys
    owners = importlib.metadata.packages_distributions().get("flash_attn")
    print(bool(importlib.util.find_spec("flash_attn")), owners, "torch" in sys.modules)
    """


def test_looking_for_it_imports_nothing_and_it_can_be_hidden():
    assert run_under_ferrule(PROBE).stdout == "True ['flash_attn'] False\n"
    assert run_under_ferrule(PROBE, env={"FERRULE_FLASH_ATTN": 0}).stdout == "False None False\n"
    assert execute(sys.executable, "-c", "import flash_attn", check=False).returncode


def test_an_installer_does_not_find_it():
    from importlib import metadata

    assert metadata.version("flash-attn") == flash.__version__
    assert not list(metadata.distributions(name="flash_attn", path=list(sys.path)))


def test_an_installed_package_keeps_all_but_its_binary_and_a_t4_is_refused(tmp_path):
    for name, text in {
        "flash_attn/__init__.py": "from flash_attn.flash_attn_interface import flash_attn_func",
        "flash_attn/flash_attn_interface.py": "import flash_attn_2_cuda",
        "flash_attn/losses.py": "",
        "flash_attn-2.7.0.dist-info/METADATA": "Name: flash_attn\nVersion: 2.7.0\n",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    code = """
        import flash_attn.losses, importlib.metadata as metadata, torch
        print(*(each.version for each in metadata.distributions(name="flash-attn")))
        flash_attn.flash_attn_func(*torch.ones(3, 1, 1, 1, 8).half().cuda())
        """
    done = run_under_ferrule(code, "--gpu", "t4", cwd=tmp_path, check=False)
    assert done.stdout == "2.7.0\n" and "only supports Ampere GPUs or newer" in done.stderr
