"""A job against another, or against a baseline's history, as the gate sees it."""

from fastapi import Request, Response

from opgauge.base.notation import pairs
from opgauge.service.dashboard.queries import catalog, changes, summaries
from opgauge.service.dashboard.rendering import choices, render
from opgauge.service.dashboard.routing import PageNumber, page_router
from opgauge.service.errors import NotFound
from opgauge.service.routes.common import Store
from opgauge.service.store import jobs
from opgauge.service.store.database import Database
from opgauge.service.store.paging import Window
from opgauge.wire.comparison import ChangeKind

router = page_router()

_JOBS_OFFERED = 20


@router.get("/compare")
def compare_page(
    request: Request,
    db: Store,
    base: str | None = None,
    new: str | None = None,
    kind: ChangeKind | None = None,
    page: PageNumber = 1,
) -> Response:
    by_label = base is not None and "=" in base
    errors = _unknown(db, base=None if by_label else base, new=new)
    found = None
    if base and new and not errors:
        found = changes.page_of(db, new, pairs([base], "base") if by_label else base, kind, page)
    offered = [job.id for job in jobs.find(db, jobs.JobFilter(), Window(limit=_JOBS_OFFERED)).items]
    with db.read() as connection:
        named = [*offered, *filter(None, (base, new))]
        known = summaries.of(connection, named, catalog.models(connection))
    return render(
        request,
        "compare",
        404 if errors else 200,
        errors=errors,
        base=base,
        new=new,
        summaries=known,
        comparison=found and found.comparison,
        kinds=choices(ChangeKind),
        total=found and found.total,
        page=page,
        page_rows=changes.PAGE_ROWS,
    )


def _unknown(db: Database, **job_ids: str | None) -> dict[str, str]:
    errors = {}
    for field, job_id in job_ids.items():
        try:
            if job_id is not None:
                jobs.get(db, job_id)
        except NotFound as error:
            errors[field] = str(error)
    return errors
