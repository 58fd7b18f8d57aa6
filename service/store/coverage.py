"""What a baseline's latest job ran, and a new job did not."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from sqlalchemy import Connection, Executable, Row, Subquery, select

from opgauge.ops import AnyCase
from opgauge.service.store import cases, decisions, devices, facets, specs
from opgauge.service.store.tables import facets as facet_table
from opgauge.service.store.tables import jobs, results
from opgauge.wire.comparison import Missing
from opgauge.wire.device import Device

_JOBS_SEARCHED = 50

_Covered = tuple[Device, str | None, AnyCase]
"""With the kernel's name."""


class Coverage:
    def __init__(self, connection: Connection, job: int) -> None:
        self._connection = connection
        self._job = job
        self._own = self._rows(job)
        self._series = {row.series for row in self._own}
        self._models = {row.model for row in self._own}
        self._selector = specs.selector(connection, job)

    def against_job(self, base: int) -> list[Missing]:
        return self._missing(self._not_shared(self._rows(base), lost_too=False))

    def against_latest(self, baseline: Subquery, *, joins: bool) -> list[Missing]:
        """A baseline may hold jobs of several kernels and suites. The latest that has something of
        this job counts. A job that `joins` inherits what that one was missing."""
        for base in self._connection.scalars(self._candidates(baseline)).all():
            rows = self._rows(base)
            covered = self._not_shared(rows, lost_too=joins)
            if joins and (decision := decisions.load(self._connection, [base]).get(base)):
                covered += [
                    (gap.device, gap.kernel_name, case)
                    for gap in decision.gate.missing
                    if devices.model_of(gap.device) not in self._models
                    for case in gap.cases
                ]
            missing = self._missing(covered)
            shares_a_series = any(row.series in self._series for row in rows)
            if shares_a_series or any(gap.device_absent for gap in missing):
                return missing
        return []

    def _candidates(self, baseline: Subquery) -> Executable:
        query = (
            select(baseline.c.job)
            .join(jobs, jobs.c.number == baseline.c.job)
            .where(jobs.c.status == "done")
            .where(facets.has(jobs.c.number, "op", list({row.op for row in self._own})))
            .order_by(baseline.c.place.desc(), baseline.c.job.desc())
            .limit(_JOBS_SEARCHED)
        )
        if kernel := specs.options(self._connection, self._job).kernel:
            return query.where(facets.has(jobs.c.number, "kernel", [kernel.name]))
        with_a_kernel = select(facet_table.c.job).where(facet_table.c.name == "kernel")
        return query.where(jobs.c.number.not_in(with_a_kernel))

    def _rows(self, job: int) -> Sequence[Row[*tuple[Any, ...]]]:
        columns = results.c["series", "kernel_name", "case_key", "op", "description", "model"]
        query = select(*columns, results.c.verdict).where(results.c.job == job)
        return self._connection.execute(query.order_by(results.c.slot)).all()

    def _not_shared(
        self, rows: Iterable[Row[*tuple[Any, ...]]], *, lost_too: bool
    ) -> list[_Covered]:
        ignored = {"unsupported"} if lost_too else {"unsupported", "lost"}
        others = {
            row.series: row
            for row in rows
            if row.series not in self._series and row.verdict not in ignored
        }.values()
        by_key = cases.load(self._connection, (row.case_key for row in others))
        described = devices.load(self._connection, (row.description for row in others))
        return [(described[r.description], r.kernel_name, by_key[r.case_key]) for r in others]

    def _missing(self, covered: Iterable[_Covered]) -> list[Missing]:
        groups: dict[tuple[str, str | None, bool], list[AnyCase]] = defaultdict(list)
        standing_for: dict[str, Device] = {}
        for device, kernel_name, case in covered:
            model = devices.model_of(device)
            standing_for.setdefault(model, device)
            absent = model not in self._models and self._asked_for(device, kernel_name, case)
            groups[model, kernel_name, absent].append(case)
        return [
            Missing(device=standing_for[model], kernel_name=name, cases=some, device_absent=absent)
            for (model, name, absent), some in groups.items()
        ]

    def _asked_for(self, device: Device, kernel_name: str | None, case: AnyCase) -> bool:
        if not self._selector.matches(device):
            return False
        own = self._own_cases.get((kernel_name, case.problem_key()))
        return own is not None and own.runs_on(device.backend)

    @cached_property
    def _own_cases(self) -> dict[tuple[str | None, str], AnyCase]:
        named = {(row.kernel_name, row.case_key) for row in self._own}
        by_key = cases.load(self._connection, (key for _, key in named))
        return {(name, by_key[key].problem_key()): by_key[key] for name, key in named}
