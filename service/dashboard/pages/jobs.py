"""The list of jobs."""

from dataclasses import replace

from fastapi import Request, Response

from opgauge.service.dashboard.queries import catalog, named_jobs, summaries
from opgauge.service.dashboard.rendering import choices, render
from opgauge.service.dashboard.routing import page_router
from opgauge.service.routes.common import Paging, Store
from opgauge.service.routes.jobs import WantedJobs
from opgauge.service.store import jobs, known_ops
from opgauge.wire.job import JobStatus

router = page_router()


@router.get("/jobs")
def jobs_page(request: Request, db: Store, window: Paging, wanted: WantedJobs) -> Response:
    with db.read() as connection:
        labels = named_jobs.with_whole_commit(connection, wanted.labels)
    page = jobs.find(db, replace(wanted, labels=labels), window)
    with db.read() as connection:
        models, ops = catalog.models(connection), known_ops.names(connection)
        found = summaries.of(connection, (job.id for job in page.items), models)
    return render(
        request,
        "jobs",
        summaries=found,
        next=page.next,
        models=models,
        ops=ops,
        statuses=choices(JobStatus),
    )
