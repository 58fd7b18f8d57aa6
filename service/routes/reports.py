"""What a CI gate asks: a comparison, repeats, its own decision, and JUnit."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.base.notation import pairs
from opgauge.gate.judge import Policy, judge
from opgauge.reports.junit import junit_xml
from opgauge.service.errors import NotFound
from opgauge.service.routes.common import Reads, Running, Store, Submitter
from opgauge.service.store import comparisons, decisions, jobs
from opgauge.wire.comparison import Comparison
from opgauge.wire.job import Job, Page
from opgauge.wire.report import Decision

router = APIRouter(tags=["reports"], dependencies=[Reads])

_XML = "application/xml"


@router.get("/compare")
def compare_jobs(
    db: Store,
    new: Annotated[str, Query(description="A job's id.")],
    base: Annotated[str | None, Query(description="The id of the job to hold it against.")] = None,
    baseline: Annotated[
        tuple[str, ...],
        Query(
            max_length=limits.LABELS,
            description="NAME=VALUE. In place of `base`: the earlier jobs with all these labels.",
        ),
    ] = (),
    threshold: Annotated[
        float | None,
        Query(gt=0, le=10, description="The smallest change that counts, as a share of the time."),
    ] = None,
) -> Comparison:
    """What broke, was fixed, or changed speed. Results are matched by series."""
    if (base is None) == (not baseline):
        raise BadInput("give either this or baseline", "base")
    labels = pairs(baseline, "baseline")
    return comparisons.compare(db, new, labels if base is None else base, threshold)


@router.get("/jobs/{job_id}/repeats")
def list_repeats(job_id: str, db: Store) -> Page[Job]:
    """The jobs that ran some of its cases again and count for it, oldest first, on one page."""
    return Page[Job](items=comparisons.repeats_of(db, job_id))


@router.get("/jobs/{job_id}/decision")
def get_decision(job_id: str, db: Store) -> Decision:
    """What `opgauge run` made of the job, if it had a baseline, known failures or requirements."""
    if (decision := decisions.get(db, job_id)) is None:
        raise NotFound("decision on job", job_id)
    return decision


@router.put("/jobs/{job_id}/decision", status_code=204)
def keep_decision(job_id: str, decision: Decision, service: Running, caller: Submitter) -> None:
    """For the token that submitted the job."""
    service.keep_decision(job_id, decision, caller)


@router.get(
    "/jobs/{job_id}/junit.xml", response_class=Response, responses={200: {"content": {_XML: {}}}}
)
def get_job_junit(job_id: str, db: Store) -> Response:
    """A test for each result. A job that has not run to its end reads as an error."""
    report = judge(jobs.get(db, job_id), comparisons.runs_of(db, job_id), Policy())
    return Response(junit_xml(report), media_type=_XML)
