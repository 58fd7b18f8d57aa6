"""From a Vulkan program's file to validated SPIR-V, by the system's glslang and spirv-val."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from opgauge.base.errors import InterfaceMismatch, Unsupported
from opgauge.kernel.plan import Program
from opgauge.runners.backends.base import CompileError
from opgauge.runners.executor import cache


def compile_glsl(folder: Path, program: Program, cache_dir: Path) -> bytes:
    compiler = _tool("glslangValidator", "glslang-tools")
    key = (folder.name, program, compiler.stat().st_mtime)
    return cache.remembered(cache_dir, key, lambda: _compile(compiler, folder, program))


def validate(path: Path, api_version: tuple[int, int]) -> None:
    environment = "vulkan{}.{}".format(*min(api_version, (1, 3)))
    validator = _tool("spirv-val", "spirv-tools")
    if log := _failure([validator, "--target-env", environment, "--scalar-block-layout", path]):
        raise CompileError(f"spirv-val refuses the module: {log}")


def _compile(compiler: Path, folder: Path, program: Program) -> bytes:
    source = folder / program.source
    defines = [f"-D{name}={value}" for name, value in program.defines]
    if program.entry != "main":
        defines.append(f"-D{program.entry}=main")
    with tempfile.TemporaryDirectory() as scratch:
        binary = Path(scratch, "shader.spv")
        if not re.search(r"^\s*#\s*version\b", source.read_text(), re.MULTILINE):
            wrapper = Path(scratch, "shader.comp")
            wrapper.write_text(
                "#version 450\n#extension GL_GOOGLE_include_directive : require\n"
                f'#include "{source.name}"\n'
            )
            source = wrapper
        options = ["-V", "-S", "comp", "--target-env", "vulkan1.1", "--quiet", *defines]
        beside = f"-I{(folder / program.source).parent}"
        if log := _failure([compiler, *options, beside, *program.flags, "-o", binary, source]):
            if "Missing entry point" in log and "compilation errors" not in log:
                raise InterfaceMismatch(f"{program.source} has no function {program.entry!r}")
            raise CompileError(log)
        return binary.read_bytes()


def _failure(command: list[str | Path]) -> str | None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode == 0:
        return None
    return (done.stdout + done.stderr).strip() or f"exit status {done.returncode}"


def _tool(name: str, package: str) -> Path:
    if (path := shutil.which(name)) is None:
        raise Unsupported(f"{name} is not installed on this worker; it comes with {package}")
    return Path(path)
