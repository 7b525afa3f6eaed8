"""Sends tensors that lie on mapped pages to another process, which reads and changes them."""

import torch
import torch.multiprocessing as multiprocessing

COUNT = 1 << 20


def borrow(inbox, outbox):
    for tensor in inbox.get(timeout=60):
        values = tensor.cpu()
        tensor.copy_(values + 1)
        torch.cuda.synchronize()
        outbox.put(values.sum().item())


if __name__ == "__main__":
    originals = [torch.arange(count) for count in (5, 7, 3 * COUNT)]
    gaps = [torch.empty(COUNT, device="cuda") for _ in range(32)][::2]
    tensors = [each.cuda() for each in originals]  # The last is stitched from several gaps.
    context = multiprocessing.get_context("spawn")
    inbox, outbox = context.Queue(), context.Queue()
    child = context.Process(target=borrow, args=(inbox, outbox))
    child.start()
    inbox.put(tensors)
    child.join()
    assert child.exitcode == 0
    for tensor, original in zip(tensors, originals, strict=True):
        assert outbox.get(timeout=10) == original.sum()
        assert torch.equal(tensor.cpu(), original + 1)
    print(sorted({segment["is_expandable"] for segment in torch.cuda.memory_snapshot()}))
