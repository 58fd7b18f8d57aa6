"""Stored tunings, and the search behind each."""

from dataclasses import replace

from fastapi import Request, Response

from opgauge.service.dashboard import landscape
from opgauge.service.dashboard.queries import catalog
from opgauge.service.dashboard.rendering import render
from opgauge.service.dashboard.routing import page_router
from opgauge.service.routes.common import Paging, RowId, Store
from opgauge.service.routes.tunings import Wanted
from opgauge.service.store import known_ops, tunings

router = page_router()

_NEAREST_ROWS = 20


@router.get("/tunings")
def tunings_page(request: Request, db: Store, wanted: Wanted, window: Paging) -> Response:
    if wanted.shape:
        # Each of these is checked against the shape, which takes a plan of its kernel.
        window = replace(window, limit=min(window.limit, _NEAREST_ROWS))
    page = tunings.find(db, wanted, window, light=True)
    with db.read() as connection:
        models, ops = catalog.models(connection), known_ops.names(connection)
    return render(request, "tunings", tunings=page.items, next=page.next, models=models, ops=ops)


@router.get("/tunings/{tuning_id}")
def tuning_page(request: Request, tuning_id: RowId, db: Store) -> Response:
    tuning = tunings.get(db, tuning_id)
    return render(request, "tuning", tuning=tuning, grids=landscape.grids(tuning))
