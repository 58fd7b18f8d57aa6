"""The jobs that a reader means by an id, a commit or a label, as the pages show them."""

import re
from collections.abc import Mapping, Sequence

from sqlalchemy import Column, ColumnElement, Connection, select

from opgauge.base.errors import BadInput
from opgauge.base.notation import pairs
from opgauge.service.errors import NotFound
from opgauge.service.store import facets
from opgauge.service.store.tables import branches, jobs, results
from opgauge.service.store.tables import facets as facet_table
from opgauge.wire.comparison import COMMIT_LABEL, REPEAT_LABEL

_SHORTEST = 4
_JOBS_TRIED = 100


def spelt_out(connection: Connection, text: str) -> str:
    """An id, a commit or NAME=VALUE, for what was copied from a page or is a branch's name."""
    if address := re.fullmatch(r"https?://\S+/jobs/(\w+)\S*", text):
        return address[1]
    if shown := re.fullmatch(r"(?:(job|commit)|(branch|pull[ _]request)) +([^=]+)", text, re.I):
        return shown[3] if shown[1] else f"{shown[2].lower().replace(' ', '_')}={shown[3]}"
    return connection.scalar(select(branches.c.name).filter_by(name=f"branch={text}")) or text


def labels(connection: Connection, text: str) -> dict[str, str]:
    return with_whole_commit(connection, pairs([text], ""))


def with_whole_commit(connection: Connection, given: Mapping[str, str]) -> dict[str, str]:
    whole = _commit(connection, given[COMMIT_LABEL]) if COMMIT_LABEL in given else None
    return {**given, COMMIT_LABEL: whole} if whole else dict(given)


def find(connection: Connection, text: str) -> list[str]:
    """Their ids, newest first. A label means its newest job, and the others of that commit."""
    if "=" in text:
        found = _labelled(connection, labels(connection, text))
    elif job_id := _completed(connection, jobs.c.id, text):
        found = [job_id]
    else:
        commit = _commit(connection, text)
        found = _labelled(connection, {COMMIT_LABEL: commit}) if commit else []
    if not found:
        raise NotFound("job with the label" if "=" in text else "job, commit or branch", text)
    return found


def paired(connection: Connection, bases: Sequence[str], news: Sequence[str]) -> tuple[str, str]:
    """The newest of each that share a series, since a commit may have a job for each kernel."""
    for new in news if bases[1:] or news[1:] else ():
        own = results.alias()
        number = select(jobs.c.number).where(jobs.c.id == new).scalar_subquery()
        shares = select(results.c.id).where(
            results.c.job == jobs.c.number,
            results.c.series.concat("").in_(select(own.c.series).where(own.c.job == number)),
        )
        query = select(jobs.c.id).where(jobs.c.id.in_(set(bases) - {new}), shares.exists())
        if base := connection.scalar(query.order_by(jobs.c.number.desc()).limit(1)):
            return base, new
    return next((base for base in bases if base != news[0]), bases[0]), news[0]


def _commit(connection: Connection, start: str) -> str | None:
    is_commit = facet_table.c.name == f"label:{COMMIT_LABEL}"
    return _completed(connection, facet_table.c.value, start, is_commit)


def _completed(
    connection: Connection, column: Column[str], start: str, *among: ColumnElement[bool]
) -> str | None:
    values = select(column).where(*among).distinct().limit(2)
    found = connection.scalars(values.where(column == start)).all()
    if not found and len(start) >= _SHORTEST:
        found = connection.scalars(values.where(column.istartswith(start, autoescape=True))).all()
    if found[1:]:
        raise BadInput(f"both {found[0]} and {found[1]} begin so; give more of it")
    return found[0] if found else None


def _labelled(connection: Connection, given: Mapping[str, str]) -> list[str]:
    query = select(*jobs.c["id", "labels"]).where(*facets.labelled(jobs.c.number, given))
    query = query.where(facets.lacks(jobs.c.number, REPEAT_LABEL))
    rows = connection.execute(query.order_by(jobs.c.number.desc()).limit(_JOBS_TRIED)).all()
    if rows and (commit := rows[0].labels.get(COMMIT_LABEL)):
        return [row.id for row in rows if row.labels.get(COMMIT_LABEL) == commit]
    return [row.id for row in rows[:1]]
