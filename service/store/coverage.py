"""What a baseline's latest job ran, and a new job did not."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Row, Subquery, exists, select

from opgauge.ops import AnyCase
from opgauge.service.store import cases, decisions, devices, facets, specs
from opgauge.service.store.tables import jobs, results
from opgauge.suite.kernel_cases import FOLLOWING, declined_among
from opgauge.tensor.dtypes import FLOAT_TYPES
from opgauge.wire.comparison import Missing
from opgauge.wire.device import Device

_FIRST_JOBS, _JOBS_SEARCHED = 3, 50

_Row = Row[*tuple[Any, ...]]
_Covered = tuple[Device, str | None, AnyCase]
"""With the kernel's name."""


class Coverage:
    def __init__(self, connection: Connection, job: int) -> None:
        self._connection = connection
        self._own = self._rows(job)
        self._series = {row.series for row in self._own}
        self._models = {row.model for row in self._own}
        self._spec = specs.load(connection, job)
        self._selector = specs.selector(connection, job)

    def against_job(self, base: int) -> list[Missing]:
        rows, declined = self._without_declined(self._rows(base), [])
        return [*declined, *self._missing(self._not_shared(rows, lost_too=False))]

    def against_latest(self, baseline: Subquery, *, joins: bool) -> list[Missing]:
        """Against the latest job of this kernel on any device that this job selects. Of several
        for one commit, one with cases in common counts."""
        found: list[tuple[int, list[Missing]]] = []
        for base, place in self._candidates(baseline):
            if found and place != found[0][0]:
                break
            rows = self._rows(base)
            others, missing = self._without_declined(rows, self._gaps_of(base) if joins else [])
            covered = self._not_shared(others, lost_too=joins)
            missing += self._missing([*covered, *(self._inherited(base) if joins else [])])
            if any(row.series in self._series for row in rows):
                return missing
            absent = [gap for gap in missing if gap.loses_coverage]
            if absent or any(row.model in self._models for row in rows):
                found.append((place, absent))
        return found[0][1] if found else []

    def _without_declined(
        self, rows: Sequence[_Row], inherited: Sequence[Missing]
    ) -> tuple[list[_Row], list[Missing]]:
        """A suite that follows its kernel has no case that the kernel declines. So the cases that
        the baseline passed are put to the kernel here, with those that the gate missed in it."""
        spec, gaps, declined = self._spec, [], set()
        if spec.kernel is None or spec.suite not in FOLLOWING:
            return list(rows), []
        passed = [
            row
            for row in rows
            if (row.kernel_name, row.op, row.verdict) == (spec.kernel.name, spec.kernel.op, "pass")
            if row.series not in self._series
        ]
        by_key = cases.load(self._connection, (row.case_key for row in passed))
        descriptions = {row.model: row.description for row in self._own}
        for model, key in descriptions.items():
            device = devices.load(self._connection, [key])[key]
            own = {row.case_key: by_key[row.case_key] for row in passed if row.model == model}
            for gap in inherited:
                if gap.declined and devices.model_of(gap.device) == model:
                    own |= {case.key(): case for case in gap.cases}
            asked = (x for x in own.values() if x.dtype in (spec.only.dtype or FLOAT_TYPES))
            if lost := [case for case, _ in declined_among(asked, spec.kernel, device)]:
                declined |= {(model, case.key()) for case in lost}
                gaps.append(
                    Missing(
                        device=device,
                        kernel_name=spec.kernel.name,
                        cases=lost,
                        device_absent=False,
                        declined=True,
                    )
                )
        return [row for row in rows if (row.model, row.case_key) not in declined], gaps

    def _inherited(self, base: int) -> list[_Covered]:
        """What the gate missed in that job, so that main's second try is no greener."""
        return [
            (gap.device, gap.kernel_name, case)
            for gap in self._gaps_of(base)
            if devices.model_of(gap.device) not in self._models
            for case in gap.cases
        ]

    def _gaps_of(self, job: int) -> list[Missing]:
        decision = decisions.load(self._connection, [job]).get(job)
        return decision.gate.missing if decision else []

    def _candidates(self, baseline: Subquery) -> Iterator[_Row]:
        job, kernel = baseline.c.job, self._spec.kernel
        is_done = exists().where(jobs.c.number == job, jobs.c.status == "done")
        query = (
            select(job, baseline.c.place)
            .where(
                facets.holds(job, ["kernel"], kernel.name)
                if kernel
                else ~facets.holds(job, ["kernel"])
            )
            .where(facets.holds_any(job, "op", {row.op for row in self._own}), is_done)
            .order_by(baseline.c.place.desc(), job.desc())
        )
        # The first nearly always serves, and each may lie behind many jobs of other kernels.
        for start, end in ((0, _FIRST_JOBS), (_FIRST_JOBS, _JOBS_SEARCHED)):
            yield from (found := self._connection.execute(query.slice(start, end)).all())
            if len(found) < end - start:
                return

    def _rows(self, job: int) -> Sequence[_Row]:
        columns = results.c["series", "kernel_name", "case_key", "op", "description", "model"]
        query = select(*columns, results.c.verdict).where(results.c.job == job)
        return self._connection.execute(query.order_by(results.c.slot)).all()

    def _not_shared(self, rows: Iterable[_Row], *, lost_too: bool) -> list[_Covered]:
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
        groups: dict[tuple[str, str, str | None], list[_Covered]] = defaultdict(list)
        for device, kernel_name, case in covered:
            groups[device.backend, device.name, kernel_name].append((device, kernel_name, case))
        return [self._gap(group) for group in groups.values()]

    def _gap(self, group: Sequence[_Covered]) -> Missing:
        device, name, _ = group[0]
        asked = []
        if devices.model_of(device) not in self._models and self._selector.matches(device):
            keys = [row.case_key for row in self._own if row.kernel_name == name]
            by_key = cases.load(self._connection, keys)
            asked = [by_key[k] for k in dict.fromkeys(keys) if by_key[k].runs_on(device.backend)]
        lacking = asked or [case for *_, case in group]
        return Missing(device=device, kernel_name=name, cases=lacking, device_absent=bool(asked))
