"""The job that a reader means by an id, a commit or a label, as the pages abbreviate them."""

from collections.abc import Mapping

from sqlalchemy import Column, ColumnElement, Connection, select

from opgauge.base.errors import BadInput
from opgauge.base.notation import pairs
from opgauge.service.errors import NotFound
from opgauge.service.store import facets
from opgauge.service.store.tables import facets as facet_table
from opgauge.service.store.tables import jobs, results
from opgauge.wire.comparison import COMMIT_LABEL, REPEAT_LABEL

_SHORTEST = 4
_JOBS_TRIED = 20


def labels(connection: Connection, text: str) -> dict[str, str]:
    """NAME=VALUE, with a short commit spelt out."""
    given = pairs([text], "")
    if COMMIT_LABEL in given:
        given[COMMIT_LABEL] = _commit(connection, given[COMMIT_LABEL]) or given[COMMIT_LABEL]
    return given


def job(connection: Connection, text: str, like: str | None = None) -> str:
    """Its id. Of several with a label, the newest that shares a series with the job `like`."""
    if "=" in text:
        found = _labelled(connection, labels(connection, text), like)
    elif not (found := _completed(connection, jobs.c.id, text.removeprefix("job "))):
        commit = _commit(connection, text)
        found = commit and _labelled(connection, {COMMIT_LABEL: commit}, like)
    if not found:
        raise NotFound("job with the label" if "=" in text else "job or commit", text)
    return found


def _commit(connection: Connection, start: str) -> str | None:
    is_commit = facet_table.c.name == f"label:{COMMIT_LABEL}"
    return _completed(connection, facet_table.c.value, start, is_commit)


def _completed(
    connection: Connection, column: Column[str], start: str, *among: ColumnElement[bool]
) -> str | None:
    values = select(column).where(*among).distinct().limit(2)
    found = connection.scalars(values.where(column == start)).all()
    if not found and len(start) >= _SHORTEST:
        found = connection.scalars(values.where(column.startswith(start, autoescape=True))).all()
    if found[1:]:
        raise BadInput(f"both {found[0]} and {found[1]} begin so; give more of it")
    return found[0] if found else None


def _labelled(connection: Connection, given: Mapping[str, str], like: str | None) -> str | None:
    query = select(*jobs.c["id", "number"]).where(*facets.labelled(jobs.c.number, given))
    query = query.where(facets.lacks(jobs.c.number, REPEAT_LABEL))
    rows = connection.execute(query.order_by(jobs.c.number.desc()).limit(_JOBS_TRIED)).all()
    others = [row for row in rows if row.id != like] or rows
    if like and others[1:]:
        theirs = results.alias()
        series = select(theirs.c.series).join(jobs, jobs.c.number == theirs.c.job)
        shared = results.c.series.concat("").in_(series.where(jobs.c.id == like))
        for row in others:
            own = select(results.c.id).where(results.c.job == row.number, shared)
            if connection.scalar(own.limit(1)):
                return str(row.id)
    return str(others[0].id) if others else None
