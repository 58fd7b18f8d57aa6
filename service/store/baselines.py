"""Which jobs make up a baseline, and in what order."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, Row, Subquery, false, func, or_, select, union_all

from opgauge.service.access import LOCAL
from opgauge.service.store import facets
from opgauge.service.store.tables import branch_jobs, jobs, reservations, tokens
from opgauge.service.store.tables import facets as facet_table
from opgauge.wire.comparison import COMMIT_LABEL, PULL_REQUEST_LABEL, REPEAT_LABEL

RERUNS = "reruns"
"""A facet of a job and all its reruns, whose value is the first job's id."""
_LABELS_NAMED = 12
_facet = facet_table.c


def members(connection: Connection, labels: Mapping[str, str]) -> Subquery:
    """The columns `job` and `place`. A rerun, or another job of the same commit, has the place of
    the first attempt, so that it never comes after a later commit."""
    if labels.keys() in ({"branch"}, {PULL_REQUEST_LABEL}) and all(labels.values()):
        # The usual baseline is a branch, whose jobs were placed as they came.
        ((name, value),) = labels.items()
        placed = select(*branch_jobs.c["job", "place"]).filter_by(branch=f"{name}={value}")
        # No repeats. For `==`, PostgreSQL would expect hardly any job, and plan for that.
        return placed.where(branch_jobs.c.job <= branch_jobs.c.attempt).subquery()
    conditions = facets.labelled(jobs.c.number, labels)
    for label in {PULL_REQUEST_LABEL, REPEAT_LABEL} - labels.keys():
        conditions.append(facets.lacks(jobs.c.number, label))
    for allowed in submitters(connection, labels).values():
        conditions.append(jobs.c.submitter.in_(allowed))
    own = select(jobs.c.number).where(*conditions).cte()
    first = func.min(_facet.job).over(partition_by=(_facet.name, _facet.value))
    places = union_all(
        select(own.c.number.label("job"), own.c.number.label("place")),
        select(_facet.job, first).where(
            _facet.name.in_([RERUNS, f"label:{COMMIT_LABEL}"]),
            # Plus 0, or SQLite would try every job with every commit.
            (_facet.job + 0).in_(select(own.c.number)),
        ),
    ).subquery()
    place = func.min(places.c.place).label("place")
    return select(places.c.job, place).group_by(places.c.job).subquery()


def submitters(connection: Connection, labels: Mapping[str, str]) -> dict[str, list[str]]:
    """By name, who may give each of these labels that is reserved. Whoever opens the store itself
    needs no token, and always may."""
    found = {}
    name, value = reservations.c["name", "value"]
    asked = or_(false(), *((name == k) & (value == v) for k, v in labels.items()))
    for row in connection.execute(select(reservations).where(asked)).all():
        named = tokens.c.id.in_(row.tokens) | tokens.c.name.in_(row.tokens)
        found[row.name] = [LOCAL, *connection.scalars(select(tokens.c.id).where(named))]
    return found


def only(job: int) -> Subquery:
    """One job, in the form of `members`."""
    number = jobs.c.number
    return select(number.label("job"), number.label("place")).where(number == job).subquery()


def mark_rerun(connection: Connection, rerun: int, original: Row[Any]) -> None:
    first = select(_facet.value).where(_facet.name == RERUNS, _facet.job == original.number)
    facet = (RERUNS, connection.scalar(first) or original.id)
    for job in (original.number, rerun):
        facets.add(connection, job, [facet])


def labels_in_use(connection: Connection, like: Mapping[str, str], before: int) -> list[str]:
    """Some that could make a baseline: those with these names first, and the most used."""
    asked = _facet.name.in_([name for name, _ in facets.of_labels(like)])
    transient = [f"label:{name}" for name in (COMMIT_LABEL, REPEAT_LABEL)]
    query = (
        select(_facet.name, _facet.value)
        .where(_facet.name.startswith("label:"), asked | _facet.name.not_in(transient))
        .where(_facet.job <= before, facets.lacks(_facet.job, PULL_REQUEST_LABEL))
        .group_by(_facet.name, _facet.value)
        .order_by(asked.desc(), func.count().desc(), func.max(_facet.job).desc())
        .limit(_LABELS_NAMED)
    )
    return [f"{name.removeprefix('label:')}={value}" for name, value in connection.execute(query)]
