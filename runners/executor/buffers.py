"""A workspace as the child holds it: guarded buffers, and spare copies of them for timing.

Copy 0 of a buffer is the one that checked runs use. The others lie in one pool, with a guard band
between each two and at both ends, so that a kernel finds the same around any of them.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from opgauge.base.limits import MIB
from opgauge.kernel.plan import Scratch
from opgauge.runners.backends.base import Context, Region
from opgauge.runners.executor.protocol import Series

# What a framework's allocator gives, whatever less the device would accept.
_USUAL_ALIGNMENT = 256
_SCRATCH_POISON = 0x7FDB7FDB
# The scratch pools of other plans are kept while they are this small, as those take turns.
_SPARE_SCRATCH_BYTES = 128 * MIB

_Pool = str | tuple[Scratch, ...]
"""A tensor's name, or a plan's scratch buffers. Plans with other sizes must not share a pool:
NVIDIA's OpenCL crashes on releasing sub-buffers that straddle one another."""


def rounded_up(nbytes: int, step: int) -> int:
    return nbytes + -nbytes % step


def _is_scratch(pool: _Pool) -> bool:
    return isinstance(pool, tuple)


def _in_whole_words(scratch: Region) -> Region:
    return scratch.part(0, rounded_up(scratch.nbytes, 4))


class Buffers:
    def __init__(
        self,
        context: Context,
        sizes: Mapping[str, int],
        poison: Mapping[str, int],
        guard: int,
        in_place: Mapping[str, str],
    ) -> None:
        self._context = context
        self._sizes = sizes
        self._poison = poison
        self._guard = guard
        self._in_place = in_place
        self._stand_ins = {home: output for output, home in in_place.items()}
        """An input that a kernel overwrites is kept whole, and it gets the output's buffer."""
        self._originals: dict[str, Region] = {}
        self._pools: dict[_Pool, Region] = {}
        self._copied: set[_Pool] = set()
        """The inputs whose pools hold what their originals do."""
        self._scratch: dict[Scratch, Region] = {}
        self._constants: dict[bytes, Region] = {}

    def allocate(self) -> None:
        for name, nbytes in self._sizes.items():
            self._originals[name] = self._allocate_guarded(nbytes)

    def release(self) -> None:
        for held in (self._originals, self._pools, self._scratch, self._constants):
            for region in held.values():
                self._context.release(region)

    def to_write(self, name: str, offset: int = 0, nbytes: int | None = None) -> Region:
        """A stretch of the original, or all of it with its guard bands."""
        self._copied.discard(name)
        return (
            self._originals[name] if nbytes is None else self.tensor(name, 0).part(offset, nbytes)
        )

    def copy(self, source: str, target: str) -> None:
        self._context.copy(self._originals[source], self.to_write(target))

    def tensor(self, name: str, copy: int) -> Region:
        nbytes = self._sizes[name]
        if copy == 0:
            return self._inside(self._originals[name], 0, nbytes)
        return self._inside(self._pools[name], (copy - 1) * self._stride(nbytes), nbytes)

    def argument(self, name: str, series: Series, run: int) -> Region:
        """The tensor or scratch buffer that one run is given."""
        if (name := self._stand_ins.get(name, name)) in self._sizes:
            return self.tensor(name, series.copy(run, name in self._poison))
        pool, copy = series.plan.scratch, series.copy(run, is_written=True)
        scratch = next(each for each in pool if each.name == name)
        if copy == 0:
            return self._inside(self._original_scratch(scratch), 0, scratch.nbytes)
        return self._pooled_scratch(pool, scratch, copy)

    def constant(self, data: bytes) -> Region:
        if data not in self._constants:
            # A uniform block is read in whole vectors.
            padded = data.ljust(rounded_up(len(data), 16), b"\0")
            self._constants[data] = self._context.allocate(len(padded))
            self._context.write(self._constants[data], np.frombuffer(padded, np.uint8))
        return self._constants[data]

    def lacking(self, series: Series) -> dict[_Pool, int]:
        """The pools that are too small for a series, with the bytes that it needs."""
        return {
            name: nbytes
            for name, nbytes in self._pool_sizes(series).items()
            if name not in self._pools or self._pools[name].nbytes < nbytes
        }

    def grow(self, pools: Mapping[_Pool, int]) -> None:
        replaced = self._pools.keys() & pools
        if any(map(_is_scratch, pools)):
            spare = set(filter(_is_scratch, self._pools))
            if sum(self._pools[name].nbytes for name in spare) > _SPARE_SCRATCH_BYTES:
                replaced |= spare
        for name in replaced:
            self._context.release(self._pools.pop(name))
        for name, nbytes in pools.items():
            self._copied.discard(name)
            self._pools[name] = self._context.allocate(nbytes)
            # A back end may warm a run up before the next `reset`.
            if not isinstance(name, str):
                self._reset_scratch_pool(name, self._pools[name])

    def reset(self, series: Series) -> None:
        """Make every copy that the series uses what a checked run finds."""
        for name, nbytes in self._pool_sizes(series).items():
            used = self._pools[name].part(0, nbytes)
            if not isinstance(name, str):
                self._reset_scratch_pool(name, used)
            elif name in self._in_place:
                self._spread(self._in_place[name], used)
            elif name in self._poison:
                self._context.fill(used, self._poison[name])
            elif name not in self._copied:
                self._spread(name, self._pools[name])
                self._copied.add(name)
        if 0 in series.outputs:
            for name, word in self._poison.items():
                if name in self._in_place:
                    self.copy(self._in_place[name], name)
                else:
                    self._context.fill(self._originals[name], word)
            self.reset_scratch(series)

    def _spread(self, name: str, pool: Region) -> None:
        """Fill a pool with copies of an input."""
        stride = self._stride(self._sizes[name])
        self._context.copy(self._originals[name].part(0, stride), pool)
        self._context.repeat(pool, stride)

    def reset_scratch(self, series: Series) -> None:
        for scratch in series.plan.scratch:
            self._refill(self._original_scratch(scratch), scratch)

    def _refill(self, original: Region, scratch: Scratch) -> None:
        self._context.fill(original, _SCRATCH_POISON)
        if scratch.is_zeroed:
            self._context.fill(_in_whole_words(self._inside(original, 0, scratch.nbytes)), 0)

    def scratch_is_overrun(self, scratch: Scratch) -> bool:
        region = self._original_scratch(scratch)
        offsets = (0, region.nbytes - self._guard) if self._guard else ()
        bands = (self._words(region.part(offset, self._guard)) for offset in offsets)
        return any((band != _SCRATCH_POISON).any() for band in bands)

    def scratch_is_left_dirty(self, scratch: Scratch) -> bool:
        inside = self._inside(self._original_scratch(scratch), 0, scratch.nbytes)
        return scratch.is_zeroed and bool(self._words(_in_whole_words(inside)).any())

    def _words(self, region: Region) -> NDArray[np.uint32]:
        self._context.read(region, found := np.empty(region.nbytes, np.uint8))
        return found.view(np.uint32)

    def _reset_scratch_pool(self, pool: tuple[Scratch, ...], used: Region) -> None:
        self._context.fill(used, _SCRATCH_POISON)
        if zeroed := [each for each in pool if each.is_zeroed]:
            for each in zeroed:
                self._context.fill(_in_whole_words(self._pooled_scratch(pool, each, 1)), 0)
            self._context.repeat(used, self._scratch_stride(pool))

    def _pooled_scratch(self, pool: tuple[Scratch, ...], scratch: Scratch, copy: int) -> Region:
        before = self._scratch_stride(pool[: pool.index(scratch)])
        start = (copy - 1) * self._scratch_stride(pool) + before
        return self._inside(self._pools[pool], start, scratch.nbytes)

    def _scratch_stride(self, buffers: tuple[Scratch, ...]) -> int:
        return sum(self._stride(each.nbytes) for each in buffers)

    def _pool_sizes(self, series: Series) -> dict[_Pool, int]:
        inputs, outputs = series.inputs - 1, series.outputs[-1]
        sizes: dict[_Pool, int] = {
            name: self._stride(nbytes) * (outputs if name in self._poison else inputs)
            for name, nbytes in self._sizes.items()
            if name not in self._stand_ins
        }
        sizes[series.plan.scratch] = outputs * self._scratch_stride(series.plan.scratch)
        return {name: nbytes + self._guard for name, nbytes in sizes.items() if nbytes}

    def _original_scratch(self, scratch: Scratch) -> Region:
        if scratch not in self._scratch:
            self._scratch[scratch] = self._allocate_guarded(scratch.nbytes)
            # A lead-in or a warm-up may run on it before any reset.
            if scratch.is_zeroed:
                self._refill(self._scratch[scratch], scratch)
        return self._scratch[scratch]

    def _allocate_guarded(self, nbytes: int) -> Region:
        return self._context.allocate(rounded_up(nbytes, 4) + 2 * self._guard)

    def _inside(self, region: Region, start: int, nbytes: int) -> Region:
        return region.part(start + self._guard, nbytes, slack=-nbytes % 4 + self._guard)

    def _stride(self, nbytes: int) -> int:
        return self._guard + rounded_up(nbytes, max(self._context.alignment, _USUAL_ALIGNMENT))
