"""Every page of the dashboard, in a store of a million results and 50 ops.

    python -m benchmarks.pages [DATABASE_URL]

Without a URL the store is a temporary SQLite file. An empty one is filled first, which takes
minutes. On top of the filler's days, main gets every op's conformance cases on every device, and
a topic branch gets two jobs of 10,000 results, the second with a fifth of them failing.
"""

import random
import sys
import time
from tempfile import TemporaryDirectory

import httpx
import numpy as np

from benchmarks import filler
from benchmarks.serving import serving
from opgauge.service.settings import Settings
from opgauge.service.store import devices, jobs
from opgauge.service.store.paging import Window
from opgauge.suite import suites
from opgauge.wire.job import JobSpec
from opgauge.wire.result import Outcome
from tests.support.services import service_with

RESULTS = 1_000_000
LARGE_JOB = 10_000
ROUNDS = 20
TARGET_MS = 300

PAGES = {
    "overview": "/",
    "overview of a pull request": "/?label=pull_request={pull_request}",
    "overview with 2,000 broken": "/?label=branch=large",
    "support": "/support",
    "support of one op": "/support?op={op}",
    "support as Markdown": "/support.md",
    "cases of an op": "/support/cases?op={op}",
    "broken cases": "/support/cases?only=broken",
    "jobs": "/jobs",
    "jobs, filtered": "/jobs?verdict=fail&op={op}&backend=opencl&label=branch=main",
    "a job": "/jobs/{job}",
    "a job of 10,000": "/jobs/{large}?page={page}",
    "its failures of one op": "/jobs/{large}?verdict=fail&op=layernorm",
    "its coverage": "/jobs/{large}/coverage",
    "a result": "/results/{result}",
    "a failure": "/results/{failure}",
    "a kernel's source": "/results/{own_result}/source",
    "performance": "/performance",
    "performance of an op on main": "/performance?op={op}&label=branch=main",
    "tunings": "/tunings",
    "tunings near a shape": "/tunings?op=layernorm&shape={shape}",
    "tunings of any op near a shape": "/tunings?shape={shape}",
    "a tuning": "/tunings/{tuning}",
    "devices": "/devices",
    "a device": "/devices/gpu0",
    "new job": "/jobs/new",
    "API": "/docs",
    "compare": "/compare",
    "compare, 50 timings": "/compare?base={nightly}&new={topic}",
    "compare, 50 timings with main": "/compare?base=branch=main&new={topic}",
    "compare, 1,000 timings": "/compare?base={nightly_before}&new={nightly}",
    "compare, 10,000 verdicts": "/compare?base={large_before}&new={large}",
}


def prepare(db):
    if not newest(db):
        filler.fill(db, RESULTS)
    if not newest(db, labels={"branch": "large"}):
        add_large_jobs(db)


def add_large_jobs(db):
    chance, conformance = random.Random(0), suites.expand("conformance")

    def failing(share):
        def answer(case, _):
            is_wrong = chance.random() < share
            return filler.failure(case, len(case.shape)) if is_wrong else Outcome(verdict="pass")

        return answer

    release = {"branch": "main", "commit": "release"}
    filler.run(db, JobSpec(suite="conformance", labels=release), failing(0.002))
    for op in filler.USERS_OPS:
        filler.run(db, filler.users_job(op, 36, labels=release), failing(0.002))
    cases = chance.sample(conformance, LARGE_JOB // len(devices.every(db)))
    for share in (0, 0.2):
        filler.run(db, JobSpec(cases=cases, labels={"branch": "large"}), failing(share))
    filler.tidy(db)


def newest(db, **wanted):
    return jobs.find(db, jobs.JobFilter(**wanted), Window(limit=500)).items


def subjects(db, http):
    """For each round, what its pages are asked about."""

    def ids(route):
        return [item["id"] for item in http.get(f"/api/v1/{route}").json()["items"]]

    chance = random.Random(0)
    large, large_before = newest(db, labels={"branch": "large"})
    nightlies = newest(db, labels={"branch": "main"}, op="layernorm")[1:]
    topics = [job for job in newest(db) if "pull_request" in job.labels]
    failures, tunings = ids("results?light=true&verdict=fail"), ids("tunings?light=true")
    own_results = ids(f"results?light=true&op={filler.USERS_OPS[0]}")
    while True:
        result, night = chance.randint(1, RESULTS), chance.randrange(len(nightlies) - 1)
        topic = chance.choice(topics)
        yield {
            "op": chance.choice(["layernorm", "attention", "matmul", filler.USERS_OPS[0]]),
            "shape": f"{chance.randint(1, 8192)}x{64 * chance.randint(1, 128)}",
            "page": chance.randint(1, 100),
            "result": result,
            "failure": chance.choice(failures),
            "own_result": chance.choice(own_results),
            "job": http.get(f"/api/v1/results/{result}").json()["job_id"],
            "tuning": chance.choice(tunings),
            "topic": topic.id,
            "pull_request": topic.labels["pull_request"],
            "nightly": nightlies[night].id,
            "nightly_before": nightlies[night + 1].id,
            "large": large.id,
            "large_before": large_before.id,
        }


def measure(db, http):
    """By page, the milliseconds of each round. The first, which compiles templates, is dropped."""
    times, rounds = {name: [] for name in PAGES}, subjects(db, http)
    for _ in range(ROUNDS + 1):
        fields = next(rounds)
        for name, path in PAGES.items():
            began = time.perf_counter()
            http.get(path.format(**fields)).raise_for_status()
            times[name].append((time.perf_counter() - began) * 1e3)
    return {name: each[1:] for name, each in times.items()}


def main(url):
    with service_with(Settings(database=url)) as service:
        prepare(service.db)
        with (
            serving(OPGAUGE_DATABASE=url) as address,
            httpx.Client(base_url=address, timeout=60) as http,
        ):
            times = measure(service.db, http)
    print(f"{'ms':32}{'median':>7}{'p95':>7}")
    for name, each in times.items():
        print(f"{name:32}{np.median(each):7.0f}{np.percentile(each, 95):7.0f}")
    return [name for name, each in times.items() if np.percentile(each, 95) >= TARGET_MS]


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        missed = main(sys.argv[1] if sys.argv[1:] else f"sqlite:///{folder}/store")
    sys.exit(f"Over {TARGET_MS} ms: {'; '.join(missed)}" if missed else 0)
