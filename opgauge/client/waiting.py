"""The wait for a job's end, which never outlasts the job's deadline by much."""

import math
import time
from collections.abc import Callable
from typing import Protocol

from opgauge.base import limits
from opgauge.base.errors import ServiceError
from opgauge.client.connection import Connection
from opgauge.wire.job import Job

GRACE_SECONDS = 10.0
"""How long after its deadline a service has to end a job and say so."""

_WATCHED_WAIT_S = 0.5
# Short enough to notice soon that a job is stalled.
_UNWATCHED_WAIT_S = limits.WAIT_SECONDS / 12


class AskForJob(Protocol):
    def __call__(self, *, params: dict[str, float], within_s: float) -> Job: ...


def wait_for_end(
    connection: Connection, ask: AskForJob, job: Job, watch: Callable[[Job], object] | None
) -> Job:
    """`job` is its latest state. A stalled job gets the patience of a service that is away."""
    # A length of time, since this host's clock may not agree with the service's.
    allowed_s = (job.deadline - job.created_at).total_seconds() if job.deadline else math.inf
    latest = time.monotonic() + allowed_s + GRACE_SECONDS
    moving_at = time.monotonic()
    while True:
        if watch:
            watch(job)
        if job.finished_at is not None:
            return job
        moment = time.monotonic()
        if not job.stalled:
            moving_at = moment
        if moment >= latest or moment - moving_at > max(connection.patience_s, GRACE_SECONDS):
            late = " by its deadline" if moment >= latest else ""
            cause = "; ".join(job.waiting) or "it gives no cause"
            raise ServiceError(f"{connection.name} could not finish job {job.id}{late}: {cause}")
        is_watched = watch or latest - moment < GRACE_SECONDS
        wait_s = _WATCHED_WAIT_S if is_watched else _UNWATCHED_WAIT_S
        job = ask(params={"wait": wait_s}, within_s=latest - moment)
