"""Which ops, forms and types work on which device: as a table, as its cases, and as Markdown."""

from collections.abc import Iterator

from fastapi import Request, Response

from opgauge.base.errors import BadInput
from opgauge.reports import wording
from opgauge.reports.markdown import plain
from opgauge.service.dashboard.formats import kernel_title
from opgauge.service.dashboard.queries import catalog, support
from opgauge.service.dashboard.queries.branch_view import AskedView, View
from opgauge.service.dashboard.rendering import render
from opgauge.service.dashboard.routing import PageNumber, page_router
from opgauge.service.routes.common import Op, Store
from opgauge.service.store import known_ops

router = page_router()

ROWS = 100
_SIGNS = {"fail": "❌", "pass": "✅", "unsupported": "➖"}  # noqa: RUF001
_DOWNLOAD = {
    "Content-Disposition": 'attachment; filename="support.md"',
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@router.get("/support")
def support_page(
    request: Request, db: Store, view: AskedView, op: Op, page: PageNumber = 1
) -> Response:
    with db.read() as connection:
        models = catalog.models(connection)
        matrix = support.matrix(connection, view, models, support.BY_FORM, op, rows_of(page))
        choices = {"kernels": view.kernels(connection), "ops": known_ops.names(connection)}
    return render(
        request, "support", view=view, matrix=matrix, op=op, page=page, rows=ROWS, **choices
    )


@router.get("/support/cases")
def cases_page(
    request: Request,
    db: Store,
    view: AskedView,
    op: Op,
    form: str | None = None,
    dtype: str | None = None,
    model: str | None = None,
    only: support.Only | None = None,
    page: PageNumber = 1,
) -> Response:
    if not (op or only):
        raise BadInput("name one, or ask for only=broken or only=slower", "op")
    asked = {"op": op, "form": form, "dtype": dtype, "model": model}
    place = {name: value for name, value in asked.items() if value}
    with db.read() as connection:
        models = catalog.models(connection)
        entries, total = support.entries(connection, view, place, only, rows_of(page))
    shown = {"entries": entries, "total": total, "page": page, "rows": ROWS}
    return render(
        request, "support_cases", view=view, place=place, only=only, models=models, **shown
    )


@router.get("/support.md")
def support_as_markdown(db: Store, view: AskedView, op: Op) -> Response:
    with db.read() as connection:
        matrix = support.matrix(connection, view, catalog.models(connection), support.BY_FORM, op)
    text = "\n".join(_markdown(view, matrix)) + "\n"
    return Response(text, media_type="text/markdown", headers=_DOWNLOAD)


def rows_of(page: int) -> slice:
    return slice((page - 1) * ROWS, page * ROWS)


def _markdown(view: View, matrix: support.Matrix) -> Iterator[str]:
    yield f"## Support on {plain(view.title)}\n"
    yield "A cell counts cases by their latest verdicts. It is empty where nothing has run.\n"
    devices = [plain(wording.device_title(device)) for device in matrix.models.values()]
    yield f"| {' | '.join(['op', 'kernel', 'form', 'type', *devices])} |"
    yield "|" + " --- |" * (len(support.BY_FORM) + len(devices))
    for (op, kernel, *kind), cells in matrix.rows.items():
        texts = [_cell_text(cells[model]) if model in cells else "" for model in matrix.models]
        yield f"| {' | '.join([*map(plain, (op, kernel_title(kernel, op), *kind)), *texts])} |"


def _cell_text(cell: support.Cell) -> str:
    return ", ".join(f"{_SIGNS[name]} {count} {name}" for name, count in cell.counts.items())
