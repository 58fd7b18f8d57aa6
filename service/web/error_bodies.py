"""Turns whatever went wrong into the one error body."""

import logging
from collections.abc import Mapping, Sequence

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from opgauge.base import limits
from opgauge.base.errors import BadInput, NothingToRun
from opgauge.base.validation import explain
from opgauge.service.errors import Refusal, Unauthorized, Unavailable
from opgauge.wire.api import ErrorBody, ErrorCode, FieldError

log = logging.getLogger(__name__)

HANDLED = (BadInput, NothingToRun, Refusal, RequestValidationError, HTTPException, Exception)


async def answer_error(request: Request, error: Exception) -> Response:
    match error:
        case RequestValidationError():
            return _bad_input(_findings(request, error))
        case BadInput():
            return _bad_input([error])
        case NothingToRun():
            return _answer(409, "no_device", str(error))
        case Unauthorized():
            return _answer(error.status, error.code, str(error), {"WWW-Authenticate": "Bearer"})
        case Unavailable():
            # The cause names hosts and users, so it goes to the log alone.
            log.warning("%s", error)
            detail = f"{error.summary}; try again"
            return _answer(error.status, error.code, detail, {"Retry-After": "1"})
        case Refusal():
            return _answer(error.status, error.code, str(error))
        case HTTPException():
            code: ErrorCode = "not_found" if error.status_code == 404 else "bad_input"
            return _answer(error.status_code, code, error.detail, error.headers)
    return _answer(500, "internal", "the service failed; its log has the cause")


def _findings(request: Request, error: RequestValidationError) -> list[BadInput]:
    body_field = request.scope["route"].body_field
    model = body_field.field_info.annotation if body_field else BaseModel
    in_body, others = [], []
    for found in error.errors():
        source, *place = found["loc"]
        if source == "body":
            in_body.append({**found, "loc": tuple(place)})
        else:
            others += explain([{**found, "loc": place[:1]}], model, {place[0]: None})
    if in_body and not isinstance(error.body, dict):
        return [BadInput("the body must be a JSON object")]
    return others + explain(in_body, model, error.body)


def _bad_input(findings: Sequence[BadInput]) -> Response:
    shown = findings[: limits.MISTAKES]
    body = ErrorBody(
        code="bad_input",
        detail="\n".join(str(found) for found in shown),
        errors=[FieldError(field=found.field, message=found.message) for found in shown],
    )
    return JSONResponse(body.model_dump(), 422)


def _answer(
    status: int, code: ErrorCode, detail: str, headers: Mapping[str, str] | None = None
) -> Response:
    return JSONResponse(ErrorBody(code=code, detail=detail).model_dump(), status, headers)
