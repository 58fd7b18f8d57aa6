"""The reasons not to trust a timing."""

from statistics import median

from opgauge.runners.timing.sampling import relative_half_width
from opgauge.runners.timing.timer import Method
from opgauge.wire.timing import TimingFlag

# A kernel that only reads can outrun a copy, but not by this much.
_IMPOSSIBLE_SPEEDUP = 2.5
_NOISY_OVER_PRECISION = 5


def timing_flags(
    *,
    samples: list[float],
    nbytes: int,
    canary: tuple[float, float],
    best_canary: float,
    method: Method,
    rotation_bytes: int,
    cache_bytes: int,
    is_cold: bool,
    is_in_place: bool = False,
) -> list[TimingFlag]:
    """The canary is a copy that moves `rotation_bytes`."""
    if (seconds := median(samples)) <= 0:
        return ["implausible"]
    at_memory_speed = min(*canary, best_canary) * nbytes / rotation_bytes
    raised: dict[TimingFlag, bool] = {
        "disturbed": max(canary) > (1 + method.steady_within) * min(canary),
        "throttled": min(canary) > (1 + 2 * method.steady_within) * best_canary,
        "noisy": relative_half_width(samples) > _NOISY_OVER_PRECISION * method.rule.precision,
        "implausible": is_cold and seconds * _IMPOSSIBLE_SPEEDUP < at_memory_speed,
        "cache_resident": max(rotation_bytes * is_cold, nbytes) < 2 * cache_bytes,
        "not_hot": is_in_place and not is_cold,
    }
    return [flag for flag, is_raised in raised.items() if is_raised]
