"""A job that explores grows: each pool that runs out of cases gets more, while its time lasts."""

import secrets
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy import Connection, Row, insert, select

from opgauge.base import limits
from opgauge.service.store import cases, devices, facets, specs
from opgauge.service.store.results import Slot
from opgauge.service.store.tables import tasks
from opgauge.wire.job_cases import FIRST_DRAWS
from opgauge.wire.result import Outcome

_MOST_AT_ONCE = 256
_ROUND_SECONDS = 30
# A round that is planned to fill all the time that is left would often run past it.
_SHARE_OF_THE_REST = 0.7


class Effort(BaseModel):
    drawn: int = FIRST_DRAWS
    results: int = 0
    seconds: float = 0.0


class Exploration(BaseModel):
    seconds: float
    first_index: int
    """The cases from here on were drawn."""
    next_index: int
    pool_count: int
    efforts: dict[str, Effort] = Field(default_factory=dict)
    """By pool."""

    def note(self, pool: str, found: Mapping[Slot, Outcome]) -> None:
        effort = self.efforts.setdefault(pool, Effort())
        for slot, outcome in found.items():
            if outcome.verdict == "lost":
                effort.seconds = self.seconds
            elif slot.case_index >= self.first_index:
                effort.results += 1
                effort.seconds += outcome.seconds

    def go_on(self, connection: Connection, ended: Row[Any]) -> int:
        """Adds a task after the last one of a pool has ended. Returns how many cases that has."""
        effort = self.efforts[ended.pool]
        left = min((self.seconds - effort.seconds) * _SHARE_OF_THE_REST, _ROUND_SECONDS)
        count = min(
            round(left * effort.results / max(effort.seconds, 1e-3)),
            2 * effort.drawn,
            _MOST_AT_ONCE,
            limits.CASES_PER_JOB + self.first_index - self.next_index,
        )
        others = select(tasks.c.id).filter_by(job=ended.job, pool=ended.pool).limit(1)
        if count < 1 or connection.scalar(others) is not None:
            return 0
        device = devices.load(connection, [ended.description])[ended.description]
        spec = specs.load(connection, ended.job)
        drawn = spec.drawn_cases(device, range(effort.drawn, effort.drawn + count))
        slots = [
            Slot(index * self.pool_count, index, case.key(), case.op)
            for index, case in enumerate(drawn, self.next_index)
        ]
        effort.drawn += count
        self.next_index += len(slots)
        if slots:
            cases.save(connection, {case.key(): case for case in drawn})
            facets.add(connection, ended.job, {("op", case.op) for case in drawn})
            like = {
                name: getattr(ended, name) for name in ("job", "priority", "pool", "description")
            }
            own = {"id": secrets.token_hex(12), "position": slots[0].number, "open_cases": slots}
            connection.execute(insert(tasks), like | own | {"attempt": 0, "lost_attempts": 0})
        return len(slots)
