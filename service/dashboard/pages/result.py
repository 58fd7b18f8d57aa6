"""One case on one device, and the source of the kernel that ran it."""

from fastapi import Request, Response

from opgauge.service.dashboard import charts, formulas, landscape, sources
from opgauge.service.dashboard.queries import catalog, job_results, last_pass, summaries
from opgauge.service.dashboard.rendering import render
from opgauge.service.dashboard.routing import page_router
from opgauge.service.errors import NotFound
from opgauge.service.routes.common import RowId, Store
from opgauge.service.store import jobs, results, specs
from opgauge.wire.verdict import HARMLESS

router = page_router()


@router.get("/results/{result_id}")
def result_page(request: Request, result_id: RowId, db: Store) -> Response:
    result = shrunk = results.get(db, result_id)
    is_wrong = result.verdict not in (*HARMLESS, "lost")
    with db.read() as connection:
        models = catalog.models(connection)
        summary = summaries.of(connection, [result.job_id], models)[result.job_id]
        if result.fault and not result.shrunk:
            shrunk = job_results.shrunk_sibling(connection, summary.number, result.fault) or result
        kernel = sources.kernel_of(result, specs.options(connection, summary.number).kernel)
        passed = last_pass.before(connection, result, summary, kernel) if is_wrong else None
    timing = result.timing
    return render(
        request,
        "result",
        result=result,
        is_wrong=is_wrong,
        summary=summary,
        shrunk=shrunk,
        kernel=kernel,
        excerpts=sources.excerpts(sources.listings(result, kernel)) if kernel and is_wrong else [],
        last_pass=passed,
        formulas=formulas.formulas_of(result.case),
        shapes_read=formulas.shapes_read(result.case),
        about=formulas.about(result.case),
        samples=charts.samples(timing) if timing and timing.samples_us else None,
        grids=landscape.grids(result.tuning) if result.tuning else [],
    )


@router.get("/results/{result_id}/source")
def source_page(request: Request, result_id: RowId, db: Store) -> Response:
    result = results.get(db, result_id)
    with db.read() as connection:
        given = specs.options(connection, jobs.row_of(connection, result.job_id).number).kernel
    if (kernel := sources.kernel_of(result, given)) is None:
        raise NotFound("source in this version of opgauge for result", str(result_id))
    listings, manifest = sources.listings(result, kernel), sources.settings(kernel)
    return render(
        request, "source", result=result, kernel=kernel, listings=listings, manifest=manifest
    )
