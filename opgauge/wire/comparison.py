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
COMMIT_LABEL = "commit"
"""Jobs that agree on it are attempts at one revision, and share one place in a baseline."""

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
    note: str | None = None
    """Why the baseline's failure is no excuse, or why the two were not compared."""
    effect: Effect | None = None
    suspect: bool = False
    """Another timing would help to tell whether it is slower."""
    against_job_id: str | None = None
    """The baseline's job whose kernel that timing should run against."""
    against_result_id: int | None = None
    """The result in that job. Its case may carry the program."""

    @property
    def loses_coverage(self) -> bool:
        return self.kind == "now_unsupported" and self.base_verdict == "pass"


class Missing(Answer):
    """What the baseline's latest job ran on one device, and the new job did not."""

    device: Device
    kernel_name: str | None = None
    cases: list[AnyCase]
    device_absent: bool
    """The new job selects this device, which took no part, and `cases` are those that it would have
    run there. Otherwise the job did not ask for the cases."""
    declined: bool = False
    """The cases passed in the baseline, and are not in the job since its kernel declines them."""

    @property
    def loses_coverage(self) -> bool:
        return self.device_absent or self.declined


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
    """Something is a new failure or slower, is lost, or is no longer checked."""
    counts: dict[ChangeKind, int]
    changes: list[Change]
    """The worst first."""
    missing: list[Missing] = Field(default_factory=list)
    driver_changes: list[DriverChange] = Field(default_factory=list)
    joins_baseline: bool = False
    """The new job has the baseline's labels itself, as a job of the main branch does."""
    obstacle: str | None = None
    """Why this comparison proves nothing, such as a baseline that matches no job."""
