"""The pattern `sparse`: rows of zeros with a few terms, on which a right sum is nearly exact.

A sum of n terms may be off by n roundings, which in a long row hides a whole term. Adding a zero
costs nothing, so these rows are held to the roundings of their few terms. docs/bounds.md says why
the terms stand where they do.
"""

import math
from dataclasses import dataclass

import numpy as np

from opgauge.formula.arithmetic import ULP
from opgauge.formula.reductions import LONGEST_TAIL
from opgauge.ops.patterns import Patch
from opgauge.tensor.dtypes import StorageType
from opgauge.tensor.spec import Array

# The first rows have this many terms each. Fewest show n - 1 and lost bits best in f32, but a
# 16-bit output needs many different values, of which some lie near a point where it rounds.
_FEW = (2, LONGEST_TAIL, 1, LONGEST_TAIL, 48, LONGEST_TAIL, 3, 6, 32, LONGEST_TAIL, 48, 6)
# In a norm, the outputs of these lie just above and just below such points: by more than a right
# kernel may err, and by less than the 128 ulp that n - 1 for n makes in a row of 32,768.
_BESIDE, _TELLING_TERMS = {4: 108 * ULP, 10: -108 * ULP}, 48
# Times 17/16, these are a value of bf16, and a midpoint of bf16 that is a value of f16.
_OF_BF16 = np.array([128, 128, 136, 136]) / 128
# Likewise these are midpoints of f16. With 1/256 more or less, they are a quarter step from one.
_OF_F16 = np.arange(129, 169, 2) / 128
# In a norm, this one has 8 terms near the row's mean, where its error shows, and 24 equal ones.
_PROBING = 8
# One of this many terms still outweighs their roundings, even where additions truncate. One of
# half as many also outweighs what Welford's update loses at the zeros.
_LONGEST_STRETCH = 2048
SILENT = -64.0
"""Its exponential is far below one rounding of any term."""
# The signs in the first half of a stretch; the second half is its negative. They were searched for
# so that the terms of any lane of threads nearly cancel, which the bound of a variance relies on.
_IS_NEGATIVE = np.unpackbits(
    np.frombuffer(
        bytes.fromhex(
            "8891a999a9a8b15b59594554e935555555556554734ceceb6accea4aaaa9666a"
            "586490e96559241aca3cb2aaa99ef2b6d2e3f0334d4a3633c67354d6a8b6cf4d"
            "9295d876da3bdb873cc5722e26b6b0b0b1a64296ac68dec3a3bf265e164eb17d"
            "67192335670cf42eaa9ac8662858baa51831967725653416435a39550b6a756e"
        ),
        np.uint8,
    )
).astype(bool)


@dataclass(frozen=True)
class Rows:
    """How a sum runs through a tensor."""

    length: int
    inner: int
    """The distance between two terms, in elements."""
    count: int
    gain: float = 1.0
    """What the formula multiplies a term by."""
    is_exponent: bool = False
    rest: float = 0.0
    """The value at which a term vanishes, unless it is an exponent."""
    is_one_sided: bool = False
    """Only values on the side of `gain` make terms."""
    has_mean: bool = False
    has_variance: bool = False
    is_spread: bool = False
    """It is the variance or the mean square of inputs as they are, which a norm divides by."""
    repeats: int = 1
    """How often the sum takes each element, as it may from a table."""
    dense_sum: int = 0
    """The length of an ordinary sum that the terms are divided by."""
    needs_margin: bool = False
    """The output has 16 bits."""
    stretch_sizes: tuple[float, ...] = ()
    """Where they are aimed: of most of a stretch's terms, and of one pair."""
    few_sizes: tuple[tuple[float, ...], ...] = ()
    """Likewise of the three pairs in each first row of six terms."""

    @property
    def silent(self) -> float:
        return SILENT / self.gain if self.is_exponent else self.rest

    @property
    def columns(self) -> int:
        """Those that get terms. A sound variance may shift a row by its first element, and would
        cancel badly if that stood out."""
        return max(self.length - self.has_variance, 1)

    @property
    def stretch(self) -> int:
        """The terms of each later row: as few as will reach every column with the rows at hand."""
        needed = max(self.length / max(self.count - len(_FEW), 1), 2 * math.sqrt(self.length))
        # The bound of a mean tells a stretch from a first row by its length.
        needed = max(needed, 2 * LONGEST_TAIL * self.has_mean)
        power = min(math.ceil(math.log2(needed)), self.columns.bit_length() - 1)
        # A margin is cheap in all but the longest rows.
        has_room = self.length <= (1 << 17 if self.needs_margin else 1 << 14)
        longest = _LONGEST_STRETCH >> (1 + has_room if self.has_variance else self.needs_margin)
        longest = min(longest, _LONGEST_STRETCH**2 // max(self.dense_sum, 1))
        return min(1 << power, max(longest // self.repeats, 1))

    @property
    def period(self) -> int:
        """The number of rows after which every column has held a term."""
        return len(_FEW) + math.ceil(self.columns / self.stretch)

    def fill(self, patch: Patch) -> Array:
        return self.at(patch, patch.col)

    def at(self, patch: Patch, col: Array) -> Array:
        """The values in these columns of the patch's rows. Each seed goes on where the rows of
        the seed before it ended."""
        if patch.image in ("start", "end"):
            return self._beside_zeros(col if patch.image == "start" else self.length - 1 - col)
        if patch.image == "empty":
            # One faint term, or a mean of half an f16 step would be a tie that rounds to 0.
            return self.silent / np.where(self.is_exponent & (col == 0), 4, 1)
        turn = (patch.seed * self.count % self.period + patch.row) % self.period
        is_few = turn < len(_FEW)
        terms = np.where(is_few, np.minimum(np.take(_FEW, turn, mode="clip"), self.columns), 0)
        terms = np.where(is_few, terms, self.stretch)
        # A running mean rounds at each zero that follows, unless the terms balance.
        anywhere = 0 if self.has_mean else patch.random_col(0) * (turn % 3 > 0)
        after = np.where(is_few, anywhere, (turn - len(_FEW)) * self.stretch)
        start = self.length - terms - np.minimum(after, self.columns - terms)
        # A pair that begins at an even column does not straddle the last lane and the first.
        start -= is_few & self.has_variance & (terms % 2 == 0) & (start % 2 == 1) & (start > 1)
        is_probing = self.has_variance & (turn == _PROBING)
        is_level = patch.is_mirrored & self.has_variance & (is_probing | is_few & (terms % 2 == 1))
        col = np.where(patch.is_mirrored & is_few, self.length - 1 - col, col)

        is_between = ((start > col.max()) | (start + terms <= col.min())).all()
        if is_between and not is_level.any():
            return np.broadcast_to(np.float32(self.silent), np.broadcast(col, start).shape)
        is_term = (col >= start) & (col < start + terms)
        where = np.nonzero(is_term)
        place, turn, shift = (
            np.broadcast_to(each, is_term.shape)[where]
            for each in (col - start, turn, patch.row_random(1))
        )
        found = self._terms(place, turn, shift, patch.seed)
        probing = np.where(place < 8, 24 / self.length * (1 + place / 512), 1)
        found = np.where(self.has_variance & (turn == _PROBING), 8 * probing, found)
        for row, offset in _BESIDE.items() if self.is_spread and self.length > 64 else ():
            if (is_aimed := turn == row).any():
                found[is_aimed] = self._beside(offset, patch.type)[place[is_aimed]]
        values = self._among_zeros(is_term, found)
        # Welford's update is exact on a row of one value, however many lanes it merges.
        level = (1 + patch.row_random(2)) / 64
        return np.where(is_level, level, values) if is_level.any() else values

    def affine(self, is_beta: bool, patch: Patch) -> Array:
        """A norm's gamma or beta. They cancel a result of the first row, whose error then outweighs
        even a whole step of a 16-bit output."""
        before_end = patch.col if patch.is_mirrored else patch.cols - 1 - patch.col
        is_end = (before_end < 3) & (patch.cols == self.length)
        is_varied = (before_end > _TELLING_TERMS) & (patch.cols == self.length)
        gamma = 1 + (before_end + patch.row) * 0.618 % 1 / 4 * is_varied
        values: Array = is_end * math.sqrt(self.length / 2) if is_beta else gamma
        return values

    def value_of(self, terms: Array) -> Array:
        # Near 0, a 16-bit type has many more exponents, and so a softmax many more outputs.
        sizes = np.abs(terms) - self.is_exponent if self.is_exponent or self.is_one_sided else terms
        gain = self.gain if self.is_exponent or self.rest else math.copysign(1, self.gain)
        values: Array = self.rest + sizes / gain
        return values

    def _among_zeros(self, is_term: Array, terms: Array) -> Array:
        values = np.full(is_term.shape, self.silent, np.float32)
        values[is_term] = self.value_of(terms)
        return values

    def _beside_zeros(self, col: Array) -> Array:
        """Two terms of one bit at the start. To lose one is a gross error, and to round one is
        none. A mean gets a stretch's bound, by more terms that are too small to matter."""
        is_term = (col >= 2) & (col < 2 + (self.stretch if self.has_mean else 2))
        place = col[is_term] - 2
        return self._among_zeros(is_term, np.where(place < 2, 8, 2.0**-14) * (-1) ** place)

    def _beside(self, offset: float, storage: StorageType) -> Array:
        """Pairs that cancel, or nearly. The last four bring the squares to the sum at which a norm
        multiplies by about 17/128. So large a variance makes nothing of eps."""
        left = self.length / (17 / 128 * (1 + offset)) ** 2
        # A store that truncates sends these the far way too, where a small error does not.
        farther = (_OF_F16[:16] + math.copysign(1 / 256, offset)).astype(storage.numpy)
        pairs = (np.r_[_OF_BF16, _OF_F16, farther].reshape(-1, 4) * [1, -1, -1, 1]).reshape(-1, 2)
        # In no order that a kernel's vectors or its tail could follow.
        pairs = pairs[np.arange(len(pairs)) * 7 % len(pairs)]
        terms = list(pairs.ravel() * 2 ** math.floor(math.log2(left / 80) / 2))
        left -= np.square(terms).sum()
        while len(terms) < _TELLING_TERMS:
            fraction, power = math.frexp(math.sqrt(left / 2))
            size = math.ldexp(math.floor(fraction * 256), power - 8)
            terms, left = [*terms, size, -size], left - 2 * size**2
        return np.array(terms)

    def _terms(self, place: Array, turn: Array, shift: Array, seed: int) -> Array:
        """Those of a mean cancel: in the first rows each with its neighbour, and in a stretch
        with the one half a stretch on."""
        fractions, flips = np.random.default_rng(seed).random((2, 2 * _LONGEST_STRETCH))
        half, is_few = max(self.stretch // 2, 1), turn < len(_FEW)
        stretch_size, few_size = place % half == 0, place // 2
        is_second = np.where(is_few, place % 2 == 1, place >= half)
        if self.has_mean:
            place = np.where(is_few, place // 2, place % half)
        draw = (place + (shift * len(flips)).astype(np.int64)) % len(flips)
        sizes = 1 + fractions[draw] * np.where(is_few, 1, 0.125 if self.has_variance else 0.25)
        is_negative = flips[draw] < 0.5
        if self.has_mean:
            is_negative = np.where(is_few, is_negative, _IS_NEGATIVE[place]) ^ is_second
            sizes *= np.where(is_few & (not self.is_exponent), 8, 1)
        if self.stretch_sizes:
            sizes = np.where(is_few, sizes, np.take(self.stretch_sizes, stretch_size))
        for row, aimed in zip(np.flatnonzero(np.equal(_FEW, 6)), self.few_sizes, strict=False):
            is_aimed = turn == row
            sizes = np.where(is_aimed, np.take(aimed, few_size, mode="clip"), sizes)
            is_negative &= self.has_variance | ~is_aimed
        terms: Array = np.where(is_negative, -sizes, sizes)
        return terms
