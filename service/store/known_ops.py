"""The ops that the store has met. Users bring their own, so `OPS` is not all of them."""

from sqlalchemy import Connection, Subquery, func, select

from opgauge.ops import OPS
from opgauge.service.store.tables import facets


def met() -> Subquery:
    """With the column `op`. It steps from one name to the next, where DISTINCT reads every job."""
    first = select(func.min(facets.c.value).label("op")).where(facets.c.name == "op")
    steps = first.cte(recursive=True)
    following = first.where(facets.c.value > steps.c.op).scalar_subquery()
    steps = steps.union_all(select(following).where(steps.c.op.is_not(None)))
    return select(steps).where(steps.c.op.is_not(None)).subquery()


_NAMES = select(met())


def names(connection: Connection) -> list[str]:
    """The built-in ops, and then users' own."""
    return [*OPS, *sorted(set(connection.scalars(_NAMES)) - set(OPS))]
