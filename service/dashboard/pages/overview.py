"""What is broken, what is slow, and what waits."""

from fastapi import Request, Response
from sqlalchemy import select

from opgauge.ops import OPS
from opgauge.service.dashboard.queries import catalog, recent_changes, summaries
from opgauge.service.dashboard.rendering import render
from opgauge.service.dashboard.routing import page_router
from opgauge.service.routes.common import Labels, Running
from opgauge.service.store import known_ops, queue, tallies
from opgauge.service.store.devices import model_of
from opgauge.service.store.tables import jobs

router = page_router()

_QUEUE_ROWS = 10


@router.get("/")
def overview_page(request: Request, service: Running, labels: Labels) -> Response:
    db, devices = service.db, sorted(service.dispatcher.devices(), key=catalog.in_order)
    oldest_open = select(jobs.c.id).where(jobs.c.finished_at.is_(None))
    oldest_open = oldest_open.order_by(jobs.c.status.desc(), jobs.c.created_at).limit(_QUEUE_ROWS)
    standings = tallies.standings(db, labels)
    with db.read() as connection:
        if connection.scalar(select(jobs.c.number).limit(1)) is None:
            return render(request, "welcome", devices=devices)
        models = catalog.models(connection)
        recent = recent_changes.Recent.jobs(connection, labels)
        failures, failure_count = recent.failures()
        regressions = recent.regressions(models)
        waiting = connection.scalars(oldest_open).all()
        named = [
            *waiting,
            *(standing.job_id for standing in standings),
            *(cause.witness.job_id for cause in failures),
            *(result.job_id for result, _ in regressions),
        ]
        ran = {standing.op for standing in standings}
        ops = [op for op in known_ops.names(connection) if op in OPS or op in ran]
        known = summaries.of(connection, named, models)
    rows = {(model_of(device), device.driver): device for device in devices}
    return render(
        request,
        "overview",
        devices=devices,
        ops=ops,
        rows=rows,
        online={(model_of(d), d.driver) for d in devices if d.online and d.healthy},
        cells={(each.model, each.driver, each.op): each for each in standings},
        models=models,
        failures=failures,
        failure_count=failure_count,
        regressions=regressions,
        window=recent_changes.JOBS,
        waiting=waiting,
        backlog=queue.backlog(db),
        summaries=known,
    )
