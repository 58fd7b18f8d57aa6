"""Times checked kernels beside a copy of as many bytes, and says what to doubt."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from opgauge.base.errors import HostFault
from opgauge.kernel.plan import Plan
from opgauge.runners.launch.evidence import Evidence
from opgauge.runners.launch.loaded_copy import LoadedCopy
from opgauge.runners.timing.flags import timing_flags
from opgauge.runners.timing.sampling import median_interval, quick_ratio
from opgauge.runners.timing.timer import Contender, Loaded, Timer
from opgauge.wire.timing import Timing


@dataclass(frozen=True)
class Ceiling:
    loaded: LoadedCopy
    plan: Plan
    build: str


class Bench:
    """Lasts as long as its device's worker."""

    def __init__(self) -> None:
        self._best_canary = math.inf
        """The canary's seconds when the device was at its fastest."""

    def time(
        self, timer: Timer, loaded: Loaded, plans: Sequence[Plan], ceiling: Ceiling
    ) -> list[Timing | Evidence]:
        """For each plan its timing, or what went wrong in a timed run."""
        kernels = [timer.enter(loaded, plan) for plan in plans]
        copy = timer.enter(ceiling.loaded, ceiling.plan)
        contenders = [*kernels, copy]
        timer.warm_up(contenders)
        before = timer.canary()
        timer.sample_until(contenders, timer.method.rule)
        canary = (before, timer.canary())
        self._best_canary = min(self._best_canary, max(canary))
        if copy.failure is None:
            ceilings = [sample * ceiling.loaded.shortfall for sample in copy.samples]
            return [
                each.failure or self._timing(timer, each, ceilings, ceiling.build, canary)
                for each in kernels
            ]
        if copy.failure.is_wrong and not any(each.failure for each in kernels):
            raise HostFault(f"the built-in copy fails on this device: {copy.failure.reason}")
        return [each.failure or copy.failure for each in kernels]

    def _timing(
        self,
        timer: Timer,
        kernel: Contender,
        ceilings: list[float],
        build: str,
        canary: tuple[float, float],
    ) -> Timing:
        samples, nbytes = kernel.samples, kernel.loaded.workspace.nbytes
        seconds, ceiling = median(samples), median(ceilings)
        low, high = median_interval(samples)
        return Timing(
            median_us=seconds * 1e6,
            interval_us=(low * 1e6, high * 1e6),
            samples_us=[round(sample * 1e6, 4) for sample in samples],
            runs_per_sample=kernel.series.runs,
            cache=timer.cache,
            bytes=nbytes,
            gbps=nbytes / seconds / 1e9 if seconds else 0.0,
            ceiling_us=ceiling * 1e6,
            ceiling_fraction=ceiling / seconds if seconds else 0.0,
            ceiling_build=build,
            over_copy=quick_ratio(samples, ceilings),
            canary_us=(canary[0] * 1e6, canary[1] * 1e6),
            flags=timing_flags(
                samples=samples,
                nbytes=nbytes,
                canary=canary,
                best_canary=self._best_canary,
                method=timer.method,
                rotation_bytes=timer.rotation_bytes,
                cache_bytes=timer.device.limits.cache_bytes,
                is_cold=timer.cache == "cold",
                is_in_place=bool(kernel.series.plan.storage.in_place),
            ),
        )
