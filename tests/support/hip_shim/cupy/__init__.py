"""As much of CuPy as the HIP back end calls, with g++ for a compiler and the host for a device."""

import hashlib
from pathlib import Path

from cupy import cuda  # noqa: F401

# Compiled programs are cached by this.
__version__ = hashlib.sha256(Path(__file__).with_name("device.h").read_bytes()).hexdigest()
