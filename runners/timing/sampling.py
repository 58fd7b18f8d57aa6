"""Statistics of timing samples, apart from any device."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

_Z_95 = 1.96
# More than a 95% test asks, since the best of several candidates is put to it.
_CLEAR_ERRORS = 3
_LEAST_GAIN = 0.01


def median_interval(samples: Sequence[float]) -> tuple[float, float]:
    """A 95% interval for the median from order statistics, which assumes no distribution."""
    ordered = sorted(samples)
    count = len(ordered)
    dropped = max(0, math.floor((count + 1 - _Z_95 * math.sqrt(count)) / 2) - 1)
    return ordered[dropped], ordered[count - 1 - dropped]


def relative_half_width(samples: Sequence[float]) -> float:
    low, high = median_interval(samples)
    return (high - low) / 2 / statistics.median(samples)


def quick_ratio(samples: Sequence[float], units: Sequence[float]) -> tuple[float, float] | None:
    """Of the geometric means of the quicker halves, with its standard error as a share of it."""
    if min(len(samples), len(units)) < 2 or min(*samples, *units) <= 0:
        return None
    (own, own_error), (unit, unit_error) = _quicker_half(samples), _quicker_half(units)
    return math.exp(own - unit), math.hypot(own_error, unit_error)


def is_clearly_faster(samples: Sequence[float], others: Sequence[float]) -> bool:
    """By more than the samples' own noise, and than what differs between two jobs."""
    if (found := quick_ratio(samples, others)) is None:
        return False
    ratio, error = found
    return math.log(ratio) < -max(_CLEAR_ERRORS * error, _LEAST_GAIN)


def _quicker_half(samples: Sequence[float]) -> tuple[float, float]:
    """A trimmed mean of the logarithms, whose error follows from the winsorized spread."""
    logs = sorted(map(math.log, samples))
    kept = logs[: (len(logs) + 1) // 2]
    spread = statistics.stdev(min(log, kept[-1]) for log in logs)
    return statistics.fmean(kept), spread * math.sqrt(len(logs)) / len(kept)


@dataclass(frozen=True)
class StoppingRule:
    """Sample until the median is known well enough, or the time is up."""

    precision: float
    """The half width of the interval that is good enough, over the median."""
    seconds: float
    enough: int = 15
    fewest: int = 6
    """Six samples are the fewest whose range is a 95% interval."""

    def is_precise(self, samples: Sequence[float]) -> bool:
        return len(samples) >= self.enough and relative_half_width(samples) <= self.precision

    def should_stop(self, series: Sequence[Sequence[float]], elapsed: float) -> bool:
        if elapsed >= self.seconds and all(len(samples) >= self.fewest for samples in series):
            return True
        return all(map(self.is_precise, series))
