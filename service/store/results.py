"""Results. Each is stored once, and never replaced."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, insert, select

from opgauge.base import limits
from opgauge.service.errors import NotFound
from opgauge.service.store import cases, devices, facets, specs, tallies, tunings, winners
from opgauge.service.store import outcomes as parts
from opgauge.service.store.columns import now
from opgauge.service.store.database import Database
from opgauge.service.store.id_lists import among
from opgauge.service.store.jobs import row_of
from opgauge.service.store.paging import Fetched, Window
from opgauge.service.store.tables import jobs, outcomes, results
from opgauge.wire.job import Page
from opgauge.wire.result import Outcome, Result
from opgauge.wire.series import kernel_name_for, series_key
from opgauge.wire.verdict import Verdict

_ADD_RESULTS = insert(results).returning(*results.c["slot", "id"])
# With RETURNING, SQLAlchemy sends all rows in one statement.
_ADD_OUTCOMES = insert(outcomes).returning(outcomes.c.result)
_LABELS = select(jobs.c.labels).where(jobs.c.number == bindparam("job"))
_SHRUNK_FAULTS = (
    select(results.c.fault)
    .where(results.c.fault.is_not(None), results.c.shrunk)
    .filter_by(job=bindparam("job"), model=bindparam("model"), driver=bindparam("driver"))
)
_LIGHT = (
    select(
        *results.c["case_key", "description", "id", "case_index", "created_at"],
        *results.c["series", "kernel_name"],
        # For a join, PostgreSQL would read every job.
        select(jobs.c.id).where(jobs.c.number == results.c.job).scalar_subquery(),
        outcomes.c.outcome,
    )
    .select_from(results.join(outcomes))
    .where(among(results.c.id, "ids"))
)
_WHOLE = _LIGHT.add_columns(*outcomes.c["samples", "bulk"])


class Slot(NamedTuple):
    """The place for one result: a case of a job, on one of the job's pools."""

    number: int
    case_index: int
    case_key: str
    op: str


@dataclass(frozen=True, kw_only=True)
class ResultFilter(devices.ModelFilter):
    job_id: str | None = None
    index: int | None = None
    case_key: str | None = None
    series: str | None = None
    op: str | None = None
    device_id: str | None = None
    model: str | None = None
    driver: str | None = None
    verdicts: Sequence[Verdict] = ()
    fault: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    timed: bool | None = None

    def conditions(self, connection: Connection) -> list[ColumnElement[bool]]:
        equal = {
            "job": None if self.job_id is None else row_of(connection, self.job_id).number,
            "case_index": self.index,
            "case_key": self.case_key,
            "series": self.series,
            "op": self.op,
            "device_id": self.device_id,
            "model": self.model,
            "driver": self.driver,
            "fault": self.fault,
        }
        one_of = {"verdict": self.verdicts or None, "model": self.models(connection)}
        found = [results.c[name] == value for name, value in equal.items() if value is not None]
        found += [results.c[name].in_(some) for name, some in one_of.items() if some is not None]
        if self.timed is not None:
            found.append(results.c.median_us.is_not(None) == self.timed)
        return found + facets.labelled(results.c.job, self.labels)


def add(
    connection: Connection, job: int, description: str, found: Mapping[Slot, Outcome]
) -> list[dict[str, Any]]:
    """Store outcomes from one device, with their tallies and tunings. Returns the new rows."""
    device = devices.load(connection, [description])[description]
    shared = {
        "job": job,
        "description": description,
        "device_id": device.id,
        "model": devices.model_of(device),
        "driver": device.driver,
        "created_at": now(),
    }
    by_key = cases.load(connection, (slot.case_key for slot in found))
    # A case that was lost, or failed before it had a plan, is still of its job's kernel.
    all_named = all(outcome.kernel for outcome in found.values())
    given = None if all_named else specs.options(connection, job).kernel
    rows, programs = [], set()
    for slot, outcome in found.items():
        case = by_key[slot.case_key]
        name = outcome.kernel.series_name if outcome.kernel else kernel_name_for(given, case)
        identity = {"kernel_name": name, "series": series_key(name, case, device)}
        rows.append(shared | identity | _columns(slot, outcome))
        if name is not None and name == kernel_name_for(None, case):
            programs.add(name)
    ids = {row.slot: row.id for row in connection.execute(_ADD_RESULTS, rows)}
    connection.execute(
        _ADD_OUTCOMES,
        [{"result": ids[slot.number], **parts.split(outcome)} for slot, outcome in found.items()],
    )
    tallies.add(connection, rows)
    facets.add(connection, job, (("program", name) for name in programs))
    with_winner = [
        tunings.Passed(ids[slot.number], slot.case_key, by_key[slot.case_key], outcome)
        for slot, outcome in found.items()
        if outcome.verdict == "pass" and (outcome.tuning or outcome.config_source == "stored")
    ]
    if with_winner:
        labels = connection.execute(_LABELS, {"job": job}).scalar_one()
        tunings.save(connection, device, labels, with_winner)
        ran = [(each.case, each.outcome) for each in with_winner]
        winners.note_uses(connection, job, labels, device, ran)
    return [row | {"id": ids[row["slot"]]} for row in rows]


def get(db: Database, result_id: int) -> Result:
    with db.read() as connection:
        found = load(connection, [result_id])
    if not found:
        raise NotFound("result", result_id)
    return found[0]


def find(db: Database, wanted: ResultFilter, window: Window, light: bool = False) -> Page[Result]:
    """One job's results come in the order of its cases; any others, newest first."""
    if wanted.job_id is not None:
        fetch = _by_slot
    else:
        fetch = _by_job if wanted.labels or wanted.case_key or wanted.series else _by_arrival
    with db.read() as connection:
        rows, cursor = fetch(connection, wanted, window)
        return Page[Result](items=load(connection, [row.id for row in rows], light), next=cursor)


def _by_slot(connection: Connection, wanted: ResultFilter, window: Window) -> Fetched:
    query = select(*results.c["id", "slot"]).where(*wanted.conditions(connection))
    return window.fetch(connection, query, results.c.slot, newest_first=False)


def _by_job(connection: Connection, wanted: ResultFilter, window: Window) -> Fetched:
    """Labels belong to jobs. In their order, a page reads only the newest jobs that match."""
    job, id_ = results.c.job, results.c.id
    query = select(id_).where(*wanted.conditions(connection)).order_by(job.desc())
    if window.cursor is not None:
        last_job = connection.scalar(select(job).where(id_ == window.cursor)) or 0
        query = query.where(job <= last_job, (job < last_job) | (id_ < window.cursor))
    return Window(limit=window.limit).fetch(connection, query, id_)


def _by_arrival(connection: Connection, wanted: ResultFilter, window: Window) -> Fetched:
    query = select(results.c.id)
    for name in ("device_id", "driver"):
        if (value := getattr(wanted, name)) is not None:
            # PostgreSQL would walk back through every result, though a retired driver's are all
            # old. A column that it cannot see to be constant, leading the order, takes its index.
            column = results.c[name]
            query = query.where(column.in_([value, value])).order_by(column.desc())
            wanted = replace(wanted, **{name: None})  # type: ignore[arg-type]
            break
    return window.fetch(connection, query.where(*wanted.conditions(connection)), results.c.id)


def load(
    connection: Connection, ids: Sequence[int], light: bool = False, *, with_tuning: bool = True
) -> list[Result]:
    """In the order given. `light` leaves out samples, landscapes and logs."""
    rows = connection.execute(_LIGHT if light else _WHOLE, {"ids": ids}).all()
    # By place, since a row is slow to give its columns by name.
    by_key = cases.load(connection, (row[0] for row in rows))
    described = devices.load(connection, (row[1] for row in rows))
    by_id = {}
    for key, device, result_id, index, created_at, series, name, job_id, *outcome in rows:
        fields = parts.join(*outcome)
        fields.update(id=result_id, job_id=job_id, index=index, created_at=created_at)
        fields.update(case=by_key[key], device=described[device], kernel_name=name, series=series)
        if not with_tuning:
            fields.pop("tuning", None)
        by_id[result_id] = Result.model_validate(fields)
    return [by_id[result_id] for result_id in ids if result_id in by_id]


def shrunk_faults(connection: Connection, job: int, model: str, driver: str) -> list[str]:
    wanted = {"job": job, "model": model, "driver": driver}
    return sorted(set(connection.scalars(_SHRUNK_FAULTS, wanted)))


def _columns(slot: Slot, outcome: Outcome) -> dict[str, Any]:
    timing = outcome.timing
    return {
        "slot": slot.number,
        "case_index": slot.case_index,
        "case_key": slot.case_key,
        "op": slot.op,
        "verdict": outcome.verdict,
        "fault": outcome.fault and outcome.fault[: limits.NAME_CHARS],
        "shrunk": outcome.shrunk is not None,
        "kernel_hash": outcome.kernel and outcome.kernel.hash,
        "cache": timing and timing.cache,
        "bytes": timing and timing.bytes,
        "median_us": timing and timing.median_us,
        "ceiling_fraction": timing and timing.ceiling_fraction,
    }
