"""Which branch each job is on, and its place there. The rules are those of `baselines.members`.

A branch goes by its label, such as `branch=main`. A pull request is a branch of its own, since a
fork's branch may be `main` too. The jobs with neither label share the branch `branch=`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import (
    BigInteger,
    Connection,
    Row,
    bindparam,
    case,
    delete,
    func,
    insert,
    select,
    update,
)

from opgauge.service.store import baselines, facets, specs
from opgauge.service.store.database import add_missing
from opgauge.service.store.tables import branch_jobs, branches, jobs
from opgauge.service.store.tables import facets as facet_table
from opgauge.wire.comparison import COMMIT_LABEL, PULL_REQUEST_LABEL, REPEAT_LABEL

LABELS = ("branch", PULL_REQUEST_LABEL)
MAIN = ("branch=main", "branch=master")
UNLABELLED = "branch="

_facet, _own = facet_table.c, facet_table.alias().c
_JOB = bindparam("which", type_=BigInteger)
_PLACED = select(branch_jobs).where(branch_jobs.c.job == _JOB)
_REPEATED = select(branch_jobs).join(jobs, jobs.c.number == branch_jobs.c.job)
_REPEATED = _REPEATED.where(jobs.c.id == bindparam("id"), jobs.c.submitter == bindparam("by"))
_FIRST_PLACE = (
    select(func.min(branch_jobs.c.place))
    .join(facet_table, _facet.job == branch_jobs.c.job)
    # With a suffix, or SQLite would begin with every job of the branch.
    .where(branch_jobs.c.branch.concat("") == bindparam("branch"))
    .where(_facet.name == bindparam("name"), _facet.value == bindparam("value"))
)
_FIRST_ATTEMPTS = select(_own.job, _own.value).where(_own.name == baselines.RERUNS)
_LOCK = (
    update(branches)
    .where(branches.c.name == _PLACED.with_only_columns(branch_jobs.c.branch).scalar_subquery())
    .values(last_job=case((branches.c.last_job < _JOB, _JOB), else_=branches.c.last_job))
)


def name_of(labels: Mapping[str, str]) -> str:
    name = PULL_REQUEST_LABEL if PULL_REQUEST_LABEL in labels else "branch"
    return f"{name}={labels.get(name, '')}"


def enter(connection: Connection, job: Row[Any], *, is_rerun: bool) -> None:
    """Places a new job. Whether its submitter may use its labels has been checked."""
    own = _FIRST_ATTEMPTS.where(_own.job == job.number)
    _place(connection, job, dict(connection.execute(own).all()) if is_rerun else {})


def enter_anew(connection: Connection, branch: str | None = None) -> bool:
    """Places the jobs of that branch, or of all, by today's reservations. True if any moved."""
    asked, placed, lock = select(jobs), select(branch_jobs), select(branches)
    if branch is not None:
        name, _, value = branch.partition("=")
        (labelled,) = facets.labelled(jobs.c.number, {name: value})
        repeats = ~facets.lacks(jobs.c.number, REPEAT_LABEL)
        asked = asked if branch == UNLABELLED else asked.where(labelled | repeats)
        placed, lock = placed.filter_by(branch=branch), lock.filter_by(name=branch)
    connection.execute(lock.with_for_update())
    before = set(connection.execute(placed))
    connection.execute(
        delete(branch_jobs).where(
            branch_jobs.c.job.in_(placed.with_only_columns(branch_jobs.c.job))
        )
    )
    first_attempts = dict(connection.execute(_FIRST_ATTEMPTS).all())
    allowed: dict[str, Sequence[str] | None] = {}
    for job in connection.execute(asked.order_by(jobs.c.number)).all():
        if (own := name_of(job.labels)) not in allowed:
            name, _, value = own.partition("=")
            allowed[own] = baselines.submitters(connection, {name: value}).get(name)
        if REPEAT_LABEL in job.labels or job.submitter in (allowed[own] or [job.submitter]):
            _place(connection, job, first_attempts, only_on=branch)
    return set(connection.execute(placed)) != before


def hold(connection: Connection, job: int) -> Row[Any] | None:
    """The job's row of `branch_jobs`, if any. Its branch is locked until the transaction ends."""
    connection.execute(_LOCK, {"which": job})
    return connection.execute(_PLACED, {"which": job}).first()


def _place(
    connection: Connection,
    job: Row[Any],
    first_attempts: Mapping[int, str],
    only_on: str | None = None,
) -> None:
    if REPEAT_LABEL in job.labels:
        _place_repeat(connection, job, only_on)
        return
    branch = name_of(job.labels)
    if only_on not in (None, branch):
        return
    shared = {
        f"label:{COMMIT_LABEL}": job.labels.get(COMMIT_LABEL),
        baselines.RERUNS: first_attempts.get(job.number),
    }
    places = [
        connection.scalar(_FIRST_PLACE, {"branch": branch, "name": name, "value": value})
        for name, value in shared.items()
        if value is not None
    ]
    place = min(filter(None, places), default=job.number)
    add_missing(connection, branches, [{"name": branch, "last_job": job.number}])
    row = {"job": job.number, "branch": branch, "place": place, "attempt": job.number}
    connection.execute(insert(branch_jobs), row)


def _place_repeat(connection: Connection, job: Row[Any], only_on: str | None) -> None:
    """As in the gate, only one of its job's own submitter and time limit counts."""
    wanted = {"id": job.labels[REPEAT_LABEL], "by": job.submitter}
    repeated = connection.execute(_REPEATED, wanted).first()
    if repeated is None or only_on not in (None, repeated.branch):
        return
    if len(set(specs.time_limits(connection, [job.number, repeated.job]).values())) == 1:
        connection.execute(insert(branch_jobs), {**repeated._mapping, "job": job.number})
