"""A page of the gate's comparison, without loading all the results of two large jobs.

Where neither side has a timing, two verdicts say what changed, and those are columns. Only the
other results go through the gate whole.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

from sqlalchemy import Connection, Row, select

from opgauge.gate import compare as gate
from opgauge.gate.repeats import Runs
from opgauge.service.store import comparisons, facets, results
from opgauge.service.store.database import Database
from opgauge.service.store.jobs import row_of
from opgauge.service.store.tables import jobs
from opgauge.service.store.tables import results as table
from opgauge.wire.comparison import (
    REGRESSIONS,
    REPEAT_LABEL,
    Baseline,
    Change,
    ChangeKind,
    Comparison,
)
from opgauge.wire.verdict import Verdict

PAGE_ROWS = 100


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
        repeats = select(jobs.c.id).where(*facets.labelled(jobs.c.number, {REPEAT_LABEL: job_id}))
        if isinstance(base, str) and connection.scalar(repeats.limit(1)) is None:
            judged, plain = _sorted_out(connection, job_id, base)
        else:
            judged, plain = comparisons.compare(db, job_id, base), []
        every: list[Change | _Plain] = [*judged.changes, *plain]
        counts = Counter(change.kind for change in every)
        rank = {name: place for place, name in enumerate(get_args(ChangeKind))}
        asked = sorted((c for c in every if kind in (None, c.kind)), key=lambda c: rank[c.kind])
        shown = _filled_in(connection, asked[(page - 1) * PAGE_ROWS :][:PAGE_ROWS])
    whole = {"counts": counts, "changes": shown, "regressed": bool(REGRESSIONS & counts.keys())}
    return Changes(judged.model_copy(update=whole), len(asked))


def _sorted_out(
    connection: Connection, job_id: str, base_id: str
) -> tuple[Comparison, list[_Plain]]:
    history = defaultdict(list)
    for run in _rows(connection, base_id):
        if run.verdict != "lost":
            history[run.series].append(run)
    plain, new_ids, past_ids, pairings = [], [], set[int](), set[object]()
    for result_id, series, model, driver, verdict, cache in _rows(connection, job_id):
        past = history.get(series, [])
        *_, base_driver, base_verdict, base_cache = past[0] if past else (None, None, None)
        # One result of each pair of drivers goes to the gate too, which notes a change of driver.
        pairing = (model, driver, base_driver)
        if cache or base_cache or past[1:] or pairing not in pairings:
            pairings.add(pairing)
            new_ids.append(result_id)
            past_ids.update(run.id for run in past)
        else:
            kind = gate.change_of_verdict(base_verdict, verdict)
            plain.append(_Plain(kind, result_id, base_verdict))
    new = [Runs([result]) for result in comparisons.load(connection, new_ids, light=True)]
    earlier = comparisons.load(connection, sorted(past_ids), light=True)
    return gate.compare(job_id, new, earlier), plain


def _rows(connection: Connection, job_id: str) -> Sequence[Row[*tuple[Any, ...]]]:
    query = select(*table.c["id", "series", "model", "driver", "verdict", "cache"])
    query = query.where(table.c.job == row_of(connection, job_id).number)
    return connection.execute(query.order_by(table.c.slot)).all()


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
