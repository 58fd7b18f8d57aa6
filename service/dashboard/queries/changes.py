"""A page of the gate's comparison, without loading all the results of two large jobs.

Most cases have one run on each side. If neither is timed, and one passes or both are unsupported,
two verdicts say what changed, and those are columns. If both passed and were timed on a GPU, two
timings say it. Only the other results go through the gate whole.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, get_args

from sqlalchemy import Connection, select

from opgauge.gate import compare as gate
from opgauge.gate import speed
from opgauge.gate.repeats import Runs
from opgauge.service.dashboard.queries import catalog
from opgauge.service.store import comparisons, facets, results, specs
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
    Effect,
)
from opgauge.wire.timing import Timing
from opgauge.wire.verdict import Verdict

PAGE_ROWS = 100

_RANKS = {kind: rank for rank, kind in enumerate(get_args(ChangeKind))}


class _Row(NamedTuple):
    id: int
    case_index: int
    series: str
    model: str
    driver: str
    verdict: Verdict
    cache: str | None


class _Plain(NamedTuple):
    """What a `Change` does not take from its result."""

    kind: ChangeKind
    result_id: int
    case_index: int
    base_verdict: Verdict | None
    effect: Effect | None = None
    suspect: bool = False


@dataclass(frozen=True)
class Changes:
    comparison: Comparison
    """Its `changes` are those of the page alone."""
    total: int
    """Of the kind that was asked for."""


def page_of(
    db: Database, job_id: str, base: Baseline, kind: ChangeKind | None, page: int
) -> Changes:
    found = _in_two_parts(db, job_id, base) if isinstance(base, str) else None
    judged, plain = found or (comparisons.compare(db, job_id, base), [])
    every: list[Change | _Plain] = [*judged.changes, *plain]
    counts = Counter(change.kind for change in every)
    asked = sorted((change for change in every if kind in (None, change.kind)), key=_worst_first)
    with db.read() as connection:
        shown = _filled_in(connection, asked[(page - 1) * PAGE_ROWS :][:PAGE_ROWS])
    regressed = judged.regressed or any(each in REGRESSIONS for each in counts)
    whole = {"counts": counts, "changes": shown, "regressed": regressed}
    return Changes(judged.model_copy(update=whole), len(asked))


def _in_two_parts(
    db: Database, job_id: str, base_id: str
) -> tuple[Comparison, list[_Plain]] | None:
    """What the gate finds, and the changes that it was spared. None if the gate needs all."""
    with db.read() as connection:
        job, base = (row_of(connection, each).number for each in (job_id, base_id))
        repeats = select(jobs.c.id).where(*facets.labelled(jobs.c.number, {REPEAT_LABEL: job_id}))
        time_limits = specs.time_limits(connection, [job, base])
        if connection.scalar(repeats.limit(1)) or time_limits[job] != time_limits[base]:
            return None
        rows, history = _rows(connection, job), defaultdict(list)
        for run in _rows(connection, base):
            if run.verdict != "lost":
                history[run.series].append(run)
        models = {k: speed.NOISE_MODELS[x.kind] for k, x in catalog.models(connection).items()}
        plain, timed = _sorted_out(rows, history, models)
        timings = results.timings(connection, [run.id for pair in timed for run in pair])
        timed = [pair for pair in timed if all(speed.is_usable(timings[run.id]) for run in pair)]
        spared = {change.result_id for change in plain} | {row.id for _, row in timed}
        rest = [row for row in rows if row.id not in spared]
        past_ids = sorted({run.id for row in rest for run in history.get(row.series, [])})
        if not past_ids:
            return None
        new, past = (
            comparisons.load(connection, ids, light=True)
            for ids in ([row.id for row in rest], past_ids)
        )
    lacks_some = not history.keys() <= {row.series for row in rows}
    missing = comparisons.missing(db, job_id, base_id) if lacks_some else []
    judge = partial(gate.compare, job_id, [Runs([run]) for run in new], past, missing=missing)
    judged = judge()
    if timed:
        # Each interval widens with the number of all timings that are compared.
        count = len(timed) + sum(change.effect is not None for change in judged.changes)
        judged = judge(picked_from=count)
        plain += [_by_timings(old, row, timings, models[row.model], count) for old, row in timed]
    return judged, plain


def _sorted_out(
    rows: Sequence[_Row], history: dict[str, list[_Row]], models: dict[str, speed.NoiseModel]
) -> tuple[list[_Plain], list[tuple[_Row, _Row]]]:
    """The changes that verdicts tell, and the earlier and new runs whose timings tell one."""
    in_series = Counter(row.series for row in rows)
    plain, timed, pairings = [], [], set[object]()
    for row in rows:
        result_id, index, series, model, driver, verdict, cache = row
        runs = history.get(series, [])
        if runs[1:] or in_series[series] > 1 or verdict == "lost":
            continue
        *_, base_driver, base_verdict, base_cache = runs[0] if runs else (None, None, None)
        # One of each kind goes to the gate, which notes a lost case or a change of driver.
        if (pairing := (model, driver, base_driver, verdict, base_verdict)) not in pairings:
            pairings.add(pairing)
        elif not (cache or base_cache):
            if "pass" in (verdict, base_verdict) or verdict == base_verdict == "unsupported":
                kind = gate.change_of_verdict(base_verdict, verdict)
                plain.append(_Plain(kind, result_id, index, base_verdict))
        elif cache == base_cache and verdict == base_verdict == "pass":
            # Elsewhere the gate also asks which builds ran.
            timed += [] if models[model].interrupted else [(runs[0], row)]
    return plain, timed


def _by_timings(
    old: _Row, row: _Row, timings: dict[int, Timing], model: speed.NoiseModel, count: int
) -> _Plain:
    base, new = [speed.Timed(timings[old.id], "")], [speed.Timed(timings[row.id], "")]
    is_same = old.driver == row.driver
    kind, effect = speed.judge_speed(base, new, model, comparisons=count, same_driver=is_same)
    suspect = speed.needs_another_run(kind, effect)
    return _Plain(kind, row.id, row.case_index, "pass", effect, suspect)


def _rows(connection: Connection, job: int) -> list[_Row]:
    query = select(*table.c[_Row._fields]).where(table.c.job == job).order_by(table.c.slot)
    return list(map(_Row._make, connection.execute(query).all()))


def _worst_first(change: Change | _Plain) -> tuple[int, float, int]:
    size = abs(change.effect.ratio - 1) if change.effect else 0.0
    index = change.case_index if isinstance(change, _Plain) else change.index
    return _RANKS[change.kind], -size, index


def _filled_in(connection: Connection, changes: Sequence[Change | _Plain]) -> list[Change]:
    ids = [change.result_id for change in changes if isinstance(change, _Plain)]
    facts = {
        result.id: {name: getattr(result, name) for name in ("index", "case", "device", "verdict")}
        for result in comparisons.load(connection, ids, light=True)
    }
    return [
        Change(**change._asdict(), **facts[change.result_id])
        if isinstance(change, _Plain)
        else change
        for change in changes
    ]
