"""What jobs are found by."""

from collections.abc import Iterable, Mapping, Sequence

from sqlalchemy import Column, ColumnElement, Connection, select

from opgauge.service.store.database import add_missing
from opgauge.service.store.tables import facets

Facet = tuple[str, str]


def of_labels(labels: Mapping[str, str]) -> list[Facet]:
    return [(f"label:{name}", value) for name, value in labels.items()]


def add(connection: Connection, job: int, new: Iterable[Facet]) -> None:
    rows = [{"name": name, "value": value, "job": job} for name, value in set(new)]
    add_missing(connection, facets, rows)


def has(job: Column[int], name: str, values: Sequence[str]) -> ColumnElement[bool]:
    """Whether the job whose number is in that column has the facet, with any of the values."""
    return job.in_(select(facets.c.job).where(facets.c.name == name, facets.c.value.in_(values)))


def labelled(job: Column[int], labels: Mapping[str, str]) -> list[ColumnElement[bool]]:
    return [has(job, name, [value]) for name, value in of_labels(labels)]


def lacks(job: ColumnElement[int], label: str) -> ColumnElement[bool]:
    return job.not_in(select(facets.c.job).where(facets.c.name == f"label:{label}"))
