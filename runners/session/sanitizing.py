"""Runs a case once more, in executors that a sanitizer watches."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from opgauge.kernel.plan import Plan
from opgauge.ops import AnyCase
from opgauge.runners.executor.handle import Executor
from opgauge.runners.session.loaded_case import (
    FAULTS,
    LoadedCase,
    outcome_of,
    readable,
    with_problems,
)
from opgauge.runners.session.sanitizers import SANITIZERS, Sanitizer
from opgauge.tensor.given import ReadBlob
from opgauge.wire.device import Device
from opgauge.wire.result import Outcome

_PATIENCE_SECONDS = 300.0


class Sanitizing:
    def __init__(self, device: Device, plain: Executor) -> None:
        self._runtime = device.runtime
        self._tool = tool = SANITIZERS.get(device.runtime)
        self.executors = []
        for wrapping in tool.passes(device) if tool else ():
            executor = Executor(device.backend, plain.settings, wrapping)
            executor.device_id = None if tool and tool.is_simulator else device.id
            executor.interrupted = plain.interrupted
            self.executors.append(executor)

    def add_findings(
        self,
        outcome: Outcome,
        case: AnyCase,
        plan_for: Callable[[AnyCase], Plan | None],
        read_blob: ReadBlob,
    ) -> Outcome:
        if (tool := self._tool) is None:
            return _noted(outcome, f"not sanitized: there is no sanitizer for {self._runtime}")
        if not tool.is_installed():
            return _noted(outcome, f"not sanitized: {tool.name} is missing; {tool.remedy}")
        small = _cut_down(case, tool.most_elements)
        if small is None or (plan := plan_for(small)) is None:
            return _noted(outcome, f"not sanitized: the case is too large for {tool.name}")
        if small != case:
            outcome = _noted(outcome, f"{tool.name} ran it at {'x'.join(map(str, small.shape))}")
        for executor in self.executors:
            # With no guard bands, the tool sees an access that is just outside a tensor.
            loaded = LoadedCase(executor, small, read_blob, _PATIENCE_SECONDS, guard=0)
            outcome = _watch(tool, loaded, plan, outcome)
        return outcome

    def close(self) -> None:
        for executor in self.executors:
            executor.close()


def _watch(tool: Sanitizer, loaded: LoadedCase, plan: Plan, outcome: Outcome) -> Outcome:
    for flags in tool.flags:
        log, trouble = _run(tool, loaded, _with_flags(plan, flags))
        if (problems := tool.read(log)) or not trouble:
            break
    if problems:
        # Tools fall silent after some reports, and the next case must have its own.
        loaded.executor.close()
    elif trouble:
        outcome = _noted(outcome, f"not sanitized: under {tool.name}, {trouble.reason}")
    else:
        return outcome
    logs = "\n".join(filter(None, (outcome.sanitizer_log, log)))
    return with_problems(outcome, problems).model_copy(update={"sanitizer_log": logs or None})


def _run(tool: Sanitizer, loaded: LoadedCase, plan: Plan) -> tuple[str, Outcome | None]:
    """What was printed, and what kept the kernel from ending."""
    try:
        loaded.run_unchecked(plan)
        return readable(loaded.executor.take_output(tool.settle_s), loaded.executor), None
    except FAULTS as fault:
        trouble = outcome_of(fault, loaded.executor)
        return trouble.log or "", trouble


def _cut_down(case: AnyCase, most_elements: int) -> AnyCase | None:
    """Leading dimensions go first: a kernel's path mostly follows the last."""

    def fits(other: AnyCase) -> bool:
        return max(spec.size for spec in other.tensor_specs().values()) <= most_elements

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


def _noted(outcome: Outcome, note: str) -> Outcome:
    return outcome.model_copy(update={"notes": [*outcome.notes, note]})
