"""What passes between a worker and its executor.

A request is a pickled list of calls, and its reply is the last one's value or the first error.
A reply is JSON, since a kernel may have taken the child over. Tensor data goes through a window of
shared memory.
"""

import errno
import mmap
from typing import NamedTuple

import numpy as np

from opgauge.base.errors import HostFault, InterfaceMismatch, Unsupported
from opgauge.base.limits import MIB
from opgauge.kernel.plan import GroupTooLarge, PastGridLimit, Plan
from opgauge.runners.backends.base import (
    Bytes,
    CompileError,
    FunctionError,
    FunctionNotBuilt,
    NotCapturable,
    Unavailable,
)

WINDOW_BYTES = 64 * MIB
REPLY_BYTES = 4 * MIB

Call = tuple[str, tuple[object, ...]]
"""The name of a method of `Requests`, and its arguments."""

REFUSALS: dict[str, type[Exception]] = {
    kind.__name__: kind
    for kind in (
        CompileError,
        FunctionError,
        FunctionNotBuilt,
        GroupTooLarge,
        InterfaceMismatch,
        NotCapturable,
        PastGridLimit,
        Unavailable,
        Unsupported,
    )
}
"""The errors that the worker gets as they are. After all but NotCapturable the child is sound."""
_HOST_ERRORS = {
    *(errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM),
    *(errno.EIO, errno.EMFILE, errno.ENFILE, errno.EAGAIN),
}


class Stretch(NamedTuple):
    """Bytes of one copy of a tensor. The guard band in front has negative offsets."""

    tensor: str
    copy: int
    offset: int
    nbytes: int


class Series(NamedTuple):
    """`runs` runs of a plan, back to back, that take turns over copies of its buffers."""

    workspace: str
    plan: Plan
    runs: int = 1
    inputs: int = 1
    """How many copies of each input."""
    outputs: range = range(1)
    """Which copies of each output and scratch buffer."""

    def copy(self, run: int, is_written: bool) -> int:
        return self.outputs[run % len(self.outputs)] if is_written else run % self.inputs


def as_host_fault(error: Exception) -> HostFault | None:
    """The errors of the system that no kernel causes."""
    is_hosts = isinstance(error, OSError) and error.errno in _HOST_ERRORS
    return HostFault(f"the executor's host refused it: {error}") if is_hosts else None


def map_window(descriptor: int) -> Bytes:
    return np.frombuffer(mmap.mmap(descriptor, WINDOW_BYTES), np.uint8)
