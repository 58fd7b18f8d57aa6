"""Real processes on one store, and real signals."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from tests.support.services import FakeRunner, eventually
from tests.system.service.api import Api, cases


@pytest.fixture
def spawn(settings):
    """Gives the process and its first line."""
    variables = {
        "OPGAUGE_DATA_DIR": str(settings.data_dir),
        "OPGAUGE_DATABASE": settings.database or "",
        "OPGAUGE_LOG_FORMAT": "json",
    }
    with ExitStack() as stack:

        def spawn(mode, hang_from):
            process = subprocess.Popen(
                [sys.executable, "-m", "tests.system.service.child", mode, str(hang_from)],
                cwd=Path(__file__).parents[3],
                env=os.environ | variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            line = process.stdout.readline().strip()
            assert line, process.stderr.read()
            return process, line

        yield spawn


def test_accepted_jobs_survive_kill_9_and_sigterm(spawn, start):
    watcher = start()
    process, url = spawn("serve", 1)
    with httpx.Client(base_url=url) as http:
        running = Api(http).submit(cases=cases(3))
        eventually(lambda: watcher.results(running))
        queued = Api(http).submit()
    process.kill()
    process.wait()

    process, url = spawn("serve", 2)
    eventually(lambda: len(watcher.results(running)) == 2)
    process.terminate()
    assert process.wait() == 0
    log = [json.loads(line) for line in process.stderr]
    assert [line["job"] for line in log if line["message"] == "attempt lost"] == [running]

    api = start(FakeRunner())
    assert api.finished(running)["counts"] == {"pass": 3}
    assert api.finished(queued)["passed"]


def test_a_service_takes_over_from_a_command_only_once_that_is_dead(spawn, start):
    runner = FakeRunner()
    api = start(runner)
    process, job_id = spawn("command", 1)
    eventually(lambda: api.results(job_id))
    api.service.dispatcher._keep()
    own = api.run()["id"]
    assert [task.job_id for task in runner.tasks] == [own]
    process.kill()
    assert api.finished(job_id)["counts"] == {"pass": 3}
    assert [case.index for case in runner.tasks[-1].cases] == [1, 2]
