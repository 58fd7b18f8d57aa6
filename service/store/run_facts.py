"""Stored results, read only as far as the gate needs its earlier runs."""

from collections.abc import Sequence

from pydantic import TypeAdapter
from sqlalchemy import Connection, Text, select, type_coerce

from opgauge.gate.facts import RunFacts, TimingFacts
from opgauge.service.store import cases, devices
from opgauge.service.store.id_lists import among
from opgauge.service.store.tables import jobs, outcomes, results

_parsed = TypeAdapter(RunFacts).validator.validate_json
_OUTCOMES = select(outcomes.c.result, type_coerce(outcomes.c.outcome, Text))
_OUTCOMES = _OUTCOMES.where(among(outcomes.c.result, "ids"))
_COLUMNS = select(*results.c["job", "case_key", "description", "id", "case_index", "series"])
_COLUMNS = _COLUMNS.where(among(results.c.id, "ids"))
_JOB_IDS = select(*jobs.c["number", "id"]).where(among(jobs.c.number, "ids"))


def load(connection: Connection, ids: Sequence[int]) -> list[RunFacts]:
    """In the order given."""
    runs = _outcomes(connection, ids)
    rows = connection.execute(_COLUMNS, {"ids": list(runs)}).all()
    of_jobs = connection.execute(_JOB_IDS, {"ids": {row[0] for row in rows}})
    job_ids = {job.number: job.id for job in of_jobs}
    by_key = cases.load(connection, (row[1] for row in rows))
    described = devices.load(connection, (row[2] for row in rows))
    for job, key, device, result_id, index, series in rows:
        run = runs[result_id]
        run.id, run.job_id, run.index, run.series = result_id, job_ids[job], index, series
        run.case, run.device = by_key[key], described[device]
    return [runs[result_id] for result_id in ids if result_id in runs]


def timings(connection: Connection, ids: Sequence[int]) -> dict[int, TimingFacts]:
    return {key: run.timing for key, run in _outcomes(connection, ids).items() if run.timing}


def _outcomes(connection: Connection, ids: Sequence[int]) -> dict[int, RunFacts]:
    rows = connection.execute(_OUTCOMES, {"ids": ids}).all()
    return {result_id: _parsed(text) for result_id, text in rows}
