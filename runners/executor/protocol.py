"""What passes between a worker and its executor.

A request is a pickled call. A reply is JSON, since a kernel may have taken the child over. Tensor
data goes through a window of shared memory.
"""

import mmap
from typing import NamedTuple

import numpy as np

from opgauge.base.errors import InterfaceMismatch, Unsupported
from opgauge.base.limits import MIB
from opgauge.kernel.plan import Plan
from opgauge.runners.backends.base import Bytes, CompileError, Unavailable

WINDOW_BYTES = 16 * MIB
REPLY_BYTES = 4 * MIB

REFUSALS: dict[str, type[Exception]] = {
    kind.__name__: kind for kind in (CompileError, InterfaceMismatch, Unavailable, Unsupported)
}
"""The errors after which the child is still sound."""


class Series(NamedTuple):
    """`runs` runs of a plan, back to back, that take turns over `copies` sets of its tensors."""

    workspace: str
    plan: Plan
    runs: int = 1
    copies: int = 1


def map_window(descriptor: int) -> Bytes:
    return np.frombuffer(mmap.mmap(descriptor, WINDOW_BYTES), np.uint8)
