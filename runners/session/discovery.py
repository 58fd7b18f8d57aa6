"""Asks each back end for its devices, and says what to install where it has none."""

import shutil

from opgauge.base.models import Backend
from opgauge.runners.backends.base import Unavailable
from opgauge.runners.executor.handle import Executor
from opgauge.runners.executor.process import Crash, Timeout
from opgauge.wire.device import BackendStatus

REMEDIES: dict[Backend, str] = {
    "opencl": "install your GPU's OpenCL driver, or for the CPU: apt-get install pocl-opencl-icd",
    "vulkan": "apt-get install libvulkan1 glslang-tools spirv-tools, and your GPU's Vulkan driver "
    "(mesa-vulkan-drivers has AMD's, Intel's and one for the CPU)",
    "hip": "on a machine with a GPU, install opgauge with the extra `cuda` or `rocm`; `rocm` also "
    "needs ROCm 7 itself, with its libraries on the loader's path (LD_LIBRARY_PATH=/opt/rocm/lib)",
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
    return BackendStatus(backend=backend, devices=devices)
