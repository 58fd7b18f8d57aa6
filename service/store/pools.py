"""Pools: the devices that may take a task. In a lab, each pool is a queue on the broker."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial

from sqlalchemy import Connection, bindparam, select

from opgauge.base.models import Answer, fingerprint
from opgauge.service.store.database import Database, add_missing
from opgauge.service.store.devices import model_of
from opgauge.service.store.tables import devices, pools
from opgauge.wire.api import DeviceStatus
from opgauge.wire.device import Device, DeviceSelector
from opgauge.wire.worker import Presence

_BY_KEY = select(pools.c.body).where(pools.c.key == bindparam("key"))


class Pool(Answer):
    model: str
    driver: str
    device_id: str | None
    tags: list[str]
    custom_code: bool

    @classmethod
    def around(cls, device: Device, pinned: DeviceSelector, custom_code: bool) -> "Pool":
        return cls(
            model=model_of(device),
            driver=device.driver,
            device_id=pinned.id,
            tags=sorted(set(pinned.tags)),
            custom_code=custom_code,
        )

    @property
    def key(self) -> str:
        return fingerprint(self.model_dump())

    def admits(
        self, device: Device, custom_code: bool, is_retired: Callable[[str, str], bool]
    ) -> bool:
        if self.model != model_of(device) or (self.custom_code and not custom_code):
            return False
        if not set(self.tags) <= set(device.tags):
            return False
        if self.device_id is not None:
            return self.device_id == device.id
        # Tasks outlive a driver update: when no device has their driver, its successors serve.
        return self.driver == device.driver or is_retired(self.model, self.driver)


def queue_name(key: str) -> str:
    return f"opgauge.{key}"


def save(connection: Connection, new: Iterable[Pool]) -> None:
    distinct = {pool.key: pool for pool in new}.items()
    rows = [{"key": key, "model": pool.model, "body": pool.model_dump()} for key, pool in distinct]
    add_missing(connection, pools, rows)


def queues_for(db: Database, presence: Presence) -> dict[str, list[str]]:
    """By device id. The usual pools are made now, so that workers listen before the first job."""
    usual = [
        Pool.around(device, DeviceSelector(), custom_code)
        for device in presence.devices
        for custom_code in {False, presence.custom_code}
    ]
    with db.write() as connection:
        save(connection, usual)
        served = served_by(connection, presence.devices, presence.custom_code)
    return {device_id: list(map(queue_name, keys)) for device_id, keys in served.items()}


def served_by(
    connection: Connection, takers: Sequence[Device], custom_code: bool
) -> dict[str, list[str]]:
    """By device id, the keys of the pools whose tasks it may take."""
    models = set(map(model_of, takers))
    rows = connection.execute(select(pools).where(pools.c.model.in_(models)).order_by(pools.c.key))
    found = {row.key: Pool.model_validate(row.body) for row in rows}
    is_retired = cache(partial(_is_retired, connection))
    return {
        device.id: [
            key for key, pool in found.items() if pool.admits(device, custom_code, is_retired)
        ]
        for device in takers
    }


def admits(connection: Connection, key: str, device: DeviceStatus) -> bool:
    pool = _load(connection, key)
    return pool.admits(device, device.custom_code, partial(_is_retired, connection))


def members(
    connection: Connection, key: str, known: Sequence[DeviceStatus]
) -> tuple[Pool, list[DeviceStatus]]:
    """A pool, and the devices that it would admit if their workers allowed custom code."""
    pool, is_retired = _load(connection, key), cache(partial(_is_retired, connection))
    return pool, [device for device in known if pool.admits(device, True, is_retired)]


def _load(connection: Connection, key: str) -> Pool:
    return Pool.model_validate(connection.scalar(_BY_KEY, {"key": key}))


def _is_retired(connection: Connection, model: str, driver: str) -> bool:
    users = select(devices.c.id).filter_by(model=model, driver=driver)
    return connection.scalar(users.limit(1)) is None
