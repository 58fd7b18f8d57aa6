"""The attempts at a task that a host failed, and which device should make the next one."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row

from opgauge.service.store import pools
from opgauge.wire.api import DeviceStatus
from opgauge.wire.device import Device

Peers = Callable[[Connection], Sequence[DeviceStatus]]
"""Gives the devices that could take a task over."""


class FailedAttempt(NamedTuple):
    host: str
    device_id: str
    cause: str


def of(task: Row[Any]) -> list[FailedAttempt]:
    return [FailedAttempt(*fields) for fields in task.host_faults or ()]


def is_for_another(connection: Connection, task: Row[Any], device: Device, peers: Peers) -> bool:
    """Whether a like device is ready that has failed the task less often than this one."""
    faults = of(task)
    own = times_failed(faults, device)
    return any(own) and any(
        pools.admits(connection, task.pool, peer)
        for peer in peers(connection)
        if peer.online and peer.healthy and times_failed(faults, peer) < own
    )


def times_failed(faults: Sequence[FailedAttempt], device: Device) -> tuple[int, int]:
    """On its host, and on itself. The host comes first, since its devices share most faults."""
    return (
        sum(fault.host == device.host for fault in faults),
        sum(fault.device_id == device.id for fault in faults),
    )
