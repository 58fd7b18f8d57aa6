"""A page of the gate's comparison, without loading all the results of two large jobs.

Most cases have one run on each side. If neither is timed, and one passes or both are unsupported,
two verdicts say what changed, and those are columns. If both passed and were timed on a GPU, two
timings say it. Only the other results go through the gate whole.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, get_args

from sqlalchemy import Connection, Row, select

from opgauge.gate import compare as gate
from opgauge.gate import speed
from opgauge.gate.repeats import Runs
from opgauge.service.store import comparisons, devices, facets, results, specs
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
from opgauge.wire.device import Device
from opgauge.wire.timing import Timing
from opgauge.wire.verdict import Verdict

PAGE_ROWS = 100

_RANKS = {kind: rank for rank, kind in enumerate(get_args(ChangeKind))}
_COLUMNS = table.c["id", "series", "description", "verdict", "cache"]
_NO_RUN: Sequence[Any] = [None] * len(_COLUMNS)
# Read by place, since a row is slow to give its columns by name.
_Row = Row[*tuple[Any, ...]]


class _Plain(NamedTuple):
    """What a `Change` does not take from its result."""

    kind: ChangeKind
    result_id: int
    base_verdict: Verdict | None
    effect: Effect | None = None
    suspect: bool = False


class _TimedPair(NamedTuple):
    base_id: int
    new_id: int
    base_device: Device
    device: Device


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
    judged, every = found or (whole := comparisons.compare(db, job_id, base), whole.changes)
    counts = Counter(change.kind for change in every)
    asked = [change for change in every if kind in (None, change.kind)]
    with db.read() as connection:
        shown = _filled_in(connection, asked[(page - 1) * PAGE_ROWS :][:PAGE_ROWS])
    regressed = judged.regressed or any(each in REGRESSIONS for each in counts)
    of_page = {"counts": counts, "changes": shown, "regressed": regressed}
    return Changes(judged.model_copy(update=of_page), len(asked))


def _in_two_parts(
    db: Database, job_id: str, base_id: str
) -> tuple[Comparison, Sequence[Change | _Plain]] | None:
    """What the gate finds of its part, and all changes in its order. None if it needs all."""
    with db.read() as connection:
        job, base = (row_of(connection, each).number for each in (job_id, base_id))
        repeats = select(jobs.c.id).where(*facets.labelled(jobs.c.number, {REPEAT_LABEL: job_id}))
        time_limits = specs.time_limits(connection, [job, base])
        if connection.scalar(repeats.limit(1)) or time_limits[job] != time_limits[base]:
            return None
        rows = _rows(connection, job)
        earlier = [row for row in _rows(connection, base) if row[3] != "lost"]
        plain, timed = _sorted_out(connection, rows, earlier)
        timings = results.timings(connection, [each for pair in timed for each in pair[:2]])
        timed = [pair for pair in timed if all(speed.is_usable(timings[n]) for n in pair[:2])]
        spared = {change.result_id for change in plain} | {pair.new_id for pair in timed}
        rest = {row[0]: row[1] for row in rows if row[0] not in spared}
        series = set(rest.values())
        if not (past_ids := sorted(row[0] for row in earlier if row[1] in series)):
            return None
        new, past = (comparisons.load(connection, ids, light=True) for ids in ([*rest], past_ids))
    lacks_some = {row[1] for row in earlier}.difference(row[1] for row in rows)
    missing = comparisons.missing(db, job_id, base_id) if lacks_some else []
    judge = partial(gate.compare, job_id, [Runs([run]) for run in new], past, missing=missing)
    judged = judge()
    if timed:
        # Each interval widens with the number of all timings that are compared.
        count = len(timed) + sum(change.effect is not None for change in judged.changes)
        judged = judge(picked_from=count)
        plain += [_by_timings(pair, timings, count) for pair in timed]
    by_id = {change.result_id: change for part in (judged.changes, plain) for change in part}
    return judged, sorted((by_id[row[0]] for row in rows), key=_worst_first)


def _rows(connection: Connection, job: int) -> Sequence[_Row]:
    query = select(*_COLUMNS).where(table.c.job == job).order_by(table.c.slot)
    return connection.execute(query).all()


def _sorted_out(
    connection: Connection, rows: Sequence[_Row], earlier: Sequence[_Row]
) -> tuple[list[_Plain], list[_TimedPair]]:
    """The changes that verdicts tell, and the runs whose timings tell one."""
    counts = (Counter(row[1] for row in side) for side in (rows, earlier))
    repeated = {series for side in counts for series, count in side.items() if count > 1}
    by_series = {row[1]: row for row in earlier}
    described = devices.load(connection, {row[2] for side in (rows, earlier) for row in side})
    plain, timed, pairings = [], [], set[object]()
    for result_id, series, device, verdict, cache in rows:
        if series in repeated or verdict == "lost":
            continue
        base_id, _, base_device, base_verdict, base_cache = by_series.get(series, _NO_RUN)
        # One of each kind goes to the gate, which notes a lost case or a change of driver.
        if (pairing := (device, base_device, verdict, base_verdict)) not in pairings:
            pairings.add(pairing)
        elif not (cache or base_cache):
            if "pass" in (verdict, base_verdict) or verdict == base_verdict == "unsupported":
                kind = gate.change_of_verdict(base_verdict, verdict)
                plain.append(_Plain(kind, result_id, base_verdict))
        elif cache == base_cache and verdict == base_verdict == "pass":
            pair = _TimedPair(base_id, result_id, described[base_device], described[device])
            # Elsewhere the gate also asks which builds ran.
            if not speed.NOISE_MODELS[pair.device.kind].interrupted:
                timed.append(pair)
    return plain, timed


def _by_timings(pair: _TimedPair, timings: dict[int, Timing], count: int) -> _Plain:
    base, new = [speed.Timed(timings[pair.base_id], "")], [speed.Timed(timings[pair.new_id], "")]
    model = speed.NOISE_MODELS[pair.device.kind]
    is_same = pair.base_device.driver == pair.device.driver
    kind, effect = speed.judge_speed(base, new, model, comparisons=count, same_driver=is_same)
    return _Plain(kind, pair.new_id, "pass", effect, speed.needs_another_run(kind, effect))


def _worst_first(change: Change | _Plain) -> tuple[int, float]:
    return _RANKS[change.kind], -abs(change.effect.ratio - 1) if change.effect else 0.0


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
