"""Labels that only some tokens may give a job."""

import logging

from sqlalchemy import Connection, delete, select

from opgauge.base.errors import BadInput
from opgauge.service.errors import NotFound
from opgauge.service.store import branches
from opgauge.service.store.database import Database, upsert
from opgauge.service.store.states import keeping
from opgauge.service.store.tables import reservations, tokens
from opgauge.wire.token import Reservation

log = logging.getLogger(__name__)


def save(db: Database, reservation: Reservation) -> Reservation:
    """In place of any earlier reservation of the label."""
    with db.write() as connection:
        known = {
            word for row in connection.execute(select(*tokens.c["id", "name"])) for word in row
        }
        if unknown := [word for word in reservation.tokens if word not in known]:
            raise BadInput(f"no token has the name or id {unknown[0]!r}", "tokens")
        adding = upsert(connection.dialect.name, reservations)
        replacing = {"tokens": adding.excluded.tokens}
        connection.execute(
            adding.on_conflict_do_update(index_elements=["name", "value"], set_=replacing),
            dict(reservation),
        )
        _restate(connection, reservation.name, reservation.value)
    label = f"{reservation.name}={reservation.value}"
    log.info("label reserved", extra={"label": label, "tokens": reservation.tokens})
    return reservation


def every(db: Database) -> list[Reservation]:
    with db.read() as connection:
        rows = connection.execute(select(reservations).order_by(*reservations.c["name", "value"]))
        return [Reservation(**row._mapping) for row in rows]


def release(db: Database, name: str, value: str) -> Reservation:
    dropping = delete(reservations).filter_by(name=name, value=value).returning(reservations)
    with db.write() as connection:
        row = connection.execute(dropping).first()
        if row is None:
            raise NotFound("reservation of", f"{name}={value}")
        _restate(connection, name, value)
    log.info("label released", extra={"label": f"{name}={value}"})
    return Reservation(**row._mapping)


def _restate(connection: Connection, name: str, value: str) -> None:
    """A reservation holds for earlier jobs too."""
    if name in branches.LABELS:
        keeping.fill(connection, f"{name}={value}")
