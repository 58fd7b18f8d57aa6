"""Pools: the devices that may take a task. In a lab, each pool is a queue on the broker."""

from collections.abc import Iterable

from sqlalchemy import Connection, select

from opgauge.models import Answer, fingerprint
from opgauge.service.store.database import Database, add_missing
from opgauge.service.store.devices import model_of
from opgauge.service.store.tables import devices, pools
from opgauge.wire.device import Device, DeviceSelector
from opgauge.wire.worker import Presence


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


def queue_name(key: str) -> str:
    return f"opgauge.{key}"


def save(connection: Connection, new: Iterable[Pool]) -> None:
    rows = [{"key": pool.key, "model": pool.model, "body": pool.model_dump()} for pool in new]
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
        return {
            device.id: list(map(queue_name, served_by(connection, device, presence.custom_code)))
            for device in presence.devices
        }


def served_by(connection: Connection, device: Device, custom_code: bool) -> list[str]:
    """The keys of the pools whose tasks this device may take."""
    model = model_of(device)
    peers = select(*devices.c["id", "driver"]).where(devices.c.model == model)
    drivers = {row.id: row.driver for row in connection.execute(peers)}

    def admits(pool: Pool) -> bool:
        # Tasks outlive a driver update: when no device has their driver, its successors serve.
        driver_fits = pool.driver == device.driver or pool.driver not in drivers.values()
        return (
            (driver_fits if pool.device_id is None else pool.device_id == device.id)
            and set(pool.tags) <= set(device.tags)
            and (custom_code or not pool.custom_code)
        )

    rows = connection.execute(select(pools).where(pools.c.model == model).order_by(pools.c.key))
    return [row.key for row in rows if admits(Pool.model_validate(row.body))]
