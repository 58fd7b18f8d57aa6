"""The host's files that drivers, compilers and Python need, which a sandboxed executor may use."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import opgauge

_SYSTEM = """
    usr bin sbin lib* nix/store opt/rocm* opt/amdgpu* opt/intel opt/nvidia opt/cuda*
    usr/local/cuda* usr/local/nvidia
    etc/ld.so.* etc/OpenCL etc/vulkan etc/glvnd etc/egl etc/nvidia etc/drirc etc/localtime
    sys/devices sys/bus sys/class sys/dev sys/module sys/kernel/mm sys/fs/cgroup/cgroup.controllers
    proc/self proc/cpuinfo proc/meminfo proc/stat proc/devices proc/modules proc/filesystems
    proc/version proc/uptime proc/loadavg proc/driver proc/bus/pci proc/sys/vm proc/sys/kernel
"""
# CUDA also names its threads, by writing to their files.
_DEVICES = """
    dev/null dev/zero dev/full dev/random dev/urandom dev/dri/renderD* dev/nvidia* dev/nvgpu
    dev/nvhost* dev/nvmap dev/kfd dev/mali* dev/kgsl* dev/dma_heap dev/dxg proc/self/task
"""
_INSTALLED = "bin lib* include share etc/OpenCL pyvenv.cfg nvvm targets *-linux-gnu"
_PATH_VARIABLES = """
    LD_LIBRARY_PATH CUDA_PATH CUDA_HOME ROCM_PATH ROCM_HOME HIP_PATH OCL_ICD_VENDORS
    OCL_ICD_FILENAMES OPENCL_VENDOR_PATH VK_DRIVER_FILES VK_ICD_FILENAMES VK_ADD_DRIVER_FILES
    VK_LAYER_PATH VK_ADD_LAYER_PATH
"""
_TOOLS = ("glslangValidator", "spirv-val", "oclgrind", "nvcc", "hipcc", "compute-sanitizer")
_DRIVER_LISTS = ("/etc/OpenCL/vendors", "/etc/vulkan/icd.d", "~/.local/share/vulkan/icd.d")


def readable() -> set[Path]:
    named = [
        Path(path)
        for name in _PATH_VARIABLES.split()
        for path in os.environ.get(name, "").split(os.pathsep)
        if path.startswith("/")
    ]
    lists = [*named, *(Path(path).expanduser() for path in _DRIVER_LISTS)]
    programs = [Path(path).resolve() for path in map(shutil.which, _TOOLS) if path]
    programs += _listed_drivers(lists)
    prefixes = {Path(sys.prefix), Path(sys.base_prefix), *(p.parent.parent for p in programs)}
    return {
        *_matching(Path("/"), _SYSTEM),
        *(path for prefix in prefixes for path in _matching(prefix, _INSTALLED)),
        *lists,
        *_library_folders(),
        *programs,
        *_python_modules(),
        *_processor_limits(),
    }


def listable() -> set[Path]:
    """Folders whose names may be read, whether or not their files may."""
    return {Path("/dev"), *map(Path, sys.path)}


def devices() -> set[Path]:
    return set(_matching(Path("/"), _DEVICES))


def _matching(folder: Path, patterns: str) -> Iterator[Path]:
    for pattern in patterns.split():
        yield from folder.glob(pattern) if "*" in pattern else [folder / pattern]


def _library_folders() -> Iterator[Path]:
    for file in Path("/etc/ld.so.conf.d").glob("*.conf"):
        with suppress(OSError, ValueError):
            yield from map(Path, re.findall(r"^/\S+", file.read_text(), re.MULTILINE))


def _listed_drivers(lists: Iterable[Path]) -> Iterator[Path]:
    """The libraries that loaders' files name by a path. Others are on the library path."""
    for place in lists:
        for file in (place, *place.glob("*.icd"), *place.glob("*.json")):
            if file.suffix in (".icd", ".json"):
                with suppress(OSError, ValueError):
                    for library in re.findall(r'[^"\s]*/[^"\s]*\.so[.\d]*', file.read_text()):
                        yield (file.parent / library).resolve()


def _python_modules() -> Iterator[Path]:
    # In a checkout, some of the package's folders are links.
    package = Path(opgauge.__file__).parent
    yield from (package, *package.iterdir())
    for entry in map(Path, sys.path):
        if entry.match("lib*/python*/*-packages"):
            # Wheels put their libraries beside Python's own folder.
            yield entry.parents[1]
        elif entry.is_dir() and not entry.is_relative_to(sys.base_prefix):
            # A checkout may hold secrets in hidden files, such as `.env`.
            yield from (path for path in entry.iterdir() if not path.name.startswith("."))
        else:
            yield entry


def _processor_limits() -> Iterator[Path]:
    """CPU drivers size their pools of threads by the control group."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        folder = Path("/sys/fs/cgroup", controllers, group.lstrip("/"))
        yield from _matching(folder, "cpu.* cpuset.* memory.max")
