"""The host's copy of a device buffer."""

from collections.abc import Iterator

import numpy as np

from opgauge.check.memory import Bytes, Memory
from opgauge.tensor import quantized
from opgauge.tensor.dtypes import TYPES
from opgauge.tensor.spec import Array, TensorSpec, Where, tiles, widen

_TRANSFER_BYTES = 16 << 20
_SAMPLES, _SAMPLE_BYTES = 6, 256 << 10
_STRETCH_ELEMENTS = 4096

_INTEGER_POISON = 0x5A3C5A3C


def bits(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


def poison_word(spec: TensorSpec, float_poison: float) -> int:
    """The 32 bits that fill a buffer before its tensor, if any, is written."""
    if spec.role == "output":
        return TYPES[spec.dtype].unwritten
    if spec.block_type:
        return quantized.POISON
    if not spec.is_float:
        return _INTEGER_POISON
    word = np.full(4 // spec.numpy_type.itemsize, float_poison, spec.numpy_type)
    return int(word.view(np.uint32)[0])


class HostBuffer:
    """One array seen two ways: `values` in logical order, and `stored` in the device's."""

    def __init__(self, name: str, spec: TensorSpec, word: int, values: Array | None = None) -> None:
        self.name = name
        self.spec = spec
        self.word = word
        self.padding: Array | None = None
        if spec.layout == "plain":
            self.values = np.empty(spec.shape, spec.numpy_type) if values is None else values
            self.stored: Array = self.values.reshape(-1)
            return
        if spec.layout == "nhwc":
            self.values = np.empty(spec.shape, spec.numpy_type) if values is None else values
            self.stored = self.values.reshape(*spec.shape[:2], -1).swapaxes(1, 2)
            return
        blocks, batch, area, lanes = spec.stored_shape
        channels = spec.shape[1]
        whole = np.zeros((batch, blocks * lanes, area), spec.numpy_type)
        self.values = whole[:, :channels].reshape(spec.shape)
        self.stored = whole.reshape(batch, blocks, lanes, area).transpose(1, 0, 3, 2)
        if channels % lanes:
            self.padding = whole[:, channels:]
        if values is not None:
            self.values[...] = values

    @property
    def poison_bits(self) -> int:
        return self.word & ((1 << 8 * self.stored.itemsize) - 1)

    def upload(self, memory: Memory) -> None:
        memory.fill(self.name, self.word)
        for offset, tile in self._transfers():
            memory.write(self.name, offset, _as_bytes(self.stored[tile]))

    def download(self, memory: Memory) -> None:
        for offset, tile in self._transfers():
            part = self.stored[tile]
            if part.flags.c_contiguous:
                memory.read(self.name, offset, _as_bytes(part))
            else:
                bits(part)[...] = self._read(memory, offset, part)

    def changes(self, memory: Memory) -> tuple[int, int]:
        """How many elements differ on the device, and the place in memory of the first."""
        count, first = 0, 0
        for offset, tile in self._transfers():
            part = self.stored[tile]
            differs = self._read(memory, offset, part) != bits(part)
            if differs.any():
                first = first if count else offset // part.itemsize + int(differs.argmax())
                count += int(np.count_nonzero(differs))
        return count, first

    def looks_unchanged(self, memory: Memory) -> bool:
        """Compares both ends and a few stretches between, which is all of a small tensor."""
        stretches = list(self._transfers(_SAMPLE_BYTES))
        picks = {pick * (len(stretches) - 1) // (_SAMPLES - 1) for pick in range(_SAMPLES)}
        parts = ((stretches[pick][0], bits(self.stored[stretches[pick][1]])) for pick in picks)
        return all(np.array_equal(self._read(memory, at, part), part) for at, part in parts)

    def distance_at(self, memory: Memory, element: int) -> float:
        """The largest difference on the device, in the stretch that holds this element."""
        start = element - element % _STRETCH_ELEMENTS
        own = bits(self.stored).flat[start : start + _STRETCH_ELEMENTS]
        found = self._read(memory, start * own.itemsize, own)
        if not (differs := found != own).any():
            return 0.0
        with np.errstate(all="ignore"):
            theirs, ours = (widen(part[differs].view(self.stored.dtype)) for part in (found, own))
            return float(np.nan_to_num(np.abs(theirs - ours), nan=np.inf, posinf=np.inf).max())

    def set_guards(self, memory: Memory, element_bits: int) -> None:
        for offset, band in self._guards(memory, element_bits):
            memory.write(self.name, offset, _as_bytes(band))

    def guard_damage(self, memory: Memory) -> Array:
        """The places of the guard elements that changed, counted from the tensor's first."""
        places = [np.empty(0, np.int64)]
        for offset, band in self._guards(memory, self.poison_bits):
            changed = np.flatnonzero(self._read(memory, offset, band) != band)
            places.append(changed + offset // band.itemsize)
        return np.concatenate(places)

    def _guards(self, memory: Memory, element_bits: int) -> list[tuple[int, Array]]:
        itemsize = self.stored.itemsize
        band = np.full(memory.guard // itemsize, element_bits, f"u{itemsize}")
        return [(-memory.guard, band), (self.spec.nbytes, band)] if memory.guard else []

    def _transfers(self, nbytes: int = _TRANSFER_BYTES) -> Iterator[tuple[int, Where]]:
        offset = 0
        for tile in tiles(self.stored.shape, nbytes // self.stored.itemsize):
            yield offset, tile
            offset += self.stored[tile].nbytes

    def _read(self, memory: Memory, offset: int, like: Array) -> Array:
        found = np.empty(like.shape, f"u{like.itemsize}")
        memory.read(self.name, offset, _as_bytes(found))
        return found


def _as_bytes(values: Array) -> Bytes:
    return np.ascontiguousarray(bits(values)).reshape(-1).view(np.uint8)
