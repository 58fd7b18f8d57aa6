"""Statistics of timing samples, apart from any device."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

_Z_95 = 1.96


def median_interval(samples: Sequence[float]) -> tuple[float, float]:
    """A 95% interval for the median from order statistics, which assumes no distribution."""
    ordered = sorted(samples)
    count = len(ordered)
    dropped = max(0, math.floor((count + 1 - _Z_95 * math.sqrt(count)) / 2) - 1)
    return ordered[dropped], ordered[count - 1 - dropped]


def relative_half_width(samples: Sequence[float]) -> float:
    low, high = median_interval(samples)
    return (high - low) / 2 / statistics.median(samples)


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
