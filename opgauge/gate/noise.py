"""How much a time moves between runs of one build, and where its history last stepped.

Every value here is the logarithm of a time, so a difference is a share of the time.
"""

import math
from collections.abc import Sequence
from itertools import groupby, pairwise
from statistics import NormalDist, median
from typing import NamedTuple

PRIOR_WEIGHT = 20
"""How many differences between runs a prior is worth."""

_MEDIAN_GAP_IN_SIGMAS = NormalDist().inv_cdf(0.75) * math.sqrt(2)
_FEWEST_GAPS = 3
_STEP_BETWEEN_BUILDS = 2.0
_STEP_WITHIN_A_BUILD = 3.0


class Point(NamedTuple):
    value: float
    doubt: float
    """The run's own standard error."""
    build: str
    """The same for runs of the same kernel and work sizes."""


class Noise(NamedTuple):
    within: float
    """A run's own standard error."""
    between: float
    """What the state of the machine adds."""
    degrees_of_freedom: int

    @property
    def sigma(self) -> float:
        return math.hypot(self.within, self.between)


def noise_of(points: Sequence[Point], prior: float) -> Noise:
    """From the gaps between neighbours, so that a step counts once and the median ignores it.

    Runs that scatter widely are believed at once. Quiet ones must outweigh the prior first.
    """
    within = median(point.doubt for point in points)
    gaps = [abs(a.value - b.value) for a, b in pairwise(points) if a.build == b.build]
    if len(gaps) < _FEWEST_GAPS:
        return Noise(within, prior, PRIOR_WEIGHT)
    seen = math.sqrt(max((median(gaps) / _MEDIAN_GAP_IN_SIGMAS) ** 2 - within**2, 0))
    weight = PRIOR_WEIGHT + len(gaps)
    pooled = math.sqrt((PRIOR_WEIGHT * prior**2 + len(gaps) * seen**2) / weight)
    return Noise(within, max(seen, pooled), weight)


def runs_since_step(newest_first: Sequence[Point], sigma: float) -> int:
    """How many of the newest runs share the present level."""
    if len(newest_first) == 1:
        return 1
    level: list[float] = []
    for _, points in groupby(newest_first, key=lambda point: point.build):
        values = [point.value for point in points]
        steady = values[: _steady_length(values, sigma)]
        if level:
            doubt = sigma * math.sqrt(1 / len(level) + 1 / len(steady))
            if abs(median(level) - median(steady)) > _STEP_BETWEEN_BUILDS * doubt:
                break
        level += steady
        if len(steady) < len(values):
            break
    return len(level)


def _steady_length(values: Sequence[float], sigma: float) -> int:
    """With no change of build to explain it, one odd run is an outlier, and two are a step."""
    for length in range(2, len(values)):
        earlier = median(values[length : length + 3])
        shifts = [(value - earlier) / sigma for value in values[:length]]
        if min(shifts) > _STEP_WITHIN_A_BUILD or max(shifts) < -_STEP_WITHIN_A_BUILD:
            return length
    return len(values)
