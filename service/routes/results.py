"""Results."""

from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Depends, Query

from opgauge.base.models import Backend
from opgauge.service.routes.common import (
    DeviceId,
    DeviceName,
    Labels,
    Light,
    Op,
    Paging,
    Reads,
    RowId,
    Store,
    Verdicts,
)
from opgauge.service.store import results
from opgauge.service.store.results import ResultFilter
from opgauge.wire.job import Page
from opgauge.wire.result import Result

router = APIRouter(tags=["results"], dependencies=[Reads])


async def _filter(
    op: Op = None,
    case: Annotated[str | None, Query(description="A case's key: `Case.key()`.")] = None,
    series: Annotated[str | None, Query(description="A result's `series`.")] = None,
    verdict: Verdicts = (),
    fault: str | None = None,
    timed: bool | None = None,
    device: DeviceId = None,
    backend: Backend | None = None,
    name: DeviceName = None,
    driver: str | None = None,
) -> ResultFilter:
    return ResultFilter(
        op=op,
        case_key=case,
        series=series,
        verdicts=verdict,
        fault=fault,
        timed=timed,
        device_id=device,
        backend=backend,
        name=name,
        driver=driver,
    )


Wanted = Annotated[ResultFilter, Depends(_filter)]


@router.get("/jobs/{job_id}/results")
def list_job_results(
    job_id: str,
    db: Store,
    window: Paging,
    wanted: Wanted,
    index: Annotated[int | None, Query(ge=0, lt=1 << 31, description="A case's place.")] = None,
    light: Light = False,
) -> Page[Result]:
    """The results so far, in the order of the job's cases."""
    return results.find(db, replace(wanted, job_id=job_id, index=index), window, light)


@router.get("/results")
def list_results(
    db: Store, window: Paging, wanted: Wanted, labels: Labels, light: Light = False
) -> Page[Result]:
    """Newest first."""
    return results.find(db, replace(wanted, labels=labels), window, light)


@router.get("/results/{result_id}")
def get_result(result_id: RowId, db: Store) -> Result:
    return results.get(db, result_id)


@router.get("/results/{result_id}/history")
def list_result_history(
    result_id: RowId, db: Store, window: Paging, labels: Labels, light: Light = False
) -> Page[Result]:
    """Every result of this one's series, of any version and under any driver; newest first."""
    wanted = ResultFilter(series=results.get(db, result_id).series, labels=labels)
    return results.find(db, wanted, window, light)
