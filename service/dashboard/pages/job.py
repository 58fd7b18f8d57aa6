"""One job: its progress, its failures by cause, and its results."""

import secrets
from typing import Annotated

from fastapi import Form, Request, Response

from opgauge.base.models import fingerprint
from opgauge.service.dashboard.queries import catalog, job_results, summaries
from opgauge.service.dashboard.queries.job_results import Order
from opgauge.service.dashboard.rendering import render
from opgauge.service.dashboard.routing import PageNumber, page_router, see_other
from opgauge.service.errors import NotFound
from opgauge.service.routes.common import Op, Running, Store, Submitter
from opgauge.service.store import decisions, jobs
from opgauge.wire.verdict import Verdict

router = page_router()


@router.get("/jobs/{job_id}")
def job_page(
    request: Request,
    job_id: str,
    db: Store,
    verdict: Verdict | None = None,
    op: Op = None,
    model: str | None = None,
    fault: str | None = None,
    order: Order = "failures",
    page: PageNumber = 1,
) -> Response:
    equal = {"verdict": verdict, "op": op, "model": model, "fault": fault}
    waiting = jobs.get(db, job_id).waiting
    with db.read() as connection:
        number = jobs.row_of(connection, job_id).number
        models = catalog.models(connection)
        # The job is read first: a page that says it is over must hold all its results.
        summary = summaries.of(connection, [job_id], models)[job_id]
        counts = job_results.counts(connection, number)
        causes, cause_count = job_results.by_cause(connection, number)
        results, total = job_results.listed(connection, number, equal, order, page)
    return render(
        request,
        "job",
        summary=summary,
        job=summary.job,
        waiting=waiting,
        decision=decisions.get(db, job_id),
        models=models,
        counts=counts,
        causes=causes,
        visit=secrets.token_hex(8),
        cause_count=cause_count,
        results=results,
        total=total,
        page=page,
        page_rows=job_results.PAGE_ROWS,
    )


@router.get("/jobs/{job_id}/coverage")
def coverage_page(
    request: Request, job_id: str, db: Store, op: Op, model: str | None = None
) -> Response:
    with db.read() as connection:
        summary = summaries.of(connection, [job_id], catalog.models(connection)).get(job_id)
        if summary is None:
            raise NotFound("job", job_id)
        op, model = op or next(iter(summary.ops), ""), model or next(iter(summary.models), "")
        coverage, left_out = job_results.covered(connection, summary.number, op, model)
    shown = {"op": op, "model": model, "coverage": coverage, "left_out": left_out}
    return render(request, "coverage", summary=summary, **shown)


@router.post("/jobs/{job_id}/cancel")
def cancel_button(job_id: str, service: Running, caller: Submitter) -> Response:
    return see_other(f"/jobs/{service.cancel(job_id, caller).id}")


@router.post("/jobs/{job_id}/rerun")
def rerun_button(
    job_id: str, service: Running, caller: Submitter, visit: Annotated[str, Form()] = ""
) -> Response:
    # A second click on the button sends the same key, and so makes no second job.
    key = fingerprint([visit, job_id]) if visit else None
    return see_other(f"/jobs/{service.rerun(job_id, caller, key).id}")
