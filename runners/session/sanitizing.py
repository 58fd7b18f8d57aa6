"""Runs a case once more, in executors that a sanitizer watches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from opgauge.kernel.plan import Plan
from opgauge.ops import AnyCase
from opgauge.runners.executor.handle import DeviceLost, Executor
from opgauge.runners.executor.process import Wrapping
from opgauge.runners.executor.sandbox import SandboxSettings
from opgauge.runners.launch.evidence import FAULTS, Evidence, evidence_of, noted, readable
from opgauge.runners.launch.loaded_case import LoadedCase
from opgauge.runners.session.leftovers import stale_reads
from opgauge.runners.session.one_group import PlanFor, in_one_group
from opgauge.runners.session.sanitizers import SANITIZERS, Sanitizer
from opgauge.tensor.given import ReadBlob
from opgauge.wire.device import Device
from opgauge.wire.result import NotSanitized
from opgauge.wire.verdict import Problem, ProblemKind

_PATIENCE_SECONDS, _SHORT_PATIENCE_SECONDS = 300.0, 20.0
# How far past a tool's usual size a case may be, where the kernel takes none that is smaller.
_LEEWAY = 16
_MANY_GROUPS, _MOST_FOR_TWO_GROUPS = 64, 1 << 20
_MOST_FOR_LEFTOVERS = 1 << 18
_SILENCED = "suppressing further errors"
_PAST_A_ROW = "exceeds static array size"
_UNCONFINED = (
    "{tool} would give submitted code a way out of the sandbox; sanitize with `opgauge run` "
    "without --server, or on a worker for trusted code that was started with --no-sandbox"
)


@dataclass(frozen=True)
class Sanitized:
    evidence: Evidence = field(default_factory=Evidence)
    log: str = ""
    not_sanitized: NotSanitized | None = None
    tool: str | None = None
    """The one that watched a run."""

    def __add__(self, later: "Sanitized") -> "Sanitized":
        log = "\n".join(filter(None, (self.log, later.log)))
        gap = self.not_sanitized or later.not_sanitized
        return Sanitized(self.evidence + later.evidence, log, gap, self.tool or later.tool)


class Sanitizing:
    def __init__(self, device: Device, plain: Executor) -> None:
        self._device, self._plain, self._runtime = device, plain, device.runtime
        self._is_confined = isinstance(plain.settings, SandboxSettings)
        self._tool = tool = SANITIZERS.get(device.runtime)

        def executor(wrapping: Wrapping) -> Executor:
            made = Executor(device.backend, plain.settings, wrapping)
            made.device_id = None if tool and tool.is_simulator else device.id
            made.interrupted = plain.interrupted
            return made

        self._whole = [executor(each) for each in tool.passes(device)] if tool else []
        self._two_groups = [executor(tool.two_groups(device))] if tool and tool.two_groups else []
        self.executors = self._whole + self._two_groups

    def watch(
        self, case: AnyCase, plan_for: PlanFor, read_blob: ReadBlob, required: bool
    ) -> Sanitized:
        """Unless the job has `required` it, a tool gets little time, and only its findings on
        memory and barriers count."""
        found = self._watch(case, plan_for, read_blob, required)
        small = _cut_down(case, _MOST_FOR_LEFTOVERS)
        if not found.evidence.problems and small and (plan := plan_for(small)):
            loaded = LoadedCase(self._plain, small, read_blob, _SHORT_PATIENCE_SECONDS, reuse=True)
            found += Sanitized(stale_reads(self._device, loaded, plan))
        if found.not_sanitized is None:
            return found
        gap = found.not_sanitized.model_copy(update={"required": required})
        return replace(found, not_sanitized=gap)

    def _watch(
        self, case: AnyCase, plan_for: PlanFor, read_blob: ReadBlob, required: bool
    ) -> Sanitized:
        if (tool := self._tool) is None:
            return _skipped(f"there is no sanitizer for {self._runtime}", tool_missing=True)
        if not tool.is_installed():
            return _skipped(f"{tool.name} is missing; {tool.remedy}", tool_missing=True)
        if self._is_confined and not tool.can_be_confined:
            return _skipped(_UNCONFINED.format(tool=tool.name), tool_missing=True)
        small, executors = _cut_down(case, tool.most_elements), self._whole
        if self._two_groups and case.sanitize and _takes_rows_in_turn(case, plan_for):
            small, executors = case, self._two_groups
        if (small is None or plan_for(small) is None) and _fits(case, _LEEWAY * tool.most_elements):
            small = case
        if small is None or (plan := plan_for(small)) is None:
            return _skipped(f"the case is too large for {tool.name}", tool_missing=False)
        found = Sanitized()
        if small != case:
            found = Sanitized(noted(f"{tool.name} ran it at {'x'.join(map(str, small.shape))}"))
        patience = _PATIENCE_SECONDS if required else _SHORT_PATIENCE_SECONDS
        for executor in executors:
            # With no guard bands, the tool sees an access that is just outside a tensor.
            loaded = LoadedCase(executor, small, read_blob, patience, guard=0)
            try:
                found += _watch(tool, loaded, plan, required)
                if tool.is_simulator and case.sanitize and found.tool and found.evidence.passes:
                    found += Sanitized(self._simulate_further(tool, small, plan_for, read_blob))
            except DeviceLost as error:
                found += _skipped(f"under {tool.name}, {error}", tool_missing=True)
        return found

    def _simulate_further(
        self, tool: Sanitizer, case: AnyCase, plan_for: PlanFor, read_blob: ReadBlob
    ) -> Evidence:
        """Two more runs of a case that has passed, each for one kind of problem."""

        def seen(kind: ProblemKind, tool: Sanitizer, case: AnyCase, plan: Plan) -> Evidence:
            loaded = LoadedCase(self._whole[0], case, read_blob, _SHORT_PATIENCE_SECONDS, guard=0)
            problems = _watch(tool, loaded, plan, required=False).evidence.problems
            return Evidence(problems=tuple(each for each in problems if each.kind == kind))

        alone = in_one_group(case, plan_for, tool.most_elements, self._whole[0].settings.cache_dir)
        if alone and (found := seen("race", tool, *alone)).problems:
            return found + noted(
                "that shows where one work group takes all rows, as in a tall case"
            )
        # An optimiser drops a stray read whose value is not used. A run without one is slow.
        for axis in range(len(case.shape) - 1):
            case = next((each for each in case.smaller(axis) if plan_for(each)), case)
        plan, as_written = plan_for(case), replace(tool, flags=tool.flags[-1:])
        return seen("out_of_bounds", as_written, case, plan) if plan else Evidence()

    def close(self) -> None:
        for executor in self.executors:
            executor.close()


def _watch(tool: Sanitizer, loaded: LoadedCase, plan: Plan, required: bool) -> Sanitized:
    for flags in tool.flags:
        run = _run(tool, loaded, _with_flags(plan, flags))
        problems = [each for each in tool.read(run.log) if required or _is_certain(each)]
        # With robust buffer access, a shader may reach past a buffer by design.
        if any(step.program.robust for step in plan.steps):
            problems = [each for each in problems if each.kind != "out_of_bounds"]
        # An optimiser turns a pointer into a matrix back into an index past its first row.
        if flags != tool.flags[-1] and _PAST_A_ROW in run.log:
            loaded.executor.close()
            continue
        if problems:
            # Tools fall silent after some reports, and the next case must have its own.
            loaded.executor.close()
            specs = loaded.tensors_for(plan).check.specs
            sizes = {name: spec.nbytes for name, spec in specs.items()}
            sizes |= {each.name: each.nbytes for each in plan.scratch}
            found = Evidence(problems=tuple(problems), notes=tuple(tool.explain(run.log, sizes)))
            return Sanitized(found, run.log, tool=tool.name)
        if _SILENCED in run.log:
            loaded.executor.close()
            reason = f"{tool.name} fell silent after reports that count only with --sanitize"
            return Sanitized(log=run.log) + _skipped(reason, tool_missing=False)
        if lacking := tool.lacks(run.log):
            loaded.executor.close()
            reason = f"{tool.name} cannot simulate what the kernel uses: {lacking}"
            continue
        if run.passes:
            return Sanitized(tool=tool.name)
        reason = f"under {tool.name}, {run.reason}"
        if run.verdict == "timeout":
            break
    return Sanitized(log=run.log) + _skipped(reason, tool_missing=False)


def _run(tool: Sanitizer, loaded: LoadedCase, plan: Plan) -> Evidence:
    """What was printed, and what kept the kernel from ending."""
    try:
        loaded.run_unchecked(plan)
        return Evidence(log=readable(loaded.executor.take_output(tool.settle_s), loaded.executor))
    except FAULTS as fault:
        return evidence_of(fault, loaded.executor)


def _is_certain(problem: Problem) -> bool:
    return problem.kind != "sanitizer" or "divergence" in problem.message


def _takes_rows_in_turn(case: AnyCase, plan_for: PlanFor) -> bool:
    """Whether its one launch is large, and no larger than for half of the rows. A second launch
    would miss what the groups that were left out should have written."""
    plans = [plan_for(each) for each in (case, *case.smaller(0)[-1:])]
    grids = [step.grid for plan in plans if plan for step in plan.steps]
    if len(plans) != 2 or not all(plans) or len(grids) != 2 or grids[0] != grids[1]:
        return False
    groups = grids[0].groups(grids[0].local or (1, 1, 1))
    return math.prod(groups) >= _MANY_GROUPS and _fits(case, _MOST_FOR_TWO_GROUPS)


def _fits(case: AnyCase, most_elements: int) -> bool:
    return max(spec.size for spec in case.tensor_specs().values()) <= most_elements


def _cut_down(case: AnyCase, most_elements: int) -> AnyCase | None:
    """Leading dimensions go first: a kernel's path mostly follows the last."""
    fits = partial(_fits, most_elements=most_elements)
    for axis in range(len(case.shape)):
        if fits(case):
            break
        smaller: Sequence[AnyCase] = case.smaller(axis)
        if smaller:
            case = next(filter(fits, reversed(smaller)), smaller[0])
    return case if fits(case) else None


def _with_flags(plan: Plan, flags: tuple[str, ...]) -> Plan:
    steps = (
        replace(step, program=replace(step.program, flags=step.program.flags + flags))
        for step in plan.steps
    )
    return replace(plan, steps=tuple(steps))


def _skipped(reason: str, *, tool_missing: bool) -> Sanitized:
    return Sanitized(not_sanitized=NotSanitized(reason=reason, tool_missing=tool_missing))
