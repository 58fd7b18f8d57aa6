"""Images that have memory of their own, and stand in for a region while batches run.

A region is copied into its image before the first batch, and back after the last. So no copy is
timed, and poison, guards and checks go on working on buffers.
"""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from opgauge.base.errors import InterfaceMismatch
from opgauge.kernel.image import Image, ImageKind, ImageParameter
from opgauge.kernel.plan import Argument
from opgauge.runners.backends.base import Region

Size = tuple[int, ...]

_WIDEST_MARGIN = 16


class Use(NamedTuple):
    """One argument of one dispatch."""

    argument: Argument
    region: Region
    parameter: ImageParameter | None
    """None where the kernel works on the region's own memory."""
    may_write: bool
    is_guarded: bool
    """An access past the image's edge would be a fault, so a margin may lie there."""

    @property
    def place(self) -> tuple[int, int]:
        return id(self.region.buffer), self.region.offset

    @property
    def key(self) -> tuple[object, ...]:
        image = self.argument.image
        return (*self.place, self.parameter and image and (self.parameter.kind, image))


class Piece(NamedTuple):
    """A box of texels, and where they lie in the region or in its guard band."""

    origin: Size
    size: Size
    offset: int


@dataclass(frozen=True)
class Shape:
    """All that is needed to make an image and to fill it."""

    image: Image
    kind: ImageKind
    size: Size
    """With the margin."""
    pieces: tuple[Piece, ...]
    is_written: bool
    is_sampled: bool
    is_storage: bool


class StandIn:
    def __init__(self, region: Region, shape: Shape) -> None:
        self.region = region
        self.shape = shape


Made = TypeVar("Made", bound=StandIn)


class StandIns(ABC, Generic[Made]):
    """Batches share an image, as they share its region, and it goes with the last of them."""

    def __init__(self) -> None:
        self._alive: WeakValueDictionary[object, Made] = WeakValueDictionary()

    @abstractmethod
    def largest(self, kind: ImageKind) -> Size:
        """The device's limit for each size of such an image."""

    @abstractmethod
    def make(self, region: Region, shape: Shape) -> Made: ...

    def provide(self, uses: Iterable[Use]) -> dict[object, Made]:
        """The images of one batch, by `Use.key`."""
        groups: dict[tuple[object, ...], list[Use]] = defaultdict(list)
        for use in uses:
            groups[use.key].append(use)
        _require_one_form([use for group in groups.values() for use in group])
        images: dict[object, Made] = {}
        for key, group in groups.items():
            if group[0].parameter:
                shape = _shape(group, self.largest)
                image = self._alive.get((key, shape)) or self.make(group[0].region, shape)
                images[key] = self._alive[key, shape] = image
        return images


def in_use(batches: Iterable[dict[object, Made]]) -> list[Made]:
    return list(dict.fromkeys(image for images in batches for image in images.values()))


def _require_one_form(uses: Sequence[Use]) -> None:
    """What one launch wrote to a buffer, another would not find in an image."""
    written = {use.place: use.key for use in uses if use.may_write}
    for use in uses:
        if written.get(use.place, use.key) != use.key:
            raise InterfaceMismatch(
                f"{use.argument.name} is passed as an image, and also as a buffer or as another "
                "image; then no kernel may write it, unless the image lies over the buffer"
            )


def _shape(uses: Sequence[Use], largest: Callable[[ImageKind], Size]) -> Shape:
    argument, region = uses[0].argument, uses[0].region
    parameters = [use.parameter for use in uses if use.parameter]
    image, kind = argument.image, parameters[0].kind
    assert image is not None
    most = largest(kind)
    extent = image.extent(kind, most, argument.name)
    slack = region.slack if all(use.is_guarded for use in uses) else 0
    size, pieces = _with_margins(extent, most, image.texel_bytes, slack)
    return Shape(
        image,
        kind,
        size,
        pieces,
        is_written=any(each.is_written for each in parameters),
        is_sampled=any(each.is_sampled for each in parameters),
        is_storage=not all(each.is_sampled for each in parameters),
    )


def _with_margins(
    extent: Size, most: Size, texel_bytes: int, slack: int
) -> tuple[Size, tuple[Piece, ...]]:
    """The first column past the edge, and the first row, each get a share of the guard band. The
    rest of a margin only keeps a longer overrun away from the driver's memory."""
    size, pieces = list(extent), [Piece((0,) * len(extent), extent, 0)]
    texels, share = math.prod(extent), slack // len(extent) // texel_bytes
    for axis, length in enumerate(extent):
        if not share or length == most[axis]:
            continue
        margin = min(max(share * length // texels, 1), _WIDEST_MARGIN)
        size[axis] = min(length + margin, most[axis])
        box: list[int] = []
        for other, other_length in enumerate(extent):
            box.append(1 if other == axis else min(other_length, share // math.prod(box)))
        origin = tuple(length if other == axis else 0 for other in range(len(extent)))
        offset = sum(math.prod(piece.size) for piece in pieces) * texel_bytes
        pieces.append(Piece(origin, tuple(box), offset))
    return tuple(size), tuple(pieces)
