"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ROW_NUMBER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "blobs",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("used_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_blobs"),
    )
    op.create_table(
        "cases",
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_cases"),
    )
    op.create_table(
        "descriptions",
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("backend", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("driver", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_descriptions"),
    )
    op.create_table(
        "jobs",
        sa.Column("number", ROW_NUMBER, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("total", sa.Integer, nullable=False),
        sa.Column("counts", sa.Text, nullable=False),
        sa.Column("labels", sa.Text, nullable=False),
        sa.Column("submitter", sa.Text, nullable=False),
        sa.Column("process", sa.Text, nullable=True),
        sa.Column("idempotency_key", sa.Text, nullable=True),
        sa.Column("spec_digest", sa.Text, nullable=True),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("deadline", sa.DateTime, nullable=False),
        sa.Column("finished_at", sa.DateTime, nullable=True),
        sa.PrimaryKeyConstraint("number", name="pk_jobs"),
    )
    op.create_index("ix_jobs_id", "jobs", ["id"], unique=True)
    op.create_index("ix_jobs_idempotency", "jobs", ["submitter", "idempotency_key"], unique=True)
    op.create_index(
        "ix_jobs_open",
        "jobs",
        ["submitter", "deadline"],
        sqlite_where=sa.text("finished_at IS NULL"),
        postgresql_where=sa.text("finished_at IS NULL"),
    )
    op.create_index("ix_jobs_status", "jobs", ["status", "number"])
    op.create_table(
        "kernels",
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_kernels"),
    )
    op.create_table(
        "pools",
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_pools"),
    )
    op.create_index("ix_pools_model", "pools", ["model"])
    op.create_table(
        "tokens",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("scopes", sa.Text, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("revoked_at", sa.DateTime, nullable=True),
        sa.PrimaryKeyConstraint("id", name="pk_tokens"),
    )
    op.create_index("ix_tokens_digest", "tokens", ["digest"], unique=True)
    op.create_table(
        "blob_chunks",
        sa.Column("blob", sa.Text, nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.ForeignKeyConstraint(
            ["blob"], ["blobs.id"], name="fk_blob_chunks_blob", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("blob", "position", name="pk_blob_chunks"),
    )
    op.create_table(
        "devices",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("description", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("driver", sa.Text, nullable=False),
        sa.Column("token", sa.Text, nullable=True),
        sa.Column("custom_code", sa.Boolean, nullable=False),
        sa.Column("healthy", sa.Boolean, nullable=False),
        sa.Column("last_seen", sa.DateTime, nullable=False),
        sa.Column("online_until", sa.DateTime, nullable=False),
        sa.ForeignKeyConstraint(
            ["description"], ["descriptions.key"], name="fk_devices_description"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_devices"),
    )
    op.create_index("ix_devices_model", "devices", ["model"])
    op.create_table(
        "facets",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("value", sa.Text, nullable=False),
        sa.Column("job", sa.BigInteger, nullable=False),
        sa.ForeignKeyConstraint(["job"], ["jobs.number"], name="fk_facets_job"),
        sa.PrimaryKeyConstraint("name", "value", "job", name="pk_facets"),
    )
    op.create_table(
        "results",
        sa.Column("id", ROW_NUMBER, nullable=False),
        sa.Column("job", sa.BigInteger, nullable=False),
        sa.Column("slot", sa.Integer, nullable=False),
        sa.Column("case_index", sa.Integer, nullable=False),
        sa.Column("case_key", sa.Text, nullable=False),
        sa.Column("op", sa.Text, nullable=False),
        sa.Column("description", sa.Text, nullable=False),
        sa.Column("device_id", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("driver", sa.Text, nullable=False),
        sa.Column("verdict", sa.Text, nullable=False),
        sa.Column("fault", sa.Text, nullable=True),
        sa.Column("shrunk", sa.Boolean, nullable=False),
        sa.Column("kernel_hash", sa.Text, nullable=True),
        sa.Column("cache", sa.Text, nullable=True),
        sa.Column("bytes", sa.BigInteger, nullable=True),
        sa.Column("median_us", sa.Double, nullable=True),
        sa.Column("ceiling_fraction", sa.Double, nullable=True),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.ForeignKeyConstraint(["case_key"], ["cases.key"], name="fk_results_case_key"),
        sa.ForeignKeyConstraint(
            ["description"], ["descriptions.key"], name="fk_results_description"
        ),
        sa.ForeignKeyConstraint(["job"], ["jobs.number"], name="fk_results_job"),
        sa.PrimaryKeyConstraint("id", name="pk_results"),
    )
    op.create_index("ix_results_device", "results", ["device_id", "id"])
    op.create_index(
        "ix_results_fault",
        "results",
        ["job", "fault"],
        sqlite_where=sa.text("fault IS NOT NULL"),
        postgresql_where=sa.text("fault IS NOT NULL"),
    )
    op.create_index("ix_results_history", "results", ["case_key", "model", "job", "id"])
    op.create_index("ix_results_model", "results", ["model", "op", "id"])
    op.create_index("ix_results_driver", "results", ["driver", "id"])
    op.create_index("ix_results_op", "results", ["op", "id"])
    op.create_index("ix_results_slot", "results", ["job", "slot"], unique=True)
    op.create_index("ix_results_verdict", "results", ["verdict", "id"])
    op.create_table(
        "specs",
        sa.Column("job", sa.BigInteger, nullable=False),
        sa.Column("settings", sa.Text, nullable=False),
        sa.Column("cases", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["job"], ["jobs.number"], name="fk_specs_job"),
        sa.PrimaryKeyConstraint("job", name="pk_specs"),
    )
    op.create_table(
        "tallies",
        sa.Column("op", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("driver", sa.Text, nullable=False),
        sa.Column("job", sa.BigInteger, nullable=False),
        sa.Column("verdict", sa.Text, nullable=False),
        sa.Column("results", sa.Integer, nullable=False),
        sa.Column("timed", sa.Integer, nullable=False),
        sa.Column("log_ceiling_sum", sa.Double, nullable=False),
        sa.ForeignKeyConstraint(["job"], ["jobs.number"], name="fk_tallies_job"),
        sa.PrimaryKeyConstraint("op", "model", "driver", "job", "verdict", name="pk_tallies"),
    )
    op.create_index("ix_tallies_job", "tallies", ["job"])
    op.create_index(
        "ix_tallies_timed",
        "tallies",
        ["op", "model", "driver", "job"],
        sqlite_where=sa.text("timed > 0"),
        postgresql_where=sa.text("timed > 0"),
    )
    op.create_table(
        "tasks",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("job", sa.BigInteger, nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("priority", sa.Integer, nullable=False),
        sa.Column("pool", sa.Text, nullable=False),
        sa.Column("open_cases", sa.Text, nullable=False),
        sa.Column("description", sa.Text, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("lost_attempts", sa.Integer, nullable=False),
        sa.Column("holder", sa.Text, nullable=True),
        sa.Column("message", sa.Text, nullable=True),
        sa.Column("nonce", sa.Text, nullable=True),
        sa.Column("published_at", sa.DateTime, nullable=True),
        sa.ForeignKeyConstraint(["description"], ["descriptions.key"], name="fk_tasks_description"),
        sa.ForeignKeyConstraint(["job"], ["jobs.number"], name="fk_tasks_job"),
        sa.ForeignKeyConstraint(["pool"], ["pools.key"], name="fk_tasks_pool"),
        sa.PrimaryKeyConstraint("id", name="pk_tasks"),
    )
    op.create_index("ix_tasks_order", "tasks", [sa.text("priority DESC"), "job", "position"])
    op.create_index("ix_tasks_job", "tasks", ["job"])
    op.create_index(
        "ix_tasks_outbox",
        "tasks",
        ["job", "position"],
        sqlite_where=sa.text("published_at IS NULL"),
        postgresql_where=sa.text("published_at IS NULL"),
    )
    op.create_table(
        "outcomes",
        sa.Column("result", sa.BigInteger, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("samples", sa.Text, nullable=True),
        sa.Column("bulk", sa.Text, nullable=True),
        sa.ForeignKeyConstraint(["result"], ["results.id"], name="fk_outcomes_result"),
        sa.PrimaryKeyConstraint("result", name="pk_outcomes"),
    )
    op.create_index(
        "ix_outcomes_sampled",
        "outcomes",
        ["result"],
        sqlite_where=sa.text("samples IS NOT NULL"),
        postgresql_where=sa.text("samples IS NOT NULL"),
    )
    op.create_table(
        "tunings",
        sa.Column("id", ROW_NUMBER, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("driver", sa.Text, nullable=False),
        sa.Column("work_key", sa.Text, nullable=False),
        sa.Column("kernel_hash", sa.Text, nullable=False),
        sa.Column("cache", sa.Text, nullable=False),
        sa.Column("kernel_name", sa.Text, nullable=False),
        sa.Column("op", sa.Text, nullable=False),
        sa.Column("dtype", sa.Text, nullable=False),
        sa.Column("family", sa.Text, nullable=False),
        sa.Column("case_key", sa.Text, nullable=False),
        sa.Column("sizes", sa.Text, nullable=False),
        sa.Column("best", sa.Text, nullable=False),
        sa.Column("result", sa.BigInteger, nullable=False),
        sa.ForeignKeyConstraint(["result"], ["results.id"], name="fk_tunings_result"),
        sa.PrimaryKeyConstraint("id", name="pk_tunings"),
    )
    op.create_index("ix_tunings_model", "tunings", ["model", "op", "driver"])
    op.create_index(
        "ix_tunings_work",
        "tunings",
        ["work_key", "model", "driver", "kernel_hash", "cache"],
        unique=True,
    )
