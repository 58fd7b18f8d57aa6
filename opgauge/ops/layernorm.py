"""layernorm: y = (x - mean) / sqrt(var + eps) * gamma + beta, over rows."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from opgauge.base.errors import BadInput
from opgauge.base.models import AnyLetterCase
from opgauge.ops.case import Case, Expectation, Piece
from opgauge.ops.coverage import TALL, WIDE, WIDTHS, Fields, cover, each_type, ladder, matrix
from opgauge.ops.patterns import COMMON_PATTERNS, Patch, Pattern, dirty_padding, mixture, named
from opgauge.tensor.precision import F32, FORMATS, U
from opgauge.tensor.spec import Array, Folded, Layout, TensorSpec, Where, bands, widen

# Roundings in a mean or a variance besides those of its sum: a division at 2.5 ulp, the
# subtraction and the square, Welford's update, the mean folded into beta.
_BESIDES_THE_SUM = 20
# A running mean's error grows along the row, so its root mean square is 1/sqrt(3) of the last.
_RUNNING_SHARE = 0.6
# From the variance to y: pow(v, -0.5) at 16 ulp is the worst that the specs allow, then products.
_SCALING_ERROR = 40 * U
_TOO_WIDE = 1 << 19


def varied_rows(patch: Patch) -> Array:
    """Each row has its own mean, slope and scale, so statistics of the wrong elements show."""
    mean, slope, scale = (patch.row_random(draw).astype(np.float32) for draw in range(3))
    values: Array = (patch.col / patch.cols - 0.5).astype(np.float32) * (4 * slope - 2)
    values += patch.normal()
    values += 2 * mean - 1
    values *= 0.25 + 4 * scale**2
    return values


def large_mean(patch: Patch) -> Array:
    """A mean far above the spread, as far as the type can resolve. Breaks one-pass variance."""
    top = {"f32": 30_000, "f16": 1_500, "bf16": 200}[patch.dtype]
    mean = patch.by_row(top, -top / 3, top / 10, -top, top / 30) * (1 - patch.row_random(0) / 4)
    # In 16 bits, a spread of 0.16 leaves a row constant but for a few elements one step away.
    values: Array = patch.normal() * patch.by_row(0.16, 1, 0.3) + np.round(mean)
    return values


def tiny_variance(patch: Patch) -> Array:
    """Variances from 1e-4 down to 1e-14 (1e-7 in f16), where eps decides the result."""
    least = 3e-4 if patch.dtype == "f16" else 1e-7
    return patch.normal() * patch.by_row(3e-3, least, 1e-2, 10 * least, 1e-3)


def large_values(patch: Patch) -> Array:
    """Values from the hundreds to 1e9 (30,000 in f16), whose squares and sums overflow f16."""
    top = 3e4 if patch.dtype == "f16" else 1e9
    values: Array = patch.uniform(-1, 1) * patch.by_row(1e4, top, 400) + patch.by_row(2e4, 0, 0)
    return values


def constant(patch: Patch) -> Array:
    """Rows of one value, 0 among them: only eps keeps the result finite."""
    return patch.by_row(0, 2, 8 * patch.row_random(0) - 4)


def outliers(patch: Patch) -> Array:
    """One element a row, mostly at an end, outweighs the rest: the statistics must include it."""
    place = patch.edge_col()
    # A sound way to a variance in one pass is to shift the row by its first element, so that one
    # is only as large as it must be to show.
    spike = np.where(place, 8 * math.sqrt(patch.cols), max(patch.cols / 512, 3))
    spike = np.minimum(spike, 20_000) * patch.by_row(1, -1)
    return np.where(patch.col == place, spike, patch.normal())


def ramp(patch: Patch) -> Array:
    """Rows that rise or fall, so that every part of a row has another mean."""
    return patch.by_row(8, -8) * (patch.col / patch.cols - patch.row_random(0)) + patch.normal() / 4


_DIRECTED = (varied_rows, large_mean, tiny_variance, large_values, constant, outliers, ramp)


def _gamma(patch: Patch) -> Array:
    return patch.uniform(0.5, 1.5) * np.where(patch.uniform(0, 1) < 0.125, -1, 1)


def _beta(patch: Patch) -> Array:
    return patch.uniform(-0.5, 0.5)


class LayerNorm(Case):
    """Normalise each row by its mean and biased variance."""

    patterns = COMMON_PATTERNS | named(*_DIRECTED, mixture(*_DIRECTED), dirty_padding)

    op: Literal["layernorm"] = "layernorm"
    # Wide rows of plain normal values are normalised already, and would excuse any statistics.
    data: Annotated[str, AnyLetterCase] = "varied_rows"
    """The named pattern that fills the inputs."""
    axes: int = Field(default=1, ge=1)
    """How many trailing dimensions form a row."""
    eps: float = Field(default=1e-5, ge=0, le=F32.largest, allow_inf_nan=False)
    rms: bool = False
    """Take the mean as 0. Beta still applies."""
    affine: bool = True
    """Apply gamma and beta, each one row long."""
    group: int = Field(default=1, ge=1)
    """Above 1: `shape[0] * group` rows of `prod(shape[1:]) / group`."""
    layout: Layout = "plain"
    """With nc4hw4, a row is dimension 1."""
    residual: bool = False
    """Add a second input `r`; write `sum = x + r`, and normalise that."""

    def check_fields(self) -> None:
        rank = len(self.shape)
        if self.axes > rank:
            raise BadInput(f"{self.axes} is more than the shape's {rank} dimensions", "axes")
        if self.layout == "nc4hw4":
            if rank < 2:
                raise BadInput("nc4hw4 needs a shape of two or more dimensions", "layout")
            for field in ("group", "axes"):
                if getattr(self, field) > 1:
                    raise BadInput("must be 1 with nc4hw4, where a row is dimension 1", field)
        if (grouped := math.prod(self.shape[1:])) % self.group:
            raise BadInput(
                f"{self.group} does not divide {grouped}, the product of shape[1:]", "group"
            )

    @property
    def cols(self) -> int:
        if self.layout == "nc4hw4":
            return self.shape[1]
        if self.group > 1:
            return math.prod(self.shape[1:]) // self.group
        return math.prod(self.shape[-self.axes :])

    def variables(self) -> dict[str, int | bool]:
        return {"rows": math.prod(self.shape) // self.cols, "cols": self.cols}

    def tensor_specs(self) -> dict[str, TensorSpec]:
        read = TensorSpec(self.shape, self.dtype, "input", self.layout)
        written = TensorSpec(self.shape, self.dtype, "output", self.layout)
        one_row = TensorSpec((self.cols,), self.dtype, "input")
        specs = {"x": read}
        if self.residual:
            specs["r"] = read
        if self.affine:
            specs |= {"gamma": one_row, "beta": one_row}
        specs["y"] = written
        if self.residual:
            specs["sum"] = written
        return specs

    def folded(self, tensor: str) -> Folded:
        if tensor in ("gamma", "beta"):
            return (1, self.cols, 1)
        inner = math.prod(self.shape[2:]) if self.layout == "nc4hw4" else 1
        return (math.prod(self.shape) // (self.cols * inner), self.cols, inner)

    def pattern_for(self, tensor: str) -> Pattern:
        return {"gamma": _gamma, "beta": _beta}.get(tensor) or super().pattern_for(tensor)

    def caveats(self) -> list[str]:
        if self.cols < _TOO_WIDE:
            return []
        return [
            f"summing {self.cols:,} values in the worst order may cost {self.cols * U:.0%}, and "
            "the bound allows for that; set a tolerance to hold a tree reduction to less"
        ]

    def reference(self, tensors: Mapping[str, Array]) -> Iterator[Piece]:
        folded = {name: values.reshape(self.folded(name)) for name, values in tensors.items()}
        for band in bands(self.folded("x")):
            yield partial(self._normalise, folded, band)

    def _normalise(self, tensors: Mapping[str, Array], band: list[Where]) -> Iterator[Expectation]:
        def load(tile: Where) -> Array:
            values = widen(tensors["x"][tile])
            if self.residual:
                values += widen(tensors["r"][tile])
            return values

        # A band of one tile, as nearly all are, is converted once for the three passes.
        read = load if len(band) > 1 else partial(lambda values, _: values, load(band[0]))
        mean, variance = self._moments(read, band)
        scale = 1 / np.sqrt(variance + self.eps)
        fixed, per_deviation = self._row_errors(mean, variance, scale)
        if self.residual:
            peaks = [np.abs(read(tile)).max(axis=1, keepdims=True) for tile in band]
            fixed[np.max(peaks, axis=0) > FORMATS[self.dtype].largest] = np.inf
        view = self.folded("y")
        for tile in band:
            values = read(tile)
            if self.residual:
                yield Expectation("sum", view, tile, values, U * np.abs(values) + 2 * F32.tiny)
            wanted = values - mean
            bound = np.abs(wanted)
            bound *= per_deviation
            bound += fixed
            wanted *= scale
            if self.affine:
                gamma, beta = (widen(tensors[name][:, tile[1]]) for name in ("gamma", "beta"))
                wanted *= gamma
                wanted += beta
                bound *= np.abs(gamma) + F32.tiny
                bound += 4 * U * np.abs(beta) + F32.tiny
            yield Expectation("y", view, tile, wanted, bound)

    def _moments(self, read: Callable[[Where], Array], band: list[Where]) -> tuple[Array, Array]:
        mean = np.zeros((1, 1, 1))
        if not self.rms:
            mean = sum((read(tile).sum(axis=1, keepdims=True) for tile in band), mean) / self.cols
        deviations = (read(tile) - mean for tile in band)
        squares = np.sum([np.einsum("odi,odi->oi", part, part) for part in deviations], axis=0)
        return mean, squares[:, None] / self.cols

    def _row_errors(self, mean: Array, variance: Array, scale: Array) -> tuple[Array, Array]:
        """An honest `(x - mean) * scale` is off by at most `fixed + per_deviation * |x - mean|`."""
        summing = math.expm1(min((self.cols + _BESIDES_THE_SUM) * U, 16))
        spread, magnitude = np.sqrt(variance), np.sqrt(variance + mean**2)
        # Left to right is the worst order, and its partial sums hold half the row on average.
        mean_error = 0.0 if self.rms else summing * (np.abs(mean) + spread) / 2
        # The kernel may normalise `sum` as stored, which moves each element by up to a step.
        storage = FORMATS[self.dtype]
        step, flushed = (storage.epsilon, storage.tiny) if self.residual else (0.0, F32.tiny)
        moved = step * magnitude + flushed

        # A running mean's error enters Welford's variance at first order, but can erase only a
        # spread of a few ulp. That limit is what tells it from a one-pass variance.
        drift = _RUNNING_SHARE * mean_error
        least = np.maximum(spread - moved, 0)
        least = np.maximum(least - drift, np.maximum(least / 2 - 2 * U * np.abs(mean), 0))
        least = least**2 / (1 + summing)
        most = ((spread + moved + drift) ** 2 + mean_error**2) * (1 + summing)
        highest = 1 / np.sqrt(np.maximum(least + self.eps - 2 * F32.tiny, 0))
        lowest = 1 / np.sqrt(most + self.eps)

        shift = flushed if self.rms else mean_error + moved + step * np.abs(mean) + flushed
        fixed = shift * highest
        per_deviation = np.maximum(highest - scale, scale - lowest)
        per_deviation += (_SCALING_ERROR + step) * highest
        # Where f32 overflows or divides by zero, no result is more right than another.
        overflows = np.maximum(most, magnitude) * self.cols > F32.largest
        undefined = np.isfinite(magnitude) & (overflows | np.isinf(highest))
        return np.where(undefined, np.inf, fixed), np.where(undefined, 0, per_deviation)

    @classmethod
    def suite(cls, name: str) -> Iterator[Self]:
        if name == "smoke":
            yield cls(shape=(64, 768))
            yield cls(shape=(33, 1023), dtype="f16")
            yield cls(shape=(16, 4096), dtype="bf16", rms=True)
            yield cls(shape=(8, 512), dtype="f16", residual=True)
            yield cls(shape=(2, 32, 8, 8), group=8, affine=False)
            yield cls(shape=(2, 10, 3, 3), layout="nc4hw4")
        if name == "conformance":
            yield from (cls(shape=shape, **fields) for shape, fields in _conformance())
        if name == "huge":
            yield cls(shape=(2**19 + 3, 4096), dtype="f16")
            yield cls(shape=(2**21 + 3, 1024))
            yield cls(shape=(2**25 + 1, 67), dtype="f16", rms=True)
            yield cls(shape=(3, 130, 2400, 2400), dtype="f16", layout="nc4hw4")
        if name == "models":
            yield cls(shape=(32, 384, 1024), dtype="f16", eps=1e-12, residual=True)  # BERT-large
            yield cls(shape=(1, 4096), dtype="bf16", rms=True)  # Llama 3 8B, one token
            yield cls(shape=(2048, 8192), dtype="bf16", rms=True, residual=True)  # Llama 3 70B
            yield cls(shape=(64, 197, 768), dtype="f16", eps=1e-6)  # ViT-B/16
            yield cls(shape=(4, 1500, 1280), dtype="f16")  # Whisper large
            yield cls(shape=(2, 4096, 320), dtype="f16")  # Stable Diffusion 1.5


def _conformance() -> Iterator[tuple[tuple[int, ...], Fields]]:
    shape: tuple[int, ...]
    for cols, fields in each_type(WIDTHS):
        # The bound grows with the row, and only an outlier outweighs it in a wide one.
        yield matrix(cols), fields | ({"data": "outliers"} if cols > 2048 else {})
    directed = [{"data": pattern.__name__} for pattern in _DIRECTED[1:]]
    for cols, fields in cover((8, 37, 64, 100, 768, 1023, 2050, 4096, 8200), directed, each=3):
        yield matrix(cols), fields
    for cols, fields in each_type((1024, 4096), data="mixed"):
        yield matrix(cols), fields
    for cols, fields in each_type(WIDE[:3], data="outliers"):
        yield matrix(cols), fields
    # Wider still, even an outlier moves the mean by less than the bound; a lost stretch does not.
    for cols, fields in each_type(WIDE[3:]):
        yield (3, cols), fields
    yield from each_type(TALL[:1])
    yield from cover(TALL[1:], [{}], each=1)
    yield from cover([(768,), (1, 5), (1, 4100), (2, 64), (256, 40), (1025, 96)], [{}], each=3)

    forms: list[Fields] = [
        {"rms": rms, "affine": affine, "residual": residual}
        for residual, rms, affine in itertools.product((False, True), (False, True), (True, False))
    ]
    epsilons = itertools.cycle((1e-5, 1e-12, 1e-6))
    for shape, fields in ladder(forms[1:]):
        yield shape, fields | {"eps": next(epsilons)}
    for cols, fields in each_type((16, 19), eps=1e-12, data="mixed"):
        yield matrix(cols), fields
    yield from each_type([matrix(24)], eps=0.25)

    yield from cover([(3, 5, 8), (2, 3, 7, 9), (2, 40, 33)], [{"axes": 2}, {"axes": 3}], each=1)
    groups = [((2, 6, 3, 3), 2), ((3, 12, 5), 4), ((1, 32, 7, 7), 32), ((2, 64, 32, 33), 8)]
    for (shape, group), fields in cover(groups, [*forms[:2], forms[6]], each=2):
        yield shape, fields | {"group": group}

    # Each count of padding lanes, with batch and area apart and together.
    packed = [(3, 1, 2, 3), (5, 2), (2, 3, 5, 7), (3, 5, 4, 4), (2, 4, 3, 3), (47, 10, 1, 1)]
    packed += [(3, 39, 11), (2, 64, 5, 5), (2, 130, 3, 3), (2, 1029, 2, 7)]
    affine = [form | {"data": "mixed"} for form in forms[::2]]
    yield from (
        (shape, fields | {"layout": "nc4hw4"})
        for shape, fields in (
            *cover(packed, [*affine, forms[1]], each=3),
            *cover([(2, 5, 3, 3), (5, 2), (3, 39, 11)], [{"data": "dirty_padding"}], each=3),
            *cover([(2, 5, 3, 3), (3, 39, 11)], [forms[6] | {"data": "dirty_padding"}], each=1),
            ((2, 6, 257, 129), {}),
        )
    )
