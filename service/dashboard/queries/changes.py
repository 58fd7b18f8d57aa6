"""A page of the gate's comparison, without loading all the results of two large jobs.

For a case that passes on one side, or stays unsupported, and has no timing on either, two verdicts
say what changed, and those are columns. Only the other results go through the gate whole.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, get_args

from sqlalchemy import Connection, select

from opgauge.gate import compare as gate
from opgauge.gate.repeats import Runs
from opgauge.service.store import comparisons, facets, results, specs
from opgauge.service.store.database import Database
from opgauge.service.store.jobs import row_of
from opgauge.service.store.tables import jobs
from opgauge.service.store.tables import results as table
from opgauge.wire.comparison import REPEAT_LABEL, Baseline, Change, ChangeKind, Comparison
from opgauge.wire.result import Result
from opgauge.wire.verdict import Verdict

PAGE_ROWS = 100


class _Row(NamedTuple):
    id: int
    series: str
    model: str
    driver: str
    verdict: Verdict
    cache: str | None


class _Plain(NamedTuple):
    kind: ChangeKind
    result_id: int
    base_verdict: Verdict | None


@dataclass(frozen=True)
class Changes:
    comparison: Comparison
    """Its `changes` are those of the page alone."""
    total: int
    """Of the kind that was asked for."""


def page_of(
    db: Database, job_id: str, base: Baseline, kind: ChangeKind | None, page: int
) -> Changes:
    with db.read() as connection:
        sorted_out = _sorted_out(connection, job_id, base) if isinstance(base, str) else None
    if isinstance(base, str) and sorted_out is not None:
        new, past, plain, lacks_some = sorted_out
        missing = comparisons.missing(db, job_id, base) if lacks_some else []
        judged = gate.compare(job_id, new, past, missing=missing)
    else:
        judged, plain = comparisons.compare(db, job_id, base), []
    with db.read() as connection:
        every: list[Change | _Plain] = [*judged.changes, *plain]
        counts = Counter(change.kind for change in every)
        rank = {name: place for place, name in enumerate(get_args(ChangeKind))}
        asked = sorted((c for c in every if kind in (None, c.kind)), key=lambda c: rank[c.kind])
        shown = _filled_in(connection, asked[(page - 1) * PAGE_ROWS :][:PAGE_ROWS])
    whole = {"counts": counts, "changes": shown}
    return Changes(judged.model_copy(update=whole), len(asked))


def _sorted_out(
    connection: Connection, job_id: str, base_id: str
) -> tuple[list[Runs], list[Result], list[_Plain], bool] | None:
    """The new and earlier runs for the gate, the plain changes, and whether the base has series
    that the job lacks. None if the gate needs all."""
    job, base = (row_of(connection, each).number for each in (job_id, base_id))
    repeats = select(jobs.c.id).where(*facets.labelled(jobs.c.number, {REPEAT_LABEL: job_id}))
    time_limits = specs.time_limits(connection, [job, base])
    if connection.scalar(repeats.limit(1)) or time_limits[job] != time_limits[base]:
        return None
    history = defaultdict(list)
    for run in _rows(connection, base):
        if run.verdict != "lost":
            history[run.series].append(run)
    rows = _rows(connection, job)
    in_series = Counter(row.series for row in rows)
    plain, new_ids, past_ids, pairings = [], [], set[int](), set[object]()
    for result_id, series, model, driver, verdict, cache in rows:
        runs = history.get(series, [])
        *_, base_driver, base_verdict, base_cache = runs[0] if runs else (None, None, None)
        is_plain = "pass" in (verdict, base_verdict) or verdict == base_verdict == "unsupported"
        is_simple = not (cache or base_cache or runs[1:]) and in_series[series] == 1
        # One of each kind goes to the gate too, which notes a regression or a change of driver.
        pairing = (model, driver, base_driver, verdict, base_verdict)
        if is_plain and is_simple and verdict != "lost" and pairing in pairings:
            kind = gate.change_of_verdict(base_verdict, verdict)
            plain.append(_Plain(kind, result_id, base_verdict))
        else:
            pairings.add(pairing)
            new_ids.append(result_id)
            past_ids.update(run.id for run in runs)
    if not past_ids:
        return None
    new = [Runs([result]) for result in comparisons.load(connection, new_ids, light=True)]
    past = comparisons.load(connection, sorted(past_ids), light=True)
    return new, past, plain, not history.keys() <= in_series.keys()


def _rows(connection: Connection, job: int) -> list[_Row]:
    query = select(*table.c[_Row._fields]).where(table.c.job == job).order_by(table.c.slot)
    return list(map(_Row._make, connection.execute(query).all()))


def _filled_in(connection: Connection, changes: Sequence[Change | _Plain]) -> list[Change]:
    ids = [change.result_id for change in changes if isinstance(change, _Plain)]
    facts = {
        result.id: {name: getattr(result, name) for name in ("index", "case", "device", "verdict")}
        for result in results.load(connection, ids, light=True)
    }
    return [
        Change(**change._asdict(), **facts[change.result_id])
        if isinstance(change, _Plain)
        else change
        for change in changes
    ]
