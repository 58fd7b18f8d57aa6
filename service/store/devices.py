"""The devices that workers have announced, and every description that they have had."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, Row, bindparam, select

from opgauge.base.models import Backend, fingerprint
from opgauge.service.errors import Forbidden, NotFound
from opgauge.service.store.columns import now
from opgauge.service.store.database import Database, add_missing, upsert
from opgauge.service.store.tables import descriptions, devices, tokens
from opgauge.wire.api import DeviceStatus
from opgauge.wire.device import Device
from opgauge.wire.worker import Presence

ANNOUNCE_SECONDS = 10
_SILENCE_ALLOWED = timedelta(seconds=6 * ANNOUNCE_SECONDS)
_CURRENT = select(devices, descriptions.c.body).join(descriptions)
_BY_ID = _CURRENT.where(devices.c.id == bindparam("id"))
_DESCRIBED = select(*descriptions.c["key", "body"]).where(descriptions.c.key.in_(bindparam("keys")))
# A key is the hash of its description, and a device gets a new one only with a new driver or tag.
_KNOWN: dict[str, Device] = {}


@dataclass(frozen=True, kw_only=True)
class ModelFilter:
    backend: Backend | None = None
    name: str | None = None
    """A part of the device's name, in any letter case."""

    def models(self, connection: Connection) -> list[str] | None:
        """None when nothing is asked."""
        if self.backend is None and not self.name:
            return None
        known = select(*descriptions.c["model", "backend", "name"]).distinct()
        return [
            row.model
            for row in connection.execute(known)
            if self.backend in (None, row.backend)
            and (self.name or "").casefold() in row.name.casefold()
        ]


def model_of(device: Device) -> str:
    return fingerprint([device.backend, device.name])


def describe(connection: Connection, described: Sequence[Device]) -> list[str]:
    """Store the descriptions, and return their keys."""
    rows = []
    for device in described:
        body = device.model_dump(mode="json", include=set(Device.model_fields))
        row = {"key": fingerprint(body), "model": model_of(device), "body": body}
        rows.append(row | {name: body[name] for name in ("backend", "name", "driver")})
    add_missing(connection, descriptions, rows)
    return [str(row["key"]) for row in rows]


def load(connection: Connection, keys: Iterable[str]) -> dict[str, Device]:
    wanted = set(keys)
    if missing := [key for key in wanted if key not in _KNOWN]:
        rows = connection.execute(_DESCRIBED, {"keys": missing})
        _KNOWN.update({row.key: Device.model_validate(row.body) for row in rows})
    return {key: _KNOWN[key] for key in wanted}


def announce(
    db: Database, presence: Presence, token: str | None = None, *, passing: bool = False
) -> None:
    """Record a worker's devices. A `passing` one takes no jobs, and displaces no online worker."""
    announced = sorted(presence.devices, key=lambda device: device.id)
    moment = now()
    shared = {
        "token": token,
        "custom_code": presence.custom_code,
        "last_seen": moment,
        "online_until": moment if passing or presence.leaving else moment + _SILENCE_ALLOWED,
    }
    with db.write() as connection:
        _refuse_takeover(connection, [device.id for device in announced], token)
        rows = [
            {
                "id": device.id,
                "description": key,
                "model": model_of(device),
                "driver": device.driver,
                "healthy": device.id not in presence.unhealthy,
                **shared,
            }
            for device, key in zip(announced, describe(connection, announced), strict=True)
        ]
        adding = upsert(connection.dialect.name, devices)
        replacing = adding.on_conflict_do_update(
            index_elements=["id"],
            set_={column.name: column for column in adding.excluded if column.name != "id"},
            where=devices.c.online_until <= moment if passing else None,
        )
        if rows:
            connection.execute(replacing, rows)


def every(db: Database) -> list[DeviceStatus]:
    with db.read() as connection:
        return statuses(connection)


def statuses(connection: Connection) -> list[DeviceStatus]:
    return [_status(row) for row in connection.execute(_CURRENT.order_by(devices.c.id))]


def get(db: Database, device_id: str) -> DeviceStatus:
    return _status(_row(db, device_id))


def announced_by(db: Database, device_id: str, token: str | None) -> DeviceStatus:
    row = _row(db, device_id)
    if row.token != token:
        raise Forbidden(f"device {device_id!r} was announced with another token")
    return _status(row)


def _row(db: Database, device_id: str) -> Row[Any]:
    with db.read() as connection:
        row = connection.execute(_BY_ID, {"id": device_id}).first()
    if row is None:
        raise NotFound("device", device_id)
    return row


def _status(row: Row[Any]) -> DeviceStatus:
    return DeviceStatus(
        **row.body,
        online=row.online_until > now(),
        healthy=row.healthy,
        custom_code=row.custom_code,
        last_seen=row.last_seen,
    )


def _refuse_takeover(connection: Connection, ids: list[str], token: str | None) -> None:
    if token is None:
        return
    taken = connection.scalar(
        select(devices.c.id)
        .join(tokens, tokens.c.id == devices.c.token)
        .where(devices.c.id.in_(ids), devices.c.online_until > now())
        .where(tokens.c.id != token, tokens.c.revoked_at.is_(None))
    )
    if taken is not None:
        raise Forbidden(f"device {taken!r} is online under another token")
