"""A list of row numbers as one parameter. A parameter for each costs more than its row does."""

import json
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Boolean, ColumnElement, Text, TypeDecorator, bindparam
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement


def among(column: ColumnElement[int], parameter: str) -> ColumnElement[bool]:
    return _Among(column, bindparam(parameter, type_=_Numbers)).as_comparison(1, 2)


class _Numbers(TypeDecorator[Iterable[int]]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Iterable[int] | None, dialect: Any) -> str:
        listed = json.dumps(list(value or ()))
        return listed if dialect.name == "sqlite" else f"{{{listed[1:-1]}}}"


class _Among(FunctionElement[bool]):
    type = Boolean()
    inherit_cache = True


@compiles(_Among)
def _spelt(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, numbers = (compiler.process(part, **options) for part in element.clauses)
    if compiler.dialect.name == "sqlite":
        return f"{column} IN (SELECT value FROM json_each({numbers}))"
    return f"{column} = ANY(CAST({numbers} AS BIGINT[]))"
