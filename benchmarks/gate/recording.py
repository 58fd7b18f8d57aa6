"""Times one kernel again and again as a worker does, in turns with itself and a slowed build."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import median

from opgauge.base.models import Answer, Backend
from opgauge.kernel.manifest import Manifest
from opgauge.kernel.plan import Plan
from opgauge.kernels import prelude
from opgauge.ops import AnyCase, parse_case
from opgauge.runners.executor.handle import Executor
from opgauge.runners.launch.loaded_case import LoadedCase
from opgauge.runners.launch.sources import planner_for
from opgauge.runners.session import locks
from opgauge.runners.session.device_session import DeviceSession
from opgauge.runners.settings import RunnerSettings
from opgauge.runners.timing.timer import Timer
from opgauge.runners.tuning.ceiling import Ceilings
from opgauge.wire.device import Device
from opgauge.wire.timing import Timing

SLOWDOWN = {"gpu": 0.05, "cpu": 0.50}
_SHAPE = {"gpu": [16384, 1024], "cpu": [2048, 1024]}
_LOCAL_SIZE = {"gpu": 128, "cpu": 1}
_RUNS_IN_A_PROCESS = 35
_TIMEOUT_S = 60


class Recorded(Answer):
    device: Device
    case: AnyCase
    extra_rows: int
    base: Timing
    same: Timing
    planted: Timing


def record(backend: Backend, last: Recorded | None) -> Iterator[Recorded]:
    """Each run allocates its tensors anew. The check is made once, since it takes the longest."""
    settings = RunnerSettings()
    with closing(Executor(backend, settings)) as executor:
        device = min(executor.devices(), key=lambda device: device.kind != "gpu")
        if last and last.device.model_key != device.model_key:
            raise SystemExit(f"the file holds the timings of {last.device.name}")
        with locks.holding(settings.lock_dir, device.processor, executor.interrupted):
            subject = _Subject(DeviceSession(device, executor))
            extra_rows = last.extra_rows if last else subject.calibrate()
            subject.check(extra_rows)
            while True:
                for _ in range(_RUNS_IN_A_PROCESS):
                    yield subject.time(extra_rows)
                executor.close()


class _Subject:
    def __init__(self, session: DeviceSession) -> None:
        self._session = session
        self._device = session.device
        shape = _SHAPE[self._device.kind]
        self._case = parse_case({"op": "layernorm", "shape": shape, "rms": True, "affine": False})
        self._rig = LoadedCase(session.executor, self._case, lambda blob: b"", _TIMEOUT_S)

    def check(self, extra_rows: int) -> None:
        outcome = self._rig.check(self._plan(extra_rows), runs=1)
        if outcome.verdict != "pass":
            raise SystemExit(f"{outcome.verdict}: {outcome.reason}\n{outcome.log or ''}")

    def calibrate(self) -> int:
        """A share more rows is not quite that share more time."""
        wanted, rows = SLOWDOWN[self._device.kind], self._case.shape[0]
        extra_rows = round(wanted * rows)
        pilots = [self.time(extra_rows) for _ in range(5)]
        found = median(run.planted.median_us / run.same.median_us for run in pilots) - 1
        return round(extra_rows * min(max(wanted / max(found, 1e-3), 0.5), 2))

    def time(self, extra_rows: int) -> Recorded:
        executor, plans = self._session.executor, list(map(self._plan, (0, 0, extra_rows)))
        executor.release_workspaces()
        for plan in plans:
            self._rig.run_unchecked(plan)
        timer = Timer(executor, self._device, "cold", _TIMEOUT_S)
        ceiling = Ceilings(timer).moving(self._rig.nbytes)
        base, same, planted = self._session.bench.time(timer, self._rig, plans, ceiling)
        facts = {"device": self._device, "case": self._case, "extra_rows": extra_rows}
        return Recorded(**facts, base=base, same=same, planted=planted)

    def _plan(self, extra_rows: int) -> Plan:
        local_size = _LOCAL_SIZE[self._device.kind]
        launch = {
            "entry": "main" if self._device.backend == "vulkan" else "rms_norm",
            "args": ["x", "y", "u32(rows)", "u32(cols // 4)", "f32(eps)"],
            "groups": [f"rows + {extra_rows}"],
            "local": [local_size],
        }
        source = Path(__file__).with_name("rms_norm.c").read_text()
        variant = {"source": source, "defines": {"LOCAL_SIZE": local_size}, "launch": [launch]}
        manifest = Manifest(
            name="rms-norm",
            op="layernorm",
            backend=self._device.backend,
            variant=[variant],
            files=prelude("portable.h"),
        )
        planner = planner_for(self._session.executor, manifest, self._case, self._device)
        return planner.plan(planner.default())
