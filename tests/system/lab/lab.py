"""A lab for one test: a service in this process, and workers in their own."""

import json
import secrets
from contextlib import ExitStack

import httpx

from opgauge.service.dispatch.broker import BrokerDispatcher
from opgauge.service.service import open_service
from opgauge.service.store import queue
from tests.support.processes import free_port
from tests.support.services import eventually, fake_device, listening
from tests.system.lab.forked import Forked
from tests.system.service.api import CASE, Api


def seeded(*seeds):
    """Cases for a scripted worker."""
    return [CASE | {"shape": [4, 8 + index], "seed": seed} for index, seed in enumerate(seeds)]


class ScriptedWorker(Forked):
    def __init__(self, folder, *flags, **variables):
        self.folder = folder
        super().__init__(
            folder / "log", folder, *flags, module="tests.system.lab.scripted", **variables
        )

    def ready(self):
        return self.wait_for("connected to the broker")

    def describe(self, devices):
        described = [device.model_dump(mode="json") for device in devices]
        (self.folder / "devices.json").write_text(json.dumps(described))

    def begun(self):
        """The job, case index and device of each case so far."""
        path = self.folder / "begun"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [(job, int(index), device) for job, index, device in map(str.split, lines)]

    def begins(self, job_id, index=0):
        eventually(lambda: (job_id, index) in [line[:2] for line in self.begun()])

    def go(self):
        (self.folder / "go").touch()


class Lab(ExitStack):
    def __init__(self, settings, folder):
        super().__init__()
        self._settings, self._folder, self._port = settings, folder, free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        # A model of its own has queues of its own, so that tests can share a broker.
        self.model = f"GPU {secrets.token_hex(4)}"
        self.workers = []
        self._serving = self.enter_context(ExitStack())
        self._http = self.enter_context(httpx.Client(base_url=self.url, timeout=120))
        self.start_service()
        self.api = Api(self._http, self.service).holding("admin")

    def start_service(self, **changes):
        settings = self._settings.model_copy(update=changes)
        running = open_service(settings, lambda db: BrokerDispatcher(db, settings))
        self.service = self._serving.enter_context(running)
        self._serving.enter_context(listening(self.service, self._port))

    def stop_service(self):
        self._serving.close()

    def device(self, id, **fields):
        return fake_device(id, **{"name": self.model} | fields)

    def worker(self, *flags, devices=None, token=None, **variables):
        """Started, but not yet `ready`."""
        name = f"worker{len(self.workers)}"
        (self._folder / name).mkdir()
        if token is None:
            token = self.api.post("tokens", {"name": name, "scopes": ["worker"]})["secret"]
        flags = ("--server", self.url, *flags)
        worker = ScriptedWorker(self._folder / name, *flags, token=token, **variables)
        worker.describe(devices or [self.device(name)])
        self.workers.append(worker)
        return self.enter_context(worker)

    def status_of(self, device_id):
        return next(device for device in self.api.items("devices") if device["id"] == device_id)

    def unpublished(self):
        return queue.backlog(self.service.db).unpublished
