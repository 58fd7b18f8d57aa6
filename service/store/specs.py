"""What was submitted. CI sends the same kernels and cases again and again; they are kept once."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, insert, select

from opgauge.base.models import fingerprint
from opgauge.kernel.manifest import Manifest
from opgauge.service.errors import NotFound
from opgauge.service.store import cases
from opgauge.service.store.database import Database, add_missing
from opgauge.service.store.tables import jobs, kernels, specs
from opgauge.wire.device import DeviceSelector
from opgauge.wire.job import JobSpec, RunOptions

_KERNEL_FIELDS = ("kernel", "against")
_SETTINGS = select(specs.c.settings).where(specs.c.job == bindparam("job"))


def save(connection: Connection, job: int, spec: JobSpec, case_keys: Sequence[str]) -> None:
    settings = spec.model_dump(mode="json", exclude={"cases"})
    rows = []
    for field in _KERNEL_FIELDS:
        if isinstance(getattr(spec, field), Manifest):
            rows.append({"key": fingerprint(settings[field]), "body": settings[field]})
            settings[field] = {"stored": rows[-1]["key"]}
    add_missing(connection, kernels, rows)
    connection.execute(insert(specs), {"job": job, "settings": settings, "cases": case_keys})


def get(db: Database, job_id: str) -> JobSpec:
    with db.read() as connection:
        number = connection.scalar(select(jobs.c.number).where(jobs.c.id == job_id))
        if number is None:
            raise NotFound("job", job_id)
        return load(connection, number)


def load(connection: Connection, job: int) -> JobSpec:
    row = connection.execute(select(specs).where(specs.c.job == job)).one()
    by_key = cases.load(connection, row.cases)
    given = {"cases": [by_key[key] for key in row.cases]}
    return JobSpec.model_validate(_with_kernels(connection, row.settings) | given)


def options(connection: Connection, job: int) -> RunOptions:
    settings = connection.execute(_SETTINGS, {"job": job}).scalar_one()
    wanted = {name: value for name, value in settings.items() if name in RunOptions.model_fields}
    return RunOptions.model_validate(_with_kernels(connection, wanted))


def own_case_keys(connection: Connection, job: int) -> set[str]:
    """Of the cases that the job names itself."""
    return set(connection.execute(select(specs.c.cases).where(specs.c.job == job)).scalar_one())


def selector(connection: Connection, job: int) -> DeviceSelector:
    """The devices that the job asked for, which a kernel narrows to its own back end."""
    given = connection.execute(_SETTINGS, {"job": job}).scalar_one()["devices"]
    manifests = options(connection, job).manifests
    return DeviceSelector.model_validate(
        given | ({"backend": manifests[0].backend} if manifests else {})
    )


def time_limits(connection: Connection, job_numbers: Collection[int]) -> dict[int, float]:
    query = select(*specs.c["job", "settings"]).where(specs.c.job.in_(job_numbers))
    return {job: settings["timeout_s"] for job, settings in connection.execute(query)}


def _with_kernels(connection: Connection, settings: dict[str, Any]) -> dict[str, Any]:
    return settings | {
        field: connection.scalar(select(kernels.c.body).where(kernels.c.key == value["stored"]))
        for field in _KERNEL_FIELDS
        if isinstance(value := settings[field], dict)
    }
