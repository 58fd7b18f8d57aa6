"""What routes depend on: the store, a scope, a page, and the filters that several share."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends, Path, Query, Request, Security
from fastapi.security import HTTPBearer
from starlette.concurrency import run_in_threadpool

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.base.notation import pairs
from opgauge.base.validation import suggest
from opgauge.ops import OPS
from opgauge.service.access import Caller
from opgauge.service.errors import Unauthorized
from opgauge.service.service import Service
from opgauge.service.store import known_ops
from opgauge.service.store.database import Database
from opgauge.service.store.paging import Window
from opgauge.wire.token import Scope
from opgauge.wire.verdict import Verdict

# Only describes the header in the OpenAPI schema; the guard has read it already.
_BEARER = HTTPBearer(auto_error=False, scheme_name="token")


def needs(scope: Scope) -> Callable[..., Awaitable[Caller]]:
    async def caller(request: Request, _: object = Security(_BEARER, scopes=[scope])) -> Caller:
        found: Caller | None = request.state.caller
        if found is None:
            raise Unauthorized("this service needs a token: send Authorization: Bearer TOKEN")
        found.require(scope)
        return found

    return caller


# Dependencies are async, though they await nothing, so that each does not cost a thread.
async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _db(request: Request) -> Database:
    return (await _service(request)).db


async def _window(
    cursor: Annotated[
        str | None, Query(pattern=r"^[0-9]{1,18}$", description="`next` from the page before.")
    ] = None,
    limit: Annotated[int, Query(ge=1, le=limits.PAGE_ITEMS)] = Window.limit,
) -> Window:
    return Window(None if cursor is None else int(cursor), limit)


async def _labels(
    label: Annotated[
        tuple[str, ...], Query(max_length=limits.LABELS, description="NAME=VALUE; all must match.")
    ] = (),
) -> dict[str, str]:
    return pairs(label, "label")


async def _op(
    request: Request,
    op: Annotated[
        str | None, Query(examples=list(OPS), description="A built-in op, or a user's, by name.")
    ] = None,
) -> str | None:
    if op is None or op in OPS:
        return op
    return await run_in_threadpool(_known_op, await _db(request), op.strip())


def _known_op(db: Database, name: str) -> str:
    with db.read() as connection:
        known = known_ops.names(connection)
    spelt = {each.lower(): each for each in known}
    if name not in known and name.lower() not in spelt:
        raise BadInput(f"{name[:60]!r} is unknown; {suggest(name[:60], known)}", "op")
    return name if name in known else spelt[name.lower()]


Reads = Depends(needs("read"))
Submitter = Annotated[Caller, Depends(needs("submit"))]
Running = Annotated[Service, Depends(_service)]
Store = Annotated[Database, Depends(_db)]
Paging = Annotated[Window, Depends(_window)]
Labels = Annotated[dict[str, str], Depends(_labels)]

RowId = Annotated[int, Path(ge=0, lt=10**18)]
Op = Annotated[str | None, Depends(_op)]
DeviceId = Annotated[str | None, Query(description="A device's id.")]
DeviceName = Annotated[str | None, Query(description="A part of the device's name, in any case.")]
Verdicts = Annotated[tuple[Verdict, ...], Query(max_length=16, description="Any of these.")]
Light = Annotated[bool, Query(description="Leave out timing samples, landscapes and logs.")]
