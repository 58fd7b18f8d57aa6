"""Times checked kernels beside a tuned copy of as many bytes, and says what to doubt."""

from collections.abc import Sequence
from statistics import median

from opgauge.errors import Unsupported
from opgauge.launch import Plan
from opgauge.limits import MIB
from opgauge.runners import cache
from opgauge.runners.copying import CopyRig
from opgauge.runners.executor.handle import Workspace
from opgauge.runners.station import Station
from opgauge.runners.timer import Paced, Timer
from opgauge.runners.tuner import Tuner
from opgauge.sampling import median_interval, relative_half_width
from opgauge.wire.result import Outcome
from opgauge.wire.timing import Choice, Timing, TimingFlag

# The copy is tuned once for each of the sizes between these.
_SIZE_CLASSES = (MIB, 32 * MIB)
# A kernel that only reads can outrun a copy, but not by this much.
_IMPOSSIBLE_SPEEDUP = 2.5
_NOISY_OVER_PRECISION = 5


class Bench:
    def __init__(self, timer: Timer, station: Station) -> None:
        self.timer = timer
        self._station = station

    def time(self, workspace: Workspace, plans: Sequence[Plan]) -> list[Timing]:
        timer = self.timer
        copy = self._tuned_copy(workspace.nbytes)
        contenders = [*(timer.pace(workspace, plan) for plan in plans), copy]
        timer.warm_up(contenders)
        before = timer.canary()
        *series, copy_samples = timer.sample_until(contenders, timer.method.rule)
        canary = (before, timer.canary())
        self._station.best_canary = min(self._station.best_canary, max(canary))
        # Where the device's largest buffer is too small, the copy moved less.
        shortfall = workspace.nbytes / (2 * timer.device.limits.max_buffer)
        ceiling = median(copy_samples) * max(shortfall, 1.0)
        return [
            self._timing(contender, samples, ceiling, canary)
            for contender, samples in zip(contenders[:-1], series, strict=True)
        ]

    def _tuned_copy(self, traffic: int) -> Paced:
        timer = self.timer
        rig = CopyRig(timer.executor, timer.device, "ceiling", traffic)
        candidates = list(rig.planner.candidates())

        def check(plan: Plan) -> Outcome:
            return Outcome(verdict="pass" if rig.copies_rightly(plan) else "fail")

        def tune() -> bytes:
            report = Tuner(timer, rig.workspace, rig.planner, candidates, check).search("wide")
            if report is None:
                raise Unsupported("the built-in copy fails here, so there is no ceiling to time")
            return report.best.model_dump_json().encode()

        size_class = sum(traffic >= bound for bound in _SIZE_CLASSES)
        key = (rig.planner.manifest.hash, timer.device.model_key, timer.cache, size_class)
        stored = cache.remembered(timer.executor.settings.cache_dir, key, tune)
        winner = rig.planner.find(Choice.model_validate_json(stored)) or candidates[0]
        return timer.pace(rig.workspace, rig.planner.plan(winner))

    def _timing(
        self, paced: Paced, samples: list[float], ceiling: float, canary: tuple[float, float]
    ) -> Timing:
        seconds, nbytes = median(samples), paced.workspace.nbytes
        low, high = median_interval(samples)
        return Timing(
            median_us=seconds * 1e6,
            interval_us=(low * 1e6, high * 1e6),
            samples_us=[round(sample * 1e6, 4) for sample in samples],
            runs_per_sample=paced.series.runs,
            cache=self.timer.cache,
            bytes=nbytes,
            gbps=nbytes / seconds / 1e9 if seconds else 0.0,
            ceiling_us=ceiling * 1e6,
            ceiling_fraction=ceiling / seconds if seconds else 0.0,
            canary_us=(canary[0] * 1e6, canary[1] * 1e6),
            flags=self._flags(samples, nbytes, canary),
        )

    def _flags(
        self, samples: list[float], nbytes: int, canary: tuple[float, float]
    ) -> list[TimingFlag]:
        timer, method, seconds = self.timer, self.timer.method, median(samples)
        if seconds <= 0:
            return ["implausible"]
        fastest = self._station.best_canary
        at_memory_speed = min(*canary, fastest) * nbytes / timer.rotation_bytes
        is_cold = timer.cache == "cold"
        raised: dict[TimingFlag, bool] = {
            "disturbed": max(canary) > (1 + method.steady_within) * min(canary),
            "throttled": min(canary) > (1 + 2 * method.steady_within) * fastest,
            "noisy": relative_half_width(samples) > _NOISY_OVER_PRECISION * method.rule.precision,
            "implausible": is_cold and seconds * _IMPOSSIBLE_SPEEDUP < at_memory_speed,
            "cache_resident": max(timer.rotation_bytes * is_cold, nbytes)
            < 2 * timer.device.limits.cache_bytes,
        }
        return [flag for flag, is_raised in raised.items() if is_raised]
