"""What broke or slowed down in the latest jobs, and has not been mended since.

A result is held against other runs of its series. As in the gate, the runs of pull requests are no
baseline; they mend only what broke in the same pull request. A gate's repeat speaks only of the
times of the job that it repeats.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from typing import Any, Self, get_args

from sqlalchemy import (
    ColumnElement,
    Connection,
    FromClause,
    Row,
    Select,
    and_,
    case,
    func,
    select,
)

from opgauge.gate import compare as gate
from opgauge.gate.repeats import Runs
from opgauge.gate.speed import MOST_RUNS, NOISE_MODELS
from opgauge.service.dashboard.queries import causes
from opgauge.service.dashboard.queries.catalog import unindexed
from opgauge.service.store import facets, results
from opgauge.service.store.tables import jobs, tallies
from opgauge.service.store.tables import results as table
from opgauge.wire.comparison import PULL_REQUEST_LABEL, REPEAT_LABEL, Change
from opgauge.wire.device import Device
from opgauge.wire.result import Result
from opgauge.wire.verdict import HARMLESS, Verdict

JOBS = 100
_FAILURES = 3_000
_TIMINGS = 3_000
_MOST_CAUSES = 8
_MOST_SUSPECTS = 12
_FAILING = [verdict for verdict in get_args(Verdict) if verdict not in HARMLESS]

_other = table.alias("other")


@dataclass(frozen=True)
class Recent:
    connection: Connection
    labels: Mapping[str, str]
    pull_requests: dict[int, str | None]
    """By job number, newest first; None for a job of no pull request."""
    repeated: dict[int, int]
    """By the number of a repeat, that of its job."""

    @classmethod
    def jobs(cls, connection: Connection, labels: Mapping[str, str]) -> Self:
        number = jobs.c.number
        query = select(*jobs.c["number", "id", "labels"]).where(*facets.labelled(number, labels))
        query = query.where(jobs.c.status != "queued", facets.lacks(number, REPEAT_LABEL))
        rows = connection.execute(query.order_by(number.desc()).limit(JOBS)).all()
        numbers = {row.id: row.number for row in rows}
        repeats = select(number, jobs.c.labels).where(
            facets.has(number, f"label:{REPEAT_LABEL}", list(numbers))
        )
        return cls(
            connection,
            labels,
            {row.number: row.labels.get(PULL_REQUEST_LABEL) for row in rows},
            {job: numbers[own[REPEAT_LABEL]] for job, own in connection.execute(repeats)},
        )

    def failures(self) -> tuple[list[causes.Cause], int]:
        if not self.pull_requests:
            return [], 0
        failed = (
            select(*table.c[(*causes.COLUMNS, "series")])
            .where(table.c.verdict.in_(_FAILING))
            .where(*facets.labelled(unindexed(table.c.job), self.labels))
            .order_by(table.c.id.desc())
            .limit(_FAILURES)
            .cte()
        )
        before = self._before(_other.c.verdict, failed.c).limit(1).scalar_subquery()
        passes = self._since(_other.c.verdict, failed.c).where(_other.c.verdict.not_in(_FAILING))
        is_new = before.is_distinct_from(failed.c.verdict)
        new = select(failed).where(failed.c.job.in_(self.pull_requests), is_new, _none(passes))
        return causes.among(self.connection, new.subquery(), _MOST_CAUSES)

    def regressions(self, models: Mapping[str, Device]) -> list[tuple[Result, Change]]:
        """The database picks suspects, and the gate's own test decides."""
        if not (timed := self._timed_jobs()):
            return []
        suspects = self.connection.execute(self._suspects(list(timed), models))
        by_model = defaultdict(list)
        for row in sorted(suspects, key=lambda row: -row.ratio):
            by_model[row.model].append(row)
        # In turns, or one noisy device would take every place.
        picked = islice(filter(None, chain(*zip_longest(*by_model.values()))), _MOST_SUSPECTS)
        judged = (self._judge(row, timed[row.job]) for row in picked)
        return [(result, change) for result, change in judged if change.kind == "slower"]

    def _timed_jobs(self) -> dict[int, int]:
        """How many timings each has."""
        count = func.sum(tallies.c.timed)
        query = select(tallies.c.job, count).where(tallies.c.job.in_(self.pull_requests))
        query = query.group_by(tallies.c.job).having(count > 0).order_by(tallies.c.job.desc())
        found: dict[int, int] = {}
        for job, timings in self.connection.execute(query).all():
            if sum(found.values()) < _TIMINGS:
                found[job] = int(timings)
        return found

    def _suspects(
        self, numbers: Sequence[int], models: Mapping[str, Device]
    ) -> Select[*tuple[Any, ...]]:
        own: FromClause = (
            select(*table.c["id", "job", "series", "model", "cache", "median_us"])
            .where(table.c.job.in_(numbers), table.c.median_us > 0)
            .order_by(table.c.job.desc())
            .limit(_TIMINGS)
            .subquery()
        )
        alike = (_other.c.cache == own.c.cache, _other.c.median_us > 0)
        before = self._before(_other.c.median_us, own.c).where(*alike).limit(1).scalar_subquery()
        since = self._since(_other.c.median_us, own.c, repeats=True).where(*alike).order_by(None)
        quickest_since = since.with_only_columns(func.min(_other.c.median_us)).scalar_subquery()
        least = {key: 1 + NOISE_MODELS[device.kind].threshold for key, device in models.items()}
        slow = before * case(least, value=own.c.model)
        still_slow = func.coalesce(quickest_since, own.c.median_us) > slow
        ratio = (own.c.median_us / before).label("ratio")
        return select(own, ratio).where(own.c.median_us > slow, still_slow)

    def _judge(self, suspect: Row[*tuple[Any, ...]], timings: int) -> tuple[Result, Change]:
        """The runs since then stand for the gate's repeats, so they can clear it."""
        earlier, later = (
            self.connection.scalars(runs.where(_other.c.cache == suspect.cache).limit(most)).all()
            for runs, most in (
                (self._before(_other.c.id, suspect), gate.HISTORY),
                (self._since(_other.c.id, suspect, repeats=True), MOST_RUNS - 1),
            )
        )
        loaded = results.load(self.connection, [suspect.id, *later, *earlier], light=True)
        new, past = Runs(loaded[: 1 + len(later)]), loaded[1 + len(later) :]
        comparison = gate.compare(new.first.job_id, [new], past, picked_from=timings)
        return new.first, comparison.changes[0]

    def _before(self, column: ColumnElement[Any], like: Any) -> Select[*tuple[Any, ...]]:
        return _runs(column, like).where(_other.c.job < like.job, self._counts_for_all())

    def _since(
        self, column: ColumnElement[Any], like: Any, *, repeats: bool = False
    ) -> Select[*tuple[Any, ...]]:
        counts = self._counts_for_all()
        if proposed := {job: name for job, name in self.pull_requests.items() if name is not None}:
            counts |= case(proposed, value=_other.c.job) == case(proposed, value=like.job)
        if repeats and self.repeated:
            counts |= case(self.repeated, value=_other.c.job) == like.job
        return _runs(column, like).where(_other.c.job > like.job, counts)

    def _counts_for_all(self) -> ColumnElement[bool]:
        apart = sorted({PULL_REQUEST_LABEL, REPEAT_LABEL} - self.labels.keys())
        return and_(
            *facets.labelled(unindexed(_other.c.job), self.labels),
            *(facets.lacks(_other.c.job, label) for label in apart),
        )


def _runs(column: ColumnElement[Any], like: Any) -> Select[*tuple[Any, ...]]:
    """Of the same series, newest first."""
    alike = (_other.c.series == like.series, _other.c.verdict != "lost")
    return select(column).where(*alike).order_by(_other.c.job.desc())


def _none(runs: Select[*tuple[Any, ...]]) -> ColumnElement[bool]:
    """NOT EXISTS, in a form that PostgreSQL cannot turn into a join of all results."""
    return runs.limit(1).scalar_subquery().is_(None)
