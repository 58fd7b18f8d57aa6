"""A report as the store keeps it, so that `show` says what `run` said."""

from collections import defaultdict
from collections.abc import Sequence

from opgauge.gate.repeats import Runs
from opgauge.wire.job import Job
from opgauge.wire.report import Decision, JudgedResult, Judgement, Report, Ruling


def decision_of(report: Report) -> Decision:
    ids = defaultdict(list)
    for result in report.results:
        fields = {name: getattr(result, name) for name in Judgement.model_fields}
        ids[Judgement(**fields)].append(result.id)
    rulings = [Ruling(judgement=judgement, result_ids=some) for judgement, some in ids.items()]
    return Decision(gate=report.gate, rulings=rulings)


def report_of(job: Job, runs: Sequence[Runs], decision: Decision) -> Report:
    judgements = decision.judgements()
    results = [
        JudgedResult(**dict(run) | dict(judgements[run.id]) | {"index": case_runs.first.index})
        for case_runs in runs
        for run in [run for run in case_runs.all if run.id in judgements][:1]
    ]
    return Report(**dict(job), gate=decision.gate, results=results)
