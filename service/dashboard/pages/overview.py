"""What is broken and what is slow on a branch, and what waits."""

from fastapi import Request, Response
from sqlalchemy import select

from opgauge.service.dashboard.pages.support import ROWS, rows_of
from opgauge.service.dashboard.queries import catalog, summaries, support, troubles
from opgauge.service.dashboard.queries.branch_view import AskedView
from opgauge.service.dashboard.rendering import render
from opgauge.service.dashboard.routing import PageNumber, page_router
from opgauge.service.routes.common import Running
from opgauge.service.store import queue
from opgauge.service.store.tables import jobs

router = page_router()

_QUEUE_ROWS = 10
_BRANCH_ROWS = 8


@router.get("/")
def overview_page(
    request: Request, service: Running, view: AskedView, page: PageNumber = 1
) -> Response:
    oldest_open = select(jobs.c.id).where(jobs.c.finished_at.is_(None))
    oldest_open = oldest_open.order_by(jobs.c.status.desc(), jobs.c.created_at).limit(_QUEUE_ROWS)
    devices = sorted(service.dispatcher.devices(), key=catalog.in_order)
    with service.db.read() as connection:
        if connection.scalar(select(jobs.c.number).limit(1)) is None:
            return render(request, "welcome", devices=devices)
        models = catalog.models(connection)
        listed = list(dict.fromkeys([*list(view.branches)[:_BRANCH_ROWS], view.branch]))
        breaks, slowdowns = troubles.breaks(connection, view), troubles.slowdowns(connection, view)
        waiting = connection.scalars(oldest_open).all()
        named = [*waiting, *(b.since for b in breaks), *(s.result.job_id for s in slowdowns)]
        found = {
            "kernels": view.kernels(connection),
            "matrix": support.matrix(connection, view, models, support.BY_OP, rows=rows_of(page)),
            "counts": troubles.counts(connection, listed, view.kernel),
            "checked": troubles.checked(connection, listed, view.kernel),
            "is_timed": troubles.is_timed(connection, view),
            "summaries": summaries.of(connection, named, models),
        }
    return render(
        request,
        "overview",
        view=view,
        models=models,
        breaks=breaks,
        slowdowns=slowdowns,
        waiting=waiting,
        backlog=queue.backlog(service.db),
        page=page,
        rows=ROWS,
        **found,
    )
