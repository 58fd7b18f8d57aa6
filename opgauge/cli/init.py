"""`opgauge init`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument

from opgauge.base.errors import BadInput
from opgauge.cli.options import option


def init(
    kernel: Annotated[
        Path, Argument(metavar="KERNEL", help="A file of OpenCL C, GLSL, SPIR-V or HIP.")
    ],
    op: Annotated[
        str, option("Kernel", "What it computes, such as layernorm, or an op file.", metavar="NAME")
    ],
    entry: Annotated[
        str | None, option("Kernel", "Which kernel, if the file has several.", metavar="NAME")
    ] = None,
    output: Annotated[
        Path | None,
        option("Output", "Default: beside the kernel.", "--output", "-o", metavar="FILE"),
    ] = None,
    force: Annotated[bool, option("Output", "Replace an existing file.", "--force")] = False,
) -> None:
    """Draft a manifest from a kernel's signature, and say in it what is left to fill in."""
    from opgauge.cli.new_files import write_new_files
    from opgauge.cli.terminal import say
    from opgauge.files.drafts import draft_manifest

    output = output or kernel.with_suffix(".toml")
    if output.suffix.lower() != ".toml":
        raise BadInput("the draft is TOML, so its name must end in .toml", "--output")
    text = draft_manifest(kernel, op, entry, output.parent)
    # A shell that redirects the output to this very file has already made it.
    is_empty = output.is_file() and not output.stat().st_size
    write_new_files({output: text.encode()}, replace=force or is_empty)
    print(text, end="")
    command = f"opgauge run --kernel {shlex.quote(str(output))} --suite conformance"
    say(f"Wrote {output}. Try it with: {command}", stderr=True)
