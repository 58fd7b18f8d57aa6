"""The form that submits a job."""

import secrets
from http import HTTPStatus
from tempfile import SpooledTemporaryFile

from fastapi import Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import ImmutableMultiDict

from opgauge.base.errors import BadInput, NothingToRun
from opgauge.base.models import fingerprint
from opgauge.files import LocalJob
from opgauge.service.access import Caller
from opgauge.service.dashboard.job_form import FormErrors, JobForm
from opgauge.service.dashboard.queries import catalog
from opgauge.service.dashboard.rendering import choices, render
from opgauge.service.dashboard.routing import page_router, see_other
from opgauge.service.dashboard.sent_forms import BINARY, fields_of
from opgauge.service.dashboard.starting_points import STARTING_POINTS
from opgauge.service.errors import Forbidden, NotFound, Refusal
from opgauge.service.routes.common import Running
from opgauge.service.service import Service
from opgauge.service.store import blobs
from opgauge.suite import suites
from opgauge.wire.timing import TuneLevel

router = page_router()


@router.get("/jobs/new")
def new_job_page(request: Request, service: Running, start: str | None = None) -> Response:
    """The query may fill the form in."""
    if start is not None and start not in STARTING_POINTS:
        raise NotFound("starting point", start)
    form = STARTING_POINTS[start].form() if start else JobForm.of(request.query_params)
    return _form_page(request, service, form, {})


@router.post("/jobs/new")
async def submit_form(request: Request, service: Running) -> Response:
    sent = ImmutableMultiDict(await fields_of(request))
    form, visit = JobForm.of(sent), sent.get("visit") or secrets.token_hex(8)
    caller: Caller = request.state.caller

    def submit() -> Response:
        status: int = HTTPStatus.UNPROCESSABLE_ENTITY
        try:
            caller.require("submit")
            job = form.job()
            _store_tensors(service, job)
            # A second click on the button sends the same key, and so makes no second job.
            key = fingerprint([visit, repr(form)])
            return see_other(f"/jobs/{service.submit(job, caller, key).id}")
        except FormErrors as found:
            errors = found.by_field
        except BadInput as error:
            errors = form.placed([error])
        except NothingToRun as error:
            status, errors = HTTPStatus.CONFLICT, {"device": str(error)}
        except Forbidden as error:
            status, errors = error.status, {"manifest" if form.manifest else "": str(error)}
        except Refusal as error:
            status, errors = error.status, {"": str(error)}
        return _form_page(request, service, form, errors, status)

    return await run_in_threadpool(submit)


def _store_tensors(service: Service, job: LocalJob) -> None:
    for content in job.blobs.values():
        assert isinstance(content, bytes)
        with SpooledTemporaryFile(blobs.CHUNK_BYTES) as file:
            file.write(content)
            blobs.save(service.db, file)


def _form_page(
    request: Request, service: Service, form: JobForm, errors: dict[str, str], status: int = 200
) -> Response:
    return render(
        request,
        "new_job",
        status,
        form=form,
        errors=errors,
        starts=STARTING_POINTS,
        binary=BINARY,
        visit=secrets.token_hex(8),
        suites=suites.DESCRIPTIONS,
        levels=choices(TuneLevel),
        devices=sorted((d for d in service.dispatcher.devices() if d.online), key=catalog.in_order),
    )
