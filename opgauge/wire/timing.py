"""What the timer and the tuner measured."""

from typing import Annotated, Literal

from pydantic import Field

from opgauge.base.models import Answer, AnyLetterCase
from opgauge.kernel.choice import Choice as Choice
from opgauge.wire.verdict import Verdict

CacheMode = Annotated[Literal["cold", "hot"], AnyLetterCase]
TuneLevel = Annotated[Literal["none", "fast", "normal", "wide", "heavy"], AnyLetterCase]
TimingFlag = Literal["disturbed", "throttled", "noisy", "implausible", "cache_resident", "not_hot"]


class Roofline(Answer):
    """The least time that a case allows: that of the copy, or of its FLOPs at the peak."""

    bound_by: Literal["copy", "arithmetic"]
    fraction: float
    """That time over the kernel's."""
    peak: str | None = None
    """The type and the instruction, such as `f32 fma`. None where no peak could bind."""
    peak_gflops: float | None = None


class Timing(Answer):
    """The time of one run of the kernel, all its launches together, by the device's clock."""

    median_us: float
    interval_us: tuple[float, float]
    """The 95% confidence interval of the median, within this run."""
    samples_us: list[float] = Field(default_factory=list)
    """Each is a batch's time over `runs_per_sample`. Empty once pruned."""
    runs_per_sample: int
    cache: CacheMode
    bytes: int
    """Every input read once, and every output written once."""
    gbps: float
    ceiling_us: float
    """A tuned copy that moves as many bytes, timed in turns with the kernel."""
    ceiling_fraction: float
    ceiling_build: str = ""
    """The same for timings whose copy has the same source and work sizes."""
    flops: int = 0
    """The floating-point operations in the op's formulas."""
    gflops: float | None = None
    roofline: Roofline | None = None
    over_copy: tuple[float, float] | None = None
    """The quicker half of the samples over the copy's, and the relative standard error of that.
    Where other work interrupts both, it moves less between runs than the medians do."""
    canary_us: tuple[float, float]
    """A large copy of a fixed size, before and after."""
    flags: list[TimingFlag] = Field(default_factory=list)

    @property
    def binding_peak(self) -> str | None:
        """The name of the device's peak, if that limits the case more than its memory does."""
        roofline = self.roofline
        return roofline.peak if roofline and roofline.bound_by == "arithmetic" else None

    @property
    def share(self) -> float:
        """The kernel's speed as a share of that peak's, or else of the copy's."""
        roofline = self.roofline
        return roofline.fraction if roofline and self.binding_peak else self.ceiling_fraction


class TriedCandidate(Choice):
    verdict: Verdict
    median_us: float | None = None
    finalist: bool = False
    """Timed again in turns with the other finalists; the rest have a rough time only."""
    reason: str | None = None


class TuningReport(Answer):
    level: TuneLevel
    cache: CacheMode
    best: Choice
    best_us: float
    default_us: float | None
    """None when the default candidate is wrong."""
    gain: float | None
    """`default_us / best_us`."""
    space: int
    """How many candidates there are; `landscape` holds those that were tried."""
    seconds: float
    landscape: list[TriedCandidate]
