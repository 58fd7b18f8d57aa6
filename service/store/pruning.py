"""Dropping what is large and old. Verdicts, medians and tunings stay for good."""

from datetime import datetime, timedelta

from sqlalchemy import delete, select, update

from opgauge.service.store.columns import now
from opgauge.service.store.database import Database
from opgauge.service.store.tables import (
    blobs,
    devices,
    facets,
    jobs,
    outcomes,
    results,
    winner_uses,
)
from opgauge.wire.api import Pruned

# Short transactions, so that results keep coming in meanwhile.
_RESULTS_AT_ONCE = 2_000


def prune(db: Database, older_than: timedelta) -> Pruned:
    cutoff = now() - older_than
    sizes = _drop_blobs(db, cutoff)
    with db.write() as connection:
        gone = connection.execute(delete(devices).where(devices.c.online_until < cutoff)).rowcount
        connection.execute(delete(winner_uses).where(winner_uses.c.used_at < cutoff))
    return Pruned(
        samples=_drop_samples(db, cutoff), blobs=len(sizes), blob_bytes=sum(sizes), devices=gone
    )


def _drop_samples(db: Database, cutoff: datetime) -> int:
    old = (
        select(outcomes.c.result)
        .join(results)
        .where(outcomes.c.samples.is_not(None), results.c.created_at < cutoff)
        .order_by(outcomes.c.result)
        .limit(_RESULTS_AT_ONCE)
    )
    total = 0
    while True:
        with db.write() as connection:
            ids = connection.scalars(old).all()
            connection.execute(
                update(outcomes).where(outcomes.c.result.in_(ids)).values(samples=None)
            )
        total += len(ids)
        if len(ids) < _RESULTS_AT_ONCE:
            return total


def _drop_blobs(db: Database, cutoff: datetime) -> list[int]:
    """The sizes of those dropped."""
    needed = (
        select(facets.c.value)
        .join(jobs)
        .where(facets.c.name == "blob", jobs.c.finished_at.is_(None))
    )
    unused = (blobs.c.used_at < cutoff, blobs.c.id.not_in(needed))
    with db.read() as connection:
        ids = connection.scalars(select(blobs.c.id).where(*unused)).all()
    sizes: list[int] = []
    for blob_id in ids:
        # Asked again, since a job may have come for it meanwhile.
        dropping = delete(blobs).where(blobs.c.id == blob_id, *unused).returning(blobs.c.size)
        with db.write() as connection:
            sizes += connection.scalars(dropping)
    return sizes
