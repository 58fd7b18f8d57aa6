"""What jobs are found by."""

from collections.abc import Iterable, Mapping, Sequence

from sqlalchemy import Column, ColumnElement, Connection, Exists, exists, select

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


def holds(job: ColumnElement[int], names: Sequence[str], value: str | None = None) -> Exists:
    """Unlike `has`, this asks job by job. It suits a query that stops after a few of many jobs."""
    facet = facets.alias().c
    of_value = [] if value is None else [facet.value == value]
    return exists().where(facet.job == job, facet.name.in_(names), *of_value)


def holds_any(job: ColumnElement[int], name: str, values: Iterable[str]) -> Exists:
    facet = facets.alias().c
    return exists().where(facet.job == job, facet.name == name, facet.value.in_(list(values)))


def each_labelled(job: ColumnElement[int], labels: Mapping[str, str]) -> list[Exists]:
    return [holds(job, [name], value) for name, value in of_labels(labels)]


def lacks(job: ColumnElement[int], label: str) -> ColumnElement[bool]:
    return ~holds(job, [f"label:{label}"])
