"""Fills an empty store with a lab's history, for benchmarks of what reads it.

    python -m benchmarks.filler RESULTS     # into the store that the OPGAUGE_ variables name

One day of jobs goes through the store's own code. The database then copies that day, with a new
commit each day and new drivers every ten, which is many times faster.
"""

import random
import sys
from datetime import timedelta

from sqlalchemy import case, func, insert, literal, select, text, update

from opgauge.kernel.planner import Planner
from opgauge.kernels import builtin_kernel
from opgauge.service.dispatch.planning import plan
from opgauge.service.service import open_service
from opgauge.service.settings import Settings
from opgauge.service.store import devices, queue, submissions, tables, tasks
from opgauge.service.store.columns import Moment, now
from opgauge.service.store.states import keeping
from opgauge.suite import suites
from opgauge.wire.job import JobSpec
from opgauge.wire.result import Outcome
from opgauge.wire.verdict import Problem
from opgauge.wire.worker import Presence
from tests.support.services import fake_device, timed, tuned

RESULTS_A_DAY = 5_000
_DAYS_A_DRIVER = 10
_MODELS = 10
_NIGHTLY_CASES = 100
_PULL_REQUESTS = 80
_CASES_A_PULL_REQUEST = 10
_FIRST_COMMIT = "day0000"


def fill(db, results):
    """At least that many results, in whole days, the last of which is today."""
    days = -(-results // RESULTS_A_DAY)
    first = now() - timedelta(days=days - 1)
    _work_a_day(db)
    with db.write() as connection:
        connection.execute(update(tables.jobs).values(created_at=first, finished_at=first))
        connection.execute(update(tables.results).values(created_at=first))
    for day in range(1, days):
        with db.write() as connection:
            if not db.is_sqlite and day.bit_count() == 1:
                connection.execute(text("ANALYZE"))
            _copy_first_day(connection, day, first + timedelta(days=day))
    with db.write() as connection:
        keeping.fill(connection)
    devices.announce(db, Presence(devices=_lab(days - 1)))
    with db.read() as connection:
        if not db.is_sqlite:
            for table, key in (("jobs", "number"), ("results", "id")):
                sequence = f"pg_get_serial_sequence('{table}', '{key}')"
                connection.execute(text(f"SELECT setval({sequence}, max({key})) FROM {table}"))
            # As autovacuum would have, over so many days.
            connection.execute(text("ANALYZE"))


def _lab(day):
    driver = f"{day // _DAYS_A_DRIVER + 1}.0"
    return [
        fake_device(f"gpu{n}", ("opencl", "vulkan")[n % 2], name=f"Model {n // 2}", driver=driver)
        for n in range(_MODELS)
    ]


def _work_a_day(db):
    chance = random.Random(0)
    devices.announce(db, Presence(devices=_lab(0)))
    statuses = devices.every(db)
    large = suites.expand("models")
    cases = [*large, *chance.sample(suites.expand("conformance"), _NIGHTLY_CASES)][:_NIGHTLY_CASES]
    specs = [
        JobSpec(
            cases=chance.sample(cases, _CASES_A_PULL_REQUEST),
            devices={"backend": ("opencl", "vulkan")[number % 2]},
            bench=True,
            labels={"branch": f"topic-{number}", "commit": f"{_FIRST_COMMIT}-{number}"},
        )
        for number in range(_PULL_REQUESTS)
    ]
    nightly = {"branch": "main", "commit": _FIRST_COMMIT}
    for spec in [*specs, JobSpec(cases=cases, bench=True, labels=nightly)]:
        submissions.create(db, plan(spec, statuses), submissions.Origin("local"))
        while found := queue.next_task(db, statuses, None, lambda _: []):
            task = tasks.start(db, *found, "filler")
            outcomes = {
                each.index: _outcome(each.case, found[1], spec.labels == nightly, chance)
                for each in task.cases
            }
            tasks.report(db, task.id, task.attempt, "filler", outcomes)


def _outcome(case, device, is_tuned, chance):
    if chance.random() < 0.01:
        problem = Problem(kind="mismatch", message="3 elements of y are wrong", tensor="y", count=3)
        return Outcome(verdict="fail", reason=problem.message, problems=[problem], fault=case.op)
    nbytes = sum(spec.nbytes for spec in case.tensor_specs().values())
    median_us = round((3 + nbytes / 1e6) * chance.gauss(1, 0.01), 3)
    if not is_tuned:
        return timed(median_us)
    # A real candidate, since a look-up by shape gives no other.
    best = Planner(builtin_kernel(case, device.backend), case, device).default().choice
    outcome = tuned(best.config, median_us)
    return outcome.model_copy(update={"tuning": outcome.tuning.model_copy(update={"best": best})})


def _copy_first_day(connection, day, moment):
    def copy(table, of_first_day, **changes):
        copied = [column for column in table.c if changes.get(column.name, column) is not None]
        values = select(*(changes.get(column.name, column) for column in copied))
        connection.execute(insert(table).from_select(copied, values.where(of_first_day)))

    def of_today(column):
        return func.replace(column, _FIRST_COMMIT, f"day{day:04}")

    jobs, results, tunings = tables.jobs.c, tables.results.c, tables.tunings.c
    jobs_a_day = _PULL_REQUESTS + 1
    more_jobs, more_results = day * jobs_a_day, day * RESULTS_A_DAY
    when, driver = literal(moment, Moment), literal(_lab(day)[0].driver)
    described = devices.describe(connection, _lab(day))
    description = dict(zip((device.id for device in _lab(day)), described, strict=True))
    copy(
        tables.jobs,
        jobs.number <= jobs_a_day,
        number=jobs.number + more_jobs,
        id=func.substr(jobs.id, 1, 11).concat(f"x{day:04}"),
        labels=of_today(jobs.labels),
        created_at=when,
        finished_at=when,
    )
    for table, changes in (
        (tables.specs, {"settings": of_today(tables.specs.c.settings)}),
        (tables.facets, {"value": of_today(tables.facets.c.value)}),
        (tables.tallies, {"driver": driver}),
    ):
        copy(table, table.c.job <= jobs_a_day, job=table.c.job + more_jobs, **changes)
    copy(
        tables.results,
        results.id <= RESULTS_A_DAY,
        id=results.id + more_results,
        job=results.job + more_jobs,
        description=case(description, value=results.device_id),
        driver=driver,
        created_at=when,
    )
    result = tables.outcomes.c.result
    copy(tables.outcomes, result <= RESULTS_A_DAY, result=result + more_results)
    if day % _DAYS_A_DRIVER == 0:
        later = {"id": None, "driver": driver, "result": tunings.result + more_results}
        copy(tables.tunings, tunings.result <= RESULTS_A_DAY, **later)


if __name__ == "__main__":
    with open_service(Settings()) as service:
        fill(service.db, int(sys.argv[1]))
