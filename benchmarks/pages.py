"""The dashboard's pages in a store of 100,000 results and in one of a million, asked in turns.

    python -m benchmarks.pages [SMALL_URL LARGE_URL]

Without URLs the stores are temporary SQLite files. An empty one is filled first, which takes
minutes. Each ends with two jobs of 10,000 results, the second with a fifth of them failing.
"""

import random
import shutil
import sys
import time
from contextlib import ExitStack
from tempfile import TemporaryDirectory

import httpx
import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.filler import fill
from benchmarks.serving import serving
from opgauge.service.dispatch.planning import plan
from opgauge.service.settings import Settings
from opgauge.service.store import devices, jobs, queue, submissions, tasks
from opgauge.service.store.paging import Window
from opgauge.suite import suites
from opgauge.wire.job import JobSpec
from opgauge.wire.result import Outcome
from opgauge.wire.verdict import ErrorMap, Problem
from opgauge.wire.worker import Presence
from tests.support.services import BUILTIN, service_with

SIZES = (100_000, 1_000_000)
LARGE_JOB = 10_000
ROUNDS = 20
TARGET_MS = 300

PAGES = {
    "overview": "/",
    "overview of a topic": "/?label=branch=topic-0",
    "support": "/support",
    "support as Markdown": "/support.md",
    "its cases": "/support/cases?op=layernorm",
    "jobs": "/jobs",
    "jobs, filtered": "/jobs?verdict=fail&op=argmax&backend=vulkan&label=branch=main",
    "a job": "/jobs/{job}",
    "a job of 10,000": "/jobs/{large}",
    "its last page": "/jobs/{large}?page=100",
    "its failures of one op": "/jobs/{large}?verdict=fail&op=layernorm",
    "a result": "/results/{result}",
    "performance": "/performance?op=layernorm",
    "performance on main": "/performance?op=layernorm&label=branch=main",
    "tunings": "/tunings",
    "a tuning": "/tunings/{tuning}",
    "devices": "/devices",
    "new job": "/jobs/new",
    "compare, 50 timings": "/compare?base={nightly}&new={topic}",
    "compare, 1,000 timings": "/compare?base={nightly_before}&new={nightly}",
    "compare, 10,000 results": "/compare?base={large_before}&new={large}",
}


def add_large_job(db, failing):
    devices.announce(db, Presence(devices=devices.every(db)))
    lab = devices.every(db)
    cases = random.Random(0).sample(suites.expand("conformance"), LARGE_JOB // len(lab))
    spec = JobSpec(cases=cases, labels={"size": "large"})
    submissions.create(db, plan(spec, lab), submissions.Origin("local"))
    error_map = ErrorMap(rows=64, cols=768, cells=[[0] * 24 + [1] * 8] * 16)
    problem = Problem(kind="mismatch", message="y is wrong", tensor="y", error_map=error_map)
    wrong = {"verdict": "fail", "reason": problem.message, "problems": [problem]}
    while found := queue.next_task(db, lab, None, lambda _: []):
        task = tasks.start(db, *found, "filler")
        outcomes = {
            each.index: Outcome(**wrong, kernel=BUILTIN, fault=f"{each.case.op}:{each.index % 4}")
            if failing and each.index % 5 == 0
            else Outcome(verdict="pass", kernel=BUILTIN)
            for each in task.cases
        }
        tasks.report(db, task.id, task.attempt, "filler", outcomes)


def prepare(db, size):
    if not newest(db, {}):
        fill(db, size)
    if not newest(db, {"size": "large"}):
        add_large_job(db, failing=False)
        add_large_job(db, failing=True)


def newest(db, labels):
    return [job.id for job in jobs.find(db, jobs.JobFilter(labels=labels), Window(limit=50)).items]


def subjects(db, http, size, chance):
    result = chance.randint(1, size)
    nightlies, large = newest(db, {"branch": "main"}), newest(db, {"size": "large"})
    night = chance.randrange(len(nightlies) - 1)
    return {
        "result": result,
        "job": http.get(f"/api/v1/results/{result}").json()["job_id"],
        "tuning": chance.choice(http.get("/api/v1/tunings?light=true").json()["items"])["id"],
        "topic": chance.choice(newest(db, {"branch": "topic-0"})),
        "nightly": nightlies[night],
        "nightly_before": nightlies[night + 1],
        "large": large[0],
        "large_before": large[1],
    }


def milliseconds(action, *arguments):
    began = time.perf_counter()
    action(*arguments)
    return (time.perf_counter() - began) * 1e3


def measure(stores):
    """By page, the times in each store. The first round, which compiles templates, is dropped."""
    chance = random.Random(0)
    times = {name: ([], []) for name in PAGES}
    for _ in range(ROUNDS + 1):
        picked = [subjects(*store, chance) for store in stores]
        for name, path in PAGES.items():
            for (_, http, _), fields, found in zip(stores, picked, times[name], strict=True):
                found.append(milliseconds(fetch, http, path.format(**fields)))
    return {name: np.array(both)[:, 1:] for name, both in times.items()}


def fetch(http, path):
    http.get(path).raise_for_status()


def in_browser(url):
    """From asking for each page to its load event."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        return [milliseconds(page.goto, f"{url}?page={number}") for number in range(1, 12)][1:]


def main(urls):
    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory())
        stores = []
        for url, size in zip(
            urls or [f"sqlite:///{folder}/{n}" for n in SIZES], SIZES, strict=True
        ):
            service = stack.enter_context(service_with(Settings(database=url)))
            prepare(service.db, size)
            address = stack.enter_context(serving(OPGAUGE_DATABASE=url))
            http = stack.enter_context(httpx.Client(base_url=address, timeout=60))
            stores.append((service.db, http, size))
        figures = measure(stores)
        loads = in_browser(f"{address}/jobs/{newest(service.db, {'size': 'large'})[0]}")
    print(f"{'ms':26}{SIZES[0]:>10,}{SIZES[1]:>11,}  ratio    p95")
    worst = {name: np.percentile(both[1], 95) for name, both in figures.items()}
    for name, both in figures.items():
        small, large = np.median(both, axis=1)
        print(f"{name:26}{small:10.0f}{large:11.0f}{large / small:7.2f}{worst[name]:7.0f}")
    print(f"A page of the job of {LARGE_JOB:,} loads in Chromium in {np.median(loads):.0f} ms.")
    return [name for name, slowest in worst.items() if slowest >= TARGET_MS]


if __name__ == "__main__":
    missed = main(sys.argv[1:])
    sys.exit(f"Over {TARGET_MS} ms: {'; '.join(missed)}" if missed else 0)
