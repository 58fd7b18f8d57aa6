"""The whole gate for one job: run it, repeat what looks wrong, compare, and judge."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from opgauge.base.errors import NothingToRun
from opgauge.client.api import Client
from opgauge.gate.judge import Policy, judge, unmet
from opgauge.gate.repeats import with_repeats
from opgauge.gate.speed import MOST_RUNS
from opgauge.ops.case import Case
from opgauge.wire.api import DeviceStatus
from opgauge.wire.comparison import (
    PULL_REQUEST_LABEL,
    REPEAT_LABEL,
    Baseline,
    Change,
    Comparison,
)
from opgauge.wire.device import DeviceSelector
from opgauge.wire.job import Job, JobSpec
from opgauge.wire.report import Report
from opgauge.wire.result import Result

MOST_RECHECKS = 50

Progress = Callable[[str, Job], None]
"""Told the purpose of a job that repeats cases (empty for the user's own), and its state."""


def run_gate(
    client: Client,
    spec: JobSpec,
    policy: Policy,
    *,
    baseline: Baseline | None = None,
    threshold: float | None = None,
    recheck: bool = False,
    progress: Progress = lambda activity, job: None,
) -> Report:
    if policy.required:
        _require(policy.required, client.devices())
    if isinstance(baseline, str):
        client.job(baseline)  # A mistyped id should not cost a whole run.
    job = client.run(spec, lambda job: progress("", job))
    results = list(client.results(job.id))
    repeater = _Repeater(client, spec, job, progress)
    if recheck:
        repeater.repeat("to see if failures repeat", _to_recheck(results, policy))
    comparison = None
    if baseline is not None:
        comparison = settled(
            partial(client.compare, baseline, job.id, threshold=threshold),
            partial(repeater.repeat, "to time suspects again"),
        )
        policy = replace(policy, excuse_old_failures=not _joins(job.labels, baseline))
    return judge(job, with_repeats(results, repeater.results), policy, comparison)


def settled(
    compare: Callable[[], Comparison], time_again: Callable[[Sequence[Change]], bool]
) -> Comparison:
    """The comparison once each suspect is cleared or confirmed, or has had all its repeats."""
    comparison = compare()
    for _ in range(MOST_RUNS - 1):
        if not time_again([change for change in comparison.changes if change.suspect]):
            break
        comparison = compare()
    return comparison


def stored_report(
    client: Client, job_id: str, policy: Policy, comparison: Comparison | None = None
) -> Report:
    """Judge a job by what is stored of it and of its repeats. Nothing runs."""
    repeats = reversed(list(client.jobs({REPEAT_LABEL: job_id})))
    runs = with_repeats(
        client.results(job_id), (result for job in repeats for result in client.results(job.id))
    )
    return judge(client.job(job_id), runs, policy, comparison)


class _Repeater:
    """Runs some of a job's cases again, each on the device that it ran on."""

    def __init__(self, client: Client, spec: JobSpec, job: Job, progress: Progress) -> None:
        self._client = client
        self._spec = spec
        self._job = job
        self._progress = progress
        self.results: list[Result] = []

    def repeat(self, activity: str, subjects: Sequence[Result | Change]) -> bool:
        """Returns whether anything ran."""
        if self._job.status != "done":
            return False
        before = len(self.results)
        cases: dict[tuple[str, str | None], dict[str, Case]] = defaultdict(dict)
        for subject in subjects:
            base_id = subject.against_job_id if isinstance(subject, Change) else None
            cases[subject.device.id, base_id][subject.case.key()] = subject.case
        for (device_id, base_id), by_key in cases.items():
            # None of the job's labels: a repeat is a biased sample, and must join no baseline.
            changes: dict[str, object] = {
                "cases": list(by_key.values()),
                "suite": None,
                "devices": DeviceSelector(id=device_id),
                "labels": {REPEAT_LABEL: self._job.id},
                "tune": "none",
                "shrink": False,
            }
            # A job of built-ins may lack the scope, or the worker, for anyone's own kernel.
            if base_id and self._spec.kernel:
                changes["against"] = self._client.spec(base_id).kernel
            spec = JobSpec.model_validate(dict(self._spec) | changes)
            try:
                job = self._client.run(spec, lambda job: self._progress(activity, job))
            except NothingToRun:
                continue  # The device has gone since. Its first result stands.
            self.results += self._client.results(job.id)
        return len(self.results) > before


def _require(required: Sequence[DeviceSelector], devices: Sequence[DeviceStatus]) -> None:
    if missing := unmet(required, devices):
        raise NothingToRun(f"the required device {missing} is absent; see `opgauge devices`")
    if missing := unmet(required, [each for each in devices if each.online and each.healthy]):
        raise NothingToRun(f"the required device {missing} is offline or unhealthy")


def _to_recheck(results: Sequence[Result], policy: Policy) -> list[Result]:
    """The first of every fault comes before the second of any."""
    seen: dict[object, int] = defaultdict(int)
    ranked = []
    for result in results:
        is_known = any(entry.excuses(result) for entry in policy.known)
        if result.verdict in ("fail", "crash", "timeout") and not is_known:
            seen[result.device.id, result.fault] += 1
            ranked.append((seen[result.device.id, result.fault], result))
    return [result for _, result in sorted(ranked, key=lambda pair: pair[0])[:MOST_RECHECKS]]


def _joins(labels: Mapping[str, str], baseline: Baseline) -> bool:
    if isinstance(baseline, str):
        return False
    same_kind = (PULL_REQUEST_LABEL in labels) == (PULL_REQUEST_LABEL in baseline)
    return same_kind and baseline.items() <= labels.items()
