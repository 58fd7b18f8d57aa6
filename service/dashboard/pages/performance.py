"""One op's timings: devices side by side, bandwidth, the roofline, and one case's history."""

from collections.abc import Mapping
from statistics import geometric_mean
from typing import Annotated

from fastapi import Query, Request, Response

from opgauge.ops import AnyCase
from opgauge.service.dashboard import charts
from opgauge.service.dashboard.queries import catalog, named_jobs, speeds
from opgauge.service.dashboard.rendering import render
from opgauge.service.dashboard.routing import PageNumber, page_router
from opgauge.service.errors import NotFound
from opgauge.service.routes.common import Labels, Op, Store
from opgauge.service.store import cases, known_ops
from opgauge.tensor.dtypes import FloatType
from opgauge.wire.series import kernel_name_for
from opgauge.wire.timing import CacheMode

router = page_router()

_PAGE_ROWS = 25
_MOST_CASES = 300


@router.get("/performance")
def performance_page(
    request: Request,
    db: Store,
    labels: Labels,
    op: Op = None,
    dtype: FloatType | None = None,
    kernel: str | None = None,
    cache: CacheMode | None = None,
    chosen: Annotated[str | None, Query(alias="case")] = None,
    page: PageNumber = 1,
) -> Response:
    with db.read() as connection:
        by_key = cases.load(connection, [chosen] if chosen else [])
        if chosen and not by_key:
            raise NotFound("case", chosen)
        ops, labels = known_ops.names(connection), named_jobs.with_whole_commit(connection, labels)
        case = by_key.get(chosen or "")
        # The filters send the chosen case along, and may now ask for others.
        if case and op in (None, case.op) and dtype in (None, case.dtype):
            subject = speeds.Subject(case.op, kernel or kernel_name_for(None, case), "cold")
        else:
            chosen, found_last = None, speeds.last_timed(connection, op, kernel, labels)
            subject = found_last or speeds.Subject(op or ops[0], kernel, "cold")
        op, kernel = subject.op, subject.kernel
        scope = speeds.Scope(kernel, cache or subject.cache, labels)
        models, kernels = catalog.models(connection), catalog.kernel_names(connection)
        found = speeds.latest(connection, scope, op, models)
        found.sort(key=lambda speed: (-speed.bytes, speed.case_key))
        keys = list(dict.fromkeys(speed.case_key for speed in found))
        by_key |= cases.load(connection, keys[:_MOST_CASES])
        row_of = _rows_by_case(by_key)
        listed = dict.fromkeys(row_of[key] for key in keys[:_MOST_CASES])
        shown = [key for key in listed if dtype in (None, by_key[key].dtype)]
        chosen = chosen or next(iter(shown), None)
        runs = speeds.history(connection, scope, by_key[chosen], models.values()) if chosen else []
        instead = [] if shown or runs else speeds.near(connection, op, kernel, labels)
    titles = {key: case.title() for key, case in by_key.items()}
    found = [
        speed._replace(case_key=row_of[speed.case_key])
        for speed in found
        if row_of.get(speed.case_key) in shown
    ]
    timed = {speed.model for speed in found} | {run.model for run in runs}
    models = {key: device for key, device in models.items() if key in timed}
    sound = [speed for speed in found if not speed.failure]
    shares = {key: [s.timing.share for s in sound if s.model == key] for key in models}
    return render(
        request,
        "performance",
        op=op,
        ops=ops,
        kernel=kernel,
        kernels=kernels,
        cache=scope.cache,
        models=models,
        titles=titles,
        rows=shown[(page - 1) * _PAGE_ROWS :][:_PAGE_ROWS],
        cells={(speed.case_key, speed.model): speed for speed in found},
        means={key: geometric_mean(own) for key, own in shares.items() if own},
        total=len(shown),
        left_out=len(keys[_MOST_CASES:]),
        page=page,
        page_rows=_PAGE_ROWS,
        chosen=chosen,
        runs=runs,
        instead=instead,
        bandwidth=charts.bandwidth(found, models, titles),
        roofline=charts.roofline(found, models, titles),
        history=charts.history(runs, models),
    )


def _rows_by_case(by_key: Mapping[str, AnyCase]) -> dict[str, str]:
    """Cases that differ only in their programs share a row, under the key of the first."""
    first: dict[str, str] = {}
    return {key: first.setdefault(case.problem_key(), key) for key, case in by_key.items()}
