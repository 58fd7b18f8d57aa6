"""Holds a timing against whichever binds its case: the copy, or the device's arithmetic."""

from contextlib import suppress
from typing import NamedTuple

from opgauge.ops.case import Case
from opgauge.runners.launch.evidence import FAULTS
from opgauge.runners.launch.loaded_peak import LoadedPeak
from opgauge.runners.timing.timer import Timer
from opgauge.wire.timing import Roofline, Timing

# Any device does this many operations in the time that it takes to move a byte.
_LEAST_FLOPS_A_BYTE = 2
_SAMPLES = 10


class _Peak(NamedTuple):
    gflops: float
    name: str


class Rooflines:
    """Lasts as long as its device's worker, and measures each peak when it is first needed."""

    def __init__(self) -> None:
        self._peaks: dict[str, _Peak | None] = {}

    def added_to(self, timing: Timing, case: Case, timer: Timer) -> Timing:
        """Without a roofline where a peak might bind, but none runs on this device."""
        flops, micros = case.computation.flops, timing.median_us
        if not flops or micros <= 0:
            return timing
        roofline: Roofline | None = Roofline(bound_by="copy", fraction=timing.ceiling_fraction)
        if flops > _LEAST_FLOPS_A_BYTE * timing.bytes:
            factors = case.computation.factor_type(case.arithmetic)
            if factors not in self._peaks:
                with suppress(*FAULTS):
                    self._peaks[factors] = _measured(timer, factors)
            peak = self._peaks.get(factors)
            roofline = _lower_roof(peak, flops, timing) if peak else None
        rate = flops / micros / 1e3
        return timing.model_copy(update={"flops": flops, "gflops": rate, "roofline": roofline})


def _lower_roof(peak: _Peak, flops: int, timing: Timing) -> Roofline:
    at_peak_us = flops / peak.gflops / 1e3
    return Roofline(
        bound_by="arithmetic" if at_peak_us > timing.ceiling_us else "copy",
        fraction=max(at_peak_us, timing.ceiling_us) / timing.median_us,
        peak=peak.name,
        peak_gflops=peak.gflops,
    )


def _measured(timer: Timer, factors: str) -> _Peak | None:
    """By the quickest sample, since other work can only slow one. A candidate that fails, as
    tensor cores do on an older GPU, is passed over."""
    loaded, found = LoadedPeak(timer.executor, timer.device, factors), []
    for candidate in loaded.planner.candidates():
        contender = timer.enter(loaded, loaded.planner.plan(candidate))
        for _ in range(_SAMPLES):
            timer.take_turns([contender], inspect=True)
        if contender.failure is None and (seconds := min(contender.samples)) > 0:
            name = "f32 fma" if candidate.variant == "fma" else f"{factors} mma"
            found.append(_Peak(loaded.flops / seconds / 1e9, name))
    return max(found, default=None)
