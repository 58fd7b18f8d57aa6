"""The models of device and the kernels that the store has met."""

from collections import defaultdict
from collections.abc import Iterable

from sqlalchemy import Connection, func, select

from opgauge.service.store import devices
from opgauge.service.store.tables import descriptions, facets
from opgauge.wire.device import Device

_MOST_KERNELS = 200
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
