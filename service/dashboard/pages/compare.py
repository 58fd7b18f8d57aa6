"""A job against another, or against a baseline's history, as the gate sees it."""

from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import Request, Response

from opgauge.base.errors import BadInput
from opgauge.service.dashboard.queries import catalog, changes, named_jobs, summaries
from opgauge.service.dashboard.rendering import choices, render
from opgauge.service.dashboard.routing import PageNumber, page_router
from opgauge.service.errors import NotFound
from opgauge.service.routes.common import Store
from opgauge.service.store import jobs
from opgauge.service.store.paging import Window
from opgauge.wire.comparison import ChangeKind

router = page_router()

_JOBS_OFFERED = 20
_SIBLINGS_OFFERED = 8


@router.get("/compare")
def compare_page(
    request: Request,
    db: Store,
    base: str | None = None,
    new: str | None = None,
    kind: ChangeKind | None = None,
    page: PageNumber = 1,
) -> Response:
    errors: dict[str, str] = {}
    named: dict[str, list[str]] = {}
    labels = None
    with db.read() as connection:
        for side, given in (("base", base), ("new", new)):
            with _noting(errors, side):
                text = given and named_jobs.spelt_out(connection, given)
                if text and side == "base" and "=" in text:
                    labels = named_jobs.labels(connection, text)
                elif text:
                    named[side] = named_jobs.find(connection, text)
        ids = {side: found[0] for side, found in named.items()}
        if "base" in ids and "new" in ids:
            ids["base"], ids["new"] = named_jobs.paired(connection, named["base"], named["new"])
            if ids["base"] == ids["new"]:
                errors["base"] = "this is the new job itself"
                del ids["base"]
    siblings = [job_id for job_id in named.get("new", []) if job_id != ids["new"]]
    baseline = labels or ids.get("base")
    is_chosen = "new" in ids and baseline
    recent = [] if is_chosen else jobs.find(db, jobs.JobFilter(), Window(limit=_JOBS_OFFERED)).items
    offered = [*(job.id for job in recent), *siblings[:_SIBLINGS_OFFERED]]
    with db.read() as connection:
        # The jobs are read first: a page that says they are over must hold all their results.
        known = summaries.of(connection, [*offered, *ids.values()], catalog.models(connection))
    found = None
    if "new" in ids and baseline:
        found = changes.page_of(db, ids["new"], baseline, kind, page)
    return render(
        request,
        "compare",
        404 if errors else 200,
        errors=errors,
        base=base,
        new=new,
        sides={name: known[job_id] for name, job_id in ids.items()},
        siblings=siblings,
        summaries=known,
        comparison=found and found.comparison,
        kinds=choices(ChangeKind),
        total=found and found.total,
        page=page,
        page_rows=changes.PAGE_ROWS,
    )


@contextmanager
def _noting(errors: dict[str, str], field: str) -> Iterator[None]:
    try:
        yield
    except (NotFound, BadInput) as error:
        errors[field] = str(error)
