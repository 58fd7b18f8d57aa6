"""`opgauge worker` with devices that do as files in a folder say: `scripted FOLDER FLAGS...`.

The folder has `devices.json`. A case's seed is one of those below, or any other for a pass. Each
case that begins adds a line to `begun`. A device is unhealthy while there is a file `wedged`,
and its host fails every case while there is a file `faulty`, which holds the cause.
"""

import json
import os
import sys
import threading
from pathlib import Path
from unittest.mock import patch

from opgauge.base.errors import HostFault
from opgauge.cli.main import main
from opgauge.wire.device import Device
from opgauge.wire.result import Outcome

HOLDS, CRASHES, FAILS_ONCE, KILLS_THE_WORKER, READS_ITS_UPLOAD = range(101, 106)
"""HOLDS waits for a file `go`. FAILS_ONCE passes from the second time that any worker runs it."""


class ScriptedRunner:
    """Not a FakeRunner, whose module takes each of these processes a second to import."""

    def __init__(self, folder, tags):
        described = json.loads((folder / "devices.json").read_text())
        self._devices = [Device(**fields | {"tags": tags}) for fields in described]
        self._interrupted = {device.id: threading.Event() for device in self._devices}
        self._folder = folder

    def devices(self):
        return self._devices

    def run(self, task, link):
        interrupted = self._interrupted[task.device_id]
        interrupted.clear()
        for item in task.cases:
            if item.case.seed == READS_ITS_UPLOAD:
                (self._folder / "upload").write_bytes(link.blob(*item.case.blobs()))
            outcome = self._answer(task, item)
            if interrupted.is_set() or not link.report(item.index, outcome):
                return

    def interrupt(self, device_id):
        self._interrupted[device_id].set()

    def close(self):
        pass

    def is_healthy(self, device_id):
        return not (self._folder / "wedged").exists()

    def _answer(self, task, item):
        seed, failed = item.case.seed, self._folder.parent / "failed"
        with (self._folder / "begun").open("a") as begun:
            print(task.job_id, item.index, task.device_id, file=begun)
        if (self._folder / "faulty").exists():
            raise HostFault((self._folder / "faulty").read_text())
        while seed == HOLDS and not (self._folder / "go").exists():
            if self._interrupted[task.device_id].wait(0.02):
                break
        if seed == KILLS_THE_WORKER:
            os.kill(os.getpid(), 9)
        if seed == FAILS_ONCE and not failed.exists():
            failed.touch()
            return Outcome(verdict="fail", reason="a race")
        return Outcome(verdict="crash" if seed == CRASHES else "pass")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    sys.argv[1] = "worker"
    with patch(
        "opgauge.runners.worker.Worker", lambda tags, *_, **__: ScriptedRunner(folder, tags)
    ):
        main()
