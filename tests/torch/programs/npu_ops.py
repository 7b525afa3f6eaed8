"""Ascend's operators, against plain formulas in float64 on the CPU."""

import itertools

import torch
import torch.nn.functional as F
import torch_npu as npu
from pytest import raises
from torch import randn
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map

from ranks import run_checks

torch.manual_seed(0)
CAUSAL = torch.ones(2048, 2048, dtype=torch.bool, device="npu").triu(1)


def agree(ours, formula, *inputs, dtype=torch.float):
    """In every result that the formula gives, and in the gradient of every floating input."""

    def moved(device, wide):
        def move(x):
            if not x.is_floating_point():
                return x.to(device)
            return x.to(dtype).to(device, wide, copy=True).requires_grad_()

        return [move(x) for x in inputs]

    tolerance = dict.fromkeys(("atol", "rtol"), 1e-4 if dtype == torch.float else 5e-2)
    given, exact = moved("npu", dtype), moved("cpu", torch.double)
    expected = tree_leaves(formula(*exact))
    found = tree_leaves(ours(*given))[: len(expected)]
    assert_close(found, expected, check_device=False, check_dtype=False, **tolerance)
    pairs = [
        (x, y, randn(x.shape)) for x, y in zip(found, expected, strict=True) if y.requires_grad
    ]
    grads = [
        torch.autograd.grad(
            sum((pair[side] * pair[2].to(leaves[0].device)).sum() for pair in pairs),
            [x for x in leaves if x.requires_grad],
            materialize_grads=True,
        )
        for side, leaves in enumerate((given, exact) if pairs else ())
    ]
    if grads:
        assert_close(*grads, check_device=False, check_dtype=False, **tolerance)
    return found


def agree_in_both_widths(ours, formula, *inputs):
    for dtype in (torch.float, torch.half):
        assert dtype in [x.dtype for x in agree(ours, formula, *inputs, dtype=dtype)]


def attention(q, k, v, hidden=None, bias=0, scale=0.3):
    """Of [batch, heads, length, size]."""
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    weights = (q @ k.mT * scale + bias).exp()
    weights = weights if hidden is None else weights * ~hidden
    return weights / weights.sum(-1, keepdim=True).clamp(min=1e-100) @ v


def outside(rows, columns, low, high):
    ahead = torch.arange(columns) - torch.arange(rows)[:, None]
    return (ahead < low) | (ahead > high)


def qkv(rows, columns, batch=2):
    return randn(batch, 4, rows, 12), randn(batch, 2, columns, 12), randn(batch, 2, columns, 6)


def fusion(q, k, v, layout="BNSD", **options):
    return npu.npu_fusion_attention(q, k, v, 4, layout, scale=0.3, **options)


LAYOUTS = {
    "BNSD": lambda x: x,
    "BSND": lambda x: x.transpose(1, 2),
    "BSH": lambda x: x.transpose(1, 2).flatten(2),
    "SBH": lambda x: x.permute(2, 0, 1, 3).flatten(2),
}


def check_attention_in_each_layout():
    for name, lay in LAYOUTS.items():
        agree_in_both_widths(
            lambda *x, name=name, lay=lay: fusion(*map(lay, x), name),
            lambda *x, lay=lay: lay(attention(*x)),
            *qkv(5, 7),
        )


def check_attention_in_bands():
    bands = [(2, 0, 0), (3, 0, 0), (4, 2, 0), (4, 1, 2), (4, 99, 1), (4, 3, -1), (4, -1, 99)]
    for (rows, columns), (mode, before, after) in itertools.product(
        [(6, 6), (4, 9), (9, 4)], bands
    ):
        diagonal = 0 if mode == 2 else columns - rows
        hidden = outside(rows, columns, diagonal - before if mode == 4 else -99, diagonal + after)
        band = {"sparse_mode": mode, "pre_tockens": before, "next_tockens": after}
        agree(
            lambda q, k, v, pse, band=band: fusion(q, k, v, pse=pse, atten_mask=CAUSAL, **band),
            lambda q, k, v, pse, hidden=hidden: attention(q, k, v, hidden, pse * 0.3),
            *qkv(rows, columns),
            randn(2, 4, 1 if mode == 3 else rows, columns),
        )


def check_attention_under_full_masks():
    mask = torch.rand(2, 1, 5, 7) < 0.4
    mask[0, 0, 2] = True
    prefixed = outside(5, 7, -99, 2) & (torch.arange(7) >= torch.tensor([4, 6]).view(2, 1, 1, 1))
    for options, hidden in (
        ({"sparse_mode": 1, "next_tockens": 0}, mask),
        ({"pre_tockens": 2, "next_tockens": 1}, mask | outside(5, 7, -2, 1)),
        ({"sparse_mode": 6, "prefix": [4, 6]}, prefixed),
    ):
        agree(
            lambda *x, options=options: fusion(*x, atten_mask=mask.npu(), **options),
            lambda *x, hidden=hidden: attention(*x, hidden),
            *qkv(5, 7),
        )


def packed_attention(q, k, v):
    """Of causal sequences of 3, 0 and 4 queries, and 5, 1 and 4 keys, as TND."""
    q, k, v = (x.transpose(0, 1)[None] for x in (q, k, v))
    hidden = ~torch.block_diag(~outside(3, 5, -9, 2), ~outside(0, 1, 0, 0), ~outside(4, 4, -9, 0))
    return attention(q, k, v, hidden)[0].transpose(0, 1)


PACKED = {"actual_seq_qlen": [3, 3, 7], "actual_seq_kvlen": [5, 6, 10], "sparse_mode": 3}


def packed_qkv():
    return [x[0].transpose(0, 1) for x in qkv(7, 10)]


def check_packed_attention():
    agree_in_both_widths(
        lambda *x: fusion(*x, "TND", atten_mask=CAUSAL, **PACKED), packed_attention, *packed_qkv()
    )


def gradients(q, k, v, grad, layout, out, maximum, total, **options):
    known = {"attention_in": out, "softmax_max": maximum, "softmax_sum": total}
    return npu.npu_fusion_attention_grad(
        q, k, v, grad, 4, layout, scale_value=0.3, **known, **options
    )[:3]


def check_a_ring_merges_statistics_and_gradients():
    q, k, v = (x.npu().requires_grad_() for x in qkv(5, 8))
    whole, grad = fusion(q, k, v)[0], randn(2, 4, 5, 6).npu()
    expected = torch.autograd.grad(whole, (q, k, v), grad)
    with torch.no_grad():
        halves = list(zip(k.chunk(2, 2), v.chunk(2, 2), strict=True))
        parts = [fusion(q, *half) for half in halves]
        maximum = parts[0][1].maximum(parts[1][1])
        shares = [part[2] * (part[1] - maximum).exp() for part in parts]
        out = sum(p[0] * (s / sum(shares))[..., :1] for p, s in zip(parts, shares, strict=True))
        a, b = (gradients(q, *half, grad, "BNSD", out, maximum, sum(shares)) for half in halves)
    assert maximum.shape == (2, 4, 5, 8)
    found = a[0] + b[0], torch.cat((a[1], b[1]), 2), torch.cat((a[2], b[2]), 2)
    assert_close((out, *found), (whole, *expected), atol=1e-4, rtol=1e-4)


def check_the_backward_op_on_packed_sequences():
    inputs, grad = [x.npu().requires_grad_() for x in packed_qkv()], randn(7, 4, 6).npu()
    for order in ("", "TND"):
        options = {"atten_mask": CAUSAL, "softmax_layout": order, **PACKED}
        results = fusion(*inputs, "TND", **options)[:3]
        found = gradients(*inputs, grad, "TND", *results, **options)
        assert_close(found, torch.autograd.grad(results[0], inputs, grad))


def check_attention_drops_weights():
    q = torch.zeros(1, 4, 64, 64, device="npu")
    v = torch.eye(64, device="npu").expand_as(q).clone().requires_grad_()
    for band in ({}, {"atten_mask": CAUSAL, "sparse_mode": 4, "pre_tockens": 40}):
        weights, whole = (fusion(q, q, v, keep_prob=kept, **band)[0] for kept in (0.75, 1))
        assert_close(weights, whole / 0.75 * (weights != 0))
        assert abs(weights.count_nonzero() / whole.count_nonzero() - 0.75) < 0.02
        assert_close(torch.autograd.grad(weights.sum(), v)[0][..., 0], weights.sum(2))


def check_attention_s_memory_is_linear():
    x = randn(1, 4, 1024, 8, device="npu", requires_grad=True)
    torch.npu.reset_peak_memory_stats()
    before = torch.npu.memory_allocated()
    band = {"atten_mask": CAUSAL, "sparse_mode": 4, "pre_tockens": 50, "next_tockens": 9}
    fusion(x, x, x, **band)[0].sum().backward()
    assert torch.npu.max_memory_allocated() - before < 4 * 1024**2  # One head's scores.


HEADS = {"num_heads": 4, "num_key_value_heads": 2}


def check_prompt_attention_on_a_padded_batch():
    def formula(q, k, v, pse):
        hidden = torch.ones(2, 1, 5, 7, dtype=torch.bool)
        hidden[0, 0, :3, :4], hidden[1, 0] = outside(3, 4, -9, 1), outside(5, 7, -9, 2)
        return LAYOUTS["BSH"](attention(q, k, v, hidden, pse))

    options = {"actual_seq_lengths": [3, 5], "actual_seq_lengths_kv": [4, 7], "sparse_mode": 3}
    options |= {"atten_mask": CAUSAL, "scale_value": 0.3, **HEADS}
    agree_in_both_widths(
        lambda *x: npu.npu_prompt_flash_attention(
            *map(LAYOUTS["BSH"], x[:3]), pse_shift=x[3], **options
        ),
        formula,
        *qkv(5, 7),
        randn(1, 4, 5, 7),
    )


def check_decoding_from_plain_and_paged_caches():
    table, mask = torch.tensor([[3, 0], [1, 2]], dtype=torch.int32).npu(), torch.rand(2, 8) < 0.3
    unused = (torch.arange(8) >= torch.tensor([[3], [7]])).view(2, 1, 1, 8)
    options = {"actual_seq_lengths": [3, 7], "scale_value": 0.3, "input_layout": "BNSD", **HEADS}

    def paged(x):
        return x.transpose(1, 2).reshape(4, 4, -1)[table.flatten().argsort()]

    agree(
        lambda *x: npu.npu_incre_flash_attention(*x, atten_mask=mask.npu(), **options),
        lambda *x: attention(*x, unused | mask.view(2, 1, 1, 8)),
        *qkv(1, 8),
    )
    options |= {"block_table": table, "block_size": 4}
    agree(
        lambda q, k, v: npu.npu_incre_flash_attention(q, paged(k), paged(v), **options),
        lambda *x: attention(*x, unused),
        *qkv(1, 8),
    )

    q, k, v = qkv(1, 8)
    slots = (
        (table[:, :, None] * 4 + torch.arange(4).npu())
        .view(2, 8)
        .masked_fill(unused.view(2, 8).npu(), -1)
    )
    caches, out = [torch.zeros(4, 4, 2, size).npu() for size in (12, 6)], torch.empty(2, 4, 6).npu()
    npu._npu_reshape_and_cache(
        *(x.transpose(1, 2).flatten(0, 1).npu() for x in (k, v)), *caches, slots.flatten()
    )
    npu._npu_paged_attention(q[:, :, 0].npu(), *caches, 2, 4, 0.3, table, torch.tensor([3, 7]), out)
    assert_close(out.cpu(), attention(q, k, v, unused)[:, :, 0])


def check_inference_attention():
    infer = npu.npu_fused_infer_attention_score
    options = {"actual_seq_lengths": [3, 3, 7], "actual_seq_lengths_kv": [5, 6, 10], **HEADS}
    options |= {"atten_mask": CAUSAL, "sparse_mode": 3, "scale": 0.3, "input_layout": "TND"}
    agree(
        lambda q, k, v: infer(
            q[..., :8], k[..., :8], v, query_rope=q[..., 8:], key_rope=k[..., 8:], **options
        ),
        packed_attention,
        *packed_qkv(),
    )

    def with_logsumexp(q, k, v):
        scores = q @ k.repeat_interleave(2, 1).mT * 0.3
        return attention(q, k, v).transpose(1, 2), scores.logsumexp(-1, keepdim=True).detach()

    options = {"input_layout": "BNSD_BSND", "scale": 0.3, "softmax_lse_flag": True, **HEADS}
    agree(lambda *x: infer(*x, **options), with_logsumexp, *qkv(5, 7))


def rms(x, gamma):
    rstd = (x.square().mean(tuple(range(-gamma.dim(), 0)), keepdim=True) + 1e-6).rsqrt()
    return x * rstd * gamma, rstd.detach()


def layer(x, gamma, beta, epsilon):
    mean, rstd = x.mean(-1, keepdim=True), (x.var(-1, False, keepdim=True) + epsilon).rsqrt()
    return (x - mean) * rstd * gamma + beta, mean.detach(), rstd.detach()


def check_norms():
    x, y, gamma, beta = randn(2, 4, 8), randn(2, 4, 8), randn(8), randn(8)

    def deep(x, y, beta, gamma):
        out, *statistics = layer(0.3 * x + y, gamma, beta, 1e-6)
        return *statistics, out

    def grouped(x, gamma, beta):
        out, mean, rstd = layer(x.view(2, 2, -1), 1, 0, 1e-5)
        return F.silu(out.view_as(x) * gamma[:, None] + beta[:, None]), mean[..., 0], rstd[..., 0]

    for case in (
        (npu.npu_rms_norm, rms, x, gamma),
        (npu.npu_rms_norm, rms, x, randn(4, 8)),
        (lambda x, g: npu.npu_rms_norm(x, g.float()), rms, x, gamma),
        (npu.npu_gemma_rms_norm, lambda x, g: rms(x, 1 + g), x, gamma),
        (npu.npu_add_rms_norm, lambda x, y, g: (*rms(x + y, g), x + y), x, y, gamma),
        (
            npu.npu_add_layer_norm,
            lambda x, y, *a: (*layer(x + y, *a, 1e-5), x + y),
            x,
            y,
            gamma,
            beta,
        ),
        (npu.npu_deep_norm, deep, x, y, beta, gamma),
        (lambda *x: npu.npu_group_norm_silu(*x, 2), grouped, x, gamma[:4], beta[:4]),
    ):
        agree_in_both_widths(*case)


def check_activations():
    def gelu(x):
        return x * (1 + torch.erf(x / 2**0.5)) / 2

    def tanh_gelu(x):
        return x * (1 + torch.tanh((2 / torch.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2

    def swish(x, slope=1):
        return x / (1 + torch.exp(-slope * x))

    mask = torch.rand(6, 8) < 0.4
    for ours, formula in (
        (npu.npu_gelu, gelu),
        (lambda x: npu.npu_gelu(x, approximate="tanh"), tanh_gelu),
        (npu.npu_fast_gelu, lambda x: swish(x, 1.702)),
        (npu.fast_gelu, lambda x: swish(x, 1.702)),
        (npu.npu_silu, swish),
        (lambda x: npu.npu_silu_(x.clone()), swish),
        (npu.npu_mish, lambda x: x * x.exp().log1p().tanh()),
        (npu.npu_swiglu, lambda x: swish(x[:, :4]) * x[:, 4:]),
        (lambda x: npu.npu_swiglu(x, dim=0), lambda x: swish(x[:3]) * x[3:]),
        (npu.npu_geglu, lambda x: (x[:, :4] * tanh_gelu(x[:, 4:]), tanh_gelu(x[:, 4:]))),
        (npu.npu_gelu_mul, lambda x: gelu(x[:, :4]) * x[:, 4:]),
        (
            lambda x: npu.npu_clipped_swiglu(x, limit=1.0),
            lambda x: swish(x[:, ::2].clamp(max=1), 1.702) * (x[:, 1::2].clamp(-1, 1) + 1),
        ),
        (
            lambda x: npu.npu_scaled_masked_softmax(x, mask.npu(), 0.5),
            lambda x: (x / 2).masked_fill(mask, -1e4).softmax(-1),
        ),
        (
            lambda x: npu.npu_scaled_masked_softmax(x, mask.npu(), 1, True),
            lambda x: x.masked_fill(outside(6, 8, -9, 0), -1e4).softmax(-1),
        ),
    ):
        agree_in_both_widths(ours, formula, randn(6, 8))
    agree(
        npu.npu_softmax_cross_entropy_with_logits,
        lambda *x: F.cross_entropy(*x, reduction="none"),
        randn(3, 5),
        torch.rand(3, 5),
    )
    agree(
        npu.npu_cross_entropy_loss,
        lambda x, y: (-x.log_softmax(1)[[0, 2], [4, 1]].mean()[None], x.log_softmax(1).detach()),
        randn(3, 5),
        torch.tensor([4, -100, 1]),
    )
    logits = torch.tensor([[0.1, 0.4, 0.2, 0.3]] * 2).log().npu()
    kept = npu.npu_top_k_top_p(logits, torch.tensor([1, 0.5]).npu(), torch.tensor([3, 4]).npu())
    assert kept.isfinite().tolist() == [[False, True, True, True], [False, True, False, True]]


def check_rotary_embeddings():
    def halves(x, cos, sin):
        return x * cos + torch.cat((-x[..., 4:], x[..., :4]), -1) * sin

    def pairs(x, cos, sin):
        return x * cos + x[..., [1, 0, 3, 2, 5, 4, 7, 6]] * x.new_tensor([-1, 1] * 4) * sin

    inputs = randn(2, 3, 4, 8), randn(1, 3, 1, 8), randn(1, 3, 1, 8)
    for ours, formula in (
        (npu.npu_rotary_mul, halves),
        (lambda *x: npu.npu_rotary_mul(*x, "interleave"), pairs),
        (npu.npu_interleave_rope, lambda x, *t: halves(x[..., [0, 2, 4, 6, 1, 3, 5, 7]], *t)),
        (
            lambda x, *t: npu.npu_apply_rotary_pos_emb(x.clone(), -x, *t),
            lambda x, *t: (halves(x, *t), halves(-x, *t)),
        ),
    ):
        agree_in_both_widths(ours, formula, *inputs)
    x, cache, positions = randn(3, 2, 10), randn(5, 8), torch.tensor([4, 0, 2])
    q, k = x.flatten(1).npu(), x[:, 0].npu()
    npu._npu_rotary_embedding(positions.npu(), q, k, 10, cache.npu(), True)
    x[..., :8] = halves(
        x[..., :8], *(t.repeat(1, 1, 2) for t in cache[positions, None].chunk(2, -1))
    )
    assert_close((q.cpu(), k.cpu()), (x.flatten(1), x[:, 0]))


def check_grouped_products():
    grouped, owners = npu.npu_grouped_matmul, [0, 0, 2, 2, 2]
    ends = torch.tensor([2, 2, 5]).npu()

    def by_row(x, w, b):
        return torch.einsum("mk,mkn->mn", x, w[owners]) + b[owners]

    for ours, formula in (
        (lambda x, w, b: grouped([x], [w], bias=[b], group_list=ends, split_item=2), by_row),
        (
            lambda x, w, b: grouped([x], list(w), bias=list(b), group_list=[2, 2, 5], split_item=3),
            by_row,
        ),
        (
            lambda x, w, b: grouped(
                [x],
                [w],
                bias=[b],
                group_list=ends.new_tensor([2, 0, 3]),
                group_list_type=1,
                group_type=0,
                split_item=2,
                act_type=5,
            ),
            lambda *x: F.silu(by_row(*x)),
        ),
        (
            lambda x, w, b: grouped([x, x[:1]], [w[0], w[1]]),
            lambda x, w, b: (x @ w[0], x[:1] @ w[1]),
        ),
        (
            lambda x, w, b: grouped([x.T], [x], group_list=ends, group_type=2, split_item=2),
            lambda x, w, b: torch.stack([y.T @ y for y in x.split([2, 0, 3])]),
        ),
        (lambda x, w, b: npu.npu_linear(x, w[0].T, b[0]), lambda x, w, b: x @ w[0] + b[0]),
        (lambda x, w, b: npu.npu_bmmV2(x, w, []), lambda x, w, b: x @ w),
    ):
        agree_in_both_widths(ours, formula, randn(5, 4), randn(3, 4, 6), randn(3, 6))


def check_each_way_of_routing_makes_the_same_layer():
    def formula(x, logits, experts):
        weights, chosen = logits.softmax(-1).topk(2)
        return torch.einsum("tk,th,tkhn->tn", weights, x, experts[chosen])

    def apply(rows, experts, ends, kind=0):
        options = {"split_item": 2, "group_type": 0, "group_list_type": kind}
        return npu.npu_grouped_matmul([rows], [experts], group_list=ends.long(), **options)[0]

    def first(x, logits, experts):
        weights, chosen, rows = npu.npu_moe_gating_top_k_softmax(logits, None, 2)
        rows, places, ordered = npu.npu_moe_init_routing(x, rows, chosen, len(x))
        rows = apply(rows, experts, npu.npu_moe_compute_expert_tokens(ordered, 4))
        return npu.npu_moe_finalize_routing(rows, None, None, None, weights, places, chosen)

    def second(x, logits, experts):
        weights, chosen, _ = npu.npu_moe_gating_top_k(logits, 2)
        total = None
        for start in (0, 2):  # As two ranks would.
            options = {"expert_num": 4, "active_expert_range": [start, start + 2]}
            rows, places, counts, _ = npu.npu_moe_init_routing_v2(
                x, chosen, expert_tokens_num_type=1, **options
            )
            rows = apply(rows, experts[start : start + 2], counts, 1)
            total = npu.npu_moe_finalize_routing(rows, total, None, None, weights, places, None, 2)
        return total

    def third(x, logits, experts):
        weights, chosen = logits.softmax(-1).topk(2)
        rows, places = npu.npu_moe_token_permute(x, chosen)
        rows = apply(rows, experts, chosen.flatten().bincount(minlength=4), 1)
        return npu.npu_moe_token_unpermute(rows, places, weights)

    for ours in (first, second, third):
        agree(ours, formula, randn(7, 5), randn(7, 4), randn(4, 5, 3))


def check_gating_by_groups():
    x, bias = torch.tensor([[3.0, -3, 1, 1.5, 0, 0]]), torch.tensor([0.0, 0, 0.2, 0, 0, 0])
    options = {"group_count": 3, "group_select_mode": 1, "norm_type": 1, "bias": bias.npu()}
    agree(
        lambda x: npu.npu_moe_gating_top_k(x, 2, routed_scaling_factor=2.5, **options),
        lambda x: (2.5 * F.normalize(x[:, 2:4].sigmoid(), 1), torch.tensor([[2, 3]])),
        x,
    )


def check_int8_products():
    x, step, bias = randn(5, 8), torch.rand(6) / 99, torch.arange(6, dtype=torch.int32)
    w, exact = torch.randint(-99, 99, (8, 6), dtype=torch.int8), {"atol": 2e-2, "rtol": 2e-3}
    ints, scale = npu.npu_dynamic_quant(x.npu())
    assert_close(scale.cpu(), x.abs().amax(1) / 127)
    assert ints.equal(npu.npu_quantize(x.npu(), scale, None, torch.qint8, 0))
    assert ((ints * scale[:, None]).cpu() - x).abs().max() <= scale.max() * 0.501
    expected = (ints.cpu().double() @ w.double() + bias) * step * scale.cpu()[:, None]
    on, half = (
        tree_map(torch.Tensor.npu, {"w": w, "step": step, "bias": bias}),
        {"output_dtype": torch.half},
    )
    stacked = {name: [on[key][None]] for name, key in (("bias", "bias"), ("scale", "step"))}
    for found in (
        npu.npu_quant_matmul(
            ints, on["w"], on["step"], pertoken_scale=scale, bias=on["bias"], **half
        ),
        npu.npu_grouped_matmul(
            [ints],
            [on["w"][None]],
            per_token_scale=[scale],
            group_list=[5],
            split_item=2,
            **stacked,
            **half,
        )[0],
    ):
        assert_close(found.cpu(), expected.half(), **exact)
    assert_close(npu.npu_anti_quant(on["w"], on["step"]).cpu(), (w * step).half())
    agree(
        lambda x, w, step, zero: npu.npu_weight_quant_batchmatmul(
            x, w, step, zero, antiquant_group_size=4
        ),
        lambda x, w, step, zero: x @ ((w.view(2, 4, 6) + zero[:, None]) * step[:, None]).view(8, 6),
        x,
        w,
        torch.rand(2, 6) / 99,
        randn(2, 6),
    )


def check_ops_that_move_data():
    def updated(x, places, y):
        x = x.clone()
        x[0, 1:3], x[1, 0:2] = y
        return x

    x = randn(2, 3, 4)
    for case in (
        (lambda x: npu.npu_dtype_cast(x, torch.double), lambda x: x, x),
        (lambda x: npu.npu_transpose(x, (2, 0, 1)), lambda x: x.permute(2, 0, 1), x),
        (
            lambda x: npu.npu_confusion_transpose(x, (1, 0), (6, 4), False),
            lambda x: x.view(6, 4).T,
            x,
        ),
        (lambda x: npu.npu_broadcast(x, (2, 2, 3, 4)), lambda x: torch.stack((x, x)), x),
        (lambda x: npu.npu_slice(x, [1, 0, 1], [1, 2, -1]), lambda x: x[1:, :2, 1:], x),
        (lambda x: npu.npu_one_hot(x, depth=3), lambda x: F.one_hot(x, 3), torch.tensor([2, 0])),
        (lambda *x: npu.scatter_update(*x, -2), updated, x, torch.tensor([1, 0]), randn(2, 2, 4)),
        (
            npu.npu_scatter_nd_update,
            updated,
            x,
            torch.tensor([[[0, 1], [0, 2]], [[1, 0], [1, 1]]]),
            randn(2, 2, 4),
        ),
    ):
        agree(*case)
    assert npu.one_(x.npu()).eq(1).all()


def check_autocast_leaves_them_alone_and_graphs_capture_them():
    x, graph = randn(1, 4, 3, 8).npu(), torch.npu.NPUGraph()

    def step():
        return fusion(npu.npu_rms_norm(x, x[0, 0, 0])[0], x, x, atten_mask=CAUSAL, sparse_mode=3)[0]

    with torch.npu.graph(graph), torch.autocast("npu"):
        out = step()
    x.normal_()
    graph.replay()
    assert_close(out, step())


def check_mistakes_are_named():
    q, k, v = (x.npu() for x in qkv(5, 7))
    for message, call in {
        "not the CPU": lambda: npu.npu_swiglu(randn(2)),
        "divisible by 2": lambda: npu.npu_swiglu(randn(3).npu()),
        "input_layout must be": lambda: fusion(q, k, v, "BDSN"),
        "has not 4 heads": lambda: fusion(q, k, v, "BSND"),
        "2048 x 2048": lambda: fusion(q, k, v, atten_mask=CAUSAL[:5, :7], sparse_mode=3),
        "needs actual_seq_qlen": lambda: fusion(*(x.npu() for x in packed_qkv()), "TND"),
        "keep_prob": lambda: fusion(q, k, v, keep_prob=0),
        "npu_fusion_attention with sink": lambda: fusion(q, k, v, sink=q),
        "does not divide 5 rows": lambda: npu.npu_grouped_matmul(
            [q[0, 0]], [k[0].mT], group_list=[2, 9]
        ),
    }.items():
        with raises(RuntimeError, match=message):
            call()


run_checks(globals())
