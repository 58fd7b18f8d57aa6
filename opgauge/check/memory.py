"""Device memory, as the checker needs to see it."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from opgauge.wire.verdict import Problem

Bytes = NDArray[np.uint8]


class Memory(Protocol):
    """One buffer for each tensor. Offsets are from the tensor's first byte, so the guard band in
    front has negative ones. A buffer spans `-guard` to `nbytes + guard`, rounded up to 4.
    One thread at a time may call it."""

    @property
    def guard(self) -> int:
        """Bytes on either side of each tensor; 0 under a sanitizer, which keeps its own watch."""

    def write(self, tensor: str, offset: int, data: Bytes) -> None: ...

    def read(self, tensor: str, offset: int, nbytes: int) -> Bytes:
        """The bytes last until the next call."""

    def fill(self, tensor: str, word: int) -> None:
        """Set the whole buffer, guard bands too, to one 32-bit value."""

    def copy(self, source: str, target: str) -> None:
        """Set the whole of one buffer, guard bands too, to another of its size."""


class Spot(NamedTuple):
    """A short stretch of an output, by which a timed run is checked."""

    tensor: str
    offset: int
    nbytes: int
    check: Callable[[Bytes, Memory], list[Problem]]
    """Given the bytes that a run left there, and all else that it left."""
