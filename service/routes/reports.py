"""What a CI gate asks: a comparison, and JUnit."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.base.notation import pairs
from opgauge.gate.judge import Policy, judge
from opgauge.reports.junit import junit_xml
from opgauge.service.routes.common import Reads, Store
from opgauge.service.store import comparisons, jobs
from opgauge.wire.comparison import Comparison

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
    """What broke, was fixed, or changed speed. Results are matched by case and model of device."""
    if (base is None) == (not baseline):
        raise BadInput("give either this or baseline", "base")
    labels = pairs(baseline, "baseline")
    return comparisons.compare(db, new, labels if base is None else base, threshold)


@router.get(
    "/jobs/{job_id}/junit.xml", response_class=Response, responses={200: {"content": {_XML: {}}}}
)
def get_job_junit(job_id: str, db: Store) -> Response:
    """A test for each result. A job that has not run to its end reads as an error."""
    report = judge(jobs.get(db, job_id), comparisons.runs_of(db, job_id), Policy())
    return Response(junit_xml(report), media_type=_XML)
