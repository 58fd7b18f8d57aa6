"""Times checked kernels beside a tuned copy of as many bytes, and says what to doubt."""

from collections.abc import Sequence
from statistics import median

from opgauge.base.errors import Unsupported
from opgauge.base.limits import MIB
from opgauge.base.models import fingerprint
from opgauge.kernel.plan import Plan
from opgauge.runners.executor import cache
from opgauge.runners.executor.handle import Workspace
from opgauge.runners.session.device_session import DeviceSession
from opgauge.runners.timing.flags import timing_flags
from opgauge.runners.timing.loaded_copy import LoadedCopy
from opgauge.runners.timing.sampling import median_interval, quick_ratio
from opgauge.runners.timing.timer import Paced, Timer
from opgauge.runners.tuning.tuner import Tuner
from opgauge.wire.result import Outcome
from opgauge.wire.timing import Choice, Timing

# The copy is tuned once for each of the sizes between these.
_SIZE_CLASSES = (MIB, 32 * MIB)


class Bench:
    def __init__(self, timer: Timer, session: DeviceSession) -> None:
        self.timer = timer
        self._session = session

    def time(self, workspace: Workspace, plans: Sequence[Plan]) -> list[Timing]:
        timer = self.timer
        copy, build = self._tuned_copy(workspace.nbytes)
        contenders = [*(timer.pace(workspace, plan) for plan in plans), copy]
        timer.warm_up(contenders)
        before = timer.canary()
        *series, copy_samples = timer.sample_until(contenders, timer.method.rule)
        canary = (before, timer.canary())
        self._session.best_canary = min(self._session.best_canary, max(canary))
        # Where the device's largest buffer is too small, the copy moved less.
        shortfall = workspace.nbytes / (2 * timer.device.limits.max_buffer)
        ceilings = [sample * max(shortfall, 1.0) for sample in copy_samples]
        return [
            self._timing(contender, samples, ceilings, build, canary)
            for contender, samples in zip(contenders[:-1], series, strict=True)
        ]

    def _tuned_copy(self, traffic: int) -> tuple[Paced, str]:
        timer = self.timer
        loaded = LoadedCopy(timer.executor, timer.device, "ceiling", traffic)
        candidates = list(loaded.planner.candidates())

        def check(plan: Plan) -> Outcome:
            return Outcome(verdict="pass" if loaded.copies_rightly(plan) else "fail")

        def tune() -> bytes:
            report = Tuner(timer, loaded.workspace, loaded.planner, candidates, check).search(
                "wide"
            )
            if report is None:
                raise Unsupported("the built-in copy fails here, so there is no ceiling to time")
            return report.best.model_dump_json().encode()

        size_class = sum(traffic >= bound for bound in _SIZE_CLASSES)
        key = (loaded.planner.manifest.hash, timer.device.model_key, timer.cache, size_class)
        stored = cache.remembered(timer.executor.settings.cache_dir, key, tune)
        winner = loaded.planner.find(Choice.model_validate_json(stored)) or candidates[0]
        build = fingerprint([loaded.planner.manifest.hash, winner.variant, winner.config])
        return timer.pace(loaded.workspace, loaded.planner.plan(winner)), build

    def _timing(
        self,
        paced: Paced,
        samples: list[float],
        ceilings: list[float],
        build: str,
        canary: tuple[float, float],
    ) -> Timing:
        seconds, ceiling, nbytes = median(samples), median(ceilings), paced.workspace.nbytes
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
            ceiling_build=build,
            over_copy=quick_ratio(samples, ceilings),
            canary_us=(canary[0] * 1e6, canary[1] * 1e6),
            flags=timing_flags(
                samples=samples,
                nbytes=nbytes,
                canary=canary,
                best_canary=self._session.best_canary,
                method=self.timer.method,
                rotation_bytes=self.timer.rotation_bytes,
                cache_bytes=self.timer.device.limits.cache_bytes,
                is_cold=self.timer.cache == "cold",
            ),
        )
