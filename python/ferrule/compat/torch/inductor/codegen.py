"""Inductor's backend for the device.

The graph keeps its CUDA tensors, so buffers, library calls, custom ops and collectives are the
device's own. Only the fused loops differ: they are C++ rather than Triton.
"""

from typing import Any

from torch._inductor.codegen import cpp, wrapper

from ferrule.compat.torch.inductor import calls, checks

_CALLS = "ferrule_calls"


def _sort_arguments(arguments: Any) -> tuple[dict[str, list[str]], list[str]]:
    """The kernel's arguments as `calls.launch` takes them, and as its C++ entry passes them on."""
    _, names, types = arguments.cpp_argdefs()
    groups: dict[str, list[str]] = {"written": [], "read": [], "sizes": [], "reals": []}
    places = []
    for name, kind in zip(names, types, strict=True):
        if kind.endswith("*"):
            group = "read" if kind.startswith("const ") else "written"
        else:
            group = "reals" if kind.endswith(("float", "double")) else "sizes"
        places.append(f"({kind}){group}[{len(groups[group])}]")
        groups[group].append(str(name))
    return groups, places


class _KernelGroup(cpp.KernelGroup):
    def codegen_group(self, name: str | None = None) -> str:
        source: str = super().codegen_group(name)
        if not source:
            return source
        groups, places = _sort_arguments(self.args)
        return (
            f"{checks.guard(source)}\n"
            f'extern "C" __attribute__((visibility("default"))) void {calls.ENTRY_NAME}('
            "void* const* written, const int64_t* sizes, const double* reals, void*)\n{\n"
            f"    void* const* read = written + {len(groups['written'])};\n"
            f"    kernel({', '.join(places)});\n}}\n"
        )

    def call_kernel(self, code: Any, kernel_name: str) -> None:
        lists = (f"[{', '.join(names)}]" for names in _sort_arguments(self.args)[0].values())
        code.writeline(f"{_CALLS}.launch({kernel_name}, {', '.join(lists)})")


class Scheduling(cpp.CppScheduling):
    def reset_kernel_group(self) -> None:
        self.kernel_group = _KernelGroup()


class Wrapper(wrapper.PythonWrapperCodegen):
    @staticmethod
    def create(is_subgraph: bool, *args: Any, **kwargs: Any) -> Any:
        if is_subgraph:
            return wrapper.PythonWrapperCodegen.create(is_subgraph, *args, **kwargs)
        return Wrapper()

    def write_header(self) -> None:
        super().write_header()
        self.imports.writeline(f"import {calls.__name__} as {_CALLS}")
        self.header.writeline(f"empty_strided_cuda = {_CALLS}.allocate")


def write_restride(node: Any, code: Any) -> None:
    name, strides = node.get_name(), code.codegen_shape_tuple(node.get_stride())
    code.writeline(f"{name} = {_CALLS}.restride({name}, {strides})")
