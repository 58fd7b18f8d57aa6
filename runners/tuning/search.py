"""Which candidates to try next: those that a model of the times so far expects most of.

The model is a Gaussian process over the places of the tunables' values in their lists.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from opgauge.kernel.planner import Candidate

Floats = NDArray[np.float64]

# As shares of a tunable's list, and of the spread of the times.
_REACH = 0.6
_NOISE = 0.1
_OPTIMISM = 2.0
# A log time this far above the best says only "bad", and must not flatten the rest.
_WORST = 1.0
_LEAST_SPREAD = 0.05
# The two values of a short list are no further apart than neighbours in one of four.
_FEWEST_STEPS = 3


def promising(
    candidates: Sequence[Candidate], seconds: Mapping[Candidate, float], count: int
) -> list[Candidate]:
    """`seconds` has those that were tried, and is infinite for the wrong ones."""
    place = {candidate: index for index, candidate in enumerate(candidates)}
    known = [place[candidate] for candidate in seconds]
    points = _points(candidates)
    logs = np.log(np.clip(list(seconds.values()), 1e-12, 1e12))
    logs = np.minimum(logs - logs.min(), _WORST)
    values = (logs - logs.mean()) / max(logs.std(), _LEAST_SPREAD)
    expected, _ = _predict(points, known, values)
    chosen: list[int] = []
    for _ in range(min(count, len(candidates) - len(known))):
        # What is already chosen will be known soon, so the next goes elsewhere.
        taken = known + chosen
        _, doubt = _predict(points, taken, np.zeros(len(taken)))
        hope = expected - _OPTIMISM * doubt
        hope[taken] = np.inf
        chosen.append(int(hope.argmin()))
    return [candidates[index] for index in chosen]


def _points(candidates: Sequence[Candidate]) -> Floats:
    """Variants lie far apart, so that one says nothing of another."""
    variants = list(dict.fromkeys(candidate.variant for candidate in candidates))
    points = np.zeros((len(candidates), 1 + max(len(each.position) for each in candidates)))
    for point, candidate in zip(points, candidates, strict=True):
        point[0] = variants.index(candidate.variant)
        point[1 : 1 + len(candidate.position)] = candidate.position
    for number in range(len(variants)):
        own = points[:, 0] == number
        points[own, 1:] /= np.maximum(np.ptp(points[own, 1:], axis=0), _FEWEST_STEPS)
    points[:, 0] *= 100
    return points


def _predict(points: Floats, known: list[int], values: Floats) -> tuple[Floats, Floats]:
    """Each point's mean and standard deviation."""
    squares = sum((axis[:, None] - axis[known]) ** 2 for axis in points.T)
    likeness = np.exp(-squares / (2 * _REACH**2))
    weights = np.linalg.solve(likeness[known] + _NOISE**2 * np.eye(len(known)), likeness.T)
    variance = 1 - (weights * likeness.T).sum(axis=0)
    return values @ weights, np.sqrt(np.maximum(variance, 0))
