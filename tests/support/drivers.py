"""Further drivers for the CPU, each of which a worker sees only when it is asked for."""

import os
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from opgauge.runners.backends import intel_cpu
from opgauge.runners.executor.handle import Executor
from opgauge.runners.executor.process import Wrapping
from opgauge.runners.worker import Worker

CONDA = Path(sys.prefix, "drivers")
"""Where `make test` puts conda-forge's packages."""
VENDORS = Path(os.environ.get("OPENCL_VENDOR_PATH") or "/etc/OpenCL/vendors")
NAMES = ("swiftshader", "lavapipe-26", "rusticl", "intel")


def require_file(folder, pattern, source):
    found = next(Path(folder).glob(pattern), None)
    return str(found or pytest.skip(f"{pattern} is missing; it comes with {source}"))


def usual_vendors(folder):
    """The system's OpenCL drivers. Mesa's load slowly, so they are left out unless asked for."""
    folder.mkdir()
    for icd in VENDORS.glob("*.icd"):
        if icd.stem not in ("mesa", "rusticl") or "RUSTICL_ENABLE" in os.environ:
            (folder / icd.name).write_bytes(icd.read_bytes())
    return folder


def _setting_of(name):
    """The back end, the start of the driver's name, and what makes its loader offer it."""
    if name == "swiftshader":
        listing = require_file("/usr/lib/chromium", "vk_swiftshader_icd.json", "Debian's chromium")
        return "vulkan", "SwiftShader", {"VK_ICD_FILENAMES": listing}
    if name == "lavapipe-26":
        listing = require_file(CONDA, "share/vulkan/icd.d/lvp_*.json", "scripts/conda-packages")
        # It needs a later C++ library than the system's, which NumPy would load first.
        newer = {"LD_PRELOAD": str(CONDA / "lib/libstdc++.so.6")}
        return "vulkan", "llvmpipe", {"VK_ICD_FILENAMES": listing} | newer
    if name == "rusticl":
        listing = require_file(VENDORS, "rusticl.icd", "Debian's mesa-opencl-icd")
        return "opencl", "rusticl", {"OCL_ICD_VENDORS": listing, "RUSTICL_ENABLE": "swrast"}
    if not intel_cpu.library():
        pytest.skip("the extra `intel` is not installed")
    return "opencl", "Intel(R) OpenCL ", {"OCL_ICD_VENDORS": ""}


@contextmanager
def driver_worker(name):
    """A worker, and its device of that driver."""
    backend, driver, environment = _setting_of(name)

    class DriverWorker(Worker):
        def _executor(self, backend):
            return Executor(backend, self._settings, Wrapping(environment=environment))

    with closing(DriverWorker(backends=[backend])) as worker:
        (status,) = worker.backends()
        devices = [each for each in status.devices if each.driver.startswith(driver)]
        assert devices, status.problem
        yield worker, devices[0]
