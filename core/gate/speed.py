"""Whether one case got slower on one device. docs/ci.md explains the method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median, median_low

from opgauge.gate.noise import Point, between_runs, runs_since_step
from opgauge.wire.comparison import Effect, SpeedChange
from opgauge.wire.timing import Timing

FALSE_ALARM_RATE = 0.005
"""For a whole comparison, however many cases it has."""

_SIGMAS_IN_AN_INTERVAL = 2 * 1.96


@dataclass(frozen=True)
class Habits:
    """What to expect of a kind of device before its history says more, as shares of a time."""

    noise: float
    """The spread of a kernel's time over its copy's, between runs."""
    drift: float
    """The spread of the plain time."""
    threshold: float
    """The smallest change worth reporting."""


HABITS = {
    "gpu": Habits(noise=0.006, drift=0.01, threshold=0.025),
    "cpu": Habits(noise=0.06, drift=0.20, threshold=0.20),
}


@dataclass(frozen=True)
class Timed:
    timing: Timing
    build: str

    @property
    def variance(self) -> float:
        """The run's own doubt: its interval, and how far the canary moved under it."""
        low, high = self.timing.interval_us
        before, after = self.timing.canary_us
        within = (high - low) / self.timing.median_us / _SIGMAS_IN_AN_INTERVAL
        moved = abs(after - before) / (after + before) if self.timing.flags else 0.0
        return within**2 + moved**2

    def point(self, over_copy: bool) -> Point:
        unit = self.timing.ceiling_us if over_copy else 1.0
        return Point(math.log(self.timing.median_us / unit), self.build)


def is_usable(timing: Timing) -> bool:
    figures = (timing.median_us, timing.ceiling_us, *timing.canary_us)
    return "implausible" not in timing.flags and all(0 < us < math.inf for us in figures)


def judge_speed(
    base: Sequence[Timed],
    new: Sequence[Timed],
    habits: Habits,
    *,
    comparisons: int,
    same_driver: bool,
) -> tuple[SpeedChange, Effect]:
    """`base` is newest first. Under another driver the copy is another too, so it is not used."""
    base, new = _undisturbed(base), _undisturbed(new)
    base_points, new_points = ([run.point(same_driver) for run in side] for side in (base, new))
    noise = between_runs([base_points, new_points], habits.noise if same_driver else habits.drift)
    length = runs_since_step(base_points, noise.sigma)
    base, base_points = base[:length], base_points[:length]

    # Of two runs the quicker counts: a suspect was timed again because its first was extreme.
    shift = median_low(p.value for p in new_points) - median(p.value for p in base_points)
    own_doubt = sum(median(run.variance for run in side) / len(side) for side in (base, new))
    error = math.sqrt(noise.sigma**2 * (1 / len(base) + 1 / len(new)) + own_doubt)
    sigmas = _student_quantile(noise.degrees_of_freedom, 1 - FALSE_ALARM_RATE / comparisons)
    base_us = median(run.timing.median_us for run in base)
    new_us = median_low(run.timing.median_us for run in new)
    change, note = _classify(shift, sigmas * error, own_doubt, math.log(new_us / base_us), habits)
    return change, Effect(
        ratio=math.exp(shift),
        interval=(math.exp(shift - sigmas * error), math.exp(shift + sigmas * error)),
        base_us=base_us,
        new_us=new_us,
        base_runs=len(base),
        new_runs=len(new),
        noise=noise.sigma,
        threshold=habits.threshold,
        note=note,
    )


def _student_quantile(degrees_of_freedom: int, probability: float) -> float:
    # Late, because SciPy is slow to import and most commands compare nothing.
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, probability))


def _undisturbed(runs: Sequence[Timed]) -> Sequence[Timed]:
    """Runs whose canary moved are dropped, unless nothing else speaks for the present build."""
    calm = [run for run in runs if not {"disturbed", "throttled"} & set(run.timing.flags)]
    return calm if any(run.build == runs[0].build for run in calm) else runs


def _classify(
    shift: float, margin: float, own_doubt: float, plain_shift: float, habits: Habits
) -> tuple[SpeedChange, str | None]:
    least = math.log1p(habits.threshold)
    if abs(shift) < least:
        if abs(plain_shift) > max(least, 3 * habits.drift):
            return "inconclusive", "the copy moved with the kernel, so the device itself changed"
        if math.sqrt(own_doubt) > least:
            return "inconclusive", "the runs were too disturbed to tell"
        return "unchanged", None
    if abs(shift) <= margin:
        return "inconclusive", "within the noise between runs"
    if math.copysign(1, shift) * plain_shift < least - 2 * habits.drift:
        return "inconclusive", "the copy moved, and the kernel did not"
    return ("slower" if shift > 0 else "faster"), None
