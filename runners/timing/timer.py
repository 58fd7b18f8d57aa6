"""Samples kernels by the device's clock, and checks what they wrote. docs/timing.md explains."""

import math
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import median
from typing import Protocol

from opgauge.base.errors import Unsupported
from opgauge.base.limits import MIB
from opgauge.check import Memory, Spot
from opgauge.kernel.plan import Plan
from opgauge.runners.executor.handle import Executor
from opgauge.runners.executor.protocol import Series
from opgauge.runners.executor.workspace import Workspace
from opgauge.runners.launch.evidence import FAULTS, Evidence, evidence_of, noted
from opgauge.runners.launch.loaded_copy import LoadedCopy
from opgauge.runners.timing.sampling import StoppingRule
from opgauge.wire.device import Device
from opgauge.wire.timing import CacheMode
from opgauge.wire.verdict import Problem

_MOST_RUNS = 256
_WARM_UP_SECONDS = 0.02
# A batch this long hides the delay before the first launch without a lead-in.
_LONG_BATCH_SECONDS = 0.05
_NEARLY_A_BATCH = 0.75
_MOST_PYTHON_SECONDS = 0.2
_CANARY_SAMPLES = 5
_SPOTS_A_SAMPLE = 4
# OpenCL sends a batch launch by launch, more slowly than a GPU runs small kernels.
_SECONDS_TO_SEND_A_LAUNCH = 12e-6


@dataclass(frozen=True)
class Method:
    """What differs between the kinds of device."""

    batch_seconds: float
    least_rotation: int
    """Drivers report caches that are far too small, or none."""
    sweeps: int
    """On NVIDIA, what a kernel loads as `evict_last` outlives one, and some of it two."""
    rule: StoppingRule
    steady_within: float
    """How far the canary may move, as a share of its time."""


METHODS = {
    # A batch also pays for writing back what the sweep left in the cache, some 15 microseconds.
    "gpu": Method(2e-3, 512 * MIB, 3, StoppingRule(precision=0.003, seconds=1.0), 0.04),
    # A batch well inside the scheduler's time slice is seldom interrupted.
    "cpu": Method(5e-4, 128 * MIB, 1, StoppingRule(precision=0.02, seconds=1.5), 0.25),
}


class Tensors(Protocol):
    """Tensors on the device, and a judge of what a run has left in them."""

    workspace: Workspace

    def spots(self, count: int) -> list[Spot]:
        """At random places."""

    def inspect(self, run: Memory) -> list[Problem]: ...


class Loaded(Protocol):
    def tensors_for(self, plan: Plan) -> Tensors: ...


@dataclass
class Contender:
    """A plan with its samples so far. It takes no more turns once it has a failure."""

    loaded: Tensors
    series: Series
    """The batch that makes one sample."""
    batch_seconds: float = 0.0
    samples: list[float] = field(default_factory=list)
    """The seconds of one run."""
    failure: Evidence | None = None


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

    def enter(self, case: Loaded, plan: Plan) -> Contender:
        """With a batch in which the timer's floor is lost."""
        loaded = case.tensors_for(plan)
        try:
            return Contender(loaded, *self._grown_batch(loaded.workspace, plan))
        except FAULTS as fault:
            failure = _when_timed(evidence_of(fault, self.executor))
            return Contender(loaded, Series(loaded.workspace.name, plan), failure=failure)

    def take_turns(self, contenders: Sequence[Contender], *, inspect: bool = False) -> None:
        """One more sample of each. With `inspect`, one of its runs is checked whole."""
        for contender in _still_in(contenders):
            try:
                seconds = self._sample(contender)
                evidence = Evidence(problems=tuple(self._problems(contender, inspect)))
            except FAULTS as fault:
                evidence = evidence_of(fault, self.executor)
            if evidence.passes:
                contender.samples.append(seconds)
            else:
                contender.failure = _when_timed(evidence)
                contender.loaded.workspace.discard()

    def sample_until(self, contenders: Sequence[Contender], rule: StoppingRule) -> None:
        """In place of their earlier samples."""
        for contender in contenders:
            contender.samples.clear()
        started = time.monotonic()
        while not rule.should_stop(
            [each.samples for each in _still_in(contenders)], time.monotonic() - started
        ):
            self.take_turns(contenders)

    def warm_up(self, contenders: Sequence[Contender]) -> None:
        """Clocks fall while the host computes a reference, so the whole check comes first."""
        self.take_turns(contenders, inspect=True)
        started = time.monotonic()
        is_quick = sum(each.batch_seconds for each in contenders) < _LONG_BATCH_SECONDS
        while is_quick and _still_in(contenders) and time.monotonic() - started < _WARM_UP_SECONDS:
            self.take_turns(contenders)

    def canary(self) -> float:
        """The seconds of a large copy whose size depends on the device alone."""
        self._sweep.workspace.ensure()
        return median(self._time([self._sweep_series] * (1 + _CANARY_SAMPLES))[1:])

    def _grown_batch(self, workspace: Workspace, plan: Plan) -> tuple[Series, float]:
        workspace.ensure()
        most, wanted = self._most_runs(workspace, plan), self.method.batch_seconds
        series = Series(workspace.name, plan)
        seconds = self._rough_seconds(series)
        if plan.is_python and self.device.backend == "opencl":
            most = min(most, self._most_calls(series))
        while series.runs < most and seconds < _NEARLY_A_BATCH * wanted:
            runs = 1 << (math.ceil(series.runs * wanted / max(seconds, 1e-9)) - 1).bit_length()
            larger = self._series(workspace, plan, min(runs, most))
            try:
                series, seconds = larger, self._rough_seconds(larger)
            except Unsupported:
                # Other programs hold some of the device's memory.
                most = larger.runs // 2
                workspace.ensure()
        if seconds < _LONG_BATCH_SECONDS:
            series = self._series(workspace, plan, series.runs)
        return series, seconds

    def _most_runs(self, workspace: Workspace, plan: Plan) -> int:
        """Each run has outputs and scratch of its own, and the device must hold them."""
        guard, limits = 2 * workspace.guard, self.device.limits
        scratch = sum(each.nbytes + guard for each in plan.scratch)
        written = scratch + sum(workspace.sizes[name] + guard for name in workspace.poison)
        largest = max(scratch, max(workspace.sizes.values()) + guard)
        room = min(4 * self.rotation_bytes, limits.memory // 8)
        return max(1, min(_MOST_RUNS, room // written, limits.max_buffer // largest))

    def _most_calls(self, single: Series) -> int:
        """A function is called anew for each run, and may take far longer than its device does."""
        started = time.monotonic()
        self._time([single])
        return max(1, int(_MOST_PYTHON_SECONDS / (time.monotonic() - started)))

    def _series(self, workspace: Workspace, plan: Plan, runs: int) -> Series:
        # In place, no run can have the input that another one has warmed.
        can_be_hot = workspace.nbytes < self.rotation_bytes and not workspace.in_place
        if self.cache == "hot" and can_be_hot:
            # Copy 0 is left to the lead-in.
            return Series(workspace.name, plan, runs, outputs=range(1, runs + 1))
        inputs = min(runs, -(-self.rotation_bytes // workspace.nbytes))
        return Series(workspace.name, plan, runs, inputs, range(runs))

    def _rough_seconds(self, series: Series) -> float:
        return min(self._time([series])[0] for _ in range(2))

    def _sample(self, contender: Contender) -> float:
        """A lead-in comes between the poison and the batch. It leaves the cache as the mode wants
        it, and keeps the device busy while the batch is sent."""
        series = contender.series
        is_hot, is_short = 0 not in series.outputs, contender.batch_seconds < _LONG_BATCH_SECONDS
        batches = [Series(series.workspace, series.plan, series.runs)] * is_hot + [series]
        needs_sweep = not is_hot and (self.cache == "cold" or is_short)
        if sweeps := max(self._sweeps_while_sending(batches), needs_sweep * self.method.sweeps):
            self._sweep.workspace.ensure()
        contender.loaded.workspace.ensure()
        spans = self._time([self._sweep_series] * sweeps + batches, contender.batch_seconds)
        return spans[-1] / series.runs

    def _sweeps_while_sending(self, batches: Sequence[Series]) -> int:
        if (self.device.kind, self.device.backend) != ("gpu", "opencl"):
            return 0
        launches = sum(each.runs * len(each.plan.steps) for each in batches)
        sending = launches * _SECONDS_TO_SEND_A_LAUNCH
        return min(int(sending / max(self._sweep_seconds, 1e-9)), _MOST_RUNS)

    @cached_property
    def _sweep_seconds(self) -> float:
        return self.canary()

    def _problems(self, contender: Contender, inspect: bool) -> list[Problem]:
        loaded, series = contender.loaded, contender.series
        workspace = loaded.workspace
        if inspect:
            return loaded.inspect(workspace.as_left_by(series, random.randrange(series.runs)))
        spots = [(random.randrange(series.runs), each) for each in loaded.spots(_SPOTS_A_SAMPLE)]
        for (run, spot), found in zip(spots, workspace.read_spots(series, spots), strict=True):
            if problems := spot.check(found, workspace.as_left_by(series, run)):
                return problems
        return []

    def _time(self, series: Sequence[Series], expected_s: float = 0.0) -> list[float]:
        patience = self._timeout_s + 20 * expected_s + 10
        return list(map(float, self.executor.call("time", series, timeout_s=patience)))


def _still_in(contenders: Sequence[Contender]) -> list[Contender]:
    return [each for each in contenders if each.failure is None]


def _when_timed(evidence: Evidence) -> Evidence:
    return noted("it passed its check, and then failed in a timed run") + evidence
