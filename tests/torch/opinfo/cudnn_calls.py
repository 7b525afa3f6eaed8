"""Usage: ferrule run [--dry] --gpu CARD cudnn_calls.py COUNT [KIND...]

Prints lines as oracle.py does, for seeded calls that its entries do not reach: each of attention's
backends, layers with cuDNN switched off, and the like.
"""

import gc
import json
import random
import sys
import warnings

import observing
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils._pytree import tree_leaves

HALVES = torch.float16, torch.bfloat16
FUSED = SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION


def blank(shape, dtype=torch.float32, learns=True):
    return torch.zeros(shape, dtype=dtype, device="cuda", requires_grad=learns)


def image(r, shape, dtype):
    arrange = r.choice([torch.detach] * 2 + [observing.channels_last, observing.with_gaps])
    return arrange(blank(shape, dtype, False)).requires_grad_()


def attention_arguments(r, longest):
    dtype, batch, heads = r.choice((*HALVES * 2, torch.float32)), r.randint(1, 3), r.choice((2, 4))
    keys, width = r.randint(1, longest), r.choice((20, 32, 64, 80, 96, 128, 160, 192, 224, 256))
    queries, key_heads = r.choice((keys, 1, r.randint(2, 200))), r.choice((heads, heads, 1, 2))
    is_split, learns = r.random() < 0.6, r.random() < 0.7
    shapes = [(heads, queries, width), (key_heads, keys, width)]
    shapes.append((key_heads, keys, r.choice((width, width, width, 128))))
    tensors = [
        blank((batch, n, h, d), dtype, learns).transpose(1, 2)
        if is_split
        else blank((batch, h, n, d), dtype, learns)
        for h, n, d in shapes
    ]
    mask = blank((batch, 1, queries, keys), dtype, r.random() < 0.3) if r.random() < 0.3 else None
    is_causal = mask is None and r.random() < 0.4
    options = {"is_causal": is_causal, "enable_gqa": key_heads != heads}
    return (*tensors, mask, r.choice((0.0, 0.0, 0.1, 0.25))), options


def choice(r):
    arguments, options = attention_arguments(r, 300)
    given = torch.backends.cuda.SDPAParams(*arguments, *options.values())
    names = "flash", "efficient", "cudnn"
    answers = [getattr(torch.backends.cuda, f"can_use_{name}_attention")(given) for name in names]
    answers.append(torch._fused_sdp_choice(*arguments, **options))
    return (arguments, options), lambda: [torch.empty(each) for each in map(int, answers)]


def attention(r):
    (arguments, options), backend = attention_arguments(r, 700), r.choice(FUSED)

    def work():
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(*arguments, **options)

    return (arguments, options, backend), work


def convolution(r):
    rank, is_transposed = r.randint(1, 3), r.random() < 0.3
    dtype, groups = r.choice((torch.float32, torch.float64, *HALVES)), r.choice((1, 1, 2, 4))
    window = r.choice((1, 2, 3))
    x = image(r, (r.randint(1, 2), 4, *[6] * rank), dtype)
    weight = image(r, (4, 4 // groups, *[window] * rank), dtype)
    bias = blank(4, dtype) if r.random() < 0.6 else None
    options = {"groups": groups, "stride": r.randint(1, 2), "dilation": r.choice((1, 1, 2))}
    convolve = getattr(F, f"conv{'_transpose' * is_transposed}{rank}d")
    return (convolve.__name__, x, weight, bias, options), lambda: convolve(
        x, weight, bias, **options
    )


def batch_norm(r):
    shape = r.choice(((4096, 8), (5, 3, 7), (8, 16, 32, 32), (2, 3, 4, 5, 6)))
    dtype, is_training = r.choice((torch.float32, *HALVES)), r.random() < 0.7
    x, statistics = image(r, shape, dtype), [blank(shape[1], learns=False) for _ in "mv"]
    weights = [blank(shape[1]) if r.random() < 0.8 else None for _ in "wb"]
    return (x, weights, is_training), lambda: F.batch_norm(x, *statistics, *weights, is_training)


def recurrence(r):
    kind, dtype = r.choice((nn.RNN, nn.GRU, nn.LSTM)), r.choice((torch.float32,) * 2 + HALVES)
    options = {name: r.random() < 0.5 for name in ("bias", "batch_first", "bidirectional")}
    options |= {"proj_size": 2} if kind is nn.LSTM and r.random() < 0.3 else {}
    layer = kind(3, 5, 2, dropout=r.choice((0, 0.5)), **options).to("cuda", dtype)
    steps = blank((4, 4, 3), dtype)
    is_packed, is_scattered, casts = (r.random() < 0.3 for _ in range(3))
    cast_dtype = r.choice(HALVES) if torch.cuda.is_bf16_supported(False) else torch.float16
    if is_scattered:
        layer.weight_ih_l0.data = layer.weight_ih_l0.data.clone()

    def work():
        given = pack_padded_sequence(steps, [4, 2, 2, 1], layer.batch_first) if is_packed else steps
        # The cache is emptied in the order of its tensors' addresses.
        with torch.autocast("cuda", cast_dtype, enabled=casts, cache_enabled=False):
            output = layer(given)[0]
        return output.data if is_packed else output, [each.detach() for each in layer.parameters()]

    return (steps, layer, dtype, is_packed, is_scattered, casts and cast_dtype), work


def ctc(r):
    steps, form = r.choice((12, 300)), r.choice(("lists", "host", "device"))
    scores, labels = blank((steps, 2, 5)), torch.tensor([1, 2, 3, 1, 2], dtype=torch.int32)
    lengths = [[steps, steps - r.choice((0, 0, 1))], [3, 2]]
    if form != "lists":
        lengths = [torch.tensor(each, dtype=torch.int32) for each in lengths]
    if form == "device":
        labels, *lengths = (each.cuda() for each in (labels, *lengths))
    forgives = r.random() < 0.5
    return (scores, form, lengths, forgives), lambda: F.ctc_loss(
        scores, labels, *lengths, reduction="none", zero_infinity=forgives
    )


def sampling(r):
    dtype = r.choice((torch.float32, *HALVES))
    x, grid = image(r, (2, 3, 4, 5), dtype), image(r, (2, 3, 3, 2), dtype)
    return (x, grid), lambda: F.grid_sample(x, grid, align_corners=True)


def transformer(r):
    dtype, width = r.choice((torch.float32, torch.float16)), r.choice((12, 16, 64))
    layer = nn.TransformerEncoderLayer(width, 2, 32, batch_first=True, norm_first=r.random() < 0.5)
    layer.to("cuda", dtype).eval().requires_grad_(False)
    x, form = blank((2, 10, width), dtype, False), r.choice(("layer", "padded", "weights"))
    padding = torch.zeros(2, 10, dtype=torch.bool).cuda() if form == "padded" else None
    return (
        (x, form, layer.norm_first),
        lambda: (
            layer.self_attn(x, x, x)
            if form == "weights"
            else layer(x, src_key_padding_mask=padding)
        ),
    )


KINDS = choice, attention, convolution, batch_norm, recurrence, ctc, sampling, transformer


def observe(work):
    observing.forget_allocations()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            results = [each for each in tree_leaves(work()) if each is not None]
        except RuntimeError as error:
            return {"error": [type(error).__name__, str(error).partition("\n")[0][:200]]}, []
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return {
        "allocations": observing.allocations(),
        "layouts": [
            f"{observing.layout_of(each)} {type(each.grad_fn).__name__}" for each in results
        ],
        "waits": any("called a synchronizing" in str(each.message) for each in caught),
    }, results


def record(kind, number):
    r = random.Random(f"{kind.__name__} {number}")
    has_cudnn = r.random() < 0.6
    with torch.backends.cudnn.flags(enabled=has_cudnn):
        given, work = kind(r)
        leaves = tree_leaves(given)
        shown = [
            observing.layout_of(each).partition(" at ")[0] + " grad" * each.requires_grad
            if torch.is_tensor(each)
            else str(each)
            for each in leaves
        ]
        shown = ", ".join(shown).replace("torch.", "") + " without cuDNN" * (not has_cudnn)
        seen, results = observe(work)
        print(json.dumps([kind.__name__, str(number), shown, seen]))
        leaves += [p for each in leaves if isinstance(each, nn.Module) for p in each.parameters()]
        inputs = [each for each in leaves if torch.is_tensor(each) and each.requires_grad]
        if results and results[0].requires_grad:
            shape = results[0].shape
            grad = blank(shape if r.random() < 0.7 else (), results[0].dtype, False).expand(shape)
            seen, _ = observe(lambda: torch.autograd.grad(results[0], inputs, grad))
            print(json.dumps([kind.__name__, f"{number} backward", shown, seen]))


def main(count, *names):
    torch.autograd.set_multithreading_enabled(False)
    one = blank((8, 8), learns=False)
    torch.addmm(one[0], one @ one, one)
    gc.disable()
    for kind in KINDS:
        for number in range(int(count) if kind.__name__ in names or not names else 0):
            record(kind, number)


main(*sys.argv[1:])
