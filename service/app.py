"""The web application around a running service."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI

from opgauge.service.routes import (
    admin,
    blobs,
    catalog,
    jobs,
    monitoring,
    reports,
    results,
    sources,
    tunings,
    workers,
)
from opgauge.service.service import Service
from opgauge.service.web.error_bodies import HANDLED, answer_error
from opgauge.service.web.guard import API, Guard
from opgauge.service.web.observer import Observer
from opgauge.wire.api import ErrorBody

# Routes are tried in this order, and workers send the most requests.
_API_ROUTERS = [
    workers.router,
    jobs.router,
    results.router,
    reports.router,
    sources.router,
    tunings.router,
    catalog.router,
    blobs.router,
    admin.router,
]
_TAGS_SHOWN_FIRST = ("jobs", "results", "reports", "tunings", "catalog", "blobs", "admin")
_ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorBody, "description": "The request is refused."},
    "5XX": {"model": ErrorBody, "description": "The service or its database failed."},
}


def create_app(service: Service, *, private: bool = False) -> FastAPI:
    """A `private` app is on no network: it needs no token, and serves the API alone."""
    app = FastAPI(
        title="opgauge",
        version=version("opgauge"),
        summary="Conformance checks, timings and tuned work sizes for GPU kernels.",
        # FastAPI's own pages load their scripts from the internet, and labs are often offline.
        docs_url=None,
        redoc_url=None,
        responses=_ERRORS,
        openapi_tags=[{"name": tag} for tag in _TAGS_SHOWN_FIRST],
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    for kind in HANDLED:
        app.add_exception_handler(kind, answer_error)
    app.add_middleware(Guard, service=service, private=private)
    app.add_middleware(Observer)
    for router in _API_ROUTERS:
        app.include_router(router, prefix=API)
    app.include_router(monitoring.router)
    if not private:
        # Late, so that a one-shot command does not pay for pages that nobody can open.
        from opgauge.service.dashboard.site import add_dashboard

        add_dashboard(app)
    return app
