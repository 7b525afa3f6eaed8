"""The libraries that people fine-tune with, in a run that computes and in a dry one."""

import importlib.util
import json
import re

import numpy
import pytest

from cuda_doubles import HAS_CUDA_BUILD
from support import ROOT, ferrule_command

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not HAS_CUDA_BUILD, reason="needs PyTorch's CUDA build"),
    pytest.mark.skipif(
        not all(map(importlib.util.find_spec, ["bitsandbytes", "deepspeed", "liger_kernel"])),
        reason="needs the libraries of requirements/cuda.txt",
    ),
]

SCRIPT = ROOT / "examples/finetune_qlora.py"
LLAMA = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "dtype": "bfloat16"}


def describe(folder, width, hidden, layers, heads, key_heads, vocabulary):
    shape = {
        "hidden_size": width,
        "intermediate_size": hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "vocab_size": vocabulary,
    }
    (folder / "config.json").write_text(json.dumps(LLAMA | shape))


def write_weights(folder, width, hidden, layers, key_width, vocabulary):
    """With NumPy, which spares an import of PyTorch."""
    from safetensors.numpy import save_file

    layer = {
        **dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (width,)),
        **dict.fromkeys(["self_attn.q_proj", "self_attn.o_proj"], (width, width)),
        **dict.fromkeys(["self_attn.k_proj", "self_attn.v_proj"], (key_width, width)),
        **dict.fromkeys(["mlp.gate_proj", "mlp.up_proj"], (hidden, width)),
        "mlp.down_proj": (width, hidden),
    }
    shapes = {f"model.layers.{i}.{name}": layer[name] for i in range(layers) for name in layer}
    shapes |= dict.fromkeys(["model.embed_tokens", "lm_head"], (vocabulary, width))
    draw = numpy.random.default_rng(0).normal
    weights = {
        f"{name}.weight": (draw(0, 0.02, shape) + (len(shape) == 1)).astype("float32")
        for name, shape in (shapes | {"model.norm": (width,)}).items()
    }
    save_file(weights, folder / "model.safetensors")


def test_qlora_learns_and_never_mentions_ferrule(tmp_path):
    assert "ferrule" not in SCRIPT.read_text().lower()
    describe(tmp_path, 128, 256, 2, 4, 2, 32)
    write_weights(tmp_path, 128, 256, 2, 64, 32)
    settings = ("--model", ".", "--length", 24, "--steps", 12, "--learning-rate", 0.005)
    done = ferrule_command("run", "--check", "races", SCRIPT, *settings, cwd=tmp_path)
    first, last = map(float, re.findall(r"st loss ([\d.]+)", done.stdout))
    assert 3 < first < 4 and last < 0.8 * first


def test_qlora_runs_dry_at_8b(tmp_path):
    describe(tmp_path, 4096, 14336, 32, 32, 8, 128256)
    flags = ("--dry", "--gpu", "l4", "--summary", tmp_path / "summary.json")
    done = ferrule_command("run", *flags, SCRIPT, "--model", ".", "--steps", 2, cwd=tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["fits"] and "Refused" not in done.stderr
    weights = 32 * 4096 * (2 * 4096 + 2 * 1024 + 3 * 14336) / 2 + 2 * 128256 * 4096 * 2
    # The logits of a batch, which Liger never holds, would take more than that again.
    assert weights < summary["peak_allocated_bytes"] < 1.7 * weights


def test_a_run_that_computes_takes_the_memory_of_the_real_binaries():
    program = ROOT / "tests/dry/programs/stack.py"
    dry, real = (
        json.loads(ferrule_command("run", *flags, "--gpu", "l4", program).stdout.splitlines()[-1])
        for flags in (["--dry"], [])
    )
    # ATen's attention, which a dry run always takes, has one more result, of the smallest size.
    for name in ("capped attention", "paged attention"):
        dry[name] -= 512
    assert real == dry
