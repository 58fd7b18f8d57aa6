"""Whether one case got slower on one device. docs/ci.md explains the method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import median, median_low
from typing import NamedTuple

from opgauge.gate.facts import Times
from opgauge.gate.noise import Noise, Point, noise_of, runs_since_step
from opgauge.wire.comparison import Effect, SpeedChange

FALSE_ALARM_RATE = 0.005
"""For a whole comparison, however many cases it has."""
MOST_RUNS = 9
"""Of one suspect. It is judged after each odd number of them, so that they have a middle one."""

_SIGMAS_IN_AN_INTERVAL = 2 * 1.96
_SIGMAS_TO_CLEAR = 2.33
_DISTURBANCES = frozenset({"disturbed", "throttled"})


@dataclass(frozen=True)
class NoiseModel:
    """What to expect of a kind of device before its history says more, as shares of a time."""

    noise: float
    """The spread of a kernel's time over its copy's, between runs."""
    drift: float
    """The spread of the plain time."""
    threshold: float
    """The smallest change worth reporting."""
    interrupted: bool
    """Other work takes turns with the kernel. A median then jumps by a whole time slice once half
    of the samples are hit, so the quicker samples are compared instead. And the machine changes
    so much from job to job, that two kernels are best compared in turns."""


NOISE_MODELS = {
    "gpu": NoiseModel(noise=0.006, drift=0.01, threshold=0.025, interrupted=False),
    "cpu": NoiseModel(noise=0.06, drift=0.20, threshold=0.20, interrupted=True),
}


class Timed(NamedTuple):
    timing: Times
    build: str


@dataclass(frozen=True)
class Pair:
    """The baseline's kernel and the new one, sampled in turns."""

    base: Timed
    new: Timed
    speedup: float
    interval: tuple[float, float]

    def point(self) -> Point:
        doubt = math.log(self.interval[1] / self.interval[0]) / _SIGMAS_IN_AN_INTERVAL
        return Point(-math.log(self.speedup), doubt, self.new.build)


def is_usable(timing: Times) -> bool:
    for us in (timing.median_us, timing.ceiling_us, *timing.canary_us):
        if not 0 < us < math.inf:
            return False
    return "implausible" not in timing.flags


def judge_speed(
    base: Sequence[Timed],
    new: Sequence[Timed],
    model: NoiseModel,
    *,
    comparisons: int,
    same_driver: bool,
) -> tuple[SpeedChange, Effect]:
    """`base` is newest first."""
    if not model.interrupted:
        base, new = _undisturbed(base), _undisturbed(new)
    # The copy is a yardstick only while it stays the same: driver, source and work sizes.
    alike = _beside_the_same_copy(base, new) if same_driver else None
    base, prior = (alike, model.noise) if alike else (base, model.drift)
    base_points, new_points = (
        [_point(run, model, over_copy=bool(alike)) for run in side] for side in (base, new)
    )
    noise, new_noise = noise_of(base_points, prior), noise_of(new_points, prior)
    length = runs_since_step(base_points, noise.sigma)
    base, base_points = base[:length], base_points[:length]

    # Of two runs the quicker counts: a suspect was timed again because its first was extreme.
    shift = median_low(p.value for p in new_points) - median(p.value for p in base_points)
    # Repeats follow each other closely and share the machine's state, so that part stays whole.
    errors = [noise.sigma / len(base) ** 0.5, new_noise.sigma / len(new) ** 0.5, noise.between]
    if alike and model.interrupted:
        # Neighbours that load the memory slow the copy, and a kernel as much or not at all.
        doubtful = math.log(_copy_us(new) / _copy_us(base)) / 2
        shift += doubtful
        errors.append(doubtful / 2)
    return _judged(shift, math.hypot(*errors), noise, base, new, model, comparisons)


def judge_in_turns(
    pairs: Sequence[Pair], model: NoiseModel, *, comparisons: int
) -> tuple[SpeedChange, Effect]:
    points = [pair.point() for pair in pairs]
    noise = noise_of(points, model.noise)
    shift, error = median_low(point.value for point in points), noise.sigma / len(points) ** 0.5
    base, new = [pair.base for pair in pairs], [pair.new for pair in pairs]
    change, effect = _judged(shift, error, noise, base, new, model, comparisons)
    return change, effect.model_copy(update={"in_turns": True})


def _judged(
    shift: float,
    error: float,
    noise: Noise,
    base: Sequence[Timed],
    new: Sequence[Timed],
    model: NoiseModel,
    comparisons: int,
) -> tuple[SpeedChange, Effect]:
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
        threshold=model.threshold,
    )
    change, note = _classify(effect, model.drift)
    return change, effect.model_copy(update={"note": note}) if note else effect


def needs_another_run(change: str, effect: Effect) -> bool:
    """Until a slowdown is confirmed or ruled out, or more runs would say little."""
    runs = effect.new_runs
    # Past this, most of the doubt is the baseline's.
    if runs >= min(MOST_RUNS, 2 * effect.base_runs + 3):
        return False
    if change == "slower":
        return runs < 3 or runs % 2 == 0
    return effect.ratio >= 1 + effect.threshold or _may_hide_a_slowdown(effect)


def _point(run: Timed, model: NoiseModel, *, over_copy: bool) -> Point:
    timing = run.timing
    if over_copy and model.interrupted and timing.over_copy:
        ratio, error = timing.over_copy
        return Point(math.log(ratio), error, run.build)
    low, high = timing.interval_us
    before, after = timing.canary_us
    within = (high - low) / timing.median_us / _SIGMAS_IN_AN_INTERVAL
    moved = abs(after - before) / (after + before) if timing.flags else 0.0
    unit = timing.ceiling_us if over_copy else 1.0
    return Point(math.log(timing.median_us / unit), math.hypot(within, moved), run.build)


def _copy_us(runs: Sequence[Timed]) -> float:
    return median(run.timing.ceiling_us for run in runs)


@lru_cache
def _student_quantile(degrees_of_freedom: int, probability: float) -> float:
    # Late, because SciPy is slow to import and most commands compare nothing.
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, probability))


def _undisturbed(runs: Sequence[Timed]) -> Sequence[Timed]:
    """Runs whose canary moved are dropped, unless nothing else speaks for the present build."""
    calm = [run for run in runs if _DISTURBANCES.isdisjoint(run.timing.flags)]
    return calm if _has_the_present_build(calm, runs) else runs


def _beside_the_same_copy(base: Sequence[Timed], new: Sequence[Timed]) -> Sequence[Timed] | None:
    copies = {run.timing.ceiling_build for run in new}
    alike = [run for run in base if {run.timing.ceiling_build} == copies]
    return alike if _has_the_present_build(alike, base) else None


def _has_the_present_build(chosen: Sequence[Timed], runs: Sequence[Timed]) -> bool:
    return len(chosen) == len(runs) or any(run.build == runs[0].build for run in chosen)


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
