"""What PoCL needs before it compiles correctly."""

import ctypes
import os
from pathlib import Path
from typing import Any

PLATFORM = "Portable Computing Language"

# Its default method miscompiles loops that follow a barrier.
os.environ.setdefault("POCL_WORK_GROUP_METHOD", "loops")

# The one build on PyPI, named by its content, and where its devices hold LLVM's name of the CPU.
_WHEEL_LIBRARY = b"/libpocl-21062cec.so"
_WHEEL_CPU_NAME_OFFSET = 640

# By LLVM 14's guess, the first CPU flag that is present and the CPU that has it. PoCL picks its
# library of functions by the flags, and code for a lesser CPU passes vectors to it wrongly.
_AVX_512, _AVX_2 = ("avx512f", b"skylake-avx512"), ("avx2", b"haswell")
_CORRECTIONS = {b"generic": (_AVX_512, _AVX_2), b"znver3": (_AVX_512,)}


def correct_target_cpu(device: Any) -> None:
    """The wheel takes a Zen 4 for a Zen 3, and compiles nothing on a Zen 5.

    It has no setting for the CPU, so this changes the device's own field. Any other driver is
    left alone.
    """
    if not _library_of(device).endswith(_WHEEL_LIBRARY):
        return
    cpu_name = ctypes.c_char_p.from_address(device.int_ptr + _WHEEL_CPU_NAME_OFFSET)
    flags = Path("/proc/cpuinfo").read_text().split()
    for flag, name in _CORRECTIONS.get(cpu_name.value or b"", ()):
        if flag in flags:
            # The constant lives as long as the process, and PoCL never frees the field.
            cpu_name.value = name
            return


def _library_of(device: Any) -> bytes:
    """Every OpenCL object starts with the address of its driver's table of functions."""
    table = ctypes.c_void_p.from_address(device.int_ptr)
    # dladdr fills four pointers, of which the first is the file's name.
    found = (ctypes.c_char_p * 4)()
    ctypes.CDLL(None).dladdr(table, found)
    return bytes(found[0] or b"")
