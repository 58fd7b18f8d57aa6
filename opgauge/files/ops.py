"""An op as a user names it: a built-in one, or the path of an op file."""

from pathlib import Path
from typing import Any

from opgauge.base.errors import BadInput
from opgauge.files.documents import blaming, read_as
from opgauge.files.root import require_inside
from opgauge.files.sources import locate
from opgauge.ops import op_of
from opgauge.suite import suites

_SUFFIXES = (".toml", ".yaml", ".yml", ".json")


def with_op_file(fields: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The fields of a case or a manifest, with the op's name and its file in place of a path."""
    op = fields.get("op")
    if not isinstance(op, str | Path):
        return fields
    if not str(op).strip().lower().endswith(_SUFFIXES):
        return fields | {"op": str(op).strip().lower()}
    path = locate(folder, str(op).strip())
    require_inside(path, "op")
    return fields | load_op(path)


def load_op(path: Path) -> dict[str, Any]:
    with blaming(path):
        table = read_as(path, "an op file")
        try:
            op = op_of(None, table)
            # Most mistakes in a formula or a shape show only in a case.
            suites.expand("smoke", op)
        except BadInput as error:
            raise BadInput(error.message, error.field.removeprefix("op_file").lstrip(".")) from None
    return {"op": op.name, "op_file": op.model_dump(mode="json", exclude_defaults=True)}
