"""One case set up on one device, ready to check any number of plans."""

import time
from functools import partial

from opgauge.check import CaseCheck, Memory, Spot
from opgauge.check.hints import narrower_outputs, never_passed
from opgauge.check.shared import SharedFor, shared_if_small
from opgauge.kernel.plan import FixedSize, Plan, Program, Storage
from opgauge.kernel.promises import Promises
from opgauge.ops.case import Case
from opgauge.runners.executor.handle import Executor
from opgauge.runners.executor.workspace import GUARD_BYTES, Workspace
from opgauge.runners.launch.evidence import FAULTS, Evidence, Stop, evidence_of, readable
from opgauge.tensor.given import ReadBlob
from opgauge.wire.verdict import Problem

_FURTHER = "case "
# A second run looks for races, which smaller cases show for far less copying.
_RUN_ONCE_BYTES = 4 << 30
_NOTHING_COMPARED = Stop(
    "unsupported",
    "no output has a defined value with a useful bound on these inputs in the kernel's arithmetic, "
    "so nothing could be compared",
)
_NOTHING_IN_MEDIUMP = Stop(
    "unsupported",
    f'{_NOTHING_COMPARED.reason}; for a mediump shader, set arithmetic = "f16" and '
    'nonfinite = "any", and the suite picks other inputs',
)


class LoadedTensors:
    """A case's tensors in one way to store them, and the judge of what a run leaves there."""

    def __init__(
        self,
        executor: Executor,
        name: str,
        check: CaseCheck,
        in_place: dict[str, str],
        guard: int,
        nbytes: int,
    ) -> None:
        self.check = check
        sizes = {tensor: check.specs[in_place.get(tensor, tensor)].nbytes for tensor in check.specs}
        # No method of this object may load it: in a cycle, the tensors would outlive their case.
        self.workspace = Workspace(
            executor, name, sizes, check.output_poison, check.load, guard, in_place, nbytes
        )

    def spots(self, count: int) -> list[Spot]:
        return self.check.spots(count)

    def inspect(self, run: Memory) -> list[Problem]:
        return self.check.inspect(run)

    def refresh(self) -> None:
        self.check = self.check.fresh()
        self.workspace.discard(self.check.load)


class LoadedCase:
    def __init__(
        self,
        executor: Executor,
        case: Case,
        read_blob: ReadBlob,
        timeout_s: float,
        *,
        reuse: bool = False,
        explains: bool = True,
        guard: int = GUARD_BYTES,
        shared_for: SharedFor = shared_if_small,
    ) -> None:
        self.executor = executor
        self.timeout_s = timeout_s
        self.case, self._explains = case, explains
        self.fixed_sizes: dict[Program, FixedSize] = {}
        """Of the programs that have compiled so far."""
        self.slowest_launch_s = 0.0
        self.nbytes = case.computation.nbytes
        self._new_check = partial(CaseCheck, case, read_blob, reuse, shared_for=shared_for)
        self._guard = guard
        self._arithmetic, self._is_relaxed = case.arithmetic, False
        self._called: set[Plan] = set()
        self._loaded: dict[Storage, LoadedTensors] = {}

    def tensors_for(self, plan: Plan) -> LoadedTensors:
        """Plans that store the tensors alike share them."""
        if plan.storage not in self._loaded:
            name = f"{_FURTHER}{len(self._loaded)}" if self._loaded else "case"
            if not self._loaded:
                self.executor.release_workspaces(_FURTHER)
            check = self._new_check(storage=plan.storage)
            self._loaded[plan.storage] = LoadedTensors(
                self.executor, name, check, dict(plan.storage.in_place), self._guard, self.nbytes
            )
        return self._loaded[plan.storage]

    def check(self, plan: Plan, runs: int = 2, timeout_s: float | None = None) -> Evidence:
        runs = 1 if self.nbytes > _RUN_ONCE_BYTES else runs
        of_scratch: dict[str, Problem] = {}
        try:
            log = f"{self._prepare(plan)}\n{self.executor.take_output()}"
            tensors = self.tensors_for(plan)
            findings = tensors.check.examine(
                tensors.workspace, lambda: of_scratch.update(self._launch(plan, timeout_s)), runs
            )
        except FAULTS as fault:
            return evidence_of(fault, self.executor)
        problems = (*of_scratch.values(), *findings.problems)
        # What a compiler said of a kernel that it built would bury what is wrong with it.
        log = ("" if problems else f"{log.strip()}\n") + self.executor.take_output()
        is_undeclared = self._is_relaxed and self._arithmetic != "f16"
        nothing = _NOTHING_IN_MEDIUMP if is_undeclared else _NOTHING_COMPARED
        return Evidence(
            stop=nothing if findings.is_vacuous and not problems else None,
            problems=problems,
            bound_used=findings.bound_used,
            notes=tuple(findings.notes),
            log=readable(log.strip(), self.executor),
        )

    def hints(self, plan: Plan, evidence: Evidence) -> Evidence:
        """What might explain the wrong values that the last check, of this plan, found."""
        kinds = {problem.kind for problem in evidence.problems}
        passed = {argument.name for step in plan.steps for argument in step.arguments}
        if self._explains and kinds == {"unwritten"}:
            notes = never_passed(self.case, evidence.problems, passed)
        elif self._explains and kinds and kinds <= {"mismatch", "nonfinite"}:
            notes = self.tensors_for(plan).check.hints(passed)
        elif self._explains and "unwritten" in kinds:
            return Evidence(notes=tuple(narrower_outputs(self.case, evidence.problems)))
        else:
            return Evidence()
        return Evidence(notes=tuple(notes) or _may_need_zeros(plan))

    def output_size(self, plan: Plan) -> float:
        self._prepare(plan)
        tensors = self.tensors_for(plan)
        return tensors.check.output_size(tensors.workspace, partial(self._launch, plan))

    def run_unchecked(self, plan: Plan) -> None:
        self._prepare(plan)
        tensors = self.tensors_for(plan)
        for output, home in plan.storage.in_place:
            tensors.workspace.copy(home, output)
        self._launch(plan)

    def refresh(self) -> None:
        """Move on to other input values."""
        for tensors in self._loaded.values():
            tensors.refresh()

    def _prepare(self, plan: Plan) -> str:
        workspace = self.tensors_for(plan).workspace
        workspace.ensure()
        patience = self.executor.settings.compile_timeout_s
        built = self.executor.call("prepare", workspace.name, plan, timeout_s=patience)
        for step, fixed in zip(plan.steps, built["fixed_sizes"], strict=True):
            self.fixed_sizes[step.program] = tuple(fixed)
        self.tensors_for(plan).check.hold_to(promises := Promises(**built["promises"]))
        self._is_relaxed = promises.is_relaxed
        return str(built["log"])

    def _launch(self, plan: Plan, timeout_s: float | None = None) -> dict[str, Problem]:
        """What is wrong with each scratch buffer."""
        workspace, started = self.tensors_for(plan).workspace, time.monotonic()
        patience = timeout_s or self.timeout_s
        # Triton and PyTorch compile when they are first called.
        if plan.steps[0].program.python == "torch" and plan not in self._called:
            self._called.add(plan)
            patience += self.executor.settings.compile_timeout_s
        overrun, dirty = workspace.launch(plan, patience)
        self.slowest_launch_s = max(self.slowest_launch_s, time.monotonic() - started)
        found = {x: _left_dirty(x) for x in dirty} | {x: _overrun(x) for x in overrun}
        return {each.name: found[each.name] for each in plan.scratch if each.name in found}


def _may_need_zeros(plan: Plan) -> tuple[str, ...]:
    """With one launch, no earlier one has filled its scratch."""
    names = ", ".join(each.name for each in plan.scratch if not each.is_zeroed)
    advice = f"scratch starts as poison; if the kernel expects zeros in {names}, say so in `zeroed`"
    return (advice,) if names and len(plan.steps) == 1 else ()


def _overrun(scratch: str) -> Problem:
    message = f"{scratch}: written outside this scratch buffer"
    return Problem(kind="out_of_bounds", message=message, tensor=scratch)


def _left_dirty(scratch: str) -> Problem:
    message = f"{scratch}: this zeroed buffer is not all zeros after the run, as the next one needs"
    return Problem(kind="input_modified", message=message, tensor=scratch)
