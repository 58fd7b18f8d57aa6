"""Fills a template, and sends it with the headers that keep a page to itself."""

from typing import Any, get_args
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from opgauge.base.models import Backend
from opgauge.ops import OPS
from opgauge.reports import wording
from opgauge.service.dashboard import error_map, formats
from opgauge.tensor.dtypes import FloatType
from opgauge.wire.comparison import REPEAT_LABEL
from opgauge.wire.verdict import HARMLESS, Verdict

# Plotly and Swagger UI write inline styles. No script is inline, and nothing is evaluated.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def render(request: Request, template: str, status: int = 200, /, **context: object) -> Response:
    def here(**changes: Any) -> str:
        """This view with some parameters changed, from its first page."""
        dropped = {"cursor", "page", *changes}
        kept = [pair for pair in request.query_params.multi_items() if pair[0] not in dropped]
        return url(request.url.path, *kept, **changes)

    page = _TEMPLATES.get_template(f"{template}.html").render(
        request=request,
        asked=request.query_params,
        user=request.state.caller,
        here=here,
        **context,
    )
    # Back shows a stored page without asking, even after a sign-out.
    is_open = request.state.caller is not None and request.state.caller.token is None
    caching = {"Cache-Control": "private, no-cache" if is_open else "no-store"}
    return HTMLResponse(page, status, _HEADERS | caching)


def url(path: str, /, *pairs: tuple[str, str], **parameters: Any) -> str:
    given = [(name, value) for name, value in parameters.items() if value is not None]
    return f"{path}?{urlencode([*pairs, *given], doseq=True)}".removesuffix("?")


def choices(literal: Any) -> tuple[str, ...]:
    """The values of a `Literal`, which may be `Annotated`."""
    values = get_args(literal)
    return values if isinstance(values[0], str) else choices(values[0])


def _visible(value: object) -> object:
    """Control characters and those that reorder text are spelt out. Markup is left as it is."""
    return wording.printable(value) if type(value) is str else value


_TEMPLATES = Environment(
    loader=PackageLoader("opgauge.service.dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_visible,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(formats.FILTERS)
_TEMPLATES.globals.update(
    url=url,
    wording=wording,
    map_cells=error_map.wrong_cells,
    map_shades=error_map.shades,
    OPS=list(OPS),
    BACKENDS=choices(Backend),
    DTYPES=choices(FloatType),
    VERDICTS=choices(Verdict),
    HARMLESS=HARMLESS,
    REPEAT_LABEL=REPEAT_LABEL,
)
