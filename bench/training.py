"""Training steps and small ops on `cuda` under Ferrule, against stock PyTorch on the CPU.

Each side is a process of its own, running the same code. They take turns, so that whatever else
the machine is doing falls on both. Stock's time is printed before Ferrule's. Autocast is to
bfloat16.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

WARM_UP_TURNS = 2
TRAINING_TURNS = 7
TINY_TURNS = 41
TINY_OPS_PER_TURN = 5000
PRECISIONS = ["float32", "autocast"]

Step = Callable[[], object]


def training_step(model: Any, device: str, **inputs: Any) -> Callable[..., float]:
    """`model` returns its loss, or something that has one."""
    import torch

    model = model.to(device).train()
    inputs = {name: tensor.to(device) for name, tensor in inputs.items()}
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step(autocasts: bool = False) -> float:
        with torch.autocast(device, torch.bfloat16, enabled=autocasts):
            output = model(**inputs)
        loss = getattr(output, "loss", output)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def language_step(model: Any, device: str, shape: tuple[int, int] = (4, 256)) -> Step:
    import torch

    tokens = torch.randint(model.config.vocab_size, shape)
    return training_step(model, device, input_ids=tokens, labels=tokens)


def vision_step(model: Any, device: str, batch: int) -> Step:
    import torch

    images = torch.randn(batch, 3, 224, 224)
    labels = torch.randint(model.config.num_labels, (batch,))
    return training_step(model, device, pixel_values=images, labels=labels)


def gpt2(device: str) -> Step:
    from transformers import GPT2Config, GPT2LMHeadModel

    return language_step(GPT2LMHeadModel(GPT2Config(n_layer=6)), device)


def llama(device: str) -> Step:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        hidden_size=512, intermediate_size=1376, num_hidden_layers=8, num_attention_heads=8
    )
    return language_step(LlamaForCausalLM(config), device)


def qwen2(device: str) -> Step:
    from transformers import Qwen2Config, Qwen2ForCausalLM

    config = Qwen2Config(
        vocab_size=16000,
        hidden_size=448,
        intermediate_size=2432,
        num_hidden_layers=4,
        num_attention_heads=7,
        num_key_value_heads=1,
    )
    return language_step(Qwen2ForCausalLM(config), device, (4, 128))


def bert(device: str) -> Step:
    import torch
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(
        hidden_size=512, intermediate_size=2048, num_hidden_layers=4, num_attention_heads=8
    )
    tokens, labels = torch.randint(config.vocab_size, (8, 128)), torch.randint(2, (8,))
    mask = torch.arange(128) < torch.randint(64, 129, (8, 1))
    model = BertForSequenceClassification(config)
    return training_step(model, device, input_ids=tokens, attention_mask=mask, labels=labels)


def vit(device: str) -> Step:
    from transformers import ViTConfig, ViTForImageClassification

    config = ViTConfig(
        hidden_size=384,
        intermediate_size=1536,
        num_hidden_layers=6,
        num_attention_heads=6,
        num_labels=1000,
    )
    return vision_step(ViTForImageClassification(config), device, 4)


def resnet18(device: str) -> Step:
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    return vision_step(ResNetForImageClassification(config), device, 8)


def convnext(device: str) -> Step:
    from transformers import ConvNextConfig, ConvNextForImageClassification

    config = ConvNextConfig(depths=[2, 2, 4, 2], num_labels=1000)
    return vision_step(ConvNextForImageClassification(config), device, 4)


def mobilenet(device: str) -> Step:
    from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

    config = MobileNetV2Config(num_labels=1000)
    return vision_step(MobileNetV2ForImageClassification(config), device, 8)


def lstm(device: str) -> Step:
    import torch
    from torch import nn

    words, width = 10000, 512

    class Predictor(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.embed, self.decode = nn.Embedding(words, width), nn.Linear(width, words)
            self.recur = nn.LSTM(width, width, num_layers=2, dropout=0.2)

        def forward(self, tokens: Any) -> Any:
            scores = self.decode(self.recur(self.embed(tokens[:-1]))[0])
            return nn.functional.cross_entropy(scores.flatten(0, 1), tokens[1:].flatten())

    return training_step(Predictor(), device, tokens=torch.randint(words, (65, 8)))


def recommender(device: str) -> Step:
    import torch
    from torch import nn

    batch, fields, rows, width = 8, 12, 20000, 64

    class Ranker(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tables = nn.ModuleList(nn.EmbeddingBag(rows, width) for _ in range(fields))
            self.top = nn.Sequential(
                nn.Linear(fields * fields, 512),
                nn.ReLU(),
                nn.Linear(512, 256),
                nn.ReLU(),
                nn.Linear(256, 1),
            )

        def forward(self, bags: Any, clicks: Any) -> Any:
            found = torch.stack([table(bags[i]) for i, table in enumerate(self.tables)], 1)
            scores = self.top((found @ found.mT).flatten(1))
            return nn.functional.binary_cross_entropy_with_logits(scores, clicks)

    bags, clicks = torch.randint(rows, (fields, batch, 20)), torch.rand(batch, 1).round()
    return training_step(Ranker(), device, bags=bags, clicks=clicks)


def tiny(operation: Callable[[Any, Any], object]) -> Callable[[str], Step]:
    def prepare(device: str) -> Step:
        import torch

        a, b = torch.ones(4, 4, device=device), torch.ones(4, 4, device=device)

        def step() -> None:
            for _ in range(TINY_OPS_PER_TURN):
                operation(a, b)

        return step

    return prepare


MODELS = (gpt2, llama, qwen2, bert, vit, resnet18, convnext, mobilenet, lstm, recommender)
TRAINING = {model.__name__: model for model in MODELS}
TINY = {
    "add": tiny(lambda a, b: a + b),
    "add_": tiny(lambda a, b: a.add_(b)),
    "scale": tiny(lambda a, b: a * 2.0),
    "tanh": tiny(lambda a, b: a.tanh()),
    "sum": tiny(lambda a, b: a.sum()),
    "matmul": tiny(lambda a, b: a @ b),
    "clone": tiny(lambda a, b: a.clone()),
}


def serve(device: str) -> None:
    """For each workload named on standard input, runs a step and prints its seconds and the
    process's peak resident KiB. One thread is timed by its CPU time, which other work disturbs
    less."""
    import torch

    torch.manual_seed(0)
    clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
    steps: dict[str, Callable[..., object]] = {}
    for name, *autocasts in map(str.split, sys.stdin):
        if name not in steps:
            steps[name] = (TRAINING | TINY)[name](device)
        started = clock()
        steps[name](*map(bool, autocasts))
        seconds = clock() - started
        print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, flush=True)


class Side:
    def __init__(self, device: str, *flags: str, script: str = __file__) -> None:
        launcher = ["-m", "ferrule", "run", *flags] if device == "cuda" else []
        self.process = subprocess.Popen(
            [sys.executable, *launcher, script, "--serve", device],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"TRANSFORMERS_VERBOSITY": "error"},
        )
        self.peak_kib = 0

    def turn(self, name: str) -> float:
        print(name, file=self.process.stdin, flush=True)
        seconds, peak_kib = self.process.stdout.readline().split()
        self.peak_kib = int(peak_kib)
        return float(seconds)


def race(
    stock: Side,
    ours: Side,
    name: str,
    turns: int,
    warm_up_turns: int = WARM_UP_TURNS,
    stock_name: str | None = None,
) -> tuple[float, float, float]:
    """Each side's median time, and the median of the ratios of neighbouring turns."""
    stock_name = stock_name or name
    pairs = [(stock.turn(stock_name), ours.turn(name)) for _ in range(warm_up_turns + turns)]
    del pairs[:warm_up_turns]
    stock_time, our_time = map(statistics.median, zip(*pairs, strict=True))
    return stock_time, our_time, statistics.median(b / a for a, b in pairs)


def race_training(names: list[str], precisions: list[str], turns: int) -> None:
    import torch

    has_bfloat16 = torch.ops.mkldnn._is_mkldnn_bf16_supported()
    if "autocast" in precisions and not has_bfloat16:
        print("Stock PyTorch has no fast bfloat16 on this CPU, so autocast races its float32.")
    heads = "".join(f"{precision:>10}{'Ferrule':>10}{'ratio':>7}" for precision in precisions)
    print(f"{'':15}{heads}   peak resident memory", flush=True)
    ratios: dict[str, list[float]] = {precision: [] for precision in precisions}
    for name in names:
        stock, ours = Side("cpu"), Side("cuda")
        row = f"{name:15}"
        with stock.process, ours.process:
            for precision in precisions:
                workload = name if precision == "float32" else f"{name} {precision}"
                # The very first step has no optimizer state to share memory with.
                warm_up_turns = WARM_UP_TURNS if precision == precisions[0] else 1
                stock_time, our_time, ratio = race(
                    stock, ours, workload, turns, warm_up_turns, None if has_bfloat16 else name
                )
                ratios[precision].append(ratio)
                row += f"{stock_time:8.2f} s{our_time:8.2f} s{ratio:7.2f}"
        print(
            f"{row}   {stock.peak_kib >> 10} MiB and {ours.peak_kib >> 10} MiB, "
            f"ratio {ours.peak_kib / stock.peak_kib:.2f}",
            flush=True,
        )
    for label, summarize in (("geometric mean", statistics.geometric_mean), ("worst", max)):
        print(f"{label:15}" + "".join(f"{summarize(each):27.2f}" for each in ratios.values()))


def race_tiny(names: list[str]) -> None:
    print(f"{'':15}{'4 x 4':>10}{'Ferrule':>10}{'ratio':>7}")
    stock, ours = Side("cpu"), Side("cuda")
    with stock.process, ours.process:
        for name in names:
            *times, ratio = race(stock, ours, name, TINY_TURNS)
            stock_us, our_us = (seconds * 1e6 / TINY_OPS_PER_TURN for seconds in times)
            print(f"{name:15}{stock_us:7.2f} us{our_us:7.2f} us{ratio:7.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    workloads = [*TRAINING, *TINY]
    parser.add_argument("chosen", nargs="*", metavar="WORKLOAD", help=", ".join(workloads))
    parser.add_argument("--precision", choices=PRECISIONS, help="only this one")
    parser.add_argument("--turns", type=int, default=TRAINING_TURNS, help="timed steps of a model")
    options = parser.parse_args()
    chosen = options.chosen or workloads
    if unknown := set(chosen) - set(workloads):
        parser.error(f"unknown: {', '.join(unknown)}; the workloads are {', '.join(workloads)}")
    if options.turns < 1:
        parser.error("--turns must be at least 1")
    if models := [name for name in TRAINING if name in chosen]:
        precisions = [options.precision] if options.precision else PRECISIONS
        race_training(models, precisions, options.turns)
    if ops := [name for name in TINY if name in chosen]:
        race_tiny(ops)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(sys.argv[2])
    else:
        main()
