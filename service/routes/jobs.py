"""Jobs."""

import asyncio
import time
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Body, Depends, Header, Query, Request
from fastapi.openapi.models import Example
from starlette.concurrency import run_in_threadpool

from opgauge.base import limits
from opgauge.base.models import Backend
from opgauge.service.routes.common import (
    DeviceId,
    DeviceName,
    Labels,
    Op,
    Paging,
    Reads,
    Running,
    Store,
    Submitter,
    Verdicts,
)
from opgauge.service.store import jobs, specs
from opgauge.wire.job import Job, JobSpec, JobStatus, Page

router = APIRouter(prefix="/jobs", tags=["jobs"])

# For a job that another process ends. One that ends in this process wakes its waiters at once.
_POLL_SECONDS = 0.5

_FORMULA = {"tensors": {"x": {}}, "reference": {"y": "silu(x) * 2"}}
_SAMPLES = {
    "case": Example(
        summary="One case, checked and timed",
        value={"cases": [{"op": "layernorm", "shape": [64, 768], "dtype": "f16"}], "bench": True},
    ),
    "suite": Example(summary="A suite", value={"suite": "smoke", "labels": {"from": "api-page"}}),
    "formula": Example(
        summary="A kernel generated from a formula",
        value={"cases": [{"op": "extra-fuse", "shape": [64, 100], **_FORMULA}]},
    ),
}

IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=200,
        description="A request that repeats a key gets the job that the first one made.",
    ),
]


async def _try_first_cases(request: Request, service: Running, caller: Submitter) -> None:
    """FastAPI runs this before it validates the body."""
    if await request.body():
        await run_in_threadpool(service.try_first_cases, await request.json(), caller)


@router.post("", status_code=202, dependencies=[Depends(_try_first_cases)])
def submit_job(
    spec: Annotated[JobSpec, Body(openapi_examples=_SAMPLES)],
    service: Running,
    caller: Submitter,
    key: IdempotencyKey = None,
) -> Job:
    """Store a job. One that carries a kernel or a program needs the scope `custom-kernel`."""
    return service.submit(spec, caller, key)


async def _job_filter(
    labels: Labels,
    status: JobStatus | None = None,
    op: Op = None,
    verdict: Verdicts = (),
    device: DeviceId = None,
    backend: Backend | None = None,
    name: DeviceName = None,
) -> jobs.JobFilter:
    return jobs.JobFilter(
        labels=labels,
        status=status,
        op=op,
        verdicts=verdict,
        device_id=device,
        backend=backend,
        name=name,
    )


WantedJobs = Annotated[jobs.JobFilter, Depends(_job_filter)]


@router.get("", dependencies=[Reads])
def list_jobs(db: Store, window: Paging, wanted: WantedJobs) -> Page[Job]:
    """Newest first."""
    return jobs.find(db, wanted, window)


@router.get("/{job_id}", dependencies=[Reads])
async def get_job(
    job_id: str,
    db: Store,
    wait: Annotated[
        float,
        Query(
            ge=0, description=f"Seconds to wait for its end; {limits.WAIT_SECONDS} at most count."
        ),
    ] = 0,
) -> Job:
    give_up_at = time.monotonic() + min(wait, limits.WAIT_SECONDS)
    with db.watch.watching(job_id) as ended:
        while True:
            job = await run_in_threadpool(jobs.get, db, job_id)
            left = give_up_at - time.monotonic()
            if job.finished_at is not None or left <= 0 or db.watch.closing:
                return job
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), min(left, _POLL_SECONDS))


@router.get("/{job_id}/spec", dependencies=[Reads])
def get_job_spec(job_id: str, db: Store) -> JobSpec:
    """The job as it was submitted."""
    return specs.get(db, job_id)


@router.post("/{job_id}/cancel")
def cancel_job(job_id: str, service: Running, caller: Submitter) -> Job:
    """Stop a job and keep its results so far. A job that is over stays as it is."""
    return service.cancel(job_id, caller)


@router.post("/{job_id}/rerun", status_code=202)
def rerun_job(job_id: str, service: Running, caller: Submitter, key: IdempotencyKey = None) -> Job:
    """Submit the same job anew, on the devices that match now."""
    return service.rerun(job_id, caller, key)
