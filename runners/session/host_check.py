"""Tells a host that cannot compile or run anything from a kernel that does not."""

import os
import secrets
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from platformdirs import user_cache_path

from opgauge.base.errors import HostFault
from opgauge.base.limits import MIB
from opgauge.runners.executor.handle import Executor
from opgauge.runners.launch.loaded_copy import LoadedCopy
from opgauge.wire.device import Device

_FULL_BELOW_BYTES = MIB
_COPIED_BYTES = 4096
_DRIVER_CACHE_VARIABLES = (
    *("POCL_CACHE_DIR", "MESA_SHADER_CACHE_DIR", "CUDA_CACHE_PATH"),
    *("__GL_SHADER_DISK_CACHE_PATH", "CUPY_CACHE_DIR"),
)


def require_disk_space(cache_dir: Path) -> None:
    """Compilers report a full disk in many ways, and some do not at all."""
    if fault := _full_disk([cache_dir, Path(os.environ.get("TMPDIR") or tempfile.gettempdir())]):
        raise HostFault(fault)


def require_working_device(executor: Executor, device: Device) -> None:
    """A fresh executor must build and run the built-in copy, in a form that no cache holds."""
    executor.close()
    copy = LoadedCopy(executor, device, "host check", _COPIED_BYTES)
    plan = copy.default_plan()
    (step,) = plan.steps
    defines = (*step.program.defines, ("OPGAUGE_BUILD", str(secrets.randbits(31))))
    step = replace(step, program=replace(step.program, defines=defines))
    if (evidence := copy.check(replace(plan, steps=(step,)))).is_wrong:
        executor.close()
        named = [Path(path) for name in _DRIVER_CACHE_VARIABLES if (path := os.environ.get(name))]
        cause = _full_disk([*named, user_cache_path()]) or evidence.reason
        raise HostFault(f"even the built-in copy does not run on this host: {cause}")


def _full_disk(folders: list[Path]) -> str | None:
    for folder in folders:
        if folder.is_dir() and shutil.disk_usage(folder).free < _FULL_BELOW_BYTES:
            return f"the disk of {folder} is full"
    return None
