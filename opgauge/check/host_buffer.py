"""The host's copy of a device buffer."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from opgauge.check.memory import Bytes, Memory
from opgauge.tensor import quantized, recycling
from opgauge.tensor.bulk import are_equal, contiguous, copy_into
from opgauge.tensor.dtypes import TYPES
from opgauge.tensor.spec import Array, TensorSpec, Where, tiles, widen

_TRANSFER_BYTES = 64 << 20
# These go through a copy, and the allocator would get new pages for each larger one.
_STRIDED_BYTES = 16 << 20
_SAMPLES, _SAMPLE_BYTES = 6, 256 << 10
_STRETCH_ELEMENTS = 4096

_INTEGER_POISON = 0x5A5A5A5A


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
    return word_of(float_poison, spec)


def word_of(value: float, spec: TensorSpec) -> int:
    """32 bits of that value, in the tensor's type."""
    number = value if spec.is_float and not spec.block_type else abs(int(value))
    values = np.full(4 // spec.numpy_type.itemsize, number, spec.numpy_type)
    return int(values.view(np.uint32)[0])


class HostBuffer:
    """One array seen two ways: `values` in logical order, and `stored` in the device's.
    `home` is the input in whose place an output lives."""

    def __init__(
        self,
        name: str,
        spec: TensorSpec,
        word: int,
        values: Array | None = None,
        home: "HostBuffer | None" = None,
    ) -> None:
        self.name = name
        self.spec = spec
        self.word = word
        self.home = home
        self.padding: list[Array] = []
        if (layout := spec.layout) is None:
            self.values = recycling.empty(spec.shape, spec.numpy_type) if values is None else values
            self.stored: Array = self.values.reshape(-1)
            self._grouped = self.values
            return
        whole = np.zeros(layout.padded, spec.numpy_type)
        self._grouped = whole[tuple(map(slice, layout.sizes))]
        if values is not None:
            copy_into(self._grouped, values.reshape(layout.sizes))
        self.values = self._grouped.reshape(spec.shape)
        self.stored = layout.in_memory_order(whole)
        self.padding = [whole[box] for box in layout.padding_boxes()]

    @property
    def poison_bits(self) -> int:
        return self.word & ((1 << 8 * self.stored.itemsize) - 1)

    @property
    def has_gaps(self) -> bool:
        return bool(self.padding and self.spec.layout and self.spec.layout.padding == "gap")

    def poison_padding(self) -> None:
        for part in self.padding:
            bits(part)[...] = self.poison_bits

    @contextmanager
    def surrounded_by(self, value: float, memory: Memory) -> Iterator[None]:
        """For a while, an input's guards and gaps hold this in place of the poison."""
        poison = self.word
        self._surround(word_of(value, self.spec), memory)
        try:
            yield
        finally:
            self._surround(poison, memory)

    def _surround(self, word: int, memory: Memory) -> None:
        self.word = word
        if self.has_gaps:
            self.poison_padding()
        self.upload(memory)

    def upload(self, memory: Memory) -> None:
        memory.fill(self.name, self.word)
        most = _TRANSFER_BYTES if self.stored.flags.c_contiguous else _STRIDED_BYTES
        for offset, tile in self._transfers(most):
            memory.write(self.name, offset, _as_bytes(self.stored[tile]))

    def reset(self, memory: Memory) -> None:
        """An output in place is a fresh copy of its input, whose own buffer no kernel is given."""
        if self.home:
            memory.copy(self.home.name, self.name)
        else:
            memory.fill(self.name, self.word)

    def as_found(self, memory: Memory) -> "HostBuffer":
        """Another copy, of what the device holds now."""
        other = HostBuffer(self.name, self.spec, self.word, home=self.home)
        other.download(memory)
        return other

    def download(self, memory: Memory) -> None:
        for offset, tile in self._transfers():
            part = self.stored[tile]
            copy_into(bits(part), self._read(memory, offset, part))
        # Where padding falls inside a logical axis, no strides give the logical shape.
        if not np.may_share_memory(self.values, self._grouped):
            self.values.reshape(self._grouped.shape)[...] = self._grouped

    def changes(self, memory: Memory) -> tuple[int, int]:
        """How many elements differ on the device, and the place in memory of the first."""
        count, first = 0, 0
        for offset, tile in self._transfers():
            part = bits(self.stored[tile])
            if not are_equal(found := self._read(memory, offset, part), part):
                differs = found != part
                first = first if count else offset // part.itemsize + int(differs.argmax())
                count += int(np.count_nonzero(differs))
        return count, first

    def looks_unchanged(self, memory: Memory) -> bool:
        """Compares both ends and a few stretches between, which is all of a small tensor."""
        stretches = list(self._transfers(_SAMPLE_BYTES))
        picks = {pick * (len(stretches) - 1) // (_SAMPLES - 1) for pick in range(_SAMPLES)}
        parts = ((stretches[pick][0], bits(self.stored[stretches[pick][1]])) for pick in picks)
        return all(np.array_equal(self._read(memory, at, part), part) for at, part in parts)

    def stretch_around(self, element: int) -> tuple[int, int]:
        """Its offset and its bytes."""
        start, itemsize = element - element % _STRETCH_ELEMENTS, self.stored.itemsize
        count = min(_STRETCH_ELEMENTS, self.stored.size - start)
        return (self.spec.offset + start) * itemsize, count * itemsize

    def distance_to(self, stretch: Bytes, offset: int) -> float:
        """The largest difference from what the device holds at that offset."""
        found = stretch.view(f"u{self.stored.itemsize}")
        start = offset // found.itemsize - self.spec.offset
        own = bits(self.stored).flat[start : start + found.size]
        if not (differs := found != own).any():
            return 0.0
        with np.errstate(all="ignore"):
            theirs, ours = (widen(part[differs].view(self.stored.dtype)) for part in (found, own))
            return float(np.nan_to_num(np.abs(theirs - ours), nan=np.inf, posinf=np.inf).max())

    def guard_damage(self, memory: Memory) -> Array:
        """The places of the guard elements that changed, counted from the tensor's first. An
        output that lives in an input has that input's guards."""
        owner, places = self.home or self, [np.empty(0, np.int64)]
        itemsize, first = owner.stored.itemsize, owner.spec.offset
        front, back = memory.guard // itemsize + first, memory.guard // itemsize
        for start, count in ((-front, front), (owner.stored.size, back)):
            if count:
                found = memory.read(self.name, (first + start) * itemsize, count * itemsize)
                places.append(
                    np.flatnonzero(found.view(f"u{itemsize}") != owner.poison_bits) + start
                )
        return np.concatenate(places)

    def _transfers(self, nbytes: int = _TRANSFER_BYTES) -> Iterator[tuple[int, Where]]:
        offset = self.spec.offset * self.stored.itemsize
        for tile in tiles(self.stored.shape, nbytes // self.stored.itemsize):
            yield offset, tile
            offset += self.stored[tile].nbytes

    def _read(self, memory: Memory, offset: int, like: Array) -> Array:
        found = memory.read(self.name, offset, like.nbytes)
        return found.view(f"u{like.itemsize}").reshape(like.shape)


def _as_bytes(values: Array) -> Bytes:
    return contiguous(bits(values)).reshape(-1).view(np.uint8)
