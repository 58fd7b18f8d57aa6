"""From a Vulkan program's file to validated SPIR-V, by the system's glslang and spirv-val."""

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from opgauge.base.errors import InterfaceMismatch, Unsupported
from opgauge.kernel.plan import Program
from opgauge.runners.backends.base import CompileError
from opgauge.runners.executor import cache, memory_file

_COMMENT_OR_VERSION = re.compile(r"/\*.*?\*/|//[^\n]*|(#[ \t]*version\b[^\n/]*)", re.DOTALL)


def compile_glsl(folder: Path, program: Program, cache_dir: Path) -> bytes:
    compiler = _tool("glslangValidator", "glslang-tools")
    # One module serves every specialization.
    key = (folder.name, replace(program, spec=(), robust=False), compiler.stat().st_mtime)
    return cache.remembered(cache_dir, key, lambda: _compile(compiler, folder, program))


@functools.cache
def validate(path: Path, api_version: tuple[int, int]) -> None:
    environment = "vulkan{}.{}".format(*min(api_version, (1, 3)))
    validator = _tool("spirv-val", "spirv-tools")
    if log := _failure([validator, "--target-env", environment, "--scalar-block-layout", path]):
        raise CompileError(f"spirv-val refuses the module: {log}")


def _compile(compiler: Path, folder: Path, program: Program) -> bytes:
    defines = [f"-D{name}={value}" for name, value in program.defines]
    if program.entry != "main":
        defines.append(f"-D{program.entry}=main")
    options = ["-V", "-S", "comp", "--target-env", program.target or "vulkan1.1", "--quiet"]
    # Read from stdin, the text finds its headers from the working folder.
    beside = (folder / program.source).parent
    # In memory, because on a full disk glslang writes half a module and reports success.
    with os.fdopen(memory_file.create("spirv"), "rb") as binary:
        options += [*defines, "-I.", *program.flags, "-o", f"/proc/self/fd/{binary.fileno()}"]
        command, text = [compiler, "--stdin", *options], _whole_text(folder, program)
        if log := _failure(command, cwd=beside, input=text, pass_fds=[binary.fileno()]):
            if "Missing entry point" in log and "compilation errors" not in log:
                raise InterfaceMismatch(f"{program.source} has no function {program.entry!r}")
            raise CompileError(re.sub(r"(?<=: )\./", f"{beside}/", log.removeprefix("stdin\n")))
        return binary.read()


def _whole_text(folder: Path, program: Program) -> str:
    """The source, with `#include` allowed as glslc allows it and the preamble after `#version`.
    Errors keep the user's own file names and lines."""
    path = folder / program.source
    text = path.read_text(encoding="utf-8")
    version = next((m for m in _COMMENT_OR_VERSION.finditer(text) if m[1]), None)
    head, body = (text[: version.end()], text[version.end() :]) if version else ("", text)
    lines = [head or "#version 450", "#extension GL_GOOGLE_include_directive : enable"]
    if program.preamble:
        lines.append(f'#include "{os.path.relpath(folder / program.preamble, path.parent)}"')
    first_line = head.count("\n") + 1
    return "\n".join([*lines, f'#line {first_line} "{path}"', body, ""])


def _failure(command: Sequence[object], **more: Any) -> str | None:
    words = list(map(str, command))
    done = subprocess.run(
        words, capture_output=True, encoding="utf-8", errors="replace", check=False, **more
    )
    if done.returncode == 0:
        return None
    return (done.stdout + done.stderr).strip() or f"exit status {done.returncode}"


def _tool(name: str, package: str) -> Path:
    if (path := shutil.which(name)) is None:
        raise Unsupported(f"{name} is not installed on this worker; it comes with {package}")
    return Path(path)
