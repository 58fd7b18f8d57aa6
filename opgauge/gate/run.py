"""The whole gate for one job: run it, repeat what looks wrong, compare, and judge."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from opgauge.base.errors import NothingToRun, OpgaugeError
from opgauge.client.api import Client
from opgauge.gate.decision import decision_of, report_of
from opgauge.gate.judge import Policy, judge, unmet
from opgauge.gate.known import KnownFailure
from opgauge.gate.repeater import Progress as Progress
from opgauge.gate.repeater import Repeater
from opgauge.gate.repeats import Runs, with_repeats
from opgauge.gate.speed import MOST_RUNS
from opgauge.wire.api import DeviceStatus
from opgauge.wire.comparison import Change, Comparison
from opgauge.wire.device import DeviceSelector
from opgauge.wire.job import JobSpec
from opgauge.wire.report import Report
from opgauge.wire.result import Result

log = logging.getLogger(__name__)

MOST_RECHECKS = 50


def run_gate(
    client: Client,
    spec: JobSpec,
    policy: Policy,
    *,
    recheck: bool = False,
    progress: Progress = lambda activity, job: None,
) -> Report:
    if policy.required:
        _require(policy.required, client.devices())
    if isinstance(policy.baseline, str):
        client.job(policy.baseline)  # A mistyped id should not cost a whole run.
    job = client.run(spec, lambda job: progress("", job))
    results = list(client.results(job.id))
    repeater = Repeater(client, spec, job, progress)

    def decide(comparison: Comparison | None) -> Report:
        report = judge(job, with_repeats(results, repeater.results), policy, comparison)
        if policy != Policy():
            _keep(client, report)
        return report

    if recheck:
        repeater.repeat("to see if failures repeat", _to_recheck(results, policy))
    if policy.baseline is None:
        return decide(None)
    compare = partial(client.compare, policy.baseline, job.id, threshold=policy.threshold)
    comparison = compare()
    # Kept before the repeats too, so that a run which is stopped among them is not left as a pass.
    report = decide(comparison)
    if any(change.suspect for change in comparison.changes):
        report = decide(settled(compare, partial(repeater.repeat, "to time suspects again")))
    return report


def settled(
    compare: Callable[[], Comparison], time_again: Callable[[Sequence[Change]], bool]
) -> Comparison:
    """The comparison once each suspect is cleared or confirmed, or can be timed no more."""
    comparison = compare()
    for _ in range(MOST_RUNS):
        if not time_again([change for change in comparison.changes if change.suspect]):
            break
        comparison = compare()
    return comparison


def stored_runs(client: Client, job_id: str) -> list[Runs]:
    repeats = (result for job in client.repeats(job_id) for result in client.results(job.id))
    return with_repeats(client.results(job_id), repeats)


def stored_report(client: Client, job_id: str, known: Sequence[KnownFailure] | None) -> Report:
    """What `run` reported. With other known failures, the job is judged anew on the same terms."""
    job, runs, decision = client.job(job_id), stored_runs(client, job_id), client.decision(job_id)
    if decision is None:
        return judge(job, runs, Policy(known or ()))
    if known is None:
        return report_of(job, runs, decision)
    gate = decision.gate
    comparison = None
    if gate.baseline is not None:
        comparison = client.compare(gate.baseline, job_id, threshold=gate.threshold)
    return judge(job, runs, Policy(known, gate.required, gate.baseline, gate.threshold), comparison)


def _keep(client: Client, report: Report) -> None:
    try:
        client.keep_decision(report.id, decision_of(report))
    except OpgaugeError as error:
        log.warning("the gate's decision was not stored, so `show` will lack it: %s", error)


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
