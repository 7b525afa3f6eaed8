"""What a program can see of a call on the device, beside its values."""

import compare
import torch


def reversed_in_memory(tensor):
    order = list(reversed(range(tensor.dim())))
    return tensor.permute(order).contiguous().permute(order)


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if tensor.dim() > 3 else tensor


def with_gaps(tensor):
    return torch.stack([tensor, tensor], -1)[..., 0]


def rearranged(arguments, arrange):
    def change(value):
        if not compare.is_tensor(value) or value.layout != torch.strided:
            return value
        return arrange(value.detach()).requires_grad_(value.requires_grad)

    return compare.map_arguments(change, arguments)


def in_other_layouts(calls):
    """The call whose input has the most dimensions, with its tensors laid out in other ways."""

    def shape_of(call):
        return call[0][0].shape if call[0] and compare.is_tensor(call[0][0]) else ()

    call = max(calls, key=lambda call: sum(size > 1 for size in shape_of(call)))
    yield "reversed", rearranged(call, reversed_in_memory)
    yield "with gaps", rearranged(call, with_gaps)
    if len(shape_of(call)) > 3:
        yield "channels last", rearranged(call, channels_last)


def layout_of(tensor):
    if tensor.layout != torch.strided or tensor.is_nested:
        return f"{tensor.dtype} {tensor.layout} {'nested' if tensor.is_nested else [*tensor.shape]}"
    place = f"at {tensor.storage_offset()} of {tensor.untyped_storage().nbytes()} bytes"
    strides = list(tensor.stride()) if tensor.numel() else "any strides"
    return f"{tensor.dtype} {list(tensor.shape)} by {strides} {place}"


def forget_allocations():
    torch.cuda.memory._record_memory_history(context=None, clear_history=True)


def allocations():
    """A size for each allocation, and for each free, minus the number of its allocation."""
    events, numbers, count = [], {}, 0
    for event in torch.cuda.memory._snapshot()["device_traces"][0]:
        if event["action"] == "alloc":
            events.append(event["size"])
            numbers[event["addr"]] = count = count + 1
        elif event["action"] == "free_requested" and event["addr"] in numbers:
            events.append(-numbers.pop(event["addr"]))
    return events
