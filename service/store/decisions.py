"""What the gate decided of a job."""

from collections.abc import Collection

from sqlalchemy import Connection, select

from opgauge.service.store.database import Database, upsert
from opgauge.service.store.jobs import row_of
from opgauge.service.store.tables import decisions
from opgauge.wire.report import Decision


def save(db: Database, job_id: str, decision: Decision) -> None:
    body = decision.model_dump(mode="json", exclude_none=True)
    for dumped, missing in zip(body["gate"]["missing"], decision.gate.missing, strict=True):
        dumped["cases"] = [case.brief() for case in missing.cases]
    with db.write() as connection:
        adding = upsert(connection.dialect.name, decisions)
        connection.execute(
            adding.on_conflict_do_update(
                index_elements=["job"], set_={"body": adding.excluded.body}
            ),
            {"job": row_of(connection, job_id).number, "body": body},
        )


def get(db: Database, job_id: str) -> Decision | None:
    with db.read() as connection:
        number = row_of(connection, job_id).number
        return load(connection, [number]).get(number)


def load(connection: Connection, jobs: Collection[int]) -> dict[int, Decision]:
    rows = connection.execute(select(decisions).where(decisions.c.job.in_(jobs)))
    return {row.job: Decision.model_validate(row.body) for row in rows}
