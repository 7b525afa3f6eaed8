"""Starting a dry run."""

import os
from collections.abc import Sequence

from ferrule.dry import build, scratch
from ferrule.torch.build import BuildError, cache_folder

# The folder of the stand-ins that a process has preloaded.
LIBRARIES = "FERRULE_DRY_LIBRARIES"


_DEVICES_IN_A_NODE = 8


def _as_one_rank() -> dict[str, str]:
    """What torchrun would tell the rank that `--ranks` stands for."""
    names = ("RANKS", "RANK", "DEVICES")
    count, rank, devices = (int(os.environ.get(f"FERRULE_{n}", "").strip() or 0) for n in names)
    if not count:
        return {}
    per_node = min(count, devices or _DEVICES_IN_A_NODE)
    variables = {
        "WORLD_SIZE": count,
        "RANK": rank,
        "LOCAL_WORLD_SIZE": per_node,
        "LOCAL_RANK": rank % per_node,
        "GROUP_RANK": rank // per_node,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": 29500,
        "TORCHELASTIC_RUN_ID": "none",
    }
    return {name: str(value) for name, value in variables.items()}


def _environment() -> dict[str, str]:
    torch = build.find_torch()
    folder = build.stand_ins(torch)
    build.adapter(torch)
    environment = os.environ | _as_one_rank()

    def prepend(variable: str, *entries: object) -> None:
        rest = [os.environ[variable]] if os.environ.get(variable) else []
        environment[variable] = os.pathsep.join([*map(str, entries), *rest])

    # Once these are loaded, nothing in the process loads NVIDIA's own by name.
    prepend(
        "LD_PRELOAD", build.IMPLEMENTATION, *sorted(path.name for path in folder.glob("lib*.so.*"))
    )
    prepend("LD_LIBRARY_PATH", folder, build.NVML)
    # What autotuning finds in a dry run means nothing, and must not reach a real one.
    compiled = cache_folder() / "dry"
    return environment | {
        LIBRARIES: str(folder),
        "TRITON_LIBCUDA_PATH": str(folder),
        "TRITON_CACHE_DIR": str(compiled / "triton"),
        "TORCHINDUCTOR_CACHE_DIR": str(compiled / "inductor"),
        "PYTORCH_KERNEL_CACHE_PATH": str(compiled),
    }


def run(words: Sequence[str]) -> int:
    try:
        environment = _environment()
    except BuildError as error:
        raise ValueError(error) from None
    return scratch.run(words, environment)
