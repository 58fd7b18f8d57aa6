"""Stored tunings."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.base.models import AnyLetterCase, Backend
from opgauge.base.notation import pairs
from opgauge.files.jobs import parse_shape
from opgauge.reports.tuning_export import Form, export
from opgauge.service.routes.common import (
    DeviceId,
    DeviceName,
    Light,
    Op,
    Paging,
    Reads,
    RowId,
    Store,
)
from opgauge.service.store import devices, tunings
from opgauge.service.store.tunings import TuningFilter
from opgauge.tensor.dtypes import FloatType
from opgauge.wire.job import Page
from opgauge.wire.timing import CacheMode
from opgauge.wire.tuning import Tuning

router = APIRouter(prefix="/tunings", tags=["tunings"], dependencies=[Reads])

_FILES = {
    "json": ("tunings.json", "application/json"),
    "csv": ("tunings.csv", "text/csv"),
    "c": ("opgauge_tunings.h", "text/x-c"),
}


def _shape(text: str) -> tuple[int, ...]:
    sizes = parse_shape(text)
    if len(sizes) > limits.RANK or not 0 < min(sizes) <= max(sizes) <= limits.TENSOR_ELEMENTS:
        most = f"{limits.TENSOR_ELEMENTS:,}"
        raise BadInput(f"may have {limits.RANK} sizes, each from 1 to {most}", "shape")
    return tuple(sizes)


def _filter(
    db: Store,
    op: Op = None,
    shape: Annotated[
        str | None,
        Query(
            examples=["8192x4096"],
            description="Keeps, for each device, kernel and kind of work, only the nearest tuning.",
        ),
    ] = None,
    dtype: FloatType | None = None,
    fields: Annotated[
        tuple[str, ...],
        Query(alias="set", max_length=32, description="Another field of the case, as in rms=true."),
    ] = (),
    kernel: Annotated[str | None, Query(description="A kernel's name or hash.")] = None,
    cache: CacheMode | None = None,
    device: DeviceId = None,
    backend: Backend | None = None,
    name: DeviceName = None,
    driver: str | None = None,
) -> TuningFilter:
    return TuningFilter(
        op=op,
        shape=None if shape is None else _shape(shape),
        dtype=dtype,
        fields=pairs(fields, "set"),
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


@router.get(
    "/export",
    response_class=Response,
    responses={200: {"content": {media: {} for _, media in _FILES.values()}}},
)
def export_tunings(
    db: Store,
    wanted: Wanted,
    form: Annotated[Form, AnyLetterCase, Query(alias="format")] = "json",
) -> Response:
    """Every tuning that matches, as one file: JSON, CSV or a C header."""
    name, media = _FILES[form]
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(export(tunings.every(db, wanted), form), media_type=media, headers=headers)


@router.get("/{tuning_id}")
def get_tuning(tuning_id: RowId, db: Store) -> Tuning:
    return tunings.get(db, tuning_id)
