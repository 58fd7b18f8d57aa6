"""The OpenCL calls that pyopencl cannot make, through the loader that it links."""

import ctypes
from typing import Any

import pyopencl as cl

_LOADER = ctypes.CDLL(cl._cl.__file__)
_PCI_BUS_INFO_KHR = 0x410F
_IMAGE_ALIGNMENTS = (0x104A, 0x104B)


def pci_place(device: Any) -> tuple[int, int, int] | None:
    """Domain, bus and slot, where the driver has `cl_khr_pci_bus_info`."""
    info = (ctypes.c_uint32 * 4)()
    size = ctypes.c_size_t(ctypes.sizeof(info))
    status = _LOADER.clGetDeviceInfo(_handle(device), _PCI_BUS_INFO_KHR, size, info, None)
    return None if status else (info[0], info[1], info[2])


def image_alignments(device: Any) -> tuple[int, int]:
    """In texels, of the rows and of the start of a 2D image over a buffer; 0 where it has none."""
    pitch, start = values = (ctypes.c_uint32(), ctypes.c_uint32())
    for name, value in zip(_IMAGE_ALIGNMENTS, values, strict=True):
        size = ctypes.c_size_t(ctypes.sizeof(value))
        _LOADER.clGetDeviceInfo(_handle(device), name, size, ctypes.byref(value), None)
    return pitch.value, start.value


def launch(
    queue: Any, kernel: Any, threads: tuple[int, ...], local: tuple[int, ...] | None
) -> bool:
    """With no event, whose timestamps would lengthen the batch around it. False if refused."""
    sizes = ctypes.c_size_t * len(threads)
    geometry = (len(threads), None, sizes(*threads), local and sizes(*local))
    handles = (_handle(queue), _handle(kernel))
    return not _LOADER.clEnqueueNDRangeKernel(*handles, *geometry, 0, None, None)


def _handle(wrapper: Any) -> ctypes.c_void_p:
    return ctypes.c_void_p(wrapper.int_ptr)
