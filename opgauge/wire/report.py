"""A finished job with its results, and what the gate made of them."""

from typing import Literal

from pydantic import Field

from opgauge.base.models import Answer
from opgauge.wire.comparison import ChangeKind, DriverChange, Effect, Missing
from opgauge.wire.coverage import Covered, coverage_of
from opgauge.wire.device import DeviceSelector
from opgauge.wire.job import Job
from opgauge.wire.result import Result

Standing = Literal[
    "failed",
    "slower",
    "now_unsupported",
    "lost",
    "unchecked",
    "still_failing",
    "known_failure",
    "unexpected_pass",
    "unsupported",
    "passed",
]
RED: frozenset[Standing] = frozenset({"failed", "slower", "now_unsupported"})
"""The kernel is to blame."""
OPEN: frozenset[Standing] = frozenset({"lost", "unchecked"})
"""The lab kept a check from being made."""


class Judgement(Answer):
    standing: Standing
    explanation: str | None = None
    """Why it stands so, where the verdict does not say."""
    flaky: bool = False
    """It both failed and passed."""
    known_reason: str | None = None
    change: ChangeKind | None = None
    """Against the baseline, if there is one."""
    effect: Effect | None = None


class JudgedResult(Judgement, Result):
    """A case that passed, and then failed when it was repeated, is shown by that failure."""


class Gate(Answer):
    exit_status: Literal[0, 1, 3]
    summary: str
    """One line on why."""
    notes: list[str] = Field(default_factory=list)
    missing: list[Missing] = Field(default_factory=list)
    """What the baseline ran, this job should have, and no known failure accepts."""
    baseline: str | dict[str, str] | None = None
    threshold: float | None = Field(default=None, gt=0, le=10)
    required: list[DeviceSelector] = Field(default_factory=list)
    base_job_ids: list[str] = Field(default_factory=list)
    driver_changes: list[DriverChange] = Field(default_factory=list)


class Report(Job):
    """`passed` speaks of the verdicts alone; `gate` allows for known failures and the baseline."""

    url: str | None = None
    """The job's page in the dashboard."""
    gate: Gate
    results: list[JudgedResult]
    coverage: list[Covered] = Field(default_factory=lambda own: coverage_of(own.get("results", ())))


class Ruling(Answer):
    judgement: Judgement
    result_ids: list[int]


class Decision(Answer):
    """A report without its job and results, as the store keeps it."""

    gate: Gate
    rulings: list[Ruling]

    def judgements(self) -> dict[int, Judgement]:
        """By result id."""
        return {id_: each.judgement for each in self.rulings for id_ in each.result_ids}
