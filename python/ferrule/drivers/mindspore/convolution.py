"""Convolution and its gradients. One spatial dimension runs as two, and three as a sum of twos."""

import functools
from collections.abc import Iterator
from typing import Any

from mindspore import ops
from mindspore.ops.operations import _grad_ops

from ferrule.drivers import Call, Op, Window

from .tensors import Tensor, constant

_Shape = tuple[int, ...]


@functools.lru_cache(maxsize=1024)
def _operator(kind: Any, window: Window, weight: _Shape) -> Any:
    """Over the last two dimensions of `window`."""
    top, left = (0, *window.padding_before)[-2:]
    bottom, right = (0, *window.padding_after)[-2:]
    padding = (top, bottom, left, right)
    # This one alone does not work its `pad_list` out from `pad`.
    extra = {"pad_list": padding} if kind is _grad_ops.Conv2DBackpropFilter else {}
    return kind(
        weight[0],
        weight[2:],
        pad_mode="pad",
        pad=padding,
        stride=(1, *window.stride)[-2:],
        dilation=(1, 1, *(1, *window.dilation)[-2:]),
        group=window.groups,
        **extra,
    )


def _volume(shape: _Shape) -> _Shape:
    """With three spatial dimensions."""
    return (*shape[:2], *(1, 1, *shape[2:])[-3:])


def _plane(shape: _Shape) -> _Shape:
    return (*shape[:2], *_volume(shape)[3:])


def _layers(tensor: Tensor) -> list[Tensor]:
    if tensor.ndim < 5:
        return [tensor.reshape(_plane(tensor.shape))]
    return list(ops.unstack(tensor, 2))


def _meetings(
    window: Window, x: _Shape, weight: _Shape, y: _Shape
) -> Iterator[tuple[int, int, int]]:
    """Each layer of the image and of the weight that make a term of a layer of the result."""
    stride, dilation, padding = (
        (window.stride[0], window.dilation[0], window.padding_before[0])
        if len(x) == 5
        else (1, 1, 0)
    )
    for place in range(_volume(y)[2]):
        for tap in range(_volume(weight)[2]):
            if 0 <= (depth := place * stride + tap * dilation - padding) < _volume(x)[2]:
                yield depth, tap, place


def _gather_terms(terms: Iterator[tuple[int, Tensor]], shape: _Shape) -> Tensor:
    """Adds each term to its layer."""
    sums: dict[int, Tensor] = {}
    for layer, term in terms:
        sums[layer] = sums[layer] + term if layer in sums else term
    depth = _volume(shape)[2]
    layers = [sums[i] if i in sums else ops.zeros(_plane(shape)) for i in range(depth)]
    return layers[0] if depth == 1 else ops.stack(layers, 2)


def _forward(call: Call, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    window, shape = call.window, call.output.sizes
    assert window
    convolve = _operator(ops.Conv2D, window, _plane(weight.shape))
    images, taps = _layers(x), _layers(weight)
    meetings = _meetings(window, x.shape, weight.shape, shape) if x.size else ()
    y = _gather_terms(((k, convolve(images[i], taps[j])) for i, j, k in meetings), shape)
    return y if bias is None else y.reshape(*shape[:2], -1) + bias.reshape(1, -1, 1)


def _input_backward(call: Call, grad: Tensor, weight: Tensor) -> Tensor:
    window, shape = call.window, call.output.sizes
    assert window
    if not grad.size:
        return constant(0, call.dtype)
    spread = _operator(ops.Conv2DBackpropInput, window, _plane(weight.shape))
    grads, taps = _layers(grad), _layers(weight)
    meetings = _meetings(window, shape, weight.shape, grad.shape)
    return _gather_terms(
        ((i, spread(grads[k], taps[j], _plane(shape))) for i, j, k in meetings), shape
    )


def _weight_backward(call: Call, grad: Tensor, x: Tensor) -> Tensor:
    window, shape = call.window, call.output.sizes
    assert window
    if not grad.size or not x.size:
        return constant(0, call.dtype)
    correlate = _operator(_grad_ops.Conv2DBackpropFilter, window, _plane(shape))
    grads, images = _layers(grad), _layers(x)
    meetings = _meetings(window, x.shape, shape, grad.shape)
    terms = ((j, correlate(grads[k], images[i], _plane(shape))) for i, j, k in meetings)
    return _gather_terms(terms, shape)


OPS = {
    "convolution": Op(_forward, ("float32",)),
    "convolution_input_backward": Op(_input_backward, ("float32",)),
    "convolution_weight_backward": Op(_weight_backward, ("float32",)),
}
