"""From a kernel's IR to a file of C."""

from typing import NamedTuple

# The modules of ops add their handlers to the emitter's.
from ferrule.triton import block_ops, elements, ir, memory_ops, product_ops, ptx  # noqa: F401
from ferrule.triton.emitter import Emitter
from ferrule.triton.writer import quoted

SYMBOL = "ferrule_kernel"
# GCC has no pragma for this, so it is read back to choose a flag.
FUSES = "/* Products may be fused with sums. */\n"

_FILE = """\
#include "kernel.h"
#include "libdevice.h"

{definitions}

static void run(tt_program *program) {{
  char *const work = __builtin_assume_aligned(program->workspace, 64);
{body}
}}

TT_API tt_kernel {symbol} = {{
    {name}, run, {workspace_bytes}, {pointer_count}, (const char *const[]){{{pointer_names}}}}};
"""


class Translation(NamedTuple):
    name: str
    source: str
    # For each: "integer", "real", or "*" and then "r" if it is read and "w" if it is written.
    parameters: list[str]


def translate(text: str, capability: int, may_fuse: bool) -> Translation:
    """`text` is TTIR in generic form, without block pointers or tensor descriptors."""
    module = ir.read(text)
    emitter = Emitter(module, capability)
    kinds: list[str] = []
    arguments = []
    for parameter in emitter.parameters:
        element = parameter.type.element
        is_pointer, is_real = elements.is_pointer(element), elements.is_float(element)
        kind = "pointer" if is_pointer else "real" if is_real else "integer"
        given = f"program->{kind}s[{kinds.count(kind)}]"
        # Triton's launcher cuts a bfloat16 short, and rounds the rest.
        given = elements.narrowed(element, given, is_real, toward_zero=element == "bf16")
        arguments.append(emitter.out.scalar(element, given))
        kinds.append(kind)
    emitter.run_region(module.kernel.regions[0], arguments)
    for position, pointer in enumerate(emitter.pointers):
        uses = "r" * (position in emitter.read) + "w" * (position in emitter.written)
        kinds[emitter.parameters.index(pointer)] = "*" + uses
    name = module.kernel.attributes["sym_name"]
    body, workspace_bytes = emitter.out.finish()
    source = _FILE.format(
        definitions="\n".join(emitter.definitions),
        body=body,
        symbol=SYMBOL,
        name=quoted(name),
        workspace_bytes=workspace_bytes,
        pointer_count=len(emitter.pointers),
        pointer_names=", ".join(quoted(p.name[1:]) for p in emitter.pointers) or "NULL",
    )
    return Translation(name, FUSES * may_fuse + source, kinds)
