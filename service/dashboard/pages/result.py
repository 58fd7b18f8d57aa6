"""One case on one device."""

from fastapi import Request, Response

from opgauge.service.dashboard import charts, landscape
from opgauge.service.dashboard.queries import catalog, job_results, summaries
from opgauge.service.dashboard.rendering import render
from opgauge.service.dashboard.routing import page_router
from opgauge.service.routes.common import RowId, Store
from opgauge.service.store import results

router = page_router()


@router.get("/results/{result_id}")
def result_page(request: Request, result_id: RowId, db: Store) -> Response:
    result = shrunk = results.get(db, result_id)
    with db.read() as connection:
        models = catalog.models(connection)
        summary = summaries.of(connection, [result.job_id], models)[result.job_id]
        if result.fault and not result.shrunk:
            shrunk = job_results.shrunk_sibling(connection, summary.number, result.fault) or result
    timing = result.timing
    return render(
        request,
        "result",
        result=result,
        summary=summary,
        shrunk=shrunk,
        samples=charts.samples(timing) if timing and timing.samples_us else None,
        grids=landscape.grids(result.tuning) if result.tuning else [],
    )
