"""Results and reports made by hand, for the gate's tests."""

import itertools
from collections import Counter
from datetime import UTC, datetime

from opgauge.gate.compare import compare
from opgauge.gate.judge import Policy, judge
from opgauge.gate.repeats import with_repeats
from opgauge.ops import parse_case
from opgauge.wire.job import Job
from opgauge.wire.result import KernelRef, Outcome, Result
from opgauge.wire.timing import Timing
from opgauge.wire.verdict import Problem
from tests.support.services import fake_device

MOMENT = datetime(2026, 3, 2, 9, 30, tzinfo=UTC)
WRONG = Outcome(
    verdict="fail",
    reason="3 elements are wrong",
    problems=[Problem(kind="mismatch", message="3 elements are wrong", tensor="y")],
    fault="layernorm:mismatch:y",
)

_ids = itertools.count(1)


def timed(us, copy_us=80.0, build="a", **fields):
    usual = {
        "median_us": us,
        "interval_us": (0.999 * us, 1.001 * us),
        "runs_per_sample": 8,
        "cache": "cold",
        "bytes": 1 << 20,
        "gbps": (1 << 20) / us / 1e3,
        "ceiling_us": copy_us,
        "ceiling_fraction": copy_us / us,
        "canary_us": (copy_us, copy_us),
    }
    kernel = KernelRef(name="row-norm", hash=build, builtin=False)
    return Outcome(verdict="pass", kernel=kernel, timing=Timing(**usual | fields))


def result(outcome="pass", cols=64, device=None, job_id="new", case=None, **fields):
    outcome = Outcome(verdict=outcome) if isinstance(outcome, str) else outcome
    return Result(
        **dict(outcome) | fields,
        id=next(_ids),
        job_id=job_id,
        index=cols,
        case=parse_case(case or {"op": "layernorm", "shape": [8, cols]}),
        device=device or fake_device(),
        created_at=MOMENT,
    )


def report(*results, repeats=(), past=None, status="done", labels=None, **policy):
    job = Job(
        id="new",
        status=status,
        passed=all(each.verdict == "pass" for each in results),
        total=len(results),
        counts=Counter(each.verdict for each in results),
        labels=labels or {},
        created_at=MOMENT,
    )
    runs = with_repeats(results, repeats)
    return judge(job, runs, Policy(**policy), None if past is None else compare("new", runs, past))
