"""The form that submits a job."""

import secrets
from http import HTTPStatus

from fastapi import Request, Response
from starlette.concurrency import run_in_threadpool

from opgauge.base import limits
from opgauge.base.errors import BadInput, NothingToRun
from opgauge.base.models import fingerprint
from opgauge.service.dashboard.job_form import FormErrors, JobForm
from opgauge.service.dashboard.queries import catalog
from opgauge.service.dashboard.rendering import choices, render
from opgauge.service.dashboard.routing import page_router, see_other
from opgauge.service.errors import Forbidden, Refusal
from opgauge.service.routes.common import Running, Submitter
from opgauge.service.service import Service
from opgauge.suite import suites
from opgauge.wire.timing import TuneLevel

router = page_router()


@router.get("/jobs/new")
def new_job_page(request: Request, service: Running) -> Response:
    """The query may fill the form in."""
    form = JobForm.of(request.query_params) if request.query_params else JobForm(suite="smoke")
    return _form_page(request, service, form, {})


@router.post("/jobs/new")
async def submit_form(request: Request, service: Running, caller: Submitter) -> Response:
    async with request.form(max_files=0, max_part_size=limits.BODY_BYTES) as sent:
        form, visit = JobForm.of(sent), str(sent.get("visit", secrets.token_hex(8)))

    def submit() -> Response:
        status: int = HTTPStatus.UNPROCESSABLE_ENTITY
        try:
            # A second click on the button sends the same key, and so makes no second job.
            key = fingerprint([visit, repr(form)])
            return see_other(f"/jobs/{service.submit(form.spec(), caller, key).id}")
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


def _form_page(
    request: Request, service: Service, form: JobForm, errors: dict[str, str], status: int = 200
) -> Response:
    return render(
        request,
        "new_job",
        status,
        form=form,
        errors=errors,
        visit=secrets.token_hex(8),
        suites=suites.DESCRIPTIONS,
        levels=choices(TuneLevel),
        devices=sorted((d for d in service.dispatcher.devices() if d.online), key=catalog.in_order),
    )
