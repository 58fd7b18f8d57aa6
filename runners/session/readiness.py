"""The health check: whether a device can compile and run a kernel now."""

from opgauge.base.errors import HostFault
from opgauge.kernels import builtin_kernel
from opgauge.ops import parse_case
from opgauge.wire.device import Device
from opgauge.wire.job import RunOptions
from opgauge.wire.result import Outcome
from opgauge.wire.task import Task, TaskCase, TaskRunner

_CASE = {"op": "argmax", "shape": [8, 100]}
_PATIENCE_SECONDS = 30


class _Link:
    def __init__(self) -> None:
        self.problem: str | None = "it gave no result"

    def report(self, index: int, outcome: Outcome) -> bool:
        self.problem = None if outcome.verdict == "pass" else f"{outcome.verdict}: {outcome.reason}"
        return True

    def waiting(self, cause: str | None) -> None:
        """It only waits its turn."""

    def blob(self, blob_id: str) -> bytes:
        raise KeyError(blob_id)


def problem_with(runner: TaskRunner, device: Device, *, as_submitted: bool = False) -> str | None:
    """Why a small built-in case does not pass on it; None if it does. `as_submitted`, the kernel
    is treated as a user's."""
    case = parse_case(_CASE)
    kernel = builtin_kernel(case, device.backend) if as_submitted else None
    cases = [TaskCase(index=0, case=case)]
    options, link = RunOptions(kernel=kernel, shrink=False, timeout_s=_PATIENCE_SECONDS), _Link()
    task = Task(id="", job_id="", attempt=1, device_id=device.id, options=options, cases=cases)
    try:
        runner.run(task, link)
    except HostFault as fault:
        return str(fault)
    return link.problem
