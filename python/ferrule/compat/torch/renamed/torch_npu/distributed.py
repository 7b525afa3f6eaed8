"""`torch_npu.distributed`."""

from typing import Any

import torch
import torch.distributed as dist

from ferrule.unsupported import unsupported

from . import _names

_names.add_submodules(__name__, "distributed_c10d")

is_available = is_hccl_available = dist.is_available


def reinit_process_group(group: Any = None, rebuild_link: bool = True) -> Any:
    """Ascend's drops the group's links, which its next call makes again. Here a sound group keeps
    them, once its work is done."""
    from ferrule.torch.distributed import nccl

    group = group or dist.distributed_c10d._get_default_group()
    backend = nccl.backend_of(group)
    if backend is not None and backend._failure:
        raise unsupported(
            "Ferrule cannot revive a process group that has failed. Destroy it and make another."
        )
    torch.npu.synchronize()
    return group if rebuild_link else None


def _pieces(whole: Any, sizes: list[int] | None, group: Any) -> list[Any]:
    count = dist.get_world_size(group)
    if not sizes and len(whole) % count:
        raise RuntimeError(f"{len(whole)} rows cannot be split equally among {count} ranks")
    return list(whole.split(sizes or [len(whole) // count] * count))


def reduce_scatter_tensor_uneven(
    output: Any,
    input: Any,
    input_split_sizes: list[int] | None = None,
    op: Any = None,
    group: Any = None,
    async_op: bool = False,
) -> Any:
    pieces, op = _pieces(input, input_split_sizes, group), dist.ReduceOp.SUM if op is None else op
    return dist.reduce_scatter(output, pieces, op, group, async_op)


def all_gather_into_tensor_uneven(
    output: Any,
    input: Any,
    output_split_sizes: list[int] | None = None,
    group: Any = None,
    async_op: bool = False,
) -> Any:
    return dist.all_gather(_pieces(output, output_split_sizes, group), input, group, async_op)
