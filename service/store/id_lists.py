"""Row numbers or hashes as one parameter. A parameter for each costs more than its row does."""

import json
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Boolean, ColumnElement, Integer, Text, TypeDecorator, bindparam
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement


def among(column: ColumnElement[Any], parameter: str) -> ColumnElement[bool]:
    return _Among(column, bindparam(parameter, type_=_Listed)).as_comparison(1, 2)


class _Listed(TypeDecorator[Iterable[int | str]]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Iterable[int | str] | None, dialect: Any) -> str:
        listed = json.dumps(list(value or ()))
        return listed if dialect.name == "sqlite" else f"{{{listed[1:-1]}}}"


class _Among(FunctionElement[bool]):
    type = Boolean()
    inherit_cache = True


@compiles(_Among)
def _spelt(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, listed = (compiler.process(part, **options) for part in element.clauses)
    if compiler.dialect.name == "sqlite":
        return f"{column} IN (SELECT value FROM json_each({listed}))"
    kind = "BIGINT" if isinstance(next(iter(element.clauses)).type, Integer) else "TEXT"
    return f"{column} = ANY(CAST({listed} AS {kind}[]))"
