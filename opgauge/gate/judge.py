"""The gate's decision: each result's standing, the exit status, and the reason for it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from opgauge.gate import summary
from opgauge.gate.known import KnownFailure
from opgauge.gate.repeats import NOT_RUN, Runs
from opgauge.wire.comparison import Baseline, Change, Comparison, Missing
from opgauge.wire.device import Device, DeviceSelector
from opgauge.wire.job import Job
from opgauge.wire.report import OPEN, RED, Gate, JudgedResult, Report, Standing
from opgauge.wire.result import Result


@dataclass(frozen=True)
class Policy:
    known: Sequence[KnownFailure] = ()
    required: Sequence[DeviceSelector] = ()
    baseline: Baseline | None = None
    threshold: float | None = None
    only_compares: bool = False
    """The question is how two stored sides differ. Nothing is timed again, and what only one side
    has leaves the question open."""


def judge(
    job: Job, runs: Sequence[Runs], policy: Policy, comparison: Comparison | None = None
) -> Report:
    results = _Standings(runs, policy, comparison).results()
    missing, accepted = _lost_coverage(comparison.missing if comparison else [], policy)
    obstacles = list(_obstacles(job, results, policy, comparison, missing))
    base = policy.baseline
    is_narrowed = any(gap.declined for gap in missing)
    gate = Gate(
        exit_status=1 if is_narrowed else _exit_status(job, results, obstacles),
        summary=summary.line(obstacles, results),
        notes=[*job.waiting, *summary.notes(results, comparison), *accepted],
        missing=missing,
        baseline=base if base is None or isinstance(base, str) else dict(base),
        threshold=policy.threshold,
        required=list(policy.required),
        base_job_ids=comparison.base_job_ids if comparison else [],
        driver_changes=comparison.driver_changes if comparison else [],
    )
    return Report(**dict(job), gate=gate, results=results)


def unmet(required: Sequence[DeviceSelector], devices: Sequence[Device]) -> str | None:
    """Names the required devices that are not among these."""
    missing = [
        ",".join(f"{k}={v}" for k, v in selector.model_dump(exclude_defaults=True).items())
        for selector in required
        if not any(map(selector.matches, devices))
    ]
    return " and ".join(missing) or None


class _Standings:
    """Gives each result of a job its standing."""

    def __init__(self, runs: Sequence[Runs], policy: Policy, comparison: Comparison | None) -> None:
        self._runs = runs
        self._policy = policy
        self._changes = {c.result_id: c for c in comparison.changes} if comparison else {}
        # On main, a failure would be its own excuse from the second job on.
        self._baseline_excuses = comparison is not None and not comparison.joins_baseline
        # A broad entry covers passes too. They are news only where the entry excuses nothing.
        self._needed = {
            (id(entry), run.device.id)
            for case_runs in runs
            for run in case_runs.all
            if (entry := self._excuse(run))
        }

    def results(self) -> list[JudgedResult]:
        return [self._judged(case_runs) for case_runs in self._runs]

    def _judged(self, runs: Runs) -> JudgedResult:
        change = self._changes.get(runs.first.id)
        shown = next((run for run in runs.failures if not self._excuse(run)), runs.worst)
        if runs.failures:
            standing, explanation, entry = self._of_a_failure(shown, change)
        elif shown.verdict == "pass":
            standing, explanation, entry = self._of_a_pass(shown, change)
        elif shown.verdict == "lost":
            standing, explanation, entry = "lost", "a fault of the host, not of the kernel", None
        elif change and change.loses_coverage:
            entry = self._excuse(shown)
            standing = "known_failure" if entry else "now_unsupported"
            explanation = "it passed in the baseline"
        else:
            standing, explanation, entry = "unsupported", None, None
        return JudgedResult(
            **dict(shown) | {"index": runs.first.index},
            standing=standing,
            explanation=explanation,
            flaky=runs.is_flaky,
            known_reason=entry.reason if entry else None,
            change=change.kind if change else None,
            effect=change.effect if change else None,
        )

    def _of_a_failure(self, run: Result, change: Change | None) -> "_Found":
        if entry := self._excuse(run):
            return "known_failure", None, entry
        if change and change.kind == "still_failing" and self._baseline_excuses:
            return "still_failing", None, None
        objections = (entry.objection(run) for entry in self._policy.known)
        return "failed", next(filter(None, objections), change.note if change else None), None

    def _of_a_pass(self, run: Result, change: Change | None) -> "_Found":
        note = change.note if change else None
        if change and change.suspect and not self._policy.only_compares:
            return "unchecked", "it may be slower, and could not be timed again", None
        if change and change.kind == "slower":
            return "slower", None, None
        if run.not_sanitized and run.not_sanitized.is_an_obstacle:
            return "unchecked", f"not sanitized: {run.not_sanitized.reason}", None
        if note and self._policy.only_compares:
            return "unchecked", note, None
        idle = (e for e in self._policy.known if (id(e), run.device.id) not in self._needed)
        entry = next((e for e in idle if e.covers(run.case, run.device, run.kernel_name)), None)
        return "unexpected_pass" if entry else "passed", note, entry

    def _excuse(self, run: Result) -> KnownFailure | None:
        change = self._changes.get(run.id)
        lost_coverage = change is not None and change.loses_coverage
        return next(
            (
                entry
                for entry in self._policy.known
                if run.verdict != "unsupported" or lost_coverage or entry.verdict == "unsupported"
                if entry.excuses(run)
            ),
            None,
        )


_Found = tuple[Standing, str | None, KnownFailure | None]
"""A standing, its explanation, and the entry that led to it."""


def _lost_coverage(missing: Sequence[Missing], policy: Policy) -> tuple[list[Missing], list[str]]:
    """What counts against the job, and a note for what known failures accept."""
    counted, notes = [], []
    for gap in missing:
        if not (gap.loses_coverage or policy.only_compares):
            continue
        entries = [
            next((e for e in policy.known if e.accepts_missing(case, gap)), None)
            for case in gap.cases
        ]
        if cases := [case for case, entry in zip(gap.cases, entries, strict=True) if not entry]:
            counted.append(gap.model_copy(update={"cases": cases}))
        notes += [summary.accepted_gap(gap, entry.reason) for entry in entries if entry]
    return counted, list(dict.fromkeys(notes))


def _obstacles(
    job: Job,
    results: Sequence[JudgedResult],
    policy: Policy,
    comparison: Comparison | None,
    missing: Sequence[Missing],
) -> Iterator[str]:
    """What kept the job from being checked in full, besides the standings of its results."""
    if job.status != "done":
        yield f"the job is {job.status}, with {len(results)} of {job.total} results"
        return
    ran_on = [result.device for result in results if result.verdict not in NOT_RUN]
    if not ran_on:
        yield "nothing could run"
    elif absent := unmet(policy.required, ran_on):
        yield f"nothing ran on the required device {absent}"
    if comparison and comparison.obstacle:
        yield comparison.obstacle
    elif comparison and policy.only_compares and not comparison.base_job_ids:
        yield "the two sides share no kernel and case on the same model of device"
    yield from dict.fromkeys(map(summary.gap, missing))
    yield from dict.fromkeys(
        f"not sanitized: {result.not_sanitized.reason}"
        for result in results
        if result.not_sanitized and result.not_sanitized.is_an_obstacle
    )


def _exit_status(
    job: Job, results: Sequence[JudgedResult], obstacles: Sequence[str]
) -> Literal[0, 1, 3]:
    standings = {result.standing for result in results}
    ran = any(result.verdict not in NOT_RUN for result in results)
    if ran and (standings & RED or job.status != "done"):
        return 1
    return 3 if obstacles or standings & OPEN else 0
