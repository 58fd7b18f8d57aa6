import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from alembic.script import ScriptDirectory
from sqlalchemy import text

from opgauge import migrations
from opgauge.base.errors import BadInput
from opgauge.service.errors import Unavailable
from opgauge.service.service import open_service
from opgauge.service.settings import Settings
from opgauge.service.store import schema, tables
from opgauge.service.store.database import Database
from tests.support.processes import free_port

# The databases' own catalogs, since Alembic's comparison passes over partial indexes.
SQLITE_CATALOG = [
    """SELECT m.name, c.name, c.type, c."notnull", c.pk
       FROM sqlite_master m, pragma_table_info(m.name) c""",
    """SELECT m.name, k."from", k."table", k."to", k.on_delete
       FROM sqlite_master m, pragma_foreign_key_list(m.name) k""",
    "SELECT sql FROM sqlite_master WHERE type = 'index' AND sql IS NOT NULL",
]
POSTGRES_CATALOG = [
    """SELECT table_name, column_name, data_type, is_nullable, column_default
       FROM information_schema.columns WHERE table_schema = 'public'""",
    """SELECT conname, pg_get_constraintdef(oid)
       FROM pg_constraint WHERE connamespace = 'public'::regnamespace""",
    "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'",
]


def catalog(db, connection):
    queries = SQLITE_CATALOG if db.is_sqlite else POSTGRES_CATALOG
    return {tuple(row) for query in queries for row in connection.execute(text(query))}


def test_the_migrations_build_what_the_models_say(settings):
    with closing(Database(settings)) as db:
        schema.upgrade(db)
        with db.write() as connection:
            migrated = catalog(db, connection)
            tables.metadata.drop_all(connection)
            tables.metadata.create_all(connection)
            assert catalog(db, connection) == migrated
    assert len(migrated) > 100


def test_head_names_the_last_revision():
    assert ScriptDirectory(Path(migrations.__file__).parent).get_heads() == [migrations.HEAD]


REPLICA = """
import sys
import alembic.command
from opgauge.service.settings import Settings
from opgauge.service.store import database, schema
settings = Settings(data_dir=sys.argv[1], database=sys.argv[2] or None)
print(flush=True)
sys.stdin.read()
schema.upgrade(database.Database(settings))
"""


def test_replicas_may_start_together_on_an_empty_database(settings, start):
    command = [sys.executable, "-c", REPLICA, settings.data_dir, settings.database or ""]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    replicas = [subprocess.Popen(command, **pipes) for _ in range(3)]
    for replica in replicas:
        with replica.stdout:
            replica.stdout.readline()
    for replica in replicas:
        replica.stdin.close()
    assert [replica.wait() for replica in replicas] == [0, 0, 0]
    assert start().items("jobs") == []


def test_a_failed_migration_leaves_no_trace(settings, monkeypatch):
    upgrade = migrations.upgrade
    monkeypatch.setattr(migrations, "upgrade", lambda connection: (upgrade(connection), 1 / 0))
    with closing(Database(settings)) as db:
        with pytest.raises(ZeroDivisionError):
            schema.upgrade(db)
        with db.read() as connection:
            assert catalog(db, connection) == set()


def test_a_store_from_a_newer_release_is_left_alone(settings):
    with open_service(settings) as service, service.db.write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(BadInput, match="newer opgauge"), open_service(settings):
        pass


def test_a_store_that_cannot_be_opened_says_why(tmp_path):
    file = tmp_path / "notes.txt"
    file.write_text("not a database, and worth keeping\n" * 10)
    for wrong, error, words in [
        ({"data_dir": file}, BadInput, "OPGAUGE_DATA_DIR: cannot be used"),
        ({"database": f"sqlite:///{file}"}, BadInput, "not a database"),
        ({"database": f"sqlite:///{tmp_path}/no/such.sqlite"}, BadInput, "No such file"),
        ({"database": "mysql://lab/opgauge"}, BadInput, "must be postgresql://"),
        ({"database": "opgauge.sqlite"}, BadInput, "must be postgresql://"),
        ({"database": f"postgres://a:hunter2@127.0.0.1:{free_port()}/a"}, Unavailable, "refused"),
    ]:
        with pytest.raises(error, match=words) as raised, open_service(Settings(**wrong)):
            pass
        assert "hunter2" not in str(raised.value)
    assert file.read_text() == "not a database, and worth keeping\n" * 10
