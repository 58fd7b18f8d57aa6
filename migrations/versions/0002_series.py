"""Results and tunings join their series. Adds op files, branches, and more of jobs and tasks.

Keys are made from what is stored, by recipes spelt out here, so that no later change to the
application changes this revision.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

ROWS_AT_ONCE = 2_000
RESULTS_AT_ONCE = 50_000
DATA_FIELDS = ("data", "seed", "inputs", "expected", "tolerance")


class StoredCase(NamedTuple):
    program_name: str | None
    problem_key: str
    work_key: str
    family: str


class Keys:
    def __init__(self) -> None:
        self.case = cache(self._case)
        self._models = {
            row.model: [json.loads(row.body)[name] for name in ("backend", "name")]
            for row in _run("SELECT model, body FROM descriptions")
        }

    def series(self, kernel_name: str | None, key: str, model: str) -> str:
        return _fingerprint([kernel_name, key, *self._models[model]])

    @staticmethod
    def _case(key: str) -> StoredCase:
        problem = json.loads(_run("SELECT body FROM cases WHERE key = :key", key=key).scalar_one())
        program = problem.pop("program", None)
        work = {name: value for name, value in problem.items() if name not in DATA_FIELDS}
        return StoredCase(
            program and program.get("entry", "main"),
            *map(_fingerprint, (problem, work, work | {"shape": None})),
        )


def upgrade() -> None:
    keys = Keys()
    _upgrade_results(keys)
    _upgrade_tunings(keys)
    _upgrade_tasks()
    for counter in ("unsanitized", "explored"):
        op.add_column("jobs", sa.Column(counter, sa.Integer, nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("declined", sa.Text, nullable=False, server_default="[]"))
    op.add_column("jobs", sa.Column("exploration", sa.Text))
    _index_by_job()
    _add_tables()
    _add_branches()
    _add_states()


def _upgrade_tasks() -> None:
    op.add_column("tasks", sa.Column("blocked_by", sa.Text))
    op.add_column("tasks", sa.Column("host_faults", sa.Text))
    held = sa.text("holder IS NOT NULL")
    op.create_index("ix_tasks_held", "tasks", ["holder"], sqlite_where=held, postgresql_where=held)


def _index_by_job() -> None:
    op.create_index("ix_facets_job", "facets", ["job", "name", "value"])
    op.drop_index("ix_tallies_timed", "tallies")
    timed, columns = sa.text("timed > 0"), ["op", "model", "job"]
    op.create_index(
        "ix_tallies_timed", "tallies", columns, sqlite_where=timed, postgresql_where=timed
    )


def _add_tables() -> None:
    op.create_table(
        "ops",
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_ops"),
    )
    op.create_table(
        "decisions",
        sa.Column("job", sa.BigInteger, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["job"], ["jobs.number"], name="fk_decisions_job"),
        sa.PrimaryKeyConstraint("job", name="pk_decisions"),
    )
    op.create_table(
        "reservations",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("value", sa.Text, nullable=False),
        sa.Column("tokens", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("name", "value", name="pk_reservations"),
    )
    op.create_table(
        "winner_uses",
        sa.Column("series", sa.Text, nullable=False),
        sa.Column("driver", sa.Text, nullable=False),
        sa.Column("used_by", sa.Text, nullable=False),
        sa.Column("cache", sa.Text, nullable=False),
        sa.Column("winner", sa.Text, nullable=False),
        sa.Column("used_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("series", "driver", "used_by", "cache", name="pk_winner_uses"),
    )


def _add_branches() -> None:
    op.create_table(
        "branches",
        *_required(sa.Text, "name"),
        *_required(sa.BigInteger, "last_job"),
        sa.PrimaryKeyConstraint("name", name="pk_branches"),
    )
    op.create_table(
        "branch_jobs",
        *_required(sa.BigInteger, "job"),
        *_required(sa.Text, "branch"),
        *_required(sa.BigInteger, "place", "attempt"),
        sa.ForeignKeyConstraint(["job"], ["jobs.number"], name="fk_branch_jobs_job"),
        sa.PrimaryKeyConstraint("job", name="pk_branch_jobs"),
    )
    op.create_index("ix_branch_jobs_branch", "branch_jobs", ["branch", "job"])
    op.create_index("ix_branch_jobs_place", "branch_jobs", ["branch", "place", "job"])
    op.create_table(
        "declines",
        *_required(sa.Text, "series"),
        *_required(sa.BigInteger, "job"),
        sa.ForeignKeyConstraint(["job"], ["jobs.number"], name="fk_declines_job"),
        sa.PrimaryKeyConstraint("series", "job", name="pk_declines"),
    )


def _add_states() -> None:
    """They follow from the results, and the application fills them in before the upgrade ends."""
    cell = ["branch", "kernel", "op", "model", "form", "dtype"]
    op.create_table(
        "series_states",
        *_required(sa.Text, "branch", "series", *cell[1:], "case_key", "verdict", "paces"),
        *_required(sa.BigInteger, "place", "attempt"),
        *(sa.Column(n, sa.BigInteger) for n in ("result", "failure", "broke_in", "slowed_in")),
        *(sa.Column(name, sa.Double) for name in ("share", "slowdown")),
        sa.Column("version", sa.Text),
        sa.PrimaryKeyConstraint("branch", "series", name="pk_series_states"),
    )
    op.create_index("ix_series_states_cell", "series_states", cell)
    for name, job, given in (("broken", "broke_in", "failure"), ("slow", "slowed_in", "slowed_in")):
        where = sa.text(f"{given} IS NOT NULL")
        op.create_index(
            f"ix_series_states_{name}",
            "series_states",
            ["branch", job],
            sqlite_where=where,
            postgresql_where=where,
        )
    op.create_table(
        "support_cells",
        *_required(sa.Text, *cell),
        *_required(sa.Integer, "passed", "failed", "declined", "timed"),
        *_required(sa.Double, "log_share_sum"),
        sa.PrimaryKeyConstraint(*cell, name="pk_support_cells"),
    )


def _required(kind: type[sa.types.TypeEngine[Any]], *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _upgrade_results(keys: Keys) -> None:
    """There are far fewer series than results, so the database looks each result's up."""
    _add_required("results", "series", sa.Text(), "")
    op.add_column("results", sa.Column("kernel_name", sa.Text))
    # The job names the kernel, since a result that was lost names none.
    _run("CREATE TEMPORARY TABLE job_kernels (job BIGINT PRIMARY KEY, name TEXT)")
    _run("INSERT INTO job_kernels SELECT job, value FROM facets WHERE name = 'kernel'")
    job_kernel = "coalesce((SELECT name FROM job_kernels WHERE job = results.job), '')"
    _run("""CREATE TEMPORARY TABLE known (case_key TEXT, model TEXT, job_kernel TEXT,
        series TEXT, kernel_name TEXT, PRIMARY KEY (case_key, model, job_kernel))""")

    def known(case_key: str, model: str, given: str) -> dict[str, Any]:
        case = keys.case(case_key)
        name = given or case.program_name
        series = keys.series(name, case.problem_key, model)
        return {"case": case_key, "model": model, "given": given, "series": series, "name": name}

    for rows in _batches(_run(f"SELECT DISTINCT case_key, model, {job_kernel} FROM results").all()):
        adding = "INSERT INTO known VALUES (:case, :model, :given, :series, :name)"
        _run_for_each(adding, [known(*row) for row in rows])
    joining = f"""UPDATE results SET (series, kernel_name) = (
            SELECT series, kernel_name FROM known
            WHERE case_key = results.case_key AND model = results.model
                AND job_kernel = {job_kernel}
        ) WHERE id > :after AND id <= :last"""
    for after in range(0, _run("SELECT max(id) FROM results").scalar() or 0, RESULTS_AT_ONCE):
        _run(joining, after=after, last=after + RESULTS_AT_ONCE)
    _run("""INSERT INTO facets (name, value, job) SELECT DISTINCT 'program', kernel_name, job
        FROM results WHERE kernel_name IS NOT NULL
        AND NOT EXISTS (SELECT 1 FROM job_kernels WHERE job = results.job)""")
    for table in ("job_kernels", "known"):
        _run(f"DROP TABLE {table}")
    op.create_index("ix_results_series", "results", ["series", "job", "id"])


def _upgrade_tunings(keys: Keys) -> None:
    """A case's program was a part of its work, and is now a version of its kernel."""
    op.drop_index("ix_tunings_work", "tunings")
    _add_required("tunings", "series", sa.Text(), "")
    _add_required("tunings", "builtin", sa.Boolean(), sa.false())
    _add_required("tunings", "pull_request", sa.Boolean(), sa.false())
    stored = _run("""SELECT tunings.id, tunings.case_key, tunings.model, results.kernel_name, labels
        FROM tunings JOIN results ON results.id = result JOIN jobs ON number = results.job""").all()
    for rows in _batches(stored):
        _run_for_each(
            """UPDATE tunings SET series = :series, work_key = :work_key, family = :family,
                builtin = :builtin, pull_request = :pull_request WHERE id = :id""",
            [
                {
                    "id": id_,
                    "series": keys.series(name, keys.case(case_key).work_key, model),
                    "work_key": keys.case(case_key).work_key,
                    "family": keys.case(case_key).family,
                    "builtin": name is None,
                    "pull_request": "pull_request" in json.loads(labels),
                }
                for id_, case_key, model, name, labels in rows
            ],
        )
    # Programs that were written differently may be one version. Their results keep each search.
    _run("""DELETE FROM tunings WHERE id IN (SELECT id FROM (
        SELECT id, row_number() OVER (
            PARTITION BY series, driver, cache, kernel_hash ORDER BY result DESC) AS age
        FROM tunings) AS ranked WHERE age > 1)""")
    version = ["series", "driver", "cache", "kernel_hash"]
    op.create_index("ix_tunings_series", "tunings", version, unique=True)
    op.create_index("ix_tunings_work", "tunings", ["work_key", "model", "driver", "kernel_hash"])


def _add_required(table: str, name: str, kind: sa.types.TypeEngine[Any], at_first: Any) -> None:
    op.add_column(table, sa.Column(name, kind, nullable=False, server_default=at_first))
    # SQLite would have to copy the whole table to drop a default.
    if op.get_bind().dialect.name != "sqlite":
        op.alter_column(table, name, server_default=None)


def _run(statement: str, **values: object) -> sa.CursorResult[Any]:
    return op.get_bind().execute(sa.text(statement), values)


def _run_for_each(statement: str, rows: Sequence[dict[str, Any]]) -> None:
    op.get_bind().execute(sa.text(statement), rows)


def _batches(rows: Sequence[Any]) -> Iterator[Sequence[Any]]:
    return (rows[start : start + ROWS_AT_ONCE] for start in range(0, len(rows), ROWS_AT_ONCE))


def _fingerprint(value: object) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:16]
