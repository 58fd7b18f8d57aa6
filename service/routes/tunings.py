"""Stored tunings."""

import re
from typing import Annotated

from fastapi import APIRouter, Depends, Query

from opgauge.dtypes import FloatType
from opgauge.models import Backend
from opgauge.service.routes.common import DeviceId, DeviceName, Light, Paging, Reads, RowId, Store
from opgauge.service.store import devices, tunings
from opgauge.service.store.tunings import TuningFilter
from opgauge.wire.job import Page
from opgauge.wire.timing import CacheMode
from opgauge.wire.tuning import Tuning

router = APIRouter(prefix="/tunings", tags=["tunings"], dependencies=[Reads])

_SIZE = r" *[1-9][0-9]{0,10} *"


def _filter(
    db: Store,
    op: str | None = None,
    shape: Annotated[
        str | None,
        Query(
            pattern=rf"^{_SIZE}([xX,]{_SIZE}){{0,7}}$",
            examples=["8192x4096"],
            description="Keeps, for each device, kernel and kind of work, only the nearest tuning.",
        ),
    ] = None,
    dtype: FloatType | None = None,
    kernel: Annotated[str | None, Query(description="A kernel's name or hash.")] = None,
    cache: CacheMode | None = None,
    device: DeviceId = None,
    backend: Backend | None = None,
    name: DeviceName = None,
    driver: str | None = None,
) -> TuningFilter:
    return TuningFilter(
        op=op,
        shape=None if shape is None else tuple(map(int, re.findall(r"\d+", shape))),
        dtype=dtype,
        kernel=kernel,
        cache=cache,
        device=None if device is None else devices.get(db, device),
        backend=backend,
        name=name,
        driver=driver,
    )


Wanted = Annotated[TuningFilter, Depends(_filter)]


@router.get("")
def list_tunings(db: Store, wanted: Wanted, window: Paging, light: Light = False) -> Page[Tuning]:
    return tunings.find(db, wanted, window, light)


@router.get("/{tuning_id}")
def get_tuning(tuning_id: RowId, db: Store) -> Tuning:
    return tunings.get(db, tuning_id)
