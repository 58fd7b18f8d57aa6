"""The text and the options that hipRTC or NVRTC gets for one program."""

import re
import subprocess
from pathlib import Path

from opgauge.kernel.plan import Program
from opgauge.runners.backends import base

HEADERS = Path(__file__).with_name("hip_headers")


def text(folder: Path, program: Program) -> str:
    return (
        f'#include "{HEADERS}/before.h"\n{base.c_source(folder, program)}'
        f'#define OPGAUGE_ENTRY {program.entry}\n#include "{HEADERS}/after.h"\n'
    )


def options(folder: Path, program: Program, toolkit_folders: list[str]) -> tuple[str, ...]:
    folders = [(folder / program.source).parent, HEADERS, *toolkit_folders]
    return (*(f"-I{each}" for each in folders), *program.flags)


def rocm_folders(root: str) -> list[str]:
    """Where ROCm's hipcc looks for headers. hipRTC does not know them all."""
    hipcc = Path(root, "bin/hipcc")
    if not hipcc.exists():
        return [f"{root}/include"]
    command = [str(hipcc), "-x", "hip", "-E", "-v", "/dev/null"]
    printed = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    listed = printed.partition("#include <...>")[2].partition("End of search list")[0]
    return [*dict.fromkeys(re.findall(r"^ (/.*)", listed, re.MULTILINE)), f"{root}/include"]
