"""Asks each back end for its devices, and says what to install where it has none."""

import shutil
from pathlib import Path

from opgauge.models import Backend
from opgauge.runners.backends.base import Unavailable
from opgauge.runners.executor.handle import Executor
from opgauge.runners.executor.process import Crash, Timeout
from opgauge.wire.device import BackendStatus, Device

REMEDIES: dict[Backend, str] = {
    "opencl": "install your GPU's OpenCL driver, or for the CPU: apt-get install pocl-opencl-icd",
    "vulkan": "apt-get install libvulkan1 glslang-tools spirv-tools, and your GPU's Vulkan driver "
    "(mesa-vulkan-drivers has AMD's, Intel's and one for the CPU)",
    "hip": "on a machine with a GPU, install opgauge with the extra `cuda` or `rocm`",
}


def discover(backend: Backend, executor: Executor) -> BackendStatus:
    try:
        devices = executor.devices()
    except (Unavailable, Crash, Timeout) as error:
        problem = " ".join(str(error).split())
        return BackendStatus(backend=backend, problem=problem, remedy=REMEDIES[backend])
    if backend == "vulkan" and not all(map(shutil.which, ("glslangValidator", "spirv-val"))):
        return BackendStatus(
            backend=backend,
            problem="there is a device, but glslangValidator or spirv-val is missing",
            remedy="apt-get install glslang-tools spirv-tools",
        )
    if any(map(_is_pocl_3_on_zen_4, devices)):
        return BackendStatus(
            backend=backend,
            devices=devices,
            problem="on this CPU, PoCL 3 miscompiles vload16 and every other function of 64-byte "
            "vectors, so a right kernel that calls one may fail; the built-ins call none",
            remedy="install a PoCL that was built with LLVM 16 or later",
        )
    return BackendStatus(backend=backend, devices=devices)


def _is_pocl_3_on_zen_4(device: Device) -> bool:
    """It compiles for AVX2 there, but links its AVX-512 library."""
    if not (device.driver.startswith("PoCL 3.") and device.vendor == "amd"):
        return False
    return "avx512f" in Path("/proc/cpuinfo").read_text()
