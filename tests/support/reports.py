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
from opgauge.wire.verdict import Element, Problem
from tests.support.services import fake_device

MOMENT = datetime(2026, 3, 2, 9, 30, tzinfo=UTC)
KERNEL = KernelRef(name="row-norm", hash="a", builtin=False)
WRONG = Outcome(
    verdict="fail",
    kernel=KERNEL,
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
    outcome = Outcome(verdict=outcome, kernel=KERNEL) if isinstance(outcome, str) else outcome
    return Result(
        **dict(outcome) | fields,
        id=next(_ids),
        job_id=job_id,
        index=cols,
        case=parse_case(case or {"op": "layernorm", "shape": [8, cols]}),
        device=device or fake_device(),
        created_at=MOMENT,
    )


def wrong(count=1, error=5.0, at=(0, 3), kind="mismatch", **fields):
    """A problem with elements of y. `error` is a multiple of the bound."""
    element = Element(index=at, got=1 + error * 1e-6, wanted=1.0, bound=1e-6)
    usual = {"tensor": "y", "count": count, "first": element, "worst": element}
    return Problem(kind=kind, message=f"{count} elements are wrong", **usual | fields)


def failing(*problems, build="a"):
    kernel = KERNEL.model_copy(update={"hash": build})
    return Outcome(verdict="fail", reason=problems[0].message, problems=problems, kernel=kernel)


def fused(outcome, source):
    """A result of a case that carries its own program."""
    bindings = [{"binding": place, "tensor": name} for place, name in enumerate("xy")]
    program = {"opencl": f"__kernel void twice() {{}} // {source}", "entry": "twice"}
    case = {"op": "extra-fuse", "shape": [4], "tensors": {"x": {}}, "reference": {"y": "x * 2"}}
    case["program"] = program | {"group_count": [1], "local_size": [4], "bindings": bindings}
    return result(outcome, case=case, kernel=KernelRef(name="twice", hash=source, builtin=False))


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
