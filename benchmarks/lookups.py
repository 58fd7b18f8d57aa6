"""Look-ups over HTTP in a store of 100,000 results and in one of a million, asked in turns.

    python -m benchmarks.lookups [SMALL_URL LARGE_URL]

Without URLs it starts a PostgreSQL. A database that is empty is filled first, which takes minutes.
"""

import random
import sys
import time
from contextlib import ExitStack

import httpx
import numpy as np

from benchmarks.filler import fill
from opgauge.service.settings import Settings
from opgauge.service.store import jobs
from opgauge.service.store.paging import Window
from tests.support.postgres import Postgres
from tests.support.services import listening, service_with

SIZES = (100_000, 1_000_000)
ROUNDS = 60
TARGET_MS = 100
TARGET_RATIO = 2

LOOK_UPS = {
    "jobs": "jobs",
    "jobs by label": "jobs?label=branch=main&limit=20",
    "jobs by commit": "jobs?label=commit={commit}",
    "jobs that failed": "jobs?verdict=fail&backend=vulkan",
    "a job's results": "jobs/{job}/results?light=true",
    "results": "results?light=true",
    "results, a deep page": "results?light=true&cursor={result}",
    "results by device and op": "results?light=true&device={device}&op=argmax",
    "results by an old driver": "results?light=true&driver=1.0",
    "results by commit": "results?light=true&label=commit={commit}",
    "results on main": "results?light=true&label=branch=main",
    "failures": "results?light=true&verdict=fail",
    "history": "results/{result}/history?light=true&limit=20",
    "history on main": "results/{result}/history?light=true&limit=20&label=branch=main",
    "tunings of a device": "tunings?light=true&device={device}",
    "tuning by shape": "tunings?light=true&device={device}&op=layernorm&shape={rows}x4096",
}


def subject(http, size, chance):
    """A stored result, picked anywhere in the history, and what belongs to it."""
    result = http.get(f"results/{chance.randint(1, size)}").json()
    return {
        "result": result["id"],
        "job": result["job_id"],
        "device": result["device"]["id"],
        "commit": http.get(f"jobs/{result['job_id']}").json()["labels"]["commit"],
        "rows": chance.randint(1, 65_536),
    }


def milliseconds(http, route):
    began = time.perf_counter()
    answer = http.get(route)
    spent = time.perf_counter() - began
    assert answer.raise_for_status().json()["items"], route
    return spent * 1e3


def measure(clients):
    """By look-up, the 95th percentile in each store."""
    chance = random.Random(0)
    times = {name: ([], []) for name in LOOK_UPS}
    for _ in range(ROUNDS + 1):
        subjects = [subject(http, size, chance) for http, size in zip(clients, SIZES, strict=True)]
        for name, route in LOOK_UPS.items():
            for http, fields, found in zip(clients, subjects, times[name], strict=True):
                found.append(milliseconds(http, route.format(**fields)))
    return {name: np.percentile(np.array(both)[:, 1:], 95, axis=1) for name, both in times.items()}


def main(urls):
    with ExitStack() as stack:
        if not urls:
            postgres = stack.enter_context(Postgres())
            urls = [postgres.new_database() for _ in SIZES]
        clients = []
        for url, size in zip(urls, SIZES, strict=True):
            service = stack.enter_context(service_with(Settings(database=url)))
            if not jobs.find(service.db, jobs.JobFilter(), Window(limit=1)).items:
                fill(service.db, size)
            base_url = f"{stack.enter_context(listening(service))}/api/v1/"
            clients.append(stack.enter_context(httpx.Client(base_url=base_url, timeout=60)))
        figures = measure(clients)
    print(f"{'p95, ms':28}{SIZES[0]:>10,}{SIZES[1]:>11,}  ratio")
    for name, (small, large) in figures.items():
        print(f"{name:28}{small:10.1f}{large:11.1f}{large / small:7.2f}")
    return all(
        large < TARGET_MS and large <= TARGET_RATIO * small for small, large in figures.values()
    )


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1:]) else "A look-up misses its target.")
