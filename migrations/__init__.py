"""Alembic's revisions of the store."""

from pathlib import Path

from sqlalchemy import Connection

# Stated here so that a start on a current database need not import Alembic, which is slow.
HEAD = "0002"


def upgrade(connection: Connection) -> None:
    """Apply every missing revision within the caller's transaction."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, "head")
