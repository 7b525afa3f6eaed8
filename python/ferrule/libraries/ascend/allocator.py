"""Ascend's settings for the allocator, in terms of CUDA's."""

import re

# These tune how Ascend's driver pages and pins memory, which leaves nothing to tune here.
_PAGING = {
    "base_addr_aligned_kb": r"\d|1[0-6]",
    "page_size": "1g",
    "segment_size_mb": r"\d+",
    "multi_stream_lazy_reclaim": "True|False",
    "pin_memory_expandable_segments": "True|False",
    "pinned_mem_register": "True|False",
}


def as_cuda_settings(text: str) -> str:
    kept = []
    for setting in text.split(","):
        name, _, value = (part.strip() for part in setting.partition(":"))
        if name not in _PAGING:
            kept.append(setting.replace("npumalloc", "cudamalloc"))
        elif not re.fullmatch(_PAGING[name], value):
            raise ValueError(f"the allocator's {name} cannot be {value!r}")
    return ",".join(kept)
