"""Named input patterns: what they are given, and those that every op has."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from opgauge.tensor.dtypes import StorageType
from opgauge.tensor.spec import Array

Image = Literal["mirror", "start", "end", "empty"]
"""Other forms of a pattern, for the runs that test a bound's premise."""


class Aim(NamedTuple):
    """The values at which a formula does what a pattern is to show."""

    size: float = 1.0
    sign: int = 0
    """0 is either."""


@dataclass(frozen=True)
class Patch:
    """One tile of an input, to be filled. The arrays that it hands out broadcast to its shape."""

    row: Array
    """The number of each row, in the shape (outer, 1, inner)."""
    span: slice
    """The columns of the tile."""
    cols: int
    """The length of a whole row."""
    type: StorageType
    seed: int
    rng: np.random.Generator
    gates: range | None = None
    """The columns that an activation is applied to, where the formula cuts them out."""
    image: Image | None = None
    aims: tuple[Aim, ...] = (Aim(),)

    @property
    def is_mirrored(self) -> bool:
        return self.image == "mirror"

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.row.shape[0], self.span.stop - self.span.start, self.row.shape[2])

    @property
    def col(self) -> Array:
        return np.arange(self.span.start, self.span.stop)[None, :, None]

    def normal(self) -> Array:
        return self.rng.standard_normal(self.shape, np.float32)

    def uniform(self, low: float, high: float) -> Array:
        return self.rng.uniform(low, high, self.shape)

    def signs(self) -> Array:
        return self.rng.integers(0, 2, self.shape) * 2.0 - 1.0

    def by_row(self, *choices: Array | float) -> Array:
        """The rows take the choices in turn."""
        turn = self.row % len(choices)
        return np.select([turn == index for index in range(len(choices))], choices)

    def row_random(self, draw: int) -> Array:
        """A number in [0, 1) for each row, the same in every tile and tensor that the row spans."""
        state = self.row.astype(np.uint64) + np.uint64(
            ((self.seed * 64 + draw) << 36) % ((1 << 64) - 59)
        )
        for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            state *= np.uint64(multiplier)
            state ^= state >> np.uint64(31)
        return (state >> np.uint64(11)) * 2.0**-53

    def random_col(self, draw: int) -> Array:
        return (self.row_random(draw) * self.cols).astype(np.int64)

    def edge_col(self) -> Array:
        """A column for each row, most of them where a loop begins or ends."""
        last = self.cols - 1
        # Where the last vector, subgroup or round of a work group begins.
        seams = np.unique([last >> k << k for k in range(max(last.bit_length(), 1))])
        seam = seams[self.row // 7 % len(seams)]
        in_tail = last - self.random_col(0) % 64
        anywhere = self.random_col(1)
        return self.by_row(last, seam, 0, anywhere, np.maximum(seam - 1, 0), in_tail, anywhere)

    def is_hidden(self) -> Array:
        """What a mask hides: runs, scattered elements, or all but one. The first row keeps a run
        in its middle, since it may be the only one."""
        kept, col = self.edge_col(), self.col
        outside = (col < self.cols // 2) | (col > self.cols * 3 // 4)
        hidden = self.by_row(outside, col > kept, self.uniform(0, 1) < 0.5, 1, col < kept) > 0
        is_hidden: Array = hidden & (col != kept)
        return is_hidden

    def is_blank(self) -> Array:
        """The rows to hide whole: odd and even ones, and a run of four. Never the first, so that a
        single row is still compared."""
        return np.isin(self.row % 13, (1, 4, 8, 9, 10, 11))


Pattern = Callable[[Patch], Array]
"""Gives a patch its values, to be rounded to the tensor's type. Users see its docstring."""
Values = Literal["powers", "one power", "far", "any size", "near the top"]
"""Zeros and powers of two: any, one in a row, or far below 0. Or values that may overflow f32,
or that nearly overflow f16."""
HOLDS: dict[Pattern, Values] = {}


def holds(values: Values) -> Callable[[Pattern], Pattern]:
    """Declares what a bound may rely on."""
    return lambda pattern: HOLDS.setdefault(pattern, values) and pattern


def mixture(*parts: Pattern) -> Pattern:
    def mixed(patch: Patch) -> Array:
        outer, width, inner = patch.shape
        own_row, turn = np.divmod(patch.row.reshape(-1, 1, 1), len(parts))
        rows = np.empty((outer * inner, width, 1))
        for index, part in enumerate(parts):
            if (chosen := turn.ravel() == index).any():
                rows[chosen] = part(replace(patch, row=own_row[chosen]))
        return rows.reshape(outer, inner, width).swapaxes(1, 2)

    return mixed


def level(pattern: Pattern) -> Pattern:
    """One of a pattern's larger values throughout, whatever the seed."""

    def levelled(patch: Patch) -> Array:
        row, rng = np.zeros((1, 1, 1), int), np.random.default_rng(0)
        sample = pattern(Patch(row, slice(0, 8), 8, patch.type, 0, rng))
        return np.full(patch.shape, sample.max())

    return levelled


def normal(patch: Patch) -> Array:
    """Standard normal values."""
    return patch.normal()


def uniform(patch: Patch) -> Array:
    """Uniform values between -1 and 1."""
    return patch.uniform(-1, 1)


def integers(patch: Patch) -> Array:
    """Whole numbers from -4 to 4, which are easy to follow by hand."""
    return patch.rng.integers(-4, 5, patch.shape)


@holds("powers")
def zeros(patch: Patch) -> Array:
    """Nothing but 0."""
    return np.zeros(patch.shape)


def one_hot(patch: Patch) -> Array:
    """One element a row, mostly at an end, is not 0. A product with it picks a single value."""
    return np.where(patch.col == patch.edge_col(), 2 * np.sqrt(patch.cols), 0)


@holds("one power")
def one_power(patch: Patch) -> Array:
    """One element a row is 1, 64 or 32,768, and the rest 0. A product with it is exact."""
    power = patch.by_row(1, 1, 64, 64, 1 << 15, 1 << 15)
    return np.where(patch.col == patch.row % patch.cols, power, 0)


@holds("powers")
def comb(patch: Patch) -> Array:
    """Up to eight zeros, one column on in each row, among -256 and a few of its halves."""
    is_tooth = (patch.cols - 1 - patch.col - patch.row) % max(-(-patch.cols // 8), 4) == 0
    # Whatever the scale, some of these scores give a weight that is far from both 0 and 1.
    halvings = (patch.col - patch.row) % patch.cols
    return np.where(is_tooth, 0, -256 >> np.where(halvings < 9, halvings, 0))


@holds("far")
def lowest_keys(patch: Patch) -> Array:
    """Values near the lowest f16. The first of every row is the least far below 0."""
    # Only a power of two is safe from the rounding of a folded scale, but it reaches less far.
    first, rest = (61_440, 63_488) if patch.cols % 3 == 1 else (16_384, 32_768)
    # The mirror reaches as far as the rest do, which decide where a mask hides the first.
    first, rest = (rest, rest // 2) if patch.is_mirrored else (-first, -rest)
    return np.where(patch.col == 0, first, rest)


def largest_queries(patch: Patch) -> Array:
    """2^96 (f16: 32,768) or 8, in as many columns as make a power of two."""
    top = 2.0**96 if patch.type.largest > 1e38 else 2.0**15
    is_filled = patch.col < 1 << patch.cols.bit_length() - 1
    # The rows of 8 keep a bound for a kernel that is excused for overflowing in the others.
    values: Array = is_filled * patch.by_row(top, top, 8)
    return values


@holds("near the top")
def one_eight(patch: Patch) -> Array:
    """One element a row is 8, and the rest 0."""
    return np.where(patch.col == patch.row % patch.cols, 8, 0)


def off_centre(patch: Patch) -> Array:
    """Standard normal values around 30 in some rows, around -30 in others, and around 0."""
    values: Array = patch.normal() + patch.by_row(30, -30, 0)
    return values


def dirty_padding(patch: Patch) -> Array:
    """Standard normal values, with poison instead of 0 in the padding lanes of nc4hw4 inputs."""
    return patch.normal()


def positive(patch: Patch) -> Array:
    """Values from 1/64 to 64, for roots, logarithms and divisors; integers from 1 to 100."""
    return np.exp2(patch.uniform(-6, 6))


def fractions(patch: Patch) -> Array:
    """Values between 0 and 1, and as near to either as 1/200, as for probabilities."""
    values: Array = 1 / (1 + np.exp(patch.uniform(-5.25, 5.25)))
    return values


def flags(patch: Patch) -> Array:
    """0 and 1, as for a mask."""
    return mask_values("", 1, patch)


def mask_values(name: str, showing: int, patch: Patch) -> Array:
    """What the pattern of this name means for a mask that hides nothing where it is `showing`."""
    scattered = patch.uniform(0, 1) < 0.4
    scattered &= patch.col != patch.edge_col()
    if name in ("sparse", "stretches", "positive"):
        # A hidden term could be lost unseen. And `positive` keeps a count above 0.
        hidden: Array = np.zeros(patch.shape)
    elif name in ("masked", "masked_rows"):
        hidden = patch.is_hidden() | patch.is_blank() & (name == "masked_rows")
    elif name in ("magnitudes", "mixed"):
        is_lone = patch.col == patch.edge_col()
        hidden = patch.by_row(scattered, ~is_lone, patch.is_hidden(), 1, is_lone, 0)
    else:
        hidden = np.where(patch.row % 3 == 2, patch.is_hidden(), scattered)
    return np.where(hidden, 1 - showing, showing)


def wide(patch: Patch) -> Array:
    """Either sign and sizes from 1/1000 to 200, where exp overflows; integers of all their bits."""
    return patch.signs() * np.exp(patch.uniform(np.log(1e-3), np.log(200)))


def special(patch: Patch) -> Array:
    """Standard normal values among NaN, infinities and zeros of either sign. Some rows have all of
    them, and some only one kind, so that a sum or a softmax of the row is still a number."""
    values, is_odd = patch.normal(), patch.uniform(0, 1) < 0.25
    chosen = patch.edge_col()

    def strewn(*choices: float) -> Array:
        return np.where(is_odd, patch.rng.choice(choices, patch.shape), values)

    return patch.by_row(
        strewn(np.nan, np.inf, -np.inf, 0.0, -0.0),
        np.where(patch.col < chosen, -np.inf, values),
        strewn(0.0, -0.0),
        np.where(patch.col == chosen, np.nan, values),
        strewn(-np.inf, 0.0),
        np.where(patch.col == chosen, np.inf, values),
    )


def weights(patch: Patch) -> Array:
    """Sizes from 0.5 to 1.5, an eighth of them negative, as for a norm's gamma."""
    return patch.uniform(0.5, 1.5) * np.where(patch.uniform(0, 1) < 0.125, -1, 1)


def offsets(patch: Patch) -> Array:
    """Uniform values between -0.5 and 0.5, as for a norm's beta."""
    return patch.uniform(-0.5, 0.5)


def whole_numbers(name: str, span: tuple[int, int] | None, patch: Patch) -> Array:
    """What the pattern of this name means for an integer tensor. Indices and lengths keep
    to their `span`, and often lie at its ends."""
    lowest, highest = patch.type.range
    ranges = {"wide": (lowest, highest), "positive": (1, 100), "integers": (-4, 4)}
    # Two of these multiply without overflow, and a long sum of them is too large for a float.
    ranges |= {"magnitudes": (-8192, 40_000), "flags": (0, 1)}
    usual = (lowest, highest) if highest < 256 else (-100, 100)
    low, high = (min(max(end, lowest), highest) for end in span or ranges.get(name, usual))
    low = min(max(low, 1), high) if name == "positive" else low
    values = patch.rng.integers(low, high, patch.shape, endpoint=True)
    if span:
        turn = (patch.row + patch.col) % 7
        values = np.select([turn == 1, turn == 2], [high, low], values)
    if span and name in ("magnitudes", "mixed"):
        is_lone = patch.col == patch.edge_col()
        lone = np.where(is_lone, high, low), np.where(is_lone, low, high)
        return patch.by_row(values, lone[0], values, low, lone[1], high)
    return patch.by_row(values, values, values, 0, values, high) if name == "magnitudes" else values


def with_edges(edges: Sequence[float], pattern: Pattern) -> Pattern:
    """Every seventh value of the even rows is one of these, as far as the type holds them."""

    def fill(patch: Patch) -> Array:
        values, storage = pattern(patch), patch.type
        low, high = (-storage.largest, storage.largest) if storage.is_float else storage.range
        if not (held := [x for x in edges if low <= x <= high or math.isinf(x)]):
            return values
        turn, phase = np.divmod(patch.row // 2 + patch.col, 7)
        edge = np.take(held, (turn + patch.seed % 64) % len(held))
        return np.where((phase == 4) & (patch.row % 2 == 0), edge, values)

    return fill


def places_up_to(top: int, patch: Patch) -> Array:
    """Whole numbers from 0 to `top`, such as tokens' positions: small ones, large ones, and both
    ends, in no order."""
    any_size = np.floor((top + 2.0) ** patch.uniform(0, 1)) - 1
    kinds = [any_size, np.floor(patch.uniform(0, top + 1)), np.array(top), np.array(0)]
    return np.choose(patch.rng.choice(4, patch.shape, p=[0.6, 0.3, 0.05, 0.05]), kinds)


PLAIN = (
    normal,
    uniform,
    integers,
    positive,
    fractions,
    flags,
    wide,
    special,
    weights,
    offsets,
    dirty_padding,
    zeros,
    one_hot,
    one_power,
    comb,
    lowest_keys,
    largest_queries,
    one_eight,
    off_centre,
)
"""Those that fill every input alike."""
