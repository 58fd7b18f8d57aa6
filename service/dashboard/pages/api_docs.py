"""Swagger UI on the service's own schema."""

from fastapi import Request, Response

from opgauge.service.dashboard.rendering import render
from opgauge.service.dashboard.routing import page_router

router = page_router()


@router.get("/docs")
def api_docs_page(request: Request) -> Response:
    return render(request, "api_docs")
