"""One kernel's steps on one case: plan, check, tune, check again. Each returns a value."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal

from opgauge.base.errors import BadInput, Unsupported
from opgauge.check.further_runs import further_cases, shortfall
from opgauge.check.hints import ended_loops, negative_powers, rough_functions
from opgauge.check.lost_terms import suspects
from opgauge.kernel.manifest import Manifest
from opgauge.kernel.plan import Plan, Step, resized
from opgauge.kernel.planner import Candidate, Planner
from opgauge.kernel.source_tree import source_tree
from opgauge.kernels import builtin_kernel
from opgauge.ops.case import Case
from opgauge.runners.executor.handle import Executor
from opgauge.runners.launch.evidence import FAULTS, Evidence, evidence_of, noted
from opgauge.runners.launch.loaded_case import LoadedCase
from opgauge.runners.launch.sources import planner_for
from opgauge.runners.session.fallbacks import Fallbacks
from opgauge.runners.timing.timer import Timer
from opgauge.runners.tuning.tuner import Tuner
from opgauge.wire.device import Device
from opgauge.wire.result import KernelRef
from opgauge.wire.task import StoredWinner
from opgauge.wire.timing import Choice, Timing, TriedCandidate, TuneLevel, TuningReport

# A candidate that takes this much longer than one that worked is taken to hang.
_HANG_FACTOR, _HANG_SECONDS = 100, 20.0

Source = Literal["default", "stored", "tuned"]


@dataclass(frozen=True)
class Planned:
    """A kernel that takes the case."""

    kernel: KernelRef
    planner: Planner
    default: tuple[Candidate, Plan]
    stored: tuple[Candidate, Plan] | None
    device: Device

    @property
    def preferred(self) -> tuple[Candidate, Plan]:
        return self.stored or self.default


@dataclass(frozen=True)
class KernelResult:
    """The candidate that speaks for a kernel, and what is known of it so far."""

    kernel: KernelRef | None
    evidence: Evidence
    choice: Choice | None = None
    plan: Plan | None = None
    source: Source | None = None
    tuning: TuningReport | None = None
    wrong_candidates: tuple[TriedCandidate, ...] = ()
    timing: Timing | None = None
    failed_on: Case | None = None
    """Set where that is the case with other data."""

    @property
    def passing_plan(self) -> Plan | None:
        return self.plan if self.evidence.passes else None

    def adding(self, evidence: Evidence) -> "KernelResult":
        return replace(self, evidence=self.evidence + evidence)


def plan_kernel(
    executor: Executor,
    device: Device,
    case: Case,
    given: Manifest | None,
    winners: Sequence[StoredWinner] = (),
) -> Planned | KernelResult:
    """`given` is None for the case's own or built-in kernel. A result says why there is no plan."""
    kernel = None
    try:
        manifest = given or builtin_kernel(case, device.backend, device.programmed_as)
        is_ours = given is None and not case.has_custom_code
        kernel = KernelRef(name=manifest.name, hash=manifest.hash, builtin=is_ours)
        planner = planner_for(executor, manifest, case, device)
        default = planner.default()
        stored = _stored_winner(planner, kernel, winners)
        return Planned(kernel, planner, (default, planner.plan(default)), stored, device)
    except FAULTS as fault:
        return KernelResult(kernel, evidence_of(fault, executor))


def check_default(loaded: LoadedCase, planned: Planned) -> KernelResult:
    """The first candidate that the back end takes."""
    fallbacks, refused = Fallbacks(planned.planner), []
    with suppress(BadInput, Unsupported):
        for candidate, plan in chain([planned.default], fallbacks):
            result = _checked(loaded, planned, candidate, plan, "default")
            if not result.evidence.refusal:
                return result
            refused.append(result)
            fallbacks.note_refusal(candidate, plan, result.evidence)
    # A kernel is blamed for its grid only if nothing else stood in any candidate's way.
    return min(refused, key=lambda each: each.evidence.is_past_grid)


def check_preferred(loaded: LoadedCase, planned: Planned) -> KernelResult:
    """A stored winner never hides a wrong default, which runs wherever nothing is tuned."""
    if planned.stored is None:
        return check_default(loaded, planned)
    stored = _checked(loaded, planned, *planned.stored, "stored")
    if stored.evidence.is_past_grid or stored.evidence.verdict == "unsupported":
        return check_default(loaded, planned)
    if planned.stored == planned.default:
        return stored
    default = _checked(loaded, planned, *planned.default, "default", runs=1)
    if not default.evidence.is_wrong or default.evidence.is_past_grid:
        return stored
    # The whole check names the fault as a job with no tuning would.
    if default.evidence.verdict == "fail":
        whole = check_default(loaded, planned)
        default = whole if whole.evidence.is_wrong else default
    return default.adding(noted("this is the default candidate, checked beside the tuned one"))


def tune(
    loaded: LoadedCase, planned: Planned, default: KernelResult, timer: Timer, level: TuneLevel
) -> KernelResult:
    """The fastest right candidate, unless the default is wrong."""
    candidates = _distinct_candidates(loaded, planned.planner)
    if len(candidates) < 2:
        return default
    candidates.sort(key=lambda each: each.choice != default.choice)
    timeout_s = loaded.timeout_s
    if default.evidence.passes:
        timeout_s = min(timeout_s, _HANG_SECONDS + _HANG_FACTOR * loaded.slowest_launch_s)

    def check(plan: Plan) -> Evidence:
        return default.evidence if plan == default.plan else loaded.check(plan, 1, timeout_s)

    tuner = Tuner(timer, loaded, planned.planner, candidates, check)
    search = tuner.search(level, planned.stored[0] if planned.stored else None)
    evidence = search.evidence[candidates[0]]
    if default.evidence.is_wrong or evidence.refusal:
        evidence = default.evidence
    wrong = tuple(
        each
        for each in search.wrong
        if Choice(variant=each.variant, config=each.config) != default.choice
    )
    if evidence.is_wrong or search.report is None:
        return replace(default, evidence=evidence, wrong_candidates=wrong)
    winner = next(each for each in search.evidence if each.choice == search.report.best)
    plan = planned.planner.plan(winner)
    evidence = _fixed_size_notes(loaded, plan) + search.evidence[winner]
    return KernelResult(
        planned.kernel, evidence, winner.choice, plan, "tuned", search.report, wrong
    )


def check_again(loaded: LoadedCase, result: KernelResult) -> KernelResult:
    """After many runs, and on other inputs, which a kernel that keeps state gets wrong."""
    if (plan := result.passing_plan) is None:
        return result
    again = loaded.check(plan, runs=2 if result.tuning else 1)
    if not again.passes:
        again = noted("it passed at first, and failed after timing, on other inputs") + again
    return result.adding(again)


def check_further(
    executor: Executor,
    result: KernelResult,
    case: Case,
    is_own: bool,
    load: Callable[[Case], LoadedCase],
) -> KernelResult:
    """One run on each of the cases that differ from the checked one only in their data."""
    if (plan := result.passing_plan) is None:
        return result
    further = further_cases(case, is_own)
    try:
        for each in chain(further, suspects(case, is_own, lambda x: load(x).output_size(plan))):
            evidence = (loaded := load(each)).check(plan, runs=1)
            if evidence.is_wrong:
                where = f"data = {each.data}, seed = {each.seed}"
                note = noted(f"it passed on the case's own data, and failed with {where}")
                evidence = note + evidence + loaded.hints(plan, evidence)
                return replace(result.adding(evidence), failed_on=each)
    except FAULTS as fault:
        return result.adding(evidence_of(fault, executor))
    return result.adding(Evidence(notes=tuple(shortfall(further[0]) if further else ())))


def _stored_winner(
    planner: Planner, kernel: KernelRef, winners: Sequence[StoredWinner]
) -> tuple[Candidate, Plan] | None:
    own = [each for each in winners if each.kernel.hash == kernel.hash]
    named = [
        each
        for each in winners
        if (each.kernel.name, each.kernel.builtin) == (kernel.name, kernel.builtin)
    ]
    for winner in own + named:
        # Another version's winner may be values for which this one cannot be planned.
        with suppress(BadInput):
            if candidate := planner.find(winner):
                return candidate, planner.plan(candidate)
    return None


def _checked(
    loaded: LoadedCase,
    planned: Planned,
    candidate: Candidate,
    plan: Plan,
    source: Source,
    runs: int = 2,
) -> KernelResult:
    evidence, choice = loaded.check(plan, runs), candidate.choice
    evidence += loaded.hints(plan, evidence)
    manifest = planned.planner.manifest
    if manifest.backend == "opencl" and {each.kind for each in evidence.problems} == {"mismatch"}:
        sources = (text.decode(errors="replace") for text in source_tree(manifest).values())
        evidence += Evidence(notes=tuple(rough_functions(sources)))
    if manifest.backend == "vulkan" and plan.calls_pow:
        evidence += Evidence(notes=tuple(negative_powers(evidence.problems)))
    if manifest.backend == "vulkan" and planned.device.is_llvmpipe:
        evidence += Evidence(notes=tuple(ended_loops(loaded.case, evidence.problems)))
    may_be_fixed = not planned.kernel.builtin and _has_fixed_size(loaded, plan)
    has_no_choice = may_be_fixed and _is_untunable(loaded, planned.planner)
    if has_no_choice:
        choice = Choice(variant=choice.variant, config={})
    notes = _fixed_size_notes(loaded, plan, always=has_no_choice)
    return KernelResult(planned.kernel, notes + evidence, choice, plan, source)


def _has_fixed_size(loaded: LoadedCase, plan: Plan) -> bool:
    return any(any(loaded.fixed_sizes.get(step.program, ())) for step in plan.steps)


def _is_untunable(loaded: LoadedCase, planner: Planner) -> bool:
    """It has several candidates, and all are launched alike."""
    launches, count = set(), 0
    try:
        for count, candidate in enumerate(planner.candidates(), 1):  # noqa: B007
            launches.add(_as_launched(loaded, planner.plan(candidate)))
            if len(launches) > 1:
                return False
    except FAULTS:
        return False
    return count > 1


def _distinct_candidates(loaded: LoadedCase, planner: Planner) -> list[Candidate]:
    """Those that differ only in a local size that the program fixes are one and the same."""
    candidates = list(planner.candidates())
    if not any(any(fixed) for fixed in loaded.fixed_sizes.values()):
        return candidates
    distinct: dict[object, Candidate] = {}
    for candidate in candidates:
        try:
            distinct.setdefault(_as_launched(loaded, planner.plan(candidate)), candidate)
        except FAULTS:
            distinct[candidate] = candidate
    return list(distinct.values())


def _fixed_size_notes(loaded: LoadedCase, plan: Plan, always: bool = False) -> Evidence:
    notes = Evidence()
    for step in plan.steps if always or plan != _as_launched(loaded, plan) else ():
        if any(fixed := loaded.fixed_sizes.get(step.program, ())):
            size = "x".join(str(each or "any") for each in fixed)
            notes += noted(
                f"{step.program.entry} has a fixed local size of {size}: it was launched at "
                "that size, which could not be tuned"
            )
    return notes


def _as_launched(loaded: LoadedCase, plan: Plan) -> Plan:
    def launched(step: Step) -> Step:
        if step.grid.local is None or step.program not in loaded.fixed_sizes:
            return step
        local = resized(step.grid.local, loaded.fixed_sizes[step.program])
        return replace(step, grid=replace(step.grid, local=local))

    return replace(plan, steps=tuple(map(launched, plan.steps)))
