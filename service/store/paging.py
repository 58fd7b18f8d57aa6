"""Pages by key, which cost the same however deep they lie."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import BigInteger, Column, Connection, Row, Select, literal

Fetched = tuple[list[Row[Any]], str | None]
"""A page's rows, and the cursor of the next."""


@dataclass(frozen=True)
class Window:
    cursor: int | None = None
    limit: int = 100

    def fetch(
        self,
        connection: Connection,
        query: Select[*tuple[Any, ...]],
        key: Column[int],
        *,
        newest_first: bool = True,
    ) -> Fetched:
        if self.cursor is not None:
            # Some keys have 32 bits, and PostgreSQL would refuse a larger cursor.
            cursor = literal(self.cursor, BigInteger)
            query = query.where(key < cursor if newest_first else key > cursor)
        query = query.order_by(key.desc() if newest_first else key).limit(self.limit + 1)
        rows = connection.execute(query).all()
        page = list(rows[: self.limit])
        return page, str(page[-1]._mapping[key]) if len(rows) > self.limit else None
