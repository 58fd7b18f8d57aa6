"""The schema. A change here needs a revision in migrations/.

A `model` column names a back end and a device name together (`devices.model_of`). The driver stands
beside it, so that a history runs on across a driver update, while a tuning does not.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    text,
)

from opgauge.service.store.columns import Document, Moment, RowNumber, Words

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
    }
)


def _required(name: str, *definition: Any) -> Column[Any]:
    return Column(name, *definition, nullable=False)


def _key(name: str, *definition: Any) -> Column[Any]:
    return Column(name, *definition, primary_key=True)


def _partial(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where))


cases = Table(
    "cases",
    metadata,
    _key("key", Words),
    _required("body", Document),
)

# Users' op files.
ops = Table(
    "ops",
    metadata,
    _key("key", Words),
    _required("name", Words),
    _required("body", Document),
    _required("created_at", Moment),
)

kernels = Table(
    "kernels",
    metadata,
    _key("key", Words),
    _required("body", Document),
)

# A device as it was at some time. Rows never change, so a result keeps the driver that it ran on.
descriptions = Table(
    "descriptions",
    metadata,
    _key("key", Words),
    _required("model", Words),
    _required("backend", Words),
    _required("name", Words),
    _required("driver", Words),
    _required("body", Document),
)

devices = Table(
    "devices",
    metadata,
    _key("id", Words),
    _required("description", Words, ForeignKey("descriptions.key")),
    _required("model", Words),
    _required("driver", Words),
    Column("token", Words),
    _required("custom_code", Boolean),
    _required("healthy", Boolean),
    _required("last_seen", Moment),
    _required("online_until", Moment),
    Index("ix_devices_model", "model"),
)

# Interchangeable devices, narrowed by what a job pinned. Each pool has a queue.
pools = Table(
    "pools",
    metadata,
    _key("key", Words),
    _required("model", Words),
    _required("body", Document),
    Index("ix_pools_model", "model"),
)

tokens = Table(
    "tokens",
    metadata,
    _key("id", Words),
    _required("name", Words),
    _required("digest", Words),
    _required("scopes", Document),
    _required("created_at", Moment),
    Column("revoked_at", Moment),
    Index("ix_tokens_digest", "digest", unique=True),
)

jobs = Table(
    "jobs",
    metadata,
    _key("number", RowNumber),
    _required("id", Words),
    _required("status", Words),
    _required("total", Integer),
    _required("counts", Document),
    _required("labels", Document),
    _required("submitter", Words),
    # The one-shot process that runs this job itself.
    Column("process", Words),
    Column("idempotency_key", Words),
    Column("spec_digest", Words),
    _required("created_at", Moment),
    _required("deadline", Moment),
    Column("finished_at", Moment),
    # How many results lack the sanitizer's run that the job asked for.
    Column("unsanitized", Integer, nullable=False, server_default="0"),
    Column("declined", Document, nullable=False, server_default="[]"),
    Column("explored", Integer, nullable=False, server_default="0"),
    Column("exploration", Document),
    Index("ix_jobs_id", "id", unique=True),
    Index("ix_jobs_idempotency", "submitter", "idempotency_key", unique=True),
    Index("ix_jobs_status", "status", "number"),
    _partial("ix_jobs_open", "submitter", "deadline", where="finished_at IS NULL"),
)

# The job as submitted, with keys in place of its cases and kernels.
specs = Table(
    "specs",
    metadata,
    _key("job", BigInteger, ForeignKey("jobs.number")),
    _required("settings", Document),
    _required("cases", Document),
)

# What the gate decided of a job.
decisions = Table(
    "decisions",
    metadata,
    _key("job", BigInteger, ForeignKey("jobs.number")),
    _required("body", Document),
)

# Labels that only some tokens may give a job.
reservations = Table(
    "reservations",
    metadata,
    _key("name", Words),
    _key("value", Words),
    _required("tokens", Document),
)

# What a job is found by: label:NAME, op, kernel, program, model, device, verdict and blob.
facets = Table(
    "facets",
    metadata,
    _key("name", Words),
    _key("value", Words),
    _key("job", BigInteger, ForeignKey("jobs.number")),
    Index("ix_facets_job", "job", "name", "value"),
)

# A task's row goes when its last case has a result, so this table is the queue.
tasks = Table(
    "tasks",
    metadata,
    _key("id", Words),
    _required("job", BigInteger, ForeignKey("jobs.number")),
    _required("position", Integer),
    _required("priority", Integer),
    _required("pool", Words, ForeignKey("pools.key")),
    _required("open_cases", Document),
    # The device that last started it; until then, one that stands for the pool.
    _required("description", Words, ForeignKey("descriptions.key")),
    _required("attempt", Integer),
    _required("lost_attempts", Integer),
    # The token or process that is running it.
    Column("holder", Words),
    # The broker's message that began this attempt, and the name of that one delivery of it.
    Column("message", Words),
    Column("nonce", Words),
    Column("published_at", Moment),
    # What keeps it from running, where only a worker or the publisher can know that.
    Column("blocked_by", Words),
    # The attempts that a host failed: the host, the device and the cause of each.
    Column("host_faults", Document),
    Index("ix_tasks_job", "job"),
    _partial("ix_tasks_held", "holder", where="holder IS NOT NULL"),
    Index("ix_tasks_order", text("priority DESC"), "job", "position"),
    _partial("ix_tasks_outbox", "job", "position", where="published_at IS NULL"),
)

results = Table(
    "results",
    metadata,
    _key("id", RowNumber),
    _required("job", BigInteger, ForeignKey("jobs.number")),
    # One for each case and pool of the job, in the order of cases.
    _required("slot", Integer),
    _required("case_index", Integer),
    _required("case_key", Words, ForeignKey("cases.key")),
    _required("op", Words),
    _required("description", Words, ForeignKey("descriptions.key")),
    _required("device_id", Words),
    _required("model", Words),
    _required("driver", Words),
    _required("verdict", Words),
    Column("fault", Words),
    _required("shrunk", Boolean),
    Column("kernel_hash", Words),
    Column("cache", Words),
    Column("bytes", BigInteger),
    Column("median_us", Double),
    Column("ceiling_fraction", Double),
    _required("created_at", Moment),
    _required("series", Words),
    # None for a built-in.
    Column("kernel_name", Words),
    Index("ix_results_series", "series", "job", "id"),
    Index("ix_results_slot", "job", "slot", unique=True),
    Index("ix_results_history", "case_key", "model", "job", "id"),
    Index("ix_results_model", "model", "op", "id"),
    Index("ix_results_device", "device_id", "id"),
    Index("ix_results_driver", "driver", "id"),
    Index("ix_results_op", "op", "id"),
    Index("ix_results_verdict", "verdict", "id"),
    _partial("ix_results_fault", "job", "fault", where="fault IS NOT NULL"),
)

# `outcome` lacks what is large: the timing samples, and in `bulk` the logs and the landscape.
outcomes = Table(
    "outcomes",
    metadata,
    _key("result", BigInteger, ForeignKey("results.id")),
    _required("outcome", Document),
    Column("samples", Document),
    Column("bulk", Document),
    _partial("ix_outcomes_sampled", "result", where="samples IS NOT NULL"),
)

# Results, counted as they come.
tallies = Table(
    "tallies",
    metadata,
    _key("op", Words),
    _key("model", Words),
    _key("driver", Words),
    _key("job", BigInteger, ForeignKey("jobs.number")),
    _key("verdict", Words),
    _required("results", Integer),
    _required("timed", Integer),
    _required("log_ceiling_sum", Double),
    Index("ix_tallies_job", "job"),
    _partial("ix_tallies_timed", "op", "model", "job", where="timed > 0"),
)

# Each branch and pull request, by its label. Its states change only under the lock on its row.
branches = Table(
    "branches",
    metadata,
    _key("name", Words),
    _required("last_job", BigInteger),
)

# A job has no row if its label is reserved for other tokens.
branch_jobs = Table(
    "branch_jobs",
    metadata,
    _key("job", BigInteger, ForeignKey("jobs.number")),
    _required("branch", Words),
    # The first job of the same commit.
    _required("place", BigInteger),
    # The job itself, or for a gate's repeat the job that it repeats.
    _required("attempt", BigInteger),
    Index("ix_branch_jobs_branch", "branch", "job"),
    Index("ix_branch_jobs_place", "branch", "place", "job"),
)

# Series that ran before, and that a job's suite left out because its kernel declines them.
declines = Table(
    "declines",
    metadata,
    _key("series", Words),
    _key("job", BigInteger, ForeignKey("jobs.number")),
)

_CELL = ("branch", "kernel", "op", "model", "form", "dtype")

series_states = Table(
    "series_states",
    metadata,
    _key("branch", Words),
    _key("series", Words),
    *(_required(name, Words) for name in (*_CELL[1:], "case_key")),
    # These five are of the latest run. One that the suite left out has no result.
    _required("place", BigInteger),
    _required("attempt", BigInteger),
    _required("verdict", Words),
    Column("result", BigInteger),
    Column("version", Words),
    # The latest speed of that version, as a share of the copy's, or of the peak that binds it.
    Column("share", Double),
    # The latest failing result, unless it has passed since, and the job that first failed.
    Column("failure", BigInteger),
    Column("broke_in", BigInteger),
    _required("paces", Document),
    # The job that made it slower, and by what ratio, unless it is back at its time.
    Column("slowed_in", BigInteger),
    Column("slowdown", Double),
    Index("ix_series_states_cell", *_CELL),
    _partial("ix_series_states_broken", "branch", "broke_in", where="failure IS NOT NULL"),
    _partial("ix_series_states_slow", "branch", "slowed_in", where="slowed_in IS NOT NULL"),
)

support_cells = Table(
    "support_cells",
    metadata,
    *(_key(name, Words) for name in _CELL),
    *(_required(name, Integer) for name in ("passed", "failed", "declined", "timed")),
    _required("log_share_sum", Double),
)

# The latest search of each version of a kernel.
tunings = Table(
    "tunings",
    metadata,
    _key("id", RowNumber),
    _required("model", Words),
    _required("driver", Words),
    _required("work_key", Words),
    _required("kernel_hash", Words),
    _required("cache", Words),
    _required("kernel_name", Words),
    _required("op", Words),
    _required("dtype", Words),
    # The work without its shape.
    _required("family", Words),
    _required("case_key", Words),
    _required("sizes", Document),
    _required("best", Document),
    _required("result", BigInteger, ForeignKey("results.id")),
    _required("series", Words),
    _required("builtin", Boolean),
    # Whether only pull requests have tuned this version.
    _required("pull_request", Boolean),
    Index("ix_tunings_series", "series", "driver", "cache", "kernel_hash", unique=True),
    Index("ix_tunings_work", "work_key", "model", "driver", "kernel_hash"),
    Index("ix_tunings_model", "model", "op", "driver"),
)

# The winner that a version of a kernel, a branch or a pull request last ran with.
winner_uses = Table(
    "winner_uses",
    metadata,
    _key("series", Words),
    _key("driver", Words),
    _key("used_by", Words),
    _key("cache", Words),
    _required("winner", Document),
    _required("used_at", Moment),
)

blobs = Table(
    "blobs",
    metadata,
    _key("id", Words),
    _required("size", BigInteger),
    _required("used_at", Moment),
)

blob_chunks = Table(
    "blob_chunks",
    metadata,
    _key("blob", Words, ForeignKey("blobs.id", ondelete="CASCADE")),
    _key("position", Integer),
    _required("data", LargeBinary),
)
