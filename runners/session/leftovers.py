"""Finds a kernel that reads shared memory which it has not written. Drivers leave there what the
last launch did, which is often 0 or the right value."""

from contextlib import suppress

from opgauge.kernel.plan import Plan
from opgauge.kernels import Leftovers, builtin_kernel
from opgauge.runners.executor.handle import Executor
from opgauge.runners.executor.workspace import Workspace
from opgauge.runners.launch.evidence import FAULTS, Evidence
from opgauge.runners.launch.loaded_case import LoadedCase
from opgauge.runners.launch.sources import planner_for
from opgauge.wire.device import Device
from opgauge.wire.verdict import Problem

# A NaN in every type, and a number that wins a search which skips NaNs.
_SPOILING = (0x7FFF7FFF, 0x7F7F7F7F)
# Enough to reach every compute unit, and to last until each thread of a CPU driver has woken.
_GROUPS = 2048
_MESSAGE = (
    "it reads shared (local) memory that it has not written: its result is wrong if an earlier "
    "launch left {:#010x} there, and right with 0"
)


def stale_reads(device: Device, loaded: LoadedCase, plan: Plan) -> Evidence:
    def spoils(word: int) -> bool:
        _leave(loaded.executor, device, word)
        return loaded.check(plan, runs=1).verdict in ("fail", "crash")

    # That the filling kernel cannot run would say nothing of the one under test.
    with suppress(*FAULTS):
        word = next(filter(spoils, _SPOILING), None)
        _leave(loaded.executor, device, 0)
        if word and loaded.check(plan, runs=1).passes:
            return Evidence(problems=(Problem(kind="sanitizer", message=_MESSAGE.format(word)),))
    return Evidence()


def _leave(executor: Executor, device: Device, word: int) -> None:
    case = Leftovers.model_validate({"shape": (_GROUPS,), "word": word})
    planner = planner_for(executor, builtin_kernel(case, device.backend), case, device)
    workspace = Workspace(executor, "leftovers", {"y": 4 * _GROUPS}, {"y": 0}, lambda _: None)
    workspace.ensure()
    workspace.launch(planner.plan(planner.default()), executor.settings.compile_timeout_s)
