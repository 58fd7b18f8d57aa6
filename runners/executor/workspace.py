"""Tensors in an executor's device memory, as the worker sees them."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from itertools import accumulate

import numpy as np

from opgauge.check.memory import Bytes, Memory, Spot
from opgauge.kernel.plan import Plan
from opgauge.runners.executor.handle import Executor
from opgauge.runners.executor.protocol import WINDOW_BYTES, Series, Stretch

GUARD_BYTES = 64 << 10
_READ_WHOLE_BYTES = 16 << 20

Load = Callable[[Memory], None]


class Workspace:
    """A new one of the same name replaces the last. `poison` names the tensors that a run writes,
    each with the word that it holds before. One that is in `in_place` holds a copy of that input
    instead, and a kernel gets its buffer under both names."""

    def __init__(
        self,
        executor: Executor,
        name: str,
        sizes: Mapping[str, int],
        poison: Mapping[str, int],
        load: Load,
        guard: int = GUARD_BYTES,
        in_place: Mapping[str, str] | None = None,
        nbytes: int | None = None,
    ) -> None:
        self.executor = executor
        self.name = name
        self.sizes = sizes
        self.poison = poison
        self.guard = guard
        self.in_place = dict(in_place or {})
        self.nbytes = nbytes or sum(sizes.values())
        """What one run reads and writes."""
        self._load = load
        self._is_stale = False
        self._copies_read = dict.fromkeys(sizes, 0)
        self._buffers = [Stretch(name, 0, -guard, size + 2 * guard) for name, size in sizes.items()]
        self._is_read_whole = sum(each.nbytes for each in self._buffers) <= _READ_WHOLE_BYTES
        """A check reads three stretches of each tensor, and a request costs more than they do."""
        starts = accumulate((each.nbytes for each in self._buffers), initial=0)
        self._starts = dict(zip(sizes, starts, strict=False))
        self._read_at = -1

    def ensure(self) -> None:
        """Allocate and load, unless the present child holds it already."""
        if self._is_stale or self.executor.workspaces.get(self.name) is not self:
            self.executor.workspaces[self.name], self._is_stale = self, True
            contents = self.sizes, self.poison, self.guard, self.in_place
            self.executor.call("create", self.name, *contents)
            self._load(self)
            self._is_stale = False

    def discard(self, load: Load | None = None) -> None:
        """The next `ensure` loads it anew, in another way if one is given."""
        self._load = load or self._load
        self._is_stale = True

    def as_left_by(self, series: Series, run: int) -> Memory:
        """Reads the copies of the tensors that one run of the last series had."""
        view = copy(self)
        view._is_read_whole = False
        view._copies_read = {name: series.copy(run, name in self.poison) for name in self.sizes}
        view._copies_read |= dict.fromkeys(self.in_place.values(), 0)
        return view

    def read_spots(self, series: Series, spots: Sequence[tuple[int, Spot]]) -> list[Bytes]:
        """Each as the given run of the last series left it, in one request."""
        stretches = [
            Stretch(x.tensor, series.copy(run, is_written=True), x.offset, x.nbytes)
            for run, x in spots
        ]
        if not stretches:
            return []
        self.executor.call("read", self.name, stretches)
        *cuts, end = accumulate(each.nbytes for each in stretches)
        return np.split(self.executor.window[:end].copy(), cuts)

    def write(self, tensor: str, offset: int, data: Bytes) -> None:
        for start in range(0, data.size, WINDOW_BYTES):
            staged = self.executor.stage(data[start : start + WINDOW_BYTES])
            self._send("write", tensor, offset + start, staged)

    def read(self, tensor: str, offset: int, nbytes: int) -> Bytes:
        if self._is_read_whole:
            return self._whole(tensor)[self.guard + offset :][:nbytes]
        if nbytes > WINDOW_BYTES:
            starts = range(0, nbytes, WINDOW_BYTES)
            sizes = ((offset + start, min(nbytes - start, WINDOW_BYTES)) for start in starts)
            return np.concatenate([self.read(tensor, *each).copy() for each in sizes])
        stretch = Stretch(tensor, self._copies_read[tensor], offset, nbytes)
        self.executor.call("read", self.name, [stretch])
        return self.executor.window[:nbytes]

    def fill(self, tensor: str, word: int) -> None:
        self._send("fill", tensor, word)

    def copy(self, source: str, target: str) -> None:
        self._send("copy", source, target)

    def launch(self, plan: Plan, timeout_s: float) -> tuple[list[str], list[str]]:
        """Runs it once. Names the scratch buffers that it overran, and those that it left dirty."""
        wanted = self._buffers if self._is_read_whole else []
        overrun, dirty = self.executor.call("launch", self.name, plan, wanted, timeout_s=timeout_s)
        self._read_at = self.executor.calls
        return overrun, dirty

    def _send(self, method: str, *arguments: object) -> None:
        self.executor.post(method, self.name, *arguments)
        # Work on large tensors must not count against the time limit of a launch.
        if not self._is_read_whole:
            self.executor.flush()

    def _whole(self, tensor: str) -> Bytes:
        """The window, from the start of a buffer's first guard band."""
        if self._read_at != self.executor.calls:
            self.executor.call("read", self.name, self._buffers)
            self._read_at = self.executor.calls
        return self.executor.window[self._starts[tensor] :]
