"""A job, held against another or against a baseline's history."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from opgauge.base.models import Answer
from opgauge.ops import AnyCase
from opgauge.wire.device import Device
from opgauge.wire.verdict import Verdict

REPEAT_LABEL = "opgauge.repeat-of"
"""Marks a job that runs some of another's cases again. Its value is that job's id."""
PULL_REQUEST_LABEL = "pull_request"
"""Keeps a job out of any baseline that does not name it: a fork's branch may be `main` too."""

Baseline = str | Mapping[str, str]
"""One job's id, or the labels of the jobs whose history counts."""

SpeedChange = Literal["slower", "faster", "unchanged", "inconclusive"]
ChangeKind = Literal[
    "new_failure",
    "slower",
    "still_failing",
    "now_unsupported",
    "inconclusive",
    "fixed",
    "faster",
    "unchanged",
    "new",
]
REGRESSIONS: frozenset[ChangeKind] = frozenset({"new_failure", "slower"})


class Effect(Answer):
    """How a case's time changed."""

    ratio: float
    """New over base, with the machine's drift taken out. Above 1 is slower."""
    interval: tuple[float, float]
    """All the intervals of one comparison hold together with 99% confidence."""
    error: float
    """The standard error of `ratio`, as a share of it."""
    base_us: float
    new_us: float
    base_runs: int
    """How many of the baseline's runs give `base_us`: those since its last step."""
    new_runs: int
    noise: float
    """The spread between runs that was allowed for, as a share of the time."""
    threshold: float
    """The smallest change that counts, as a share of the time."""
    in_turns: bool = False
    """The baseline's kernel was timed again, in turns with the new one, and only that counts."""
    note: str | None = None


class Change(Answer):
    """One result of the new job."""

    kind: ChangeKind
    result_id: int
    index: int
    case: AnyCase
    device: Device
    verdict: Verdict
    """A failure in a repeat counts, even if the first run passed."""
    base_verdict: Verdict | None = None
    effect: Effect | None = None
    suspect: bool = False
    """Another timing would help to tell whether it is slower."""
    against_job_id: str | None = None
    """The baseline's job whose kernel that timing should run against."""


class DriverChange(Answer):
    backend: str
    name: str
    base: str
    new: str


class Comparison(Answer):
    job_id: str
    base_job_ids: list[str]
    """Those that gave a run to compare with, newest first."""
    regressed: bool
    """Something is a new failure, or slower."""
    counts: dict[ChangeKind, int]
    changes: list[Change]
    """The worst first."""
    driver_changes: list[DriverChange] = Field(default_factory=list)
