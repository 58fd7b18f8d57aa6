"""Signing in puts a token in a cookie. The guard honours it for writes only from our own pages."""

import re
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse

from opgauge.service.access import TOKEN_COOKIE, Caller
from opgauge.service.dashboard.rendering import render
from opgauge.service.dashboard.routing import PageRoute, see_other
from opgauge.service.dashboard.sent_forms import fields_of
from opgauge.service.errors import Forbidden
from opgauge.service.routes.common import Store
from opgauge.service.store import tokens
from opgauge.service.web.guard import is_from_own_page

router = APIRouter(route_class=PageRoute)

_COOKIE_SECONDS = 30 * 86_400
_OWN_FIELDS = ("token", "then", "resend")


async def _from_own_page(request: Request) -> None:
    """Or another site could sign a visitor out, or in under a token of its choosing."""
    if not is_from_own_page(request):
        raise Forbidden("Origin: sign in and out on the service's own pages")


@router.get("/sign-in")
def sign_in_page(request: Request, then: str = "/") -> Response:
    caller = request.state.caller
    if caller is not None and caller.may("read"):
        return see_other(_own_path(then))
    return render(request, "sign_in", then=then, held=None, errors={})


@router.post("/sign-in", dependencies=[Depends(_from_own_page)])
def sign_in(
    request: Request, db: Store, sent: Annotated[list[tuple[str, str]], Depends(fields_of)]
) -> Response:
    """With `resend`, the other fields are a form that was submitted after the session's end."""
    fields = dict(sent)
    secret, then = fields.get("token", "").strip(), fields.get("then", "/")
    held = [pair for pair in sent if pair[0] not in _OWN_FIELDS] if "resend" in fields else None
    found = tokens.find(db, secret)
    if found is None or not Caller(found).may("read"):
        cause = "this token lacks the scope read" if found else "the token is unknown or revoked"
        return render(request, "sign_in", 401, then=then, held=held, errors={"token": cause})
    # On a 307 the browser posts the same fields again, now with the cookie.
    response = RedirectResponse(_own_path(then), 303 if held is None else 307)
    # Lax and not strict, so that a link from a chat or a CI log opens signed in.
    response.set_cookie(
        TOKEN_COOKIE,
        secret,
        max_age=_COOKIE_SECONDS,
        httponly=True,
        samesite="lax",
        # A proxy that ends TLS hides the scheme from us, but the browser states it.
        secure=request.headers.get("origin", "").startswith("https:"),
    )
    return response


@router.post("/sign-out", dependencies=[Depends(_from_own_page)])
def sign_out() -> Response:
    response = see_other("/sign-in")
    response.delete_cookie(TOKEN_COOKIE, httponly=True)
    return response


def _own_path(path: str) -> str:
    """Browsers read `//host` and `/\\host` as other sites, and drop tabs before they look."""
    return path if re.fullmatch(r"/(?![/\\])[!-~]*", path) else "/"
