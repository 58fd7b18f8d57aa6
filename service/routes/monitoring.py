"""What load balancers and monitors ask."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from sqlalchemy import select

from opgauge.service import metrics
from opgauge.service.routes.common import Reads, Running, Store
from opgauge.service.service import Service
from opgauge.service.store import queue
from opgauge.wire.api import DeviceStatus, Health

router = APIRouter(tags=["monitoring"])


@router.get("/healthz")
def get_health(request: Request, db: Store) -> Health:
    """503 while the database is away. Needs no token."""
    with db.read() as connection:
        connection.execute(select(1))
    return Health(version=request.app.version)


@router.get("/metrics", dependencies=[Reads], response_class=PlainTextResponse)
def get_metrics(service: Running) -> Response:
    """In Prometheus's text format. Gauges speak of the store, and counters of this replica."""
    text = generate_latest(_Scrape(service))
    return Response(text, media_type="text/plain; version=0.0.4")


@dataclass(frozen=True)
class _Scrape:
    service: Service

    def collect(self) -> Iterator[Metric]:
        yield from metrics.REGISTRY.collect()
        backlog = queue.backlog(self.service.db)
        devices = Counter({"ready": 0, "unhealthy": 0, "offline": 0})
        devices.update(map(_state, self.service.dispatcher.devices()))
        yield _by_state("opgauge_open_jobs", "Jobs that are not over.", backlog.jobs)
        yield _by_state("opgauge_tasks", "Tasks that have open cases.", backlog.tasks)
        yield _by_state("opgauge_devices", "Known devices.", devices)
        yield GaugeMetricFamily(
            "opgauge_oldest_open_job_seconds", "0 with no open job.", backlog.oldest_job_s
        )
        if self.service.settings.broker is not None:
            yield GaugeMetricFamily(
                "opgauge_unpublished_tasks", "Tasks that wait for the broker.", backlog.unpublished
            )


def _state(device: DeviceStatus) -> str:
    if not device.online:
        return "offline"
    return "ready" if device.healthy else "unhealthy"


def _by_state(name: str, description: str, counts: Mapping[str, int]) -> Metric:
    gauge = GaugeMetricFamily(name, description, labels=["state"])
    for state, count in counts.items():
        gauge.add_metric([state], count)
    return gauge
