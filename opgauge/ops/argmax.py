"""argmax: the index of the largest or smallest element along an axis."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Annotated, Literal, Self

import numpy as np

from opgauge.base.errors import BadInput
from opgauge.base.models import AnyLetterCase
from opgauge.ops.case import Case, Expectation, Piece
from opgauge.ops.coverage import TALL, WIDE, WIDTHS, Fields, cover, each_type, ladder, matrix
from opgauge.ops.patterns import COMMON_PATTERNS, Patch, Pattern, dirty_padding, mixture, named
from opgauge.tensor.precision import F32, FORMATS
from opgauge.tensor.spec import Array, Folded, Layout, TensorSpec, Where, bands, widen

# The patterns are written for `max`. With `min`, their values are negated.


def planted(patch: Patch) -> Array:
    """One clear winner a row, mostly at an end, so that indices reach the top of their range."""
    return np.where(patch.col == patch.edge_col(), 10, patch.normal())


def diagonal(patch: Patch) -> Array:
    """The winner moves one column to the left with each row, so no column can be left out."""
    return np.where(patch.col == (-1 - patch.row) % patch.cols, 10, patch.normal())


def negative(patch: Patch) -> Array:
    """Every value is below 0; in some rows far below, down to the lowest of the type."""
    lowest = -FORMATS[patch.dtype].largest
    far = lowest * patch.uniform(0.5, 1)
    return patch.by_row(-1 - np.abs(patch.normal()), far, patch.uniform(-60_000, -20_000), lowest)


def ties(patch: Patch) -> Array:
    """The extreme comes twice, from 1 to 4,096 columns apart, or often, or fills the row."""
    first = patch.random_col(0)
    near = first + 1 + patch.random_col(1) % 3
    strided = first + (1 << (patch.row_random(2) * 13).astype(np.int64))
    second = patch.by_row(patch.random_col(3), near, strided, patch.cols - 1) % patch.cols
    twice = np.where((patch.col == first) | (patch.col == second), 10, patch.normal())
    often = patch.rng.integers(-2, 3, patch.shape)
    return patch.by_row(twice, twice, twice, often, twice, twice, 1.5)


def near_ties(patch: Patch) -> Array:
    """The winner leads by one step of the type, or ties as -0 with +0."""
    step = FORMATS[patch.dtype].epsilon
    close = 1 + step * np.where(
        patch.col == patch.edge_col(), 4, patch.rng.integers(0, 4, patch.shape)
    )
    zeros = np.where(patch.col < patch.random_col(2), -1.0, patch.signs() * 0.0)
    return patch.by_row(close, zeros, close - 2 - 8 * step)


def infinities(patch: Patch) -> Array:
    """Rows of -inf, masked rows with a few finite values, and rows with +inf."""
    chosen = patch.col == patch.edge_col()
    some = patch.uniform(0, 1) < 0.1
    return patch.by_row(
        -np.inf,
        np.where(chosen, -FORMATS[patch.dtype].largest, -np.inf),
        np.where(some, patch.normal(), -np.inf),
        np.where(chosen | (some & (patch.col > patch.random_col(2))), np.inf, patch.normal()),
    )


def nans(patch: Patch) -> Array:
    """Rows of NaN, NaN first, NaN of either sign here and there, and one number among NaN."""
    chosen = patch.col == patch.edge_col()
    nan = np.copysign(np.nan, patch.signs())
    return patch.by_row(
        nan,
        np.where(patch.col == 0, nan, patch.normal()),
        np.where(patch.uniform(0, 1) < 0.3, nan, patch.normal()),
        np.where(chosen, -np.inf, nan),
        np.where(chosen, nan, np.where(patch.col == patch.random_col(2), np.inf, patch.normal())),
        np.where(chosen, patch.normal(), nan),
    )


_DIRECTED = (planted, negative, ties, near_ties, infinities, nans)


class ArgMax(Case):
    """The int32 index of the extreme along an axis, with that axis removed."""

    patterns = COMMON_PATTERNS | named(*_DIRECTED, mixture(*_DIRECTED), diagonal, dirty_padding)

    op: Literal["argmax"] = "argmax"
    axis: int = -1
    mode: Annotated[Literal["max", "min"], AnyLetterCase] = "max"
    ties: Annotated[Literal["first", "any"], AnyLetterCase] = "first"
    """`any` accepts every index of the extreme."""
    nan: Annotated[Literal["skip", "propagate"], AnyLetterCase] = "skip"
    """`skip`: a NaN never wins, and a row of them gives 0. `propagate`: the first NaN wins."""
    layout: Layout = "plain"
    """The layout of the input. The output is plain."""

    def check_fields(self) -> None:
        rank = len(self.shape)
        if not -rank <= self.axis < rank:
            raise BadInput(
                f"{self.axis} is out of range: this shape has axes {-rank} to {rank - 1}", "axis"
            )
        if self.shape[self.axis] > 1 << 31:
            raise BadInput(f"int32 cannot index an axis of {self.shape[self.axis]}", "shape")

    def variables(self) -> dict[str, int | bool]:
        return dict(zip(("outer", "dim", "inner"), self.folded("x"), strict=True))

    def tensor_specs(self) -> dict[str, TensorSpec]:
        axis = self.axis % len(self.shape)
        return {
            "x": TensorSpec(self.shape, self.dtype, "input", self.layout),
            "y": TensorSpec(self.shape[:axis] + self.shape[axis + 1 :], "i32", "output"),
        }

    def folded(self, tensor: str) -> Folded:
        axis = self.axis % len(self.shape)
        outer, inner = math.prod(self.shape[:axis]), math.prod(self.shape[axis + 1 :])
        return (outer, self.shape[axis], inner) if tensor == "x" else (outer, inner, 1)

    def pattern_for(self, tensor: str) -> Pattern:
        pattern = super().pattern_for(tensor)
        return pattern if self.mode == "max" else lambda patch: -pattern(patch)

    def poison(self) -> float:
        # A NaN would be skipped; this wins.
        return math.inf if self.mode == "max" else -math.inf

    def reference(self, tensors: Mapping[str, Array]) -> Iterator[Piece]:
        x = tensors["x"].reshape(self.folded("x"))
        for band in bands(self.folded("x")):
            yield partial(self._search, x, band)

    def _search(self, x: Array, band: list[Where]) -> Iterator[Expectation]:
        outer, _, inner = band[0]
        also_right = partial(self._is_as_good, x, band)
        wanted = widen(self._winners(x, band, flush=False))
        yield Expectation("y", x.shape[::2], (outer, inner), wanted, also_right=also_right)

    def _winners(self, x: Array, band: list[Where], flush: bool) -> Array:
        places, scores = [], []
        for tile in band:
            score = self._scores(x[tile], flush)
            place = score.argmax(axis=1, keepdims=True)
            places.append(place + tile[1].start)
            scores.append(np.take_along_axis(score, place, axis=1))
        best = np.concatenate(scores, axis=1).argmax(axis=1, keepdims=True)
        return np.take_along_axis(np.concatenate(places, axis=1), best, axis=1)[:, 0]

    def _scores(self, values: Array, flush: bool) -> Array:
        """Integers that rank the values as this case does: the highest wins, and equals tie."""
        bits = values.view(f"i{values.itemsize}")
        top = np.iinfo(bits.dtype).max
        magnitude = bits & top
        if flush:
            magnitude[np.abs(widen(values)) < F32.tiny] = 0
        sign = bits >> (8 * values.itemsize - 1)
        scores: Array = (
            (magnitude ^ sign) - sign if self.mode == "max" else sign - (magnitude ^ sign)
        )
        infinity = np.array(np.inf, values.dtype).view(bits.dtype)
        if magnitude.max() > infinity:
            scores[magnitude > infinity] = top if self.nan == "propagate" else -top
        return scores

    def _is_as_good(self, x: Array, band: list[Where], got: Array, wanted: Array) -> Array:
        """A device that flushes denormals sees other ties; `ties: any` takes each of them."""
        same: Array = wanted == self._winners(x, band, flush=False)
        right: Array = same & (got == self._winners(x, band, flush=True))
        if self.ties == "first":
            return right
        outer, _, inner = band[0]
        places = np.stack([got, wanted], axis=1)
        inside = (places >= 0) & (places < x.shape[1])
        values = np.take_along_axis(x[outer, :, inner], np.where(inside, places, 0).astype(int), 1)
        scores = self._scores(values, flush=True)
        skipped = np.isnan(widen(values[:, 0])) & (self.nan == "skip")
        right |= inside.all(axis=1) & (scores[:, 0] == scores[:, 1]) & ~skipped
        return right

    @classmethod
    def suite(cls, name: str) -> Iterator[Self]:
        if name == "smoke":
            yield cls(shape=(32, 1000))
            yield cls(shape=(2, 32000), dtype="f16", data="planted")
            yield cls(shape=(2, 21, 16, 16), axis=1, mode="min")
            yield cls(shape=(12, 301), dtype="bf16", data="nans")
            yield cls(shape=(2, 10, 5, 5), axis=1, layout="nc4hw4", data="negative")
        if name == "conformance":
            yield from (cls(shape=shape, **fields) for shape, fields in _conformance())
        if name == "huge":
            yield cls(shape=(2**31,), dtype="f16", data="planted")
            yield cls(shape=(3, 21, 6000, 6000), dtype="f16", axis=1)
            yield cls(shape=(33_500, 128_256), dtype="f16")
            yield cls(shape=(2**21 + 3, 1024))
        if name == "models":
            yield cls(shape=(1024, 30522), dtype="f16")  # BERT's masked tokens
            yield cls(shape=(1, 128256), dtype="bf16")  # Llama 3, one token
            yield cls(shape=(16, 51866), dtype="f16")  # Whisper large
            yield cls(shape=(256, 21843))  # ViT on ImageNet-21k


def _conformance() -> Iterator[tuple[tuple[int, ...], Fields]]:
    shape: tuple[int, ...]
    for dim, fields in each_type(WIDTHS):
        if dim <= 1025:
            yield (dim + 9, dim), fields | {"data": "diagonal"}
        else:
            yield matrix(dim), fields | {"data": "planted"}
    directed = [{"data": pattern.__name__} for pattern in _DIRECTED[1:]]
    for dim, fields in cover((5, 16, 37, 64, 300, 1000, 1027, 4100), directed, each=3):
        yield matrix(dim), fields
    for dim, fields in cover(WIDE[::-1], [{"data": "planted"}, *directed], each=1):
        yield matrix(dim), fields
    yield from each_type([(1,), (1, 7), (1, 151_936), (2, 3, 100)], data="planted")
    yield from each_type(TALL[:1])
    yield from cover(TALL[1:], [{}], each=1)

    least: Fields = {"mode": "min"}
    propagate: Fields = {"nan": "propagate"}
    yield from ladder([least, propagate, least | propagate, {"ties": "any"}])

    # Inner sizes on and off a vector, and past one group of vectors.
    strided = [(29, 5, 2), (7, 1, 3), (11, 17, 4), (9, 33, 5), (7, 2, 7), (7, 20, 8), (5, 300, 12)]
    strided += [(3, 2100, 16), (3, 21, 67), (2, 65, 260), (2, 9, 1028), (1, 3, 2050)]
    yield from each_type(strided, axis=1, data="mixed")
    for shape, fields in cover(strided, [least, propagate], each=4):
        yield shape, fields | {"axis": 1, "data": "mixed"}
    yield from cover([(37, 50), (5, 3, 8), (3, 70_001)], [{"axis": 0, "data": "ties"}], each=1)
    yield from each_type([(2, 70_001, 4)], axis=1, data="planted")
    yield (65_537, 3, 4), {"axis": 1}

    packed = [(3, 1, 2, 3), (2, 2, 5, 4), (4, 3, 3, 5), (2, 4, 3, 3), (2, 21, 9, 8), (3, 130, 2, 7)]
    channels = [{"axis": 1, "data": data} for data in ("mixed", "negative", "dirty_padding")]
    channels.append(least | channels[1])
    others = [{"axis": 0}, least | {"axis": 2}, {"axis": 3, "data": "mixed"}]
    for shape, fields in (*cover(packed, channels, each=2), *cover(packed, others, each=1)):
        yield shape, fields | {"layout": "nc4hw4"}
