"""Samples kernels by the device's clock. docs/timing.md explains the method."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from opgauge.base.limits import MIB
from opgauge.kernel.plan import Plan
from opgauge.runners.executor.handle import Executor, Workspace
from opgauge.runners.executor.protocol import Series
from opgauge.runners.timing.loaded_copy import LoadedCopy
from opgauge.runners.timing.sampling import StoppingRule
from opgauge.wire.device import Device
from opgauge.wire.timing import CacheMode

_MOST_RUNS = 256
_WARM_UP_SECONDS = 0.02
# A batch this long hides the delay before the first launch without a lead-in.
_LONG_BATCH_SECONDS = 0.05
_CANARY_SAMPLES = 5


@dataclass(frozen=True)
class Method:
    """What differs between the kinds of device."""

    batch_seconds: float
    least_rotation: int
    """Drivers report caches that are far too small, or none."""
    rule: StoppingRule
    steady_within: float
    """How far the canary may move, as a share of its time."""


METHODS = {
    "gpu": Method(1e-3, 512 * MIB, StoppingRule(precision=0.003, seconds=1.0), 0.04),
    # A batch well inside the scheduler's time slice is seldom interrupted.
    "cpu": Method(5e-4, 128 * MIB, StoppingRule(precision=0.02, seconds=1.5), 0.25),
}


@dataclass(frozen=True)
class Paced:
    """A plan, with the batch that makes one sample of it."""

    workspace: Workspace
    series: Series
    batch_seconds: float
    needs_eviction: bool
    """The batch is too short to push its own tensors out of the cache."""


class Timer:
    def __init__(
        self, executor: Executor, device: Device, cache: CacheMode, timeout_s: float
    ) -> None:
        self.executor = executor
        self.device = device
        self.cache: CacheMode = cache
        self.method = METHODS[device.kind]
        limits = device.limits
        wanted = max(4 * limits.cache_bytes, self.method.least_rotation)
        self.rotation_bytes = min(wanted, limits.memory // 8, 2 * limits.max_buffer)
        self._timeout_s = timeout_s
        self._sweep = LoadedCopy(executor, device, "sweep", self.rotation_bytes)
        self._sweep_series = Series("sweep", self._sweep.default_plan())
        self._sweep_seconds = 0.0

    def pace(self, workspace: Workspace, plan: Plan) -> Paced:
        """Grow the batch until the timer's floor is lost in it."""
        workspace.ensure()
        runs, seconds = 1, min(self._time([Series(workspace.name, plan)], [0, 0], 0.0))
        while True:
            wanted = runs * self.method.batch_seconds / max(seconds, 1e-9)
            runs = min(1 << (max(math.ceil(wanted), runs) - 1).bit_length(), _MOST_RUNS)
            needed = -(-self.rotation_bytes // workspace.nbytes) if self.cache == "cold" else 1
            copies = min(runs, needed)
            series = Series(workspace.name, plan, runs + -runs % copies, copies)
            if runs > 1:
                seconds = min(self._time([series], [0, 0], 0.0))
            if runs in (1, _MOST_RUNS) or seconds >= self.method.batch_seconds / 2:
                return Paced(workspace, series, seconds, needs_eviction=copies < needed)

    def sample(self, contenders: Sequence[Paced], rounds: int) -> list[list[float]]:
        """The seconds of one run, `rounds` times for each contender, taken in turns."""
        series, turn = [each.series for each in contenders], []
        for index, contender in enumerate(contenders):
            contender.workspace.ensure()
            turn += [len(contenders), index] if contender.needs_eviction else [index]
        if len(turn) > len(contenders):
            self._sweep.workspace.ensure()
            series.append(self._sweep_series)
        lead_in = [turn[-1]] if contenders[-1].batch_seconds < _LONG_BATCH_SECONDS else []
        order = lead_in + turn * rounds
        seconds = self._time(series, order, rounds * self._round_seconds(contenders))
        samples: list[list[float]] = [[] for _ in range(len(contenders) + 1)]
        for index, spent in list(zip(order, seconds, strict=True))[len(lead_in) :]:
            samples[index].append(spent / series[index].runs)
        return samples[:-1]

    def sample_until(self, contenders: Sequence[Paced], rule: StoppingRule) -> list[list[float]]:
        samples: list[list[float]] = [[] for _ in contenders]
        rounds = max(1, min(5, int(rule.seconds / 8 / self._round_seconds(contenders))))
        started = time.monotonic()
        while not rule.should_stop(samples, time.monotonic() - started):
            for kept, new in zip(samples, self.sample(contenders, rounds), strict=True):
                kept += new
        return samples

    def warm_up(self, contenders: Sequence[Paced]) -> None:
        """Clocks fall while the host computes a reference."""
        self.sample(contenders, math.ceil(_WARM_UP_SECONDS / self._round_seconds(contenders)))

    def canary(self) -> float:
        """The seconds of a large copy whose size depends on the device alone."""
        self._sweep.workspace.ensure()
        order = [0] * (1 + _CANARY_SAMPLES)
        self._sweep_seconds = median(self._time([self._sweep_series], order, 0.0)[1:])
        return self._sweep_seconds

    def _round_seconds(self, contenders: Sequence[Paced]) -> float:
        evictions = sum(each.needs_eviction for each in contenders)
        own = sum(each.batch_seconds for each in contenders)
        return max(own + evictions * self._sweep_seconds, 1e-4)

    def _time(self, series: Sequence[Series], order: list[int], expected_s: float) -> list[float]:
        # The time limit is for one run, and a slow kernel runs at least twice here.
        patience = 2 * self._timeout_s + 20 * expected_s + 10
        return list(map(float, self.executor.call("time", series, order, timeout_s=patience)))
