"""A service for tests: in this process or on a port, with devices that answer as they are told."""

import threading
import time
from contextlib import contextmanager

import httpx
from anyio.from_thread import start_blocking_portal

from opgauge.service.app import create_app
from opgauge.service.dispatch.base import Dispatcher
from opgauge.service.dispatch.embedded.dispatcher import EmbeddedDispatcher
from opgauge.service.service import open_service
from opgauge.service.web import listener
from opgauge.service.web.transport import InProcessTransport
from opgauge.wire.device import Device, Limits
from opgauge.wire.result import KernelRef, Outcome
from opgauge.wire.timing import Choice, Timing, TriedCandidate, TuningReport

BUILTIN = KernelRef(name="builtin", hash="0123456789abcdef", builtin=True)
_LIMITS = Limits(
    max_local_size=1024,
    max_local_dims=(1024, 1024, 64),
    max_groups=(65_535, 65_535, 65_535),
    local_memory=48 << 10,
    max_buffer=1 << 32,
    memory=1 << 34,
    subgroup_size=32,
    compute_units=80,
    cache_bytes=4 << 20,
)


def fake_device(id="gpu0", backend="opencl", **fields):
    usual = {"name": "Test GPU", "vendor": "test", "kind": "gpu", "driver": "1.0", "host": "rack1"}
    runtime = "rocm" if backend == "hip" else backend
    own = {"id": id, "backend": backend, "runtime": runtime, "processor": id, "limits": _LIMITS}
    return Device(**usual | own | fields)


def timed(median_us=10.0, **fields):
    """A passing outcome with a timing."""
    timing = Timing(
        median_us=median_us,
        interval_us=(0.99 * median_us, 1.01 * median_us),
        samples_us=[round(median_us * (1 + step / 1000), 4) for step in range(-15, 16)],
        runs_per_sample=8,
        cache="cold",
        bytes=1 << 20,
        gbps=(1 << 20) / median_us / 1e3,
        ceiling_us=0.8 * median_us,
        ceiling_fraction=0.8,
        canary_us=(0.8 * median_us, 0.8 * median_us),
    )
    return Outcome(**{"verdict": "pass", "kernel": BUILTIN, "timing": timing} | fields)


def tuned(config, median_us=10.0, cache="cold", **fields):
    """A passing outcome whose search was won by `config`."""
    best = Choice(variant="rows", config=config)
    default = TriedCandidate(variant="rows", config={}, verdict="pass", median_us=2 * median_us)
    report = TuningReport(
        level="fast",
        cache=cache,
        best=best,
        best_us=median_us,
        default_us=2 * median_us,
        gain=2.0,
        space=2,
        seconds=1.0,
        landscape=[default, TriedCandidate(**dict(best), verdict="pass", median_us=median_us)],
    )
    return timed(median_us, tuning=report, config_source="tuned", **dict(best), **fields)


class FakeRunner:
    """A `TaskRunner`. `answer(task, task_case)` gives each outcome; it may call `hang`."""

    def __init__(self, devices=None, answer=lambda task, case: Outcome(verdict="pass")):
        self._devices = [fake_device()] if devices is None else devices
        self._interrupted = {device.id: threading.Event() for device in self._devices}
        self.answer = answer
        self.healthy = True
        self.tasks = []

    def devices(self):
        return self._devices

    def run(self, task, link):
        interrupted = self._interrupted[task.device_id]
        interrupted.clear()
        self.tasks.append(task)
        for case in task.cases:
            outcome = self.answer(task, case)
            if interrupted.is_set() or not link.report(case.index, outcome):
                return

    def hang(self, task, case):
        self._interrupted[task.device_id].wait()

    def is_healthy(self, device_id):
        return self.healthy

    def interrupt(self, device_id):
        self._interrupted[device_id].set()

    def close(self):
        pass


def service_with(settings, runner=None):
    """A context manager for a `Service`. Without a runner, its tasks wait for somebody else."""
    if runner is None:
        return open_service(settings, Dispatcher)
    return open_service(settings, lambda db: EmbeddedDispatcher(db, settings, runner))


@contextmanager
def client_of(service):
    """An httpx client that passes the same guards as one on the network, without a port."""
    with start_blocking_portal() as portal:
        transport = InProcessTransport(create_app(service), portal)
        with httpx.Client(transport=transport, base_url="http://127.0.0.1") as client:
            yield client


@contextmanager
def listening(service, number=0):
    """Serve from a thread, on a free port of loopback. Gives the URL."""
    with listener.bound("127.0.0.1", number) as port:
        server = listener.Listener(create_app(service), on_stop=service.db.watch.close)
        thread = threading.Thread(target=server.run, args=([port],))
        thread.start()
        try:
            yield listener.url_of(port)
        finally:
            eventually(lambda: server.started)
            server.should_exit = True
            thread.join()


def eventually(condition, seconds=60):
    """The condition's first true value."""
    give_up_at = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up_at, "the condition never held"
        time.sleep(0.01)
    return value
