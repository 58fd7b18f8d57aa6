"""What broke or slowed down in the latest jobs, and has not been mended since.

A result is held against other runs of its case, with its kernel's name, on its model of device.
As in the gate, the runs of pull requests are no baseline.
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
    case,
    func,
    select,
    union_all,
)

from opgauge.gate import compare as gate
from opgauge.gate.repeats import Runs
from opgauge.gate.speed import MOST_RUNS, NOISE_MODELS
from opgauge.service.dashboard.queries import catalog, causes
from opgauge.service.dashboard.queries.catalog import unindexed
from opgauge.service.store import facets, results
from opgauge.service.store.tables import jobs, tallies
from opgauge.service.store.tables import results as table
from opgauge.wire.comparison import PULL_REQUEST_LABEL, REPEAT_LABEL, Change
from opgauge.wire.device import Device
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
    kernels: dict[int, str | None]
    """By job number, newest first."""

    @classmethod
    def jobs(cls, connection: Connection, labels: Mapping[str, str]) -> Self:
        number = jobs.c.number
        query = select(number).where(*facets.labelled(number, labels), jobs.c.status != "queued")
        query = query.where(facets.lacks(number, REPEAT_LABEL)).order_by(number.desc()).limit(JOBS)
        numbers = connection.scalars(query).all()
        named = catalog.kernels_of(connection, numbers)
        return cls(connection, labels, {job: named.get(job) for job in numbers})

    def failures(self) -> tuple[list[causes.Cause], int]:
        if not self.kernels:
            return [], 0
        failed = (
            select(*table.c[(*causes.COLUMNS, "case_key")])
            .where(table.c.verdict.in_(_FAILING))
            .where(*facets.labelled(unindexed(table.c.job), self.labels))
            .order_by(table.c.id.desc())
            .limit(_FAILURES)
            .cte()
        )
        parts = []
        for kernel, numbers in self._by_kernel(list(self.kernels)).items():
            verdicts = self._runs(_other.c.verdict, failed.c, kernel)
            before = verdicts.where(_other.c.job < failed.c.job).limit(1).scalar_subquery()
            passes = verdicts.where(_other.c.job > failed.c.job, _other.c.verdict.not_in(_FAILING))
            is_new = before.is_distinct_from(failed.c.verdict)
            parts.append(select(failed).where(failed.c.job.in_(numbers), is_new, _none(passes)))
        return causes.among(self.connection, union_all(*parts).subquery(), _MOST_CAUSES)

    def regressions(self, models: Mapping[str, Device]) -> list[tuple[str, Change]]:
        """With their jobs' ids. The database picks suspects, and the gate's own test decides."""
        timed = self._timed_jobs()
        suspects = [
            row
            for kernel, numbers in self._by_kernel(list(timed)).items()
            for row in self.connection.execute(self._suspects(kernel, numbers, models))
        ]
        by_model = defaultdict(list)
        for row in sorted(suspects, key=lambda row: -row.ratio):
            by_model[row.model].append(row)
        # In turns, or one noisy device would take every place.
        picked = islice(filter(None, chain(*zip_longest(*by_model.values()))), _MOST_SUSPECTS)
        judged = (self._judge(row, timed[row.job]) for row in picked)
        return [(job_id, change) for job_id, change in judged if change.kind == "slower"]

    def _timed_jobs(self) -> dict[int, int]:
        """How many timings each has."""
        count = func.sum(tallies.c.timed)
        query = select(tallies.c.job, count).where(tallies.c.job.in_(self.kernels))
        query = query.group_by(tallies.c.job).having(count > 0).order_by(tallies.c.job.desc())
        found: dict[int, int] = {}
        for job, timings in self.connection.execute(query).all():
            if sum(found.values()) < _TIMINGS:
                found[job] = int(timings)
        return found

    def _suspects(
        self, kernel: str | None, numbers: Sequence[int], models: Mapping[str, Device]
    ) -> Select[*tuple[Any, ...]]:
        own: FromClause = (
            select(*table.c["id", "job", "case_key", "model", "cache", "median_us"])
            .where(table.c.job.in_(numbers), table.c.median_us > 0)
            .order_by(table.c.job.desc())
            .limit(_TIMINGS)
            .subquery()
        )
        times = self._runs(_other.c.median_us, own.c, kernel)
        times = times.where(_other.c.cache == own.c.cache, _other.c.median_us > 0)
        before = times.where(_other.c.job < own.c.job).limit(1).scalar_subquery()
        since = times.where(_other.c.job > own.c.job).order_by(None)
        quickest_since = since.with_only_columns(func.min(_other.c.median_us)).scalar_subquery()
        least = {key: 1 + NOISE_MODELS[device.kind].threshold for key, device in models.items()}
        slow = before * case(least, value=own.c.model)
        still_slow = func.coalesce(quickest_since, own.c.median_us) > slow
        ratio = (own.c.median_us / before).label("ratio")
        return select(own, ratio).where(own.c.median_us > slow, still_slow)

    def _judge(self, suspect: Row[*tuple[Any, ...]], timings: int) -> tuple[str, Change]:
        """The runs since then stand for the gate's repeats, so they can clear it."""
        runs = self._runs(_other.c.id, suspect, self.kernels[suspect.job])
        runs = runs.where(_other.c.cache == suspect.cache)
        earlier, later = (
            self.connection.scalars(runs.where(side).limit(most)).all()
            for side, most in (
                (_other.c.job < suspect.job, gate.HISTORY),
                (_other.c.job > suspect.job, MOST_RUNS - 1),
            )
        )
        loaded = results.load(self.connection, [suspect.id, *later, *earlier], light=True)
        new, past = Runs(loaded[: 1 + len(later)]), loaded[1 + len(later) :]
        comparison = gate.compare(new.first.job_id, [new], past, picked_from=timings)
        return new.first.job_id, comparison.changes[0]

    def _runs(
        self, column: ColumnElement[Any], like: Any, kernel: str | None
    ) -> Select[*tuple[Any, ...]]:
        """Newest first."""
        job = _other.c.job
        query = select(column).where(
            _other.c.case_key == like.case_key,
            _other.c.model == like.model,
            _other.c.verdict != "lost",
            catalog.runs_kernel(job, kernel),
            *facets.labelled(unindexed(job), self.labels),
        )
        if PULL_REQUEST_LABEL not in self.labels:
            query = query.where(facets.lacks(job, PULL_REQUEST_LABEL))
        return query.order_by(job.desc())

    def _by_kernel(self, numbers: Sequence[int]) -> dict[str | None, list[int]]:
        found = defaultdict(list)
        for number in numbers:
            found[self.kernels[number]].append(number)
        return found


def _none(runs: Select[*tuple[Any, ...]]) -> ColumnElement[bool]:
    """NOT EXISTS, in a form that PostgreSQL cannot turn into a join of all results."""
    return runs.limit(1).scalar_subquery().is_(None)
