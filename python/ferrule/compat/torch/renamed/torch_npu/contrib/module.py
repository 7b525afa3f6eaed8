"""`torch_npu.contrib.module`. Parameters have the names that Ascend's checkpoints use."""

from typing import Any

import torch
from torch import Tensor, nn

from .. import _names

_REFUSED = (
    "ROIAlign PSROIPool ModulatedDeformConv DCNv2 MultiheadAttention FusedColorJitter QuantConv2d"
)
NAMES = (
    "Mish SiLU Swish FastBatchNorm1d FastBatchNorm2d FastBatchNorm3d FastSyncBatchNorm BiLSTM "
    "ChannelShuffle Focus LabelSmoothingCrossEntropy DropoutWithByteMask NpuCachedDropout "
    "NpuFairseqDropout NpuDropPath Prefetcher LinearQuant LinearA8W8Quant LinearWeightQuant "
    f"{_REFUSED}"
).split()

Mish, SiLU, Swish = nn.Mish, nn.SiLU, nn.SiLU
FastBatchNorm1d, FastBatchNorm2d, FastBatchNorm3d = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d
FastSyncBatchNorm = nn.SyncBatchNorm


class BiLSTM(nn.Module):
    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.fw_rnn, self.bw_rnn = (nn.LSTM(input_size, hidden_size) for _ in range(2))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.cat((self.fw_rnn(inputs)[0], self.bw_rnn(inputs.flip(0))[0].flip(0)), 2)


class ChannelShuffle(nn.Module):
    def __init__(self, in_channels: int, groups: int = 2, split_shuffle: bool = True) -> None:
        super().__init__()
        self.shape, self.split_shuffle = (groups, in_channels // groups), split_shuffle

    def forward(self, x1: Tensor, x2: Tensor) -> Any:
        mixed = torch.cat((x1, x2), 1).unflatten(1, self.shape).transpose(1, 2).flatten(1, 2)
        return mixed.tensor_split([self.shape[1]], 1) if self.split_shuffle else mixed


class Focus(nn.Module):
    """Moves each 2 x 2 square of pixels into the channels, and convolves."""

    def __init__(
        self, c1: int, c2: int, k: Any = 1, s: int = 1, p: Any = None, g: int = 1, act: bool = True
    ) -> None:
        super().__init__()
        if p is None:
            p = k // 2 if isinstance(k, int) else [side // 2 for side in k]
        self.conv = nn.Sequential()
        self.conv.conv = nn.Conv2d(4 * c1, c2, k, s, p, groups=g, bias=False)
        self.conv.bn = nn.BatchNorm2d(c2)
        self.conv.act = nn.LeakyReLU(0.1) if act else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(torch.cat([x[..., i::2, j::2] for j in (0, 1) for i in (0, 1)], 1))


class LabelSmoothingCrossEntropy(nn.Module):
    """Unlike PyTorch's smoothing, this gives the right class none of what is spread."""

    def __init__(self, num_classes: int = 1000, smooth_factor: float = 0.0) -> None:
        super().__init__()
        self.on_value, self.off_value = 1 - smooth_factor, smooth_factor / (num_classes - 1)

    def forward(self, pred: Tensor, target: Tensor) -> Tensor:
        ops = torch.ops.npu
        labels = ops.npu_one_hot(target.int(), -1, pred.shape[1], self.on_value, self.off_value)
        return ops.npu_softmax_cross_entropy_with_logits(pred, labels).mean(dtype=torch.float)


class DropoutWithByteMask(nn.Dropout):
    def __init__(self, p: float = 0.5, inplace: bool = False, max_seed: int = 1023) -> None:
        super().__init__(p, inplace)


def _draw_ahead(model: nn.Module) -> None:
    """Ascend's has masks drawn ahead, on another stream. Here each is drawn when it is used."""


class NpuCachedDropout(nn.Dropout):
    enable_dropout_ensemble = staticmethod(_draw_ahead)

    def __init__(self, p: float, module_name: str | None = None) -> None:
        super().__init__(p)
        self.module_name = module_name


NpuFairseqDropout = NpuCachedDropout


class NpuDropPath(nn.Module):
    enable_droppath_ensemble = staticmethod(_draw_ahead)

    def __init__(self, drop_prob: float = 0.0) -> None:
        super().__init__()
        self.drop_prob = drop_prob

    def forward(self, x: Tensor) -> Tensor:
        items = x.new_ones(len(x), *[1] * (x.dim() - 1))
        return x * nn.functional.dropout(items, self.drop_prob, self.training)


class Prefetcher:
    """Uploads each pair of a loader on a stream of its own, one step ahead."""

    def __init__(self, loader: Any, stream: Any = None) -> None:
        self.loader, self.stream = iter(loader), stream or torch.npu.Stream()
        self.preload()

    def preload(self) -> None:
        with torch.npu.stream(self.stream):
            self._pair = [each.npu(non_blocking=True) for each in next(self.loader, ())]

    def next(self) -> tuple[Any, ...]:
        pair, stream = self._pair, torch.npu.current_stream()
        stream.wait_stream(self.stream)
        for each in pair:
            each.record_stream(stream)
        self.preload()
        return tuple(pair) or (None, None)


class _Quantized(nn.Module):
    def __init__(self, in_features: int, out_features: int, device: Any, **vectors: bool) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = nn.Parameter(torch.empty(out_features, in_features, device=device), False)
        for name, is_wanted in vectors.items():
            vector = nn.Parameter(torch.empty(out_features, device=device), False)
            self.register_parameter(name, vector if is_wanted else None)


class LinearQuant(_Quantized):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        bias: bool = True,
        offset: bool = False,
        pertoken_scale: bool = False,
        device: Any = None,
        dtype: Any = None,
        output_dtype: Any = None,
    ) -> None:
        optional = {"offset": offset, "pertoken_scale": pertoken_scale, "bias": bias}
        super().__init__(in_features, out_features, device, scale=True, **optional)
        if bias:
            self.bias.data = torch.zeros_like(self.bias, dtype=torch.int32)
        self.output_dtype = output_dtype

    def forward(self, linear_quant_input: Tensor) -> Tensor:
        names = ("offset", "pertoken_scale", "bias", "output_dtype")
        keywords = {name: getattr(self, name) for name in names}
        operands = (linear_quant_input, self.weight.mT, self.scale)
        return torch.ops.npu.npu_quant_matmul(*operands, **keywords)


LinearA8W8Quant = LinearQuant


class LinearWeightQuant(_Quantized):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
        antiquant_offset: bool = False,
        quant_scale: bool = False,
        quant_offset: bool = False,
        antiquant_group_size: int = 0,
        inner_precise: int = 0,
    ) -> None:
        weights = {"antiquant_scale": True, "antiquant_offset": antiquant_offset}
        outputs = {"quant_scale": quant_scale, "quant_offset": quant_offset, "bias": bias}
        super().__init__(in_features, out_features, device, **weights, **outputs)
        self.antiquant_group_size = antiquant_group_size

    def forward(self, x: Tensor) -> Tensor:
        weights = (self.weight, self.antiquant_scale, self.antiquant_offset)
        turned = [None if each is None else each.t() for each in weights]
        outputs = (self.quant_scale, self.quant_offset, self.bias, self.antiquant_group_size)
        return torch.ops.npu.npu_weight_quant_batchmatmul(x, *turned, *outputs)


_names.add_refusals(__name__, _REFUSED)
_names.add_submodules(
    __name__,
    "activations bidirectional_lstm channel_shuffle focus crossentropy npu_modules drop_path "
    "ensemble_dropout prefetcher linear_quant linear_a8w8_quant linear_weight_quant roi_align "
    "ps_roi_pooling deform_conv multihead_attention fusedcolorjitter quant_conv2d",
)
