"""Adds the pages, and the files that they load, to the web application."""

from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles

from opgauge.service.dashboard.pages import (
    api_docs,
    compare,
    devices,
    job,
    jobs,
    new_job,
    overview,
    performance,
    result,
    sign_in,
    support,
    tunings,
)
from opgauge.service.dashboard.routing import error_page
from opgauge.service.web.error_bodies import answer_error
from opgauge.service.web.guard import API

# `new_job` stands before `job`, whose path would take "new" for an id.
_PAGES = (overview, support, jobs, new_job, job, result, performance, compare, tunings, devices)
# Labs are often offline, so scripts come from installed packages. None of them is imported.
_FOLDERS = {
    "/static/plotly": ("plotly", "package_data"),
    "/static/swagger": ("fastapi_offline", "static"),
    "/static": ("opgauge.service.dashboard", "static"),
}


def add_dashboard(app: FastAPI) -> None:
    for page in (*_PAGES, api_docs, sign_in):
        app.include_router(page.router, include_in_schema=False)
    for path, folder in _FOLDERS.items():
        app.mount(path, StaticFiles(packages=[folder]), "static")
    app.add_exception_handler(404, _no_such_path)


async def _no_such_path(request: Request, error: Exception) -> Response:
    in_browser = "text/html" in request.headers.get("accept", "")
    answer = error_page if in_browser and not request.url.path.startswith(API) else answer_error
    return await answer(request, error)
