"""Intel's OpenCL driver for CPUs, which the extra `intel` installs.

It has half arithmetic and subgroups, which the bundled PoCL lacks.
"""

import os
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from opgauge.wire.device import Device

_PLATFORM = "Intel(R) OpenCL"
_EXTRA = "the extra `intel` (pip install 'opgauge[intel]')"

# What a compiler's log says where each is missing, and the start of its extensions' names.
_ABILITIES: dict[str, tuple[str, str | tuple[str, ...]]] = {
    "half arithmetic": (r"cl_khr_fp16|'[^'\n]*\bhalf\d*\b[^'\n]*'|convert_half", "cl_khr_fp16"),
    "subgroups": (r"sub_?group", ("cl_khr_subgroup", "cl_intel_subgroups")),
}
_MISSING_RELAXED_FUNCTION = re.compile(r"Symbols not found: .*Dh\b")
_RELAXING_FUNCTIONS = re.compile("-cl-fast-relaxed-math|-cl-unsafe-math-optimizations")
BUILT_WITH_EXACT_FUNCTIONS = (
    "note: this driver lacks the relaxed forms of functions of halves, so it was given exact ones"
)


def offer_to_loader() -> None:
    """The wheel's own .icd file holds a placeholder for the path, so the loader starts on a folder
    with a right one beside the system's. A user's own OCL_ICD_VENDORS is left alone."""
    if os.environ.get("OCL_ICD_VENDORS") or not (path := library()):
        return
    import pyopencl as cl

    system = Path(os.environ.get("OPENCL_VENDOR_PATH") or "/etc/OpenCL/vendors")
    with tempfile.TemporaryDirectory() as folder:
        for icd in system.absolute().glob("*.icd"):
            Path(folder, icd.name).symlink_to(icd)
        Path(folder, "opgauge-intel.icd").write_text(path)
        os.environ["OCL_ICD_VENDORS"] = folder
        # The loader reads the folder at its first call, and never again.
        cl.get_platforms()


def library() -> str | None:
    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files("intel-opencl-rt") or ():
            if file.name == "libintelocl.so":
                return os.path.normpath(str(file.locate()))
    return None


def is_its_platform(name: str) -> bool:
    return name == _PLATFORM


def flags_that_link(log: str, flags: Sequence[str]) -> tuple[str, ...]:
    """Under fast math it calls functions of halves that its library lacks. Those flags only
    allow things, so a build may do without them. Empty for any other failure."""
    if not _MISSING_RELAXED_FUNCTION.search(log):
        return ()
    return tuple(_RELAXING_FUNCTIONS.sub("-cl-mad-enable", flag) for flag in flags)


def with_advice(log: str, device: Device) -> str:
    """A failed build's log, whose first error says so if it comes from what the device lacks."""
    errors = "\n".join(line for line in log.splitlines() if "error" in line.lower())
    needed = [name for name in _lacking([device]) if re.search(_ABILITIES[name][0], errors)]
    if not needed:
        return log
    first = errors.splitlines()[0]
    advice = f"this device lacks {' and '.join(needed)}; {_EXTRA} adds a CPU device that does not"
    return log.replace(first, f"{first} ({advice})", 1)


def advice(devices: Sequence[Device]) -> str | None:
    """For a host with these OpenCL devices."""
    if not (lacking := _lacking(devices)):
        return None
    return f"no device has {' or '.join(lacking)}; {_EXTRA} adds one for x86-64 CPUs"


def _lacking(devices: Sequence[Device]) -> list[str]:
    extensions = [name for device in devices for name in device.features]
    return [
        ability
        for ability, (_, prefix) in _ABILITIES.items()
        if not any(name.startswith(prefix) for name in extensions)
    ]
