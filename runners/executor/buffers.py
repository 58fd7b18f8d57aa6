"""A workspace as the child holds it: guarded buffers, and spare copies of them for timing."""

from collections.abc import Mapping

import numpy as np

from opgauge.runners.backends.base import Context, Region

# What a framework's allocator gives, whatever less the device would accept.
_USUAL_ALIGNMENT = 256
_SCRATCH_POISON = 0x7FDB7FDB


def rounded_up(nbytes: int, step: int) -> int:
    return nbytes + -nbytes % step


class Buffers:
    def __init__(self, context: Context, guard: int) -> None:
        self._context = context
        self._guard = guard
        self._sizes: dict[str, int] = {}
        self._originals: dict[str, Region] = {}
        self._spares: dict[str, Region] = {}
        self._copies = 1
        self._scratch: dict[tuple[str, int], Region] = {}
        self._constants: dict[bytes, Region] = {}

    def allocate(self, sizes: Mapping[str, int]) -> None:
        for name, nbytes in sizes.items():
            self._originals[name] = self._allocate_guarded(nbytes)
            self._sizes[name] = nbytes

    def release(self) -> None:
        for held in (self._originals, self._spares, self._scratch, self._constants):
            for region in held.values():
                self._context.release(region)

    def whole(self, name: str) -> Region:
        """With its guard bands."""
        return self._originals[name]

    def stretch(self, name: str, offset: int, nbytes: int) -> Region:
        return self._originals[name].part(self._guard + offset, nbytes)

    def tensor(self, name: str, copy: int) -> Region:
        nbytes = self._sizes[name]
        if copy == 0:
            return self._inside(self._originals[name], nbytes)
        return self._spares[name].part((copy - 1) * self._stride(nbytes), nbytes)

    def has_copies(self, copies: int) -> bool:
        return copies <= self._copies

    def make_copies(self, copies: int) -> None:
        """Each spare holds what its original does now. Earlier spares are released."""
        while self._spares:
            self._context.release(self._spares.popitem()[1])
        self._copies = 1
        for name, nbytes in self._sizes.items():
            stride = self._stride(nbytes)
            spares = self._spares[name] = self._context.allocate(stride * (copies - 1))
            self._context.copy(self.tensor(name, 0), spares)
            self._context.repeat(spares, stride)
        self._copies = copies

    def scratch(self, name: str, nbytes: int) -> Region:
        if (name, nbytes) not in self._scratch:
            self._scratch[name, nbytes] = self._allocate_guarded(nbytes)
        return self._inside(self._scratch[name, nbytes], nbytes)

    def poison_scratch(self, name: str, nbytes: int) -> None:
        self._context.fill(self._scratch[name, nbytes], _SCRATCH_POISON)

    def scratch_is_overrun(self, name: str, nbytes: int) -> bool:
        region = self._scratch[name, nbytes]
        for offset in (0, region.nbytes - self._guard) if self._guard else ():
            band = np.empty(self._guard, np.uint8)
            self._context.read(region.part(offset, self._guard), band)
            if (band.view(np.uint32) != _SCRATCH_POISON).any():
                return True
        return False

    def constant(self, data: bytes) -> Region:
        if data not in self._constants:
            # A uniform block is read in whole vectors.
            padded = data.ljust(rounded_up(len(data), 16), b"\0")
            self._constants[data] = self._context.allocate(len(padded))
            self._context.write(self._constants[data], np.frombuffer(padded, np.uint8))
        return self._constants[data]

    def _allocate_guarded(self, nbytes: int) -> Region:
        return self._context.allocate(rounded_up(nbytes, 4) + 2 * self._guard)

    def _inside(self, region: Region, nbytes: int) -> Region:
        return region.part(self._guard, nbytes, slack=region.nbytes - self._guard - nbytes)

    def _stride(self, nbytes: int) -> int:
        return rounded_up(nbytes, max(self._context.alignment, _USUAL_ALIGNMENT))
