"""The models of device and the kernels that the store has met."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, func, select

from opgauge.service.store import devices
from opgauge.service.store.tables import descriptions, facets
from opgauge.wire.device import Device

_MOST_KERNELS = 200
_IS_KERNEL = facets.c.name == "kernel"
_IS_USERS = facets.c.name.in_(["kernel", "program"])


def models(connection: Connection) -> dict[str, Device]:
    """A device to stand for each model; GPUs first, then by name."""
    keys = connection.scalars(select(func.min(descriptions.c.key)).group_by(descriptions.c.model))
    found = sorted(devices.load(connection, keys).values(), key=in_order)
    return {devices.model_of(device): device for device in found}


def in_order(device: Device) -> tuple[bool, str, str]:
    return device.kind != "gpu", device.name.casefold(), device.backend


def kernel_names(connection: Connection) -> list[str]:
    """Users' kernels and programs, of those that ran last."""
    names = select(facets.c.value).where(_IS_USERS).group_by(facets.c.value)
    return sorted(
        connection.scalars(names.order_by(func.max(facets.c.job).desc()).limit(_MOST_KERNELS))
    )


def kernels_of(connection: Connection, jobs: Iterable[int], facet: str) -> dict[int, list[str]]:
    """By job, the names of its `kernel`, or of its cases' `program`s."""
    query = select(facets).where(facets.c.name == facet, facets.c.job.in_(list(jobs)))
    found = defaultdict(list)
    for row in connection.execute(query.order_by(facets.c.value)):
        found[row.job].append(row.value)
    return dict(found)


def may_run_kernel(job: Column[Any], name: str | None) -> ColumnElement[bool]:
    """Whether the job in that column can have results of that kernel, or with none a built-in's."""
    if name is None:
        return job.not_in(select(facets.c.job).where(_IS_KERNEL))
    return job.in_(select(facets.c.job).where(_IS_USERS, facets.c.value == name))


def unindexed(column: Column[int]) -> Any:
    """The same value, but a condition on it cannot lead the planner to the column's index."""
    return column + 0
