"""Trains GPT-2 and ResNet-18 for a few steps on the device that it is given, and prints the losses.

The `random` runs draw their weights, data and dropout there. The others take them from the CPU."""

import json
import os
import sys

import torch
import transformers
from torch import nn

IS_FULL_SIZE = os.environ.get("FULL_SIZE") == "1"
STEP_COUNT = 3


class Block(nn.Module):
    def __init__(self, ins, outs, stride):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(ins, outs, 3, stride, 1, bias=False),
            nn.BatchNorm2d(outs),
            nn.ReLU(inplace=True),
            nn.Conv2d(outs, outs, 3, 1, 1, bias=False),
            nn.BatchNorm2d(outs),
        )
        self.shortcut = nn.Identity()
        if stride > 1:
            self.shortcut = nn.Sequential(
                nn.Conv2d(ins, outs, 1, stride, bias=False), nn.BatchNorm2d(outs)
            )

    def forward(self, x):
        y = self.body(x)
        y += self.shortcut(x)
        return y.relu_()


def resnet18(is_random):
    """torchvision's layers."""
    width, side = (64, 224) if IS_FULL_SIZE else (8, 64)
    layers = [
        nn.Conv2d(3, width, 7, 2, 3, bias=False),
        nn.BatchNorm2d(width),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
    ]
    for stage in range(4):
        outs = width << stage
        layers += [
            Block(outs // 2, outs, 2) if stage else Block(outs, outs, 1),
            Block(outs, outs, 1),
        ]
    model = nn.Sequential(
        *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8 * width, 1000)
    )
    images, labels = torch.randn(4, 3, side, side), torch.randint(1000, (4,))

    def loss(device):
        return nn.functional.cross_entropy(model(images.to(device)), labels.to(device))

    return model, loss, lambda: torch.optim.SGD(model.parameters(), 0.001, momentum=0.9)


def gpt2(is_random):
    sizes = {} if IS_FULL_SIZE else {"n_layer": 2, "n_embd": 32, "n_head": 2, "vocab_size": 128}
    chances = {} if is_random else {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    config = transformers.GPT2Config(bos_token_id=0, eos_token_id=0, **sizes, **chances)
    model = transformers.GPT2LMHeadModel(config)
    tokens = torch.randint(config.vocab_size, (2, 32))

    def loss(device):
        return model(tokens.to(device), labels=tokens.to(device)).loss

    return (
        model,
        loss,
        lambda: torch.optim.AdamW(model.parameters(), 1e-4 if IS_FULL_SIZE else 1e-2),
    )


def train(build, device, is_random=False):
    torch.manual_seed(0)
    with torch.device(device if is_random else "cpu"):
        model, loss_on, make_optimizer = build(is_random)
    model.to(device).train()
    optimizer, losses = make_optimizer(), []
    for _ in range(STEP_COUNT):
        optimizer.zero_grad()
        loss = loss_on(device)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def draw_integers(device):
    """Ranges that take two words each, of which the conformance suite has few."""
    torch.manual_seed(0)
    bounds = [(0, 2**28 + 1), (-5, 10**18 + 7), (-(2**62), 2**63 - 9)]
    return [torch.randint(low, high, (300,), device=device).tolist() for low, high in bounds]


RUNS = {
    "gpt2": lambda device: train(gpt2, device),
    "resnet18": lambda device: train(resnet18, device),
    "random_gpt2": lambda device: train(gpt2, device, is_random=True),
    "random_integers": draw_integers,
}

if __name__ == "__main__":
    print(json.dumps({name: RUNS[name](sys.argv[1]) for name in sys.argv[2:]}))
