"""Whether one case got slower on one device. docs/ci.md explains the method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import median, median_low

from opgauge.gate.noise import Point, noise_of, runs_since_step
from opgauge.wire.comparison import Effect, SpeedChange
from opgauge.wire.timing import Timing

FALSE_ALARM_RATE = 0.005
"""For a whole comparison, however many cases it has."""
MOST_RUNS = 9
"""Of one suspect. It is judged after each odd number of them, so that they have a middle one."""

_SIGMAS_IN_AN_INTERVAL = 2 * 1.96
_SIGMAS_TO_CLEAR = 2.33


@dataclass(frozen=True)
class Habits:
    """What to expect of a kind of device before its history says more, as shares of a time."""

    noise: float
    """The spread of a kernel's time over its copy's, between runs."""
    drift: float
    """The spread of the plain time."""
    threshold: float
    """The smallest change worth reporting."""
    interrupted: bool
    """Other work takes turns with the kernel. A median then jumps by a whole time slice once half
    of the samples are hit, so the quicker samples are compared instead."""


HABITS = {
    "gpu": Habits(noise=0.006, drift=0.01, threshold=0.025, interrupted=False),
    "cpu": Habits(noise=0.06, drift=0.20, threshold=0.20, interrupted=True),
}


@dataclass(frozen=True)
class Timed:
    timing: Timing
    build: str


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
    """`base` is newest first."""
    if not habits.interrupted:
        base, new = _undisturbed(base), _undisturbed(new)
    # The copy is a yardstick only while it stays the same: driver, source and work sizes.
    alike = _beside_the_same_copy(base, new) if same_driver else None
    base, prior = (alike, habits.noise) if alike else (base, habits.drift)
    base_points, new_points = (
        [_point(run, habits, over_copy=bool(alike)) for run in side] for side in (base, new)
    )
    noise, new_noise = noise_of(base_points, prior), noise_of(new_points, prior)
    length = runs_since_step(base_points, noise.sigma)
    base, base_points = base[:length], base_points[:length]

    # Of two runs the quicker counts: a suspect was timed again because its first was extreme.
    shift = median_low(p.value for p in new_points) - median(p.value for p in base_points)
    # Repeats follow each other closely and share the machine's state, so that part stays whole.
    error = math.hypot(
        noise.sigma / math.sqrt(len(base)), new_noise.sigma / math.sqrt(len(new)), noise.between
    )
    risk = FALSE_ALARM_RATE / comparisons
    margin = _student_quantile(noise.degrees_of_freedom, 1 - risk) * error
    effect = Effect(
        ratio=math.exp(shift),
        interval=(math.exp(shift - margin), math.exp(shift + margin)),
        error=error,
        base_us=median(run.timing.median_us for run in base),
        new_us=median_low(run.timing.median_us for run in new),
        base_runs=len(base),
        new_runs=len(new),
        noise=noise.sigma,
        threshold=habits.threshold,
    )
    change, note = _classify(effect, habits.drift)
    return change, effect.model_copy(update={"note": note})


def needs_another_run(change: str, effect: Effect) -> bool:
    """Until a slowdown is confirmed or ruled out, or more runs would say little."""
    runs = effect.new_runs
    # Past this, most of the doubt is the baseline's.
    if runs >= min(MOST_RUNS, 2 * effect.base_runs + 3):
        return False
    if change == "slower":
        return runs < 3 or runs % 2 == 0
    return effect.ratio >= 1 + effect.threshold or _may_hide_a_slowdown(effect)


def _point(run: Timed, habits: Habits, *, over_copy: bool) -> Point:
    timing = run.timing
    if over_copy and habits.interrupted and timing.over_copy:
        ratio, error = timing.over_copy
        return Point(math.log(ratio), error, run.build)
    low, high = timing.interval_us
    before, after = timing.canary_us
    within = (high - low) / timing.median_us / _SIGMAS_IN_AN_INTERVAL
    moved = abs(after - before) / (after + before) if timing.flags else 0.0
    unit = timing.ceiling_us if over_copy else 1.0
    return Point(math.log(timing.median_us / unit), math.hypot(within, moved), run.build)


@lru_cache
def _student_quantile(degrees_of_freedom: int, probability: float) -> float:
    # Late, because SciPy is slow to import and most commands compare nothing.
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, probability))


def _undisturbed(runs: Sequence[Timed]) -> Sequence[Timed]:
    """Runs whose canary moved are dropped, unless nothing else speaks for the present build."""
    calm = [run for run in runs if not {"disturbed", "throttled"} & set(run.timing.flags)]
    return calm if _has_the_present_build(calm, runs) else runs


def _beside_the_same_copy(base: Sequence[Timed], new: Sequence[Timed]) -> Sequence[Timed] | None:
    copies = {run.timing.ceiling_build for run in new}
    alike = [run for run in base if {run.timing.ceiling_build} == copies]
    return alike if _has_the_present_build(alike, base) else None


def _has_the_present_build(chosen: Sequence[Timed], runs: Sequence[Timed]) -> bool:
    return any(run.build == runs[0].build for run in chosen)


def _may_hide_a_slowdown(effect: Effect) -> bool:
    """One of twice the threshold, which is the size that the gate sets out to catch."""
    return effect.ratio * math.exp(_SIGMAS_TO_CLEAR * effect.error) > 1 + 2 * effect.threshold


def _classify(effect: Effect, drift: float) -> tuple[SpeedChange, str | None]:
    shift, least = math.log(effect.ratio), math.log1p(effect.threshold)
    plain_shift = math.log(effect.new_us / effect.base_us)
    if abs(shift) < least:
        if abs(plain_shift) > max(least, 3 * drift):
            return "inconclusive", "the copy moved with the kernel, so the device itself changed"
        if _may_hide_a_slowdown(effect):
            return "inconclusive", "the runs were too noisy to tell"
        return "unchanged", None
    if effect.interval[0] <= 1 <= effect.interval[1]:
        return "inconclusive", "within the noise between runs"
    if math.copysign(1, shift) * plain_shift < least - 2 * drift:
        return "inconclusive", "the copy moved, and the kernel did not"
    return ("slower" if shift > 0 else "faster"), None
