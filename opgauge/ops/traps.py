"""Input patterns for the known traps of each kind of primitive."""

import math
from dataclasses import dataclass

import numpy as np

from opgauge.ops.patterns import Patch, Pattern, holds, normal
from opgauge.tensor.spec import Array

# As NVIDIA's arithmetic makes it. Rounding its bits by an addition carries into the sign.
_FULL_NAN = np.int64(-1).view(float)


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
    top = min(30_000, 1.5 / patch.type.epsilon)
    mean = patch.by_row(top, -top / 3, top / 10, -top, top / 30) * (1 - patch.row_random(0) / 4)
    # In 16 bits, a spread of 0.16 leaves a row constant but for a few elements one step away.
    values: Array = patch.normal() * patch.by_row(0.16, 1, 0.3) + np.round(mean)
    return values


def tiny_variance(patch: Patch) -> Array:
    """Variances from 1e-4 down to 1e-14 (1e-7 in f16), where eps decides the result."""
    least = max(5 * patch.type.tiny, 1e-7)
    return patch.normal() * patch.by_row(3e-3, least, 1e-2, 10 * least, 1e-3)


def large_values(patch: Patch) -> Array:
    """Values from the hundreds to 1e9 (30,000 in f16), whose squares and sums overflow f16."""
    top = min(0.45 * patch.type.largest, 1e9)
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


def _halves(patch: Patch, others: Array, gates: Array) -> Array:
    cut = patch.gates or range(patch.cols // 2, patch.cols)
    turn, between = np.divmod(patch.col - cut.start, cut.step)
    return np.where((between == 0) & (turn >= 0) & (turn < len(cut)), gates, others)


def sweep(patch: Patch) -> Array:
    """Gates spread evenly from -6 to 6, where the forms of GELU and their constants differ."""
    return _halves(patch, patch.signs() * patch.uniform(0.5, 2), patch.uniform(-6, 6))


def far_from_zero(patch: Patch) -> Array:
    """Gates of either sign from 4 to 60,000, where exponentials and cubes overflow."""
    gates = patch.signs() * (4 + 60_000 * patch.uniform(0, 1) ** 8)
    return _halves(patch, patch.uniform(-1, 1), gates)


def near_zero(patch: Patch) -> Array:
    """Gates from 1e-4 to 0.1 against large left halves, where a cut-off or f16 arithmetic shows."""
    gates = patch.signs() * (1e-4 + 0.1 * patch.uniform(0, 1) ** 4)
    return _halves(patch, patch.uniform(-60_000, 60_000), gates)


# These are written for the largest element. For the smallest, their values are negated.


def planted(patch: Patch) -> Array:
    """One clear winner a row, mostly at an end, so that indices reach the top of their range."""
    return np.where(patch.col == patch.edge_col(), 10, patch.normal())


def diagonal(patch: Patch) -> Array:
    """The winner moves one column to the left with each row and each seed, so all get to win."""
    return np.where(
        patch.col == (-1 - patch.seed % patch.cols - patch.row) % patch.cols, 10, patch.normal()
    )


def negative(patch: Patch) -> Array:
    """Every value is below 0; in some rows far below, down to the lowest of the type."""
    lowest = -patch.type.largest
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
    step = patch.type.epsilon
    close = 1 + step * np.where(
        patch.col == patch.edge_col(), 4, patch.rng.integers(0, 4, patch.shape)
    )
    zeros = np.where(patch.col < patch.random_col(2), -1.0, patch.signs() * 0.0)
    return patch.by_row(close, zeros, close - 2 - 8 * step)


def crowded(patch: Patch) -> Array:
    """All the leaders lie a power of two apart, as one thread's elements do, or side by side."""
    far, near = (1 << max(patch.cols.bit_length() - bits, 0) for bits in (4, 7))
    away = patch.col - patch.random_col(0)
    leads = patch.by_row(away % far == 0, away % near == 0, away % patch.cols < 64) > 0
    return np.where(leads, 10 + patch.uniform(0, 2), patch.normal())


def infinities(patch: Patch) -> Array:
    """Rows of -inf, masked rows with a few finite values, and rows with +inf."""
    chosen = patch.col == patch.edge_col()
    some = patch.uniform(0, 1) < 0.1
    return patch.by_row(
        -np.inf,
        np.where(chosen, -patch.type.largest, -np.inf),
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


def masked(patch: Patch) -> Array:
    """Rows that begin, end or are strewn with -inf, or hold one number among it."""
    return np.where(patch.is_hidden(), -np.inf, patch.normal())


def masked_rows(patch: Patch) -> Array:
    """Rows of nothing but -inf, alone and side by side, among plain and partly masked rows."""
    is_hidden = patch.is_blank() | patch.is_hidden() & (patch.row % 3 > 0)
    return np.where(is_hidden, -np.inf, patch.normal())


def large_rows(patch: Patch) -> Array:
    """Rows far above or below 0, or spread over hundreds: `exp` overflows or vanishes unless the
    row's largest value is taken out first."""
    # Below the -10,000 or the lowest f16 that some kernels take for minus infinity.
    lowest = -min(3e5, 0.9 * patch.type.largest)
    values: Array = patch.normal() * patch.by_row(1, 1, 100, 4, 4, 4)
    values += patch.by_row(120, -120, 0, 1e4, -1e4, lowest)
    return values


@holds("far")
def far_below(patch: Patch) -> Array:
    """Rows below any number that a kernel may take for minus infinity, down to -8e31. One element,
    often the first, is half the others. All are powers of two, which any kernel scales exactly."""
    top = 2.0**106 if patch.type.largest > 1e38 else 2.0**14
    is_winner = patch.col == patch.by_row(0, patch.edge_col())
    # In no period, since the rows that attention's queries pick lie evenly apart.
    size = np.take([top, min(top, 2.0**20), 256], (patch.row * 1.146 % 3).astype(int))
    values: Array = size * (np.where(is_winner, -1, -2) + 3 * patch.is_mirrored)
    return values


def peak(patch: Patch) -> Array:
    """One element a row, mostly at an end, is so far above the rest that `exp` overflows if the
    search for the largest value misses it."""
    return np.where(patch.col == patch.edge_col(), 200, patch.normal())


def large_scores(patch: Patch) -> Array:
    """Rows far above or below 0 on the left of a product, and mostly positive values on its right,
    so that the function which follows overflows unless it takes care."""
    centres = np.take([-3000, 30, -30_000, 3000, -30], (patch.row + patch.cols) % 5)
    values: Array = patch.normal() + centres
    return values


def stray_nans(patch: Patch) -> Array:
    """Rows with a NaN here and there, or only one, mostly at an end; and rows with none."""
    is_nan = patch.by_row(patch.uniform(0, 1) < 0.1, patch.col == patch.edge_col(), 0) > 0
    return np.where(is_nan, np.copysign(_FULL_NAN, patch.signs()), patch.normal())


def lone_nans(patch: Patch) -> Array:
    """So few NaNs that most of a product with them is still a number."""
    is_nan = (patch.col == patch.edge_col()) & (patch.row & (patch.row + 1) == 0)
    return np.where(is_nan, np.nan, patch.normal())


def denormals(patch: Patch) -> Array:
    """Values that are denormal in f16: whole rows of them, or some among normal values."""
    small = patch.signs() * patch.rng.integers(1, 1024, patch.shape) * 2.0**-24
    return patch.by_row(small, np.where(patch.uniform(0, 1) < 0.5, small, patch.normal()))


def with_a_few(name: str, patch: Patch, values: Array) -> Array:
    """A NaN in the middle of each row, or every fifth value made denormal in f16."""
    if name == stray_nans.__name__:
        return np.where((patch.col == patch.cols // 2) & (patch.cols > 2), np.nan, values)
    return np.where((patch.col + patch.row) % 5 == 1, values * 2.0**-16, values)


@holds("any size")
def magnitudes(patch: Patch) -> Array:
    """Sizes from 1e-18 to 260,000, and odd multiples of 1/512 to 1, where a clamp, an eps or the
    rounding of a tie decides. Integers reach 40,000, or all their bits."""
    least, most = max(math.log2(patch.type.tiny), -60), min(math.log2(patch.type.largest), 18)
    dyadic = (2 * patch.rng.integers(0, 128, patch.shape) + 1) / 2 ** (patch.col % 10)
    sizes = [np.exp2(patch.uniform(least, most)), np.exp2(patch.uniform(-2, most)), dyadic]
    signs = patch.by_row(patch.signs(), 1, patch.signs(), -1, patch.signs())
    values: Array = signs * np.choose(patch.rng.integers(0, 3, patch.shape), sizes)
    return values


def thresholds(patch: Patch) -> Array:
    """Rows whose norm, or another reduced value, lies at a number that the formula clamps it to,
    compares it with or adds to it; and rows on both sides of that."""
    # A case may have only one row, so its width and its seed move the turns on too.
    turn, which = np.divmod(patch.row + patch.cols + patch.seed % 64, len(patch.aims))
    size, sign = (np.take(each, which) for each in zip(*patch.aims, strict=True))
    size = size * np.take([1, 0.5, 1.03, 2, 0.97, 1 / 16, 1.2, 16, 0.8], turn % 9)
    values: Array = np.where(sign, sign, patch.signs()) * patch.uniform(0.5, 1.5) * size
    return values.clip(-patch.type.largest, patch.type.largest)


def factors(patch: Patch) -> Array:
    """Factors so near to 1 that a whole row's product is too, of one sign or both. Some rows have
    a 0, and some are standard normal."""
    near = np.exp(patch.normal() * min(2 / math.sqrt(patch.cols), 0.25))
    if not patch.aims[0].size:
        return patch.by_row(near - 1, near - 1, patch.normal())
    signed, is_zero = near * patch.signs(), patch.col == patch.edge_col()
    return patch.by_row(signed, near, near * ~is_zero, signed, patch.normal())


def tiny_results(patch: Patch) -> Array:
    """Values near 1e-30 in the inputs that the result is in proportion to."""
    values: Array = patch.signs() * patch.uniform(0.5, 1) * 2.0**-100
    return values


@holds("near the top")
def large_results(patch: Patch) -> Array:
    """Values of 30,000 to 60,000 in those inputs, or 16 times that where the type has room."""
    return patch.uniform(30_000, 60_000) * (16 if patch.type.largest > 1e38 else 1)


@dataclass(frozen=True)
class Family:
    """The patterns for the tensors that these functions are applied to."""

    functions: tuple[str, ...]
    patterns: tuple[Pattern, ...]
    narrow: Pattern
    """What shows a lost or misplaced element best, in a narrow row and in a wide one."""
    wide: Pattern


NORMS = Family(
    ("mean", "var", "std"),
    (varied_rows, large_mean, tiny_variance, large_values, constant, outliers, ramp),
    varied_rows,
    outliers,
)
SOFTMAXES = Family(
    ("softmax", "log_softmax", "logsumexp"),
    (large_rows, masked, masked_rows, planted, constant, peak, far_below),
    normal,
    planted,
)
RANKINGS = Family(
    ("argmax", "argmin", "topk", "argtopk"),
    (planted, negative, ties, near_ties, infinities, nans, crowded),
    diagonal,
    planted,
)
EXTREMES = Family(("max", "min"), (planted, negative, ties, near_ties, constant), diagonal, planted)
# A norm may be spelt as a sum of squares, and then its eps shows only in tiny rows.
SUMS = Family(
    ("sum", "cumsum"), (varied_rows, outliers, ramp, tiny_variance, constant), varied_rows, outliers
)
GATES = Family(
    ("gelu", "gelu_tanh", "quick_gelu", "silu", "sigmoid", "tanh", "erf", "softplus", "mish"),
    (sweep, far_from_zero, near_zero),
    sweep,
    sweep,
)
PRODUCTS = Family((), (factors,), factors, factors)
FAMILIES = (NORMS, SOFTMAXES, RANKINGS, EXTREMES, SUMS, PRODUCTS, GATES)
