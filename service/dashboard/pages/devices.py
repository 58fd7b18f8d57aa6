"""The lab's devices."""

from fastapi import Request, Response

from opgauge.service.dashboard.queries import catalog
from opgauge.service.dashboard.rendering import render
from opgauge.service.dashboard.routing import page_router
from opgauge.service.routes.common import Running, Store
from opgauge.service.store import devices

router = page_router()


@router.get("/devices")
def devices_page(request: Request, service: Running) -> Response:
    known = sorted(service.dispatcher.devices(), key=catalog.in_order)
    return render(request, "devices", devices=known)


@router.get("/devices/{device_id:path}")
def device_page(request: Request, device_id: str, db: Store) -> Response:
    return render(request, "device", device=devices.get(db, device_id))
