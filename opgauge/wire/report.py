"""A finished job with its results, and what the gate made of them."""

from typing import Literal

from pydantic import Field

from opgauge.base.models import Answer
from opgauge.wire.comparison import ChangeKind, DriverChange, Effect
from opgauge.wire.job import Job
from opgauge.wire.result import Result

Standing = Literal[
    "failed", "slower", "still_failing", "known_failure", "unexpected_pass", "unsupported", "passed"
]
RED: frozenset[Standing] = frozenset({"failed", "slower"})


class JudgedResult(Result):
    """A case that passed, and then failed when it was repeated, is shown by that failure."""

    standing: Standing
    flaky: bool = False
    """It both failed and passed."""
    known_reason: str | None = None
    change: ChangeKind | None = None
    """Against the baseline, if there is one."""
    effect: Effect | None = None


class Gate(Answer):
    exit_status: Literal[0, 1, 3]
    summary: str
    """One line on why."""
    notes: list[str] = Field(default_factory=list)
    base_job_ids: list[str] = Field(default_factory=list)
    driver_changes: list[DriverChange] = Field(default_factory=list)


class Report(Job):
    """`passed` speaks of the verdicts alone; `gate` allows for known failures and the baseline."""

    url: str | None = None
    """The job's page in the dashboard."""
    gate: Gate
    results: list[JudgedResult]
