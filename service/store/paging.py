"""Pages by key, which cost the same however deep they lie."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Column, Connection, Row, Select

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
            query = query.where(key < self.cursor if newest_first else key > self.cursor)
        query = query.order_by(key.desc() if newest_first else key).limit(self.limit + 1)
        rows = connection.execute(query).all()
        page = list(rows[: self.limit])
        return page, str(page[-1]._mapping[key]) if len(rows) > self.limit else None
