"""Keeps an NVIDIA GPU's clocks up while Vulkan is timed.

The driver holds them up for as long as a CUDA or OpenCL context is open. Under Vulkan alone they
follow the load, and small kernels then take up to twice as long as in the first seconds.
"""

import ctypes
from contextlib import suppress
from functools import cache


@cache
def hold(processor: str) -> None:
    """Opens a CUDA context, which runs nothing and ends with this process."""
    # A container may have been given only the graphics part of the driver.
    with suppress(OSError):
        cuda, device, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_void_p()
        address = f"{processor.removeprefix('pci-')}.0".encode()
        if not (cuda.cuInit(0) or cuda.cuDeviceGetByPCIBusId(ctypes.byref(device), address)):
            cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
