"""The result of one case on one device."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from opgauge.base.models import Answer, Config, Number
from opgauge.ops import AnyCase
from opgauge.wire.device import Device
from opgauge.wire.series import series_key
from opgauge.wire.timing import Timing, TriedCandidate, TuningReport
from opgauge.wire.verdict import Problem, Verdict


class KernelRef(Answer):
    name: str
    hash: str
    builtin: bool

    @property
    def series_name(self) -> str | None:
        return None if self.builtin else self.name


class Rival(Answer):
    """The job's `against` kernel, checked, then timed in turns with the job's own."""

    kernel: KernelRef | None = None
    verdict: Verdict
    reason: str | None = None
    variant: str | None = None
    config: Config = Field(default_factory=dict)
    timing: Timing | None = None
    speedup: float | None = None
    """Above 1, the job's own kernel is the faster."""
    speedup_interval: tuple[float, float] | None = None


class NotSanitized(Answer):
    """Why a case ran without the sanitizer that it or its job asked for."""

    reason: str
    tool_missing: bool
    """The worker has no sanitizer for this device. Otherwise the tool could not take this case."""
    required: bool = True
    """The job has `sanitize`. Otherwise only the case has, and a missing tool is no obstacle."""

    @property
    def is_an_obstacle(self) -> bool:
        return self.tool_missing and self.required


class Outcome(Answer):
    """What a worker found."""

    verdict: Verdict
    reason: str | None = None
    """One line on why, for every verdict but `pass`."""
    problems: list[Problem] = Field(default_factory=list)
    bound_used: float | None = None
    """The largest error as a share of its bound."""
    kernel: KernelRef | None = None
    variant: str | None = None
    config: Config = Field(default_factory=dict)
    config_source: Literal["default", "stored", "tuned"] | None = None
    timing: Timing | None = None
    tuning: TuningReport | None = None
    wrong_candidates: list[TriedCandidate] = Field(default_factory=list)
    """Other candidates of the kernel that were tried and are wrong, whatever the verdict."""
    rival: Rival | None = None
    fault: str | None = None
    """The same for failures that look like one fault; for grouping."""
    shrunk: AnyCase | None = None
    """A small case that still fails, on the first result of each fault."""
    shrunk_reason: str | None = None
    """What is wrong on that small case."""
    inputs: dict[str, list[list[Number]]] = Field(default_factory=dict)
    """The input values, row by row, of the case that `reproduce` runs, where they are few."""
    reproduce: str | None = None
    """A command that runs the failing case again."""
    notes: list[str] = Field(default_factory=list)
    log: str | None = None
    """What the compiler, or a driver as it died, had to say."""
    sanitizer: str | None = None
    """The tool that watched a run."""
    sanitizer_log: str | None = None
    not_sanitized: NotSanitized | None = None
    seconds: float = 0.0
    """The worker's wall time for the case."""


def _kernel_name(fields: dict[str, Any]) -> str | None:
    kernel: KernelRef | None = fields.get("kernel")
    return kernel.series_name if kernel else None


def _series(fields: dict[str, Any]) -> str:
    return series_key(fields["kernel_name"], fields["case"], fields["device"])


class Result(Outcome):
    id: int
    job_id: str
    index: int
    """The case's place in the job, with its suite expanded."""
    case: AnyCase
    device: Device
    created_at: datetime
    kernel_name: str | None = Field(default_factory=_kernel_name)
    """The name of the user's kernel or program, even if it never ran. None for a built-in."""
    series: str = Field(default_factory=_series)
    """The same for every result of this kernel's name, case, back end and model of device."""
