"""A page of the gate's comparison, without loading all the results of two large jobs.

Most cases have one run on each side. If neither is timed, and one passes or both are unsupported,
two verdicts say what changed, and those are columns. If both passed and were timed on a GPU, two
timings say it. Only the other results go through the gate whole.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, get_args

from sqlalchemy import ColumnElement, Connection, select

from opgauge.gate import compare as gate
from opgauge.gate import speed
from opgauge.gate.facts import TimingFacts
from opgauge.gate.repeats import Runs
from opgauge.service.store import comparisons, devices, facets, run_facts, specs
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
from opgauge.wire.verdict import Verdict

PAGE_ROWS = 100

_RANKS = {kind: rank for rank, kind in enumerate(get_args(ChangeKind))}
_COLUMNS = table.c["id", "series", "description", "verdict", "cache"]
_NO_RUN: Sequence[Any] = [None] * len(_COLUMNS)


class _Plain(NamedTuple):
    """What a `Change` does not take from its result."""

    kind: ChangeKind
    base_verdict: Verdict | None
    effect: Effect | None = None
    suspect: bool = False


_ById = Mapping[int, Change | _Plain]


class _Side(NamedTuple):
    series: dict[int, str]
    """By result, in the job's order."""
    runs: dict[str, Sequence[Any]]
    """By series, the `_COLUMNS` of one of its results."""

    @classmethod
    def of(cls, connection: Connection, *conditions: ColumnElement[bool]) -> "_Side":
        query = select(*_COLUMNS).where(*conditions).order_by(table.c.slot)
        # Plain tuples, since thousands of rows are slow to read and to collect.
        rows = [row[:] for row in connection.execute(query)]
        return cls({row[0]: row[1] for row in rows}, {row[1]: row for row in rows})

    def repeated(self) -> set[str]:
        return {series for n, series in self.series.items() if self.runs[series][0] != n}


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
    if isinstance(base, str) and (found := _in_two_parts(db, job_id, base)):
        judged, every = found
    else:
        judged = comparisons.compare(db, job_id, base)
        every = {change.result_id: change for change in judged.changes}
    counts = Counter(change.kind for change in every.values())
    asked = [result_id for result_id, change in every.items() if kind in (None, change.kind)]
    asked.sort(key=lambda result_id: _worst_first(every[result_id]))
    on_page = {n: every[n] for n in asked[(page - 1) * PAGE_ROWS :][:PAGE_ROWS]}
    with db.read() as connection:
        shown = _filled_in(connection, on_page)
    regressed = judged.regressed or any(each in REGRESSIONS for each in counts)
    of_page = {"counts": counts, "changes": shown, "regressed": regressed}
    return Changes(judged.model_copy(update=of_page), len(asked))


def _in_two_parts(db: Database, job_id: str, base_id: str) -> tuple[Comparison, _ById] | None:
    """What the gate finds of its part, and all changes in the job's order. None if it needs all."""
    with db.read() as connection:
        job, base = (row_of(connection, each).number for each in (job_id, base_id))
        repeats = select(jobs.c.id).where(*facets.labelled(jobs.c.number, {REPEAT_LABEL: job_id}))
        time_limits = specs.time_limits(connection, [job, base])
        if connection.scalar(repeats.limit(1)) or time_limits[job] != time_limits[base]:
            return None
        own = _Side.of(connection, table.c.job == job)
        earlier = _Side.of(connection, table.c.job == base, table.c.verdict != "lost")
        plain, timed = _sorted_out(connection, own, earlier)
        timings = run_facts.timings(connection, [each for pair in timed for each in pair[:2]])
        timed = [pair for pair in timed if all(speed.is_usable(timings[n]) for n in pair[:2])]
        spared = {pair.new_id for pair in timed}.union(plain)
        rest = {n: series for n, series in own.series.items() if n not in spared}
        wanted = set(rest.values())
        if not (past_ids := sorted(n for n, series in earlier.series.items() if series in wanted)):
            return None
        new = comparisons.load(connection, [*rest], light=True)
        past = run_facts.load(connection, past_ids)
    has_all = earlier.runs.keys() <= own.runs.keys()
    missing = [] if has_all else comparisons.missing(db, job_id, base_id)
    judge = partial(gate.compare, job_id, [Runs([run]) for run in new], past, missing=missing)
    judged = judge()
    if timed:
        # Each interval widens with the number of all timings that are compared.
        count = len(timed) + sum(change.effect is not None for change in judged.changes)
        judged = judge(picked_from=count)
        plain |= {pair.new_id: _by_timings(pair, timings, count) for pair in timed}
    by_id = {change.result_id: change for change in judged.changes} | plain
    return judged, {result_id: by_id[result_id] for result_id in own.series}


def _sorted_out(
    connection: Connection, own: _Side, earlier: _Side
) -> tuple[dict[int, _Plain], list[_TimedPair]]:
    """By result, the changes that verdicts tell; and the runs whose timings tell one."""
    repeated = own.repeated() | earlier.repeated()
    described = cache(lambda key: devices.load(connection, [key])[key])
    plain, timed, pairings = {}, [], set[object]()
    for result_id, series, device, verdict, mode in own.runs.values():
        if series in repeated or verdict == "lost":
            continue
        base_id, _, base_device, base_verdict, base_mode = earlier.runs.get(series, _NO_RUN)
        # One of each kind goes to the gate, which notes a lost case or a change of driver.
        if (pairing := (device, base_device, verdict, base_verdict)) not in pairings:
            pairings.add(pairing)
        elif not (mode or base_mode):
            if "pass" in (verdict, base_verdict) or verdict == base_verdict == "unsupported":
                plain[result_id] = _by_verdicts(base_verdict, verdict)
        elif mode == base_mode and verdict == base_verdict == "pass":
            pair = _TimedPair(base_id, result_id, described(base_device), described(device))
            # Elsewhere the gate also asks which builds ran.
            if not speed.NOISE_MODELS[pair.device.kind].interrupted:
                timed.append(pair)
    return plain, timed


@cache
def _by_verdicts(base: Verdict | None, new: Verdict) -> _Plain:
    return _Plain(gate.change_of_verdict(base, new), base)


def _by_timings(pair: _TimedPair, timings: dict[int, TimingFacts], count: int) -> _Plain:
    base, new = [speed.Timed(timings[pair.base_id], "")], [speed.Timed(timings[pair.new_id], "")]
    model = speed.NOISE_MODELS[pair.device.kind]
    is_same = pair.base_device.driver == pair.device.driver
    kind, effect = speed.judge_speed(base, new, model, comparisons=count, same_driver=is_same)
    return _Plain(kind, "pass", effect, speed.needs_another_run(kind, effect))


def _worst_first(change: Change | _Plain) -> tuple[int, float]:
    return _RANKS[change.kind], -abs(change.effect.ratio - 1) if change.effect else 0.0


def _filled_in(connection: Connection, changes: _ById) -> list[Change]:
    ids = [result_id for result_id, change in changes.items() if isinstance(change, _Plain)]
    facts = {
        run.id: {name: getattr(run, name) for name in ("index", "case", "device", "verdict")}
        for run in run_facts.load(connection, ids)
    }
    return [
        Change(result_id=result_id, **change._asdict(), **facts[result_id])
        if isinstance(change, _Plain)
        else change
        for result_id, change in changes.items()
    ]
