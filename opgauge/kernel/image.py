"""Images and samplers as a plan gives them, and as a kernel declares them."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from opgauge.base.errors import InterfaceMismatch, Unsupported
from opgauge.tensor.dtypes import TYPES

ImageKind = Literal["1D", "2D", "3D", "buffer"]
"""A `buffer` image is one row of texels that lies in a buffer's own memory."""

INTEL_EXTRA = "the extra `intel` (pip install 'opgauge[intel]') adds a CPU device that does"
TEXEL_TYPES = ("f32", "f16", "i32", "u32", "i8", "u8")
_SAMPLER_WORDS = {
    "filter": ("nearest", "linear"),
    "address": ("clamp_to_edge", "clamp", "repeat", "mirrored_repeat"),
    "coordinates": ("normalized", "unnormalized"),
}


@dataclass(frozen=True)
class Image:
    """A buffer's memory, row by row, as texels of `channels` numbers each."""

    size: tuple[int, int, int]
    channels: int
    dtype: str
    over_buffer: bool = False

    @property
    def texel_bytes(self) -> int:
        return self.channels * TYPES[self.dtype].numpy.itemsize

    @property
    def texels(self) -> int:
        return math.prod(self.size)

    @property
    def format(self) -> str:
        """As GLSL spells it, such as `rgba16f`."""
        kind, bits = self.dtype[0], self.dtype[1:]
        return f"{'rgba'[: self.channels]}{bits}{'ui' if kind == 'u' else kind}"

    def __str__(self) -> str:
        sizes = self.size if self.size[2] > 1 else self.size[:2]
        return f"{'x'.join(map(str, sizes))} {self.format} texels"

    def extent(self, kind: ImageKind, most: tuple[int, ...], name: str) -> tuple[int, ...]:
        """Its sizes as that kind of image. `most` has the device's limit for each of them."""
        extent = (self.texels,) if kind == "buffer" else self.size[: len(most)]
        if math.prod(extent) != self.texels:
            raise InterfaceMismatch(f"the kernel takes {name} as a {kind} image, but it has {self}")
        if any(size > limit for size, limit in zip(extent, most, strict=True)):
            limits = "x".join(map(str, most))
            raise Unsupported(f"{name} has {self}; the device's {kind} images hold {limits}")
        return extent


@dataclass(frozen=True)
class ImageParameter:
    """How a kernel declares an image."""

    kind: ImageKind
    is_written: bool
    is_sampled: bool
    number: str | None = None
    """`float`, `int` or `uint`, where the declaration says."""
    format: str | None = None

    def require(self, image: Image, name: str) -> None:
        """A driver would read the texels' bits as something else, and say nothing."""
        fits = self.number is None or self.number[0] == image.dtype[0]
        if not fits or self.format not in (None, image.format):
            declared = self.format or self.number
            raise InterfaceMismatch(
                f"the kernel's image for {name} is {declared}, but {name} has {image}"
            )


@dataclass(frozen=True)
class Sampler:
    filter: str = "nearest"
    address: str = "clamp_to_edge"
    coordinates: str | None = None
    """None is the API's custom: unnormalized on OpenCL, and normalized on Vulkan."""

    @property
    def wraps(self) -> bool:
        return self.address.endswith("repeat")


def sampler(*words: Any) -> Sampler:
    """The function of a manifest's expressions."""
    fields = {word: field for field, choices in _SAMPLER_WORDS.items() for word in choices}
    chosen = {fields.get(word, ""): word for word in words}
    if "" in chosen or len(chosen) < len(words):
        lists = "; ".join(", ".join(choices) for choices in _SAMPLER_WORDS.values())
        raise ValueError(f"sampler takes at most one word of each of these: {lists}")
    made = Sampler(**chosen)
    if made.wraps and made.coordinates == "unnormalized":
        raise ValueError(f"a sampler with {made.address} needs normalized coordinates")
    return made
