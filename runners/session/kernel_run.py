"""One kernel on one case: which of its candidates runs, and how that did."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Literal

from opgauge.kernel.manifest import Manifest
from opgauge.kernel.plan import Plan, Step, resized
from opgauge.kernel.planner import Candidate
from opgauge.kernels import builtin_kernel
from opgauge.ops.case import Case
from opgauge.runners.executor.handle import Executor
from opgauge.runners.session.loaded_case import FAULTS, LoadedCase, outcome_of, planner_for
from opgauge.runners.timing.timer import Timer
from opgauge.runners.tuning.tuner import Tuner
from opgauge.wire.device import Device
from opgauge.wire.result import KernelRef, Outcome
from opgauge.wire.timing import Choice, TuneLevel, TuningReport

# A candidate that takes this much longer than one that worked is taken to hang.
_HANG_FACTOR, _HANG_SECONDS = 100, 20.0


class KernelRun:
    """`given` is None for the case's own or built-in kernel. `plan` is None if there is none."""

    def __init__(
        self,
        executor: Executor,
        device: Device,
        case: Case,
        given: Manifest | None,
        tunings: Mapping[str, Choice],
    ) -> None:
        self.plan: Plan | None = None
        self.outcome = Outcome(verdict="pass")
        self.kernel: KernelRef | None = None
        self.choice: Choice | None = None
        self._source: Literal["default", "stored", "tuned"] | None = None
        self._tuning: TuningReport | None = None
        self._notes: list[str] = []
        try:
            manifest = given or builtin_kernel(case, device.backend)
            is_ours = given is None and not case.has_custom_code
            self.kernel = KernelRef(name=manifest.name, hash=manifest.hash, builtin=is_ours)
            self._planner = planner_for(executor, manifest, case, device)
            stored = tunings.get(manifest.hash)
            self._stored = self._planner.find(stored) if stored else None
            self._choose(self._stored or self._planner.default())
            self._source = "stored" if self._stored else "default"
        except FAULTS as fault:
            self.outcome = outcome_of(fault, executor)

    @property
    def passing_plan(self) -> Plan | None:
        return self.plan if self.outcome.verdict == "pass" else None

    def check(self, loaded: LoadedCase) -> None:
        if self.plan is None:
            return
        self.outcome = loaded.check(self.plan)
        steps = self.plan.steps
        if any(step != _as_launched(step, loaded) for step in steps):
            self._distinct_candidates(loaded)
            self._note_fixed_size(loaded)

    def tune(self, loaded: LoadedCase, level: TuneLevel, timer: Callable[[], Timer]) -> None:
        if self.plan is None or len(candidates := self._distinct_candidates(loaded)) < 2:
            return
        first_plan, first_outcome, full_timeout = self.plan, self.outcome, loaded.timeout_s
        if first_outcome.verdict == "pass":
            loaded.timeout_s = min(
                full_timeout, _HANG_SECONDS + _HANG_FACTOR * loaded.slowest_launch_s
            )

        def check(plan: Plan) -> Outcome:
            return first_outcome if plan == first_plan else loaded.check(plan, runs=1)

        try:
            tuner = Tuner(timer(), loaded.workspace, self._planner, candidates, check)
            self._tuning = tuner.search(level, self._stored)
        finally:
            loaded.timeout_s = full_timeout
        if self._tuning is None:
            return
        self._choose(next(each for each in candidates if each.choice == self._tuning.best))
        self._source = "tuned"
        if self.plan != first_plan:
            self.outcome = Outcome(verdict="pass")
        tried = self._tuning.landscape
        if wrong := [each for each in tried if each.verdict not in ("pass", "unsupported")]:
            self._notes.append(
                f"{len(wrong)} of the {len(tried)} candidates tried are wrong, such as "
                f"{wrong[0].config}: {wrong[0].reason}"
            )

    def check_again(self, loaded: LoadedCase) -> None:
        """After many runs, and on other inputs, which a kernel that keeps state gets wrong."""
        if (plan := self.passing_plan) is None:
            return
        first, again = self.outcome, loaded.check(plan, runs=2 if self._tuning else 1)
        if again.verdict == "pass":
            shares = [each.bound_used for each in (first, again) if each.bound_used is not None]
            self.outcome = first.model_copy(update={"bound_used": max(shares, default=None)})
        else:
            self._notes.append("it passed at first, and failed after timing, on other inputs")
            self.outcome = again

    def result(self) -> Outcome:
        return self.outcome.model_copy(
            update={
                "kernel": self.kernel,
                "variant": self.choice and self.choice.variant,
                "config": self.choice.config if self.choice else {},
                "config_source": self._source,
                "tuning": self._tuning if self.outcome.verdict == "pass" else None,
                "notes": list(dict.fromkeys([*self._notes, *self.outcome.notes])),
            }
        )

    def _choose(self, candidate: Candidate) -> None:
        self.plan, self.choice = self._planner.plan(candidate), candidate.choice

    def _distinct_candidates(self, loaded: LoadedCase) -> list[Candidate]:
        """Those that differ only in a local size that the program fixes are one and the same."""
        candidates = list(self._planner.candidates())
        if not any(any(fixed) for fixed in loaded.fixed_sizes.values()):
            return candidates
        distinct: dict[object, Candidate] = {}
        for candidate in candidates:
            try:
                plan = self._planner.plan(candidate)
            except FAULTS:
                distinct[candidate] = candidate
                continue
            steps = tuple(_as_launched(step, loaded) for step in plan.steps)
            distinct.setdefault((steps, plan.scratch), candidate)
        if len(distinct) == 1 < len(candidates) and self.choice:
            self._note_fixed_size(loaded)
            self.choice = Choice(variant=self.choice.variant, config={})
        return list(distinct.values())

    def _note_fixed_size(self, loaded: LoadedCase) -> None:
        for step in self.plan.steps if self.plan else ():
            if any(fixed := loaded.fixed_sizes.get(step.program, ())):
                size = "x".join(str(each or "any") for each in fixed)
                self._notes.append(
                    f"{step.program.entry} has a fixed local size of {size}: it was launched at "
                    "that size, which could not be tuned"
                )


def _as_launched(step: Step, loaded: LoadedCase) -> Step:
    if step.grid.local is None or step.program not in loaded.fixed_sizes:
        return step
    local = resized(step.grid.local, loaded.fixed_sizes[step.program])
    return replace(step, grid=replace(step.grid, local=local))
