"""How many results a second a lab takes in from 200 simulated devices.

    python -m benchmarks.intake [--replicas 2] [--seconds 30] [--bench]

It starts its own PostgreSQL, with fsync, and RabbitMQ. The workers are the real ones, with tokens,
AMQP and HTTP; only their devices are played, and each offers ten results a second. With
--bench those carry timing samples, and a task has 13 cases rather than 100.
"""

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil
import psycopg

from opgauge.client.connection import http_client
from opgauge.runners.lab.settings import LabSettings
from opgauge.runners.lab.worker import LabWorker
from opgauge.suite import suites
from tests.support.postgres import Postgres
from tests.support.programs import Program, Replica
from tests.support.rabbitmq import RabbitMQ
from tests.support.services import FakeRunner, eventually, fake_device, timed
from tests.system.service.api import Api

TARGET = 1_000
DEVICES, MODELS, HOSTS = 200, 20, 4
CASE_SECONDS = 0.1
CASES_A_JOB = 100
WARM_UP_SECONDS = 10


def play_host(number, url, token):
    numbers = range(number, DEVICES, HOSTS)
    devices = [fake_device(f"gpu{n}", name=f"Model {n * MODELS // DEVICES}") for n in numbers]
    facts = {"bound_used": 0.25, "variant": "rows", "config": {"L": 64}, "seconds": CASE_SECONDS}
    outcomes = {True: timed(**facts), False: timed(timing=None, **facts)}

    def answer(task, _):
        time.sleep(CASE_SECONDS)
        return outcomes[task.options.bench]

    runner = FakeRunner(devices, answer)
    LabWorker(http_client(url), token, runner, devices, LabSettings()).run_until_signal()


def cpu_seconds(popen):
    root = psutil.Process(popen.pid)
    return sum(sum(each.cpu_times()[:4]) for each in (root, *root.children(recursive=True)))


def measure(stack, replica_count, seconds, bench):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    postgres, rabbitmq = (stack.enter_context(each) for each in (Postgres(True), RabbitMQ(60)))
    database = postgres.new_database()
    lab = {"database": database, "broker": rabbitmq.url}
    replicas = [
        stack.enter_context(Replica(folder / f"replica{n}", **lab)) for n in range(replica_count)
    ]
    urls = [replica.ready().url for replica in replicas]
    api = Api(stack.enter_context(httpx.Client(base_url=urls[0], timeout=120)))
    admin = api.post("tokens", {"name": "admin", "scopes": ["admin"]})
    api.headers["Authorization"] = f"Bearer {admin['secret']}"
    hosts = []
    for n in range(HOSTS):
        token = api.post("tokens", {"name": f"host{n}", "scopes": ["worker"]})["secret"]
        role = ("--host", n, urls[n % len(urls)], token)
        program = Program(folder / f"host{n}", *role, module="benchmarks.intake")
        hosts.append(stack.enter_context(program))
    eventually(lambda: len(api.items("devices")) == DEVICES)

    cases = [case.brief() for case in suites.expand("conformance")[::7][:CASES_A_JOB]]
    parts = {
        "service": [replica.process for replica in replicas],
        "PostgreSQL": [postgres.process],
        "RabbitMQ": [rabbitmq.process],
        "workers": [host.process for host in hosts],
    }
    store = stack.enter_context(psycopg.connect(database, autocommit=True))

    def keep_busy(seconds):
        """Submits whenever fewer tasks wait than there are devices. Gives the counts at the end."""
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            if store.execute("SELECT count(*) FROM tasks").fetchone()[0] < 2 * DEVICES:
                api.submit(cases=cases, bench=bench)
            else:
                time.sleep(0.1)
        spent = {name: sum(map(cpu_seconds, popens)) for name, popens in parts.items()}
        return time.monotonic(), store.execute("SELECT count(*) FROM results").fetchone()[0], spent

    began, before, spent_before = keep_busy(WARM_UP_SECONDS)
    ended, after, spent_after = keep_busy(seconds)
    rate = (after - before) / (ended - began)
    used = store.execute("SELECT count(DISTINCT device_id) FROM results").fetchone()[0]
    assert store.execute("SELECT DISTINCT verdict FROM results").fetchall() == [("pass",)]
    print(f"{rate:,.0f} results a second from {used} devices, over {ended - began:.0f} s")
    for name in parts:
        cores = (spent_after[name] - spent_before[name]) / (ended - began)
        print(f"  {name:12}{cores:5.2f} cores")
    return rate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicas", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--bench", action="store_true")
    parser.add_argument("--host", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.host:
        return play_host(int(options.host[0]), *options.host[1:])
    with ExitStack() as stack:
        rate = measure(stack, options.replicas, options.seconds, options.bench)
    return None if rate >= TARGET else f"The target is {TARGET:,}."


if __name__ == "__main__":
    sys.exit(main())
