"""How a page's route differs from the API's: it takes forms, and answers errors in HTML."""

from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

from opgauge.base.errors import OpgaugeError
from opgauge.service.dashboard.rendering import render
from opgauge.service.dashboard.sent_forms import fields_of
from opgauge.service.errors import Unauthorized
from opgauge.service.routes.common import Reads
from opgauge.service.web.error_bodies import answer_error
from opgauge.service.web.guard import is_from_own_page
from opgauge.wire.api import ErrorBody

PageNumber = Annotated[int, Query(ge=1, le=1_000_000)]


class PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_page(request: Request) -> Response:
            # A form sends its empty fields too, and they ask for nothing.
            given = [(name, text.strip()) for name, text in request.query_params.multi_items()]
            request.scope["query_string"] = urlencode([pair for pair in given if pair[1]]).encode()
            request = Request(request.scope, request.receive)
            try:
                try:
                    return await handle(request)
                except Unauthorized:
                    return await _ask_to_sign_in(request)
            except (OpgaugeError, RequestValidationError, HTTPException) as error:
                return await error_page(request, error)

        return handle_page


async def _ask_to_sign_in(request: Request) -> Response:
    here = f"{request.url.path}?{request.url.query}".removesuffix("?")
    # Another site's form must not wait here for the visitor's token.
    if request.method == "POST" and is_from_own_page(request):
        held = await fields_of(request)
        return render(request, "sign_in", 401, then=here, held=held, errors={})
    return see_other(f"/sign-in?{urlencode({'then': here if request.method == 'GET' else '/'})}")


def page_router() -> APIRouter:
    return APIRouter(route_class=PageRoute, dependencies=[Reads])


def see_other(path: str) -> Response:
    return RedirectResponse(path, HTTPStatus.SEE_OTHER)


async def error_page(request: Request, error: Exception) -> Response:
    """The status and the words that the API would give."""
    answer = await answer_error(request, error)
    status = HTTPStatus(answer.status_code)
    body = ErrorBody.model_validate_json(bytes(answer.body))
    is_mistake = status == HTTPStatus.UNPROCESSABLE_ENTITY
    phrase = "The request has a mistake" if is_mistake else status.phrase
    return render(request, "error", status, error=body, phrase=phrase)
