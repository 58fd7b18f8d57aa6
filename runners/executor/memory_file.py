"""A file that lives in memory. Conda's builds of Python lack `os.memfd_create` and its flags."""

import ctypes
import fcntl
import os

_CLOSE_ON_EXEC, _ALLOW_SEALING = 1, 2
_ADD_SEALS = 1033
_SEAL_SEALS, _SEAL_SHRINKING, _SEAL_GROWING = 1, 2, 4


def create(name: str, sealed_size: int | None = None) -> int:
    """Its descriptor. No holder of it can change a `sealed_size`."""
    libc = ctypes.CDLL(None, use_errno=True)
    descriptor: int = libc.memfd_create(name.encode(), _CLOSE_ON_EXEC | _ALLOW_SEALING)
    if descriptor < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    if sealed_size is not None:
        os.ftruncate(descriptor, sealed_size)
        fcntl.fcntl(descriptor, _ADD_SEALS, _SEAL_SEALS | _SEAL_SHRINKING | _SEAL_GROWING)
    return descriptor
