"""Where a tensor's elements lie in memory. Packed orders and views are one mechanism: axes are
padded, split into parts, and the parts are permuted."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

Shape = tuple[int, ...]
Padding = Literal["zero", "unspecified", "gap"]
"""What the places that hold no element are. A gap is another tensor's memory."""

_MOST_PARTS = 16
_NAME = r"[A-Za-z_]\w*"
_PART = re.compile(rf"({_NAME})(?:%(\w+))?(?://?(\w+))?", re.ASCII)


class AxisPart(NamedTuple):
    """One dimension of memory, along which `index // step % length` of an axis runs."""

    axis: int
    step: int
    length: int


@dataclass(frozen=True)
class Layout:
    sizes: Shape
    """The tensor's shape, regrouped into the layout's own axes."""
    parts: tuple[AxisPart, ...]
    """Outermost first."""
    padding: Padding = "zero"
    offset: int = 0
    """The elements before the first."""

    @property
    def stored_shape(self) -> Shape:
        return tuple(part.length for part in self.parts)

    @property
    def padded(self) -> Shape:
        axes = range(len(self.sizes))
        return tuple(math.prod(p.length for p in self.parts if p.axis == axis) for axis in axes)

    @property
    def strides(self) -> Shape:
        """For each axis, that of its coarsest part."""
        pairs = sorted(zip(self.parts, dense_strides(self.stored_shape), strict=True))
        return tuple({part.axis: stride for part, stride in pairs}.values())

    def in_memory_order(self, padded: NDArray[Any]) -> NDArray[Any]:
        """Another view of an array that has the padded shape."""
        parts = self.parts
        logical = sorted(range(len(parts)), key=lambda at: (parts[at].axis, -parts[at].step))
        split = padded.reshape([parts[at].length for at in logical])
        return split.transpose([logical.index(at) for at in range(len(parts))])

    def padding_boxes(self) -> Iterator[tuple[slice, ...]]:
        """They cover the padding of an array in the padded shape, each place once."""
        for axis, (size, padded) in enumerate(zip(self.sizes, self.padded, strict=True)):
            if padded > size:
                yield (*map(slice, self.sizes[:axis]), slice(size, None))


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class Order:
    """A layout for any shape. Raises ValueError for texts that describe none."""

    axes: str
    """Names for the tensor's axes. One with a star takes all that the others leave."""
    stored: str
    """The dimensions of memory, outermost first, such as `c/4`, `c%4` or `c%16/4`."""

    def __post_init__(self) -> None:
        names = self.names
        if not names or not all(re.fullmatch(_NAME, name, re.ASCII) for name in names):
            raise ValueError(f"axes are names with spaces between them, not {self.axes!r}")
        if len(set(names)) < len(names) or self.axes.count("*") > 1:
            raise ValueError(f"axes {self.axes!r} may have each name once, and one star")
        if odd := {name for name, _, _ in self._terms()} ^ set(names):
            raise ValueError(f"{min(odd)} must be in both axes and stored")

    @property
    def names(self) -> list[str]:
        return [word.removeprefix("*") for word in _words(self.axes)]

    def layout(
        self,
        shape: Shape,
        number: Callable[[str], int] = int,
        multiples: Mapping[str, int] | None = None,
    ) -> Layout:
        """`number` reads the divisors. An axis is padded to its entry in `multiples`."""
        sizes, parts = self._sizes(shape), {}
        for axis, (name, size) in enumerate(zip(self.names, sizes, strict=True)):
            cuts = [
                (number(period) if period else math.inf, number(step) if step else 1, place)
                for place, (own, period, step) in enumerate(self._terms())
                if own == name
            ]
            cuts.sort(reverse=True)
            periods, steps, places = zip(*cuts, strict=True)
            is_chain = (*periods, 1) == (math.inf, *steps)
            if not is_chain or any(wide % fine for wide, fine in itertools.pairwise(steps)):
                raise ValueError(
                    f"the parts of {name} must give each index one place, as {name}/4 and "
                    f"{name}%4 do, or {name}/16, {name}%16/4 and {name}%4"
                )
            padded = size + -size % math.lcm(steps[0], (multiples or {}).get(name, 1))
            for place, period, step in zip(places, (padded, *steps), steps, strict=False):
                parts[place] = AxisPart(axis, step, period // step)
        return Layout(sizes, tuple(part for _, part in sorted(parts.items())))

    def _terms(self) -> list[tuple[str, ...]]:
        words = _words(self.stored)
        if len(words) > _MOST_PARTS:
            raise ValueError(f"stored may have {_MOST_PARTS} parts")
        if wrong := [word for word in words if not _PART.fullmatch(word)]:
            raise ValueError(f"{wrong[0]!r} is no part of an axis; write c, c/4, c%4 or c%16/4")
        return [found.groups("") for found in map(_PART.fullmatch, words) if found]

    def _sizes(self, shape: Shape) -> Shape:
        """With no star, missing axes come last and have size 1, and others fold into the first."""
        words = _words(self.axes)
        star = next((at for at, word in enumerate(words) if word[0] == "*"), None)
        shape += (1,) * (len(words) - (star is not None) - len(shape))
        start = star or 0
        stop = start + len(shape) - len(words) + 1
        return (*shape[:start], math.prod(shape[start:stop]), *shape[stop:])


def _words(text: str) -> list[str]:
    return re.sub(r"\s*([/%])\s*", r"\1", text).replace(",", " ").split()


ORDERS = {
    "plain": None,
    "nc4hw4": Order("n c *area", "c/4 n area c%4"),
    "nhwc": Order("n c *area", "n area c"),
}
"""Those that an op file can name."""
