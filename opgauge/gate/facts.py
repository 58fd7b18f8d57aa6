"""The few facts that the gate reads of an earlier run, named as in a `Result`.

A job is held against up to twenty times as many runs as it has, and these load in a third of the
time that whole results take.
"""

from dataclasses import dataclass, field

from opgauge.base.models import Config
from opgauge.ops import AnyCase
from opgauge.wire.device import Device
from opgauge.wire.result import Result
from opgauge.wire.timing import Timing
from opgauge.wire.verdict import Problem, Verdict


@dataclass(slots=True)
class KernelFacts:
    hash: str


@dataclass(slots=True)
class TimingFacts:
    median_us: float
    interval_us: tuple[float, float]
    cache: str
    ceiling_us: float
    canary_us: tuple[float, float]
    ceiling_build: str = ""
    over_copy: tuple[float, float] | None = None
    flags: tuple[str, ...] = ()


@dataclass(slots=True)
class RunFacts:
    verdict: Verdict
    reason: str | None = None
    problems: tuple[Problem, ...] = ()
    kernel: KernelFacts | None = None
    variant: str | None = None
    config: Config = field(default_factory=dict)
    timing: TimingFacts | None = None
    # These are no part of an outcome. Whoever has read one fills them in.
    id: int = field(init=False)
    job_id: str = field(init=False)
    index: int = field(init=False)
    series: str = field(init=False)
    case: AnyCase = field(init=False)
    device: Device = field(init=False)


PastRun = Result | RunFacts
Times = Timing | TimingFacts
