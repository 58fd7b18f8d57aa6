"""Why jobs wait. It is worked out when asked, in a few queries for any number of jobs."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import cached_property
from typing import Any

from sqlalchemy import Connection, Row, func, select

from opgauge.service.store import devices, host_faults, pools
from opgauge.service.store.columns import now
from opgauge.service.store.database import Database
from opgauge.service.store.tables import jobs, tasks
from opgauge.wire.api import DeviceStatus
from opgauge.wire.device import NO_SANDBOX, Device

# An idle worker takes a task well within this.
_PICK_UP_TIME = timedelta(seconds=10)
_MOST_NAMED = 3

_SHARES = select(
    *tasks.c["job", "pool"],
    func.count(tasks.c.holder).label("held"),
    func.max(tasks.c.blocked_by).filter(tasks.c.holder.is_not(None)).label("holder_blocked_by"),
    func.max(tasks.c.blocked_by).label("blocked_by"),
    func.max(tasks.c.host_faults).label("host_faults"),
    func.max(tasks.c.description).label("description"),
).group_by(*tasks.c["job", "pool"])
_HELD = select(jobs.c.id, tasks.c.description).join(jobs).where(tasks.c.holder.is_not(None))


def causes(connection: Connection, job_rows: Sequence[Row[Any]]) -> dict[int, list[str]]:
    """By job number. A job that is over, or that runs on each of its pools, has none."""
    unfinished = {job.number: job for job in job_rows if job.finished_at is None}
    if not unfinished:
        return {}
    lab = _Lab(connection)
    found: dict[int, dict[str, None]] = {}
    query = _SHARES.where(tasks.c.job.in_(unfinished)).order_by(tasks.c.pool)
    for share in connection.execute(query).all():
        for cause in lab.causes(unfinished[share.job], share):
            found.setdefault(share.job, {})[cause] = None
    return {number: list(sentences) for number, sentences in found.items()}


def store_failure(db: Database) -> str | None:
    """What holds up every open job at once, and outweighs their own causes."""
    failure = db.write_failure
    return failure and f"its results cannot be stored, because {failure}"


class _Lab:
    """The devices and what they run, each read once and only if needed."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._members: dict[str, tuple[pools.Pool, list[DeviceStatus]]] = {}

    def causes(self, job: Row[Any], share: Any) -> Iterator[str]:
        """`share` sums up the job's tasks in one pool."""
        if share.held:
            yield from filter(None, [share.holder_blocked_by])
            return
        if share.blocked_by:
            yield share.blocked_by
            return
        for fault in host_faults.of(share)[-1:]:
            yield f"it is to be tried again after a fault of the host {fault.host}: {fault.cause}"
        (planned,) = devices.load(self._connection, [share.description]).values()
        takers: Sequence[Device] = [planned]
        # A command runs its own job, on devices that are online for nobody else.
        if job.process is None:
            pool, members = self._pool(share.pool)
            takers = [device for device in members if _obstacle(device, pool) is None]
            if not takers:
                yield from _obstacles(members, pool) or [f"no worker offers {_title(planned)}"]
                return
        running = {self._running.get((device.host, device.processor)) for device in takers}
        if others := sorted(filter(None, running - {job.id})):
            held = f"the processor of {_title(planned)} is held by job {_some(others)}"
            yield f"other jobs are ahead of it: {held}"
        elif (
            running == {None} and job.status == "queued" and now() > job.created_at + _PICK_UP_TIME
        ):
            yield f"{_title(planned)} is idle, but its worker has not taken the job"

    def _pool(self, key: str) -> tuple[pools.Pool, list[DeviceStatus]]:
        if key not in self._members:
            self._members[key] = pools.members(self._connection, key, self._devices)
        return self._members[key]

    @cached_property
    def _devices(self) -> list[DeviceStatus]:
        return devices.statuses(self._connection)

    @cached_property
    def _running(self) -> dict[tuple[str, str], str]:
        """The job on each busy processor."""
        rows = self._connection.execute(_HELD).all()
        described = devices.load(self._connection, (row.description for row in rows))
        held = ((described[row.description], row.id) for row in rows)
        return {(device.host, device.processor): job_id for device, job_id in held}


def _obstacle(device: DeviceStatus, pool: pools.Pool) -> str | None:
    if not device.online:
        return "{device} is offline on {hosts}"
    if pool.custom_code and device.sandbox == "unavailable":
        return "{device} on {hosts}: " + NO_SANDBOX
    if pool.custom_code and not device.custom_code:
        return (
            "no worker allows custom code for {device}; "
            "start the one on {hosts} with --allow-custom-code"
        )
    if not device.healthy:
        return "{device} is set aside on {hosts}, where it fails its health check"
    return None


def _obstacles(members: Sequence[DeviceStatus], pool: pools.Pool) -> list[str]:
    hosts: dict[str, set[str]] = {}
    for device in members:
        if obstacle := _obstacle(device, pool):
            hosts.setdefault(obstacle, set()).add(device.host)
    return [
        obstacle.format(device=_title(members[0]), hosts=_some(sorted(names)))
        for obstacle, names in hosts.items()
    ]


def _title(device: Device) -> str:
    return f"{device.name} ({device.backend})"


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
