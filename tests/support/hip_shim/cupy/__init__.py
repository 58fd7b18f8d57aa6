"""As much of CuPy as the HIP back end calls, with g++ for a compiler and the host for a device."""

import ctypes
import hashlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from numpy import count_nonzero  # noqa: F401

from cupy import cuda  # noqa: F401

# Compiled programs are cached by this.
__version__ = hashlib.sha256(Path(__file__).with_name("device.h").read_bytes()).hexdigest()


class ndarray(np.ndarray):
    def __new__(cls, shape, dtype, memptr, strides):
        memory = (ctypes.c_char * memptr.mem.size).from_address(memptr.mem.ptr)
        return super().__new__(cls, shape, dtype, memory, memptr.offset, strides)

    @property
    def data(self):
        return SimpleNamespace(ptr=self.ctypes.data)
