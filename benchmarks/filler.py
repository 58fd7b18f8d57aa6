"""Fills an empty store with a lab's history, for benchmarks of what reads it.

    python -m benchmarks.filler RESULTS     # into the store that the OPGAUGE_ variables name

The lab has ten models of device and 50 ops: the built-in ones, and users' own with a kernel each.
Every day all of them are timed on main, and new pull requests get three commits each.

The first day goes through the store's own code. The database then copies that day, with new
commits and pull requests each day and new drivers every ten, which is many times faster. The last
day goes through the store's code again, and slows a few cases.
"""

import random
import sys
from datetime import timedelta
from functools import partial

from sqlalchemy import case, func, insert, literal, select, text, update

from opgauge.kernel.planner import Planner
from opgauge.kernels import builtin_kernel
from opgauge.ops import OPS, parse_case
from opgauge.service.dispatch.planning import plan
from opgauge.service.service import open_service
from opgauge.service.settings import Settings
from opgauge.service.store import devices, queue, submissions, tables, tasks
from opgauge.service.store.columns import Moment, now
from opgauge.service.store.states import keeping
from opgauge.suite import suites
from opgauge.wire.job import JobSpec
from opgauge.wire.result import KernelRef, Outcome
from opgauge.wire.verdict import ErrorMap, Problem
from opgauge.wire.worker import Presence
from tests.support.services import BUILTIN, fake_device, timed, tuned

USERS_OPS = [f"own-op-{number}" for number in range(50 - len(OPS))]
_DAYS_A_DRIVER = 10
_MODELS = 10
_NIGHTLY_CASES = 100
_PULL_REQUESTS = 20
_COMMITS_A_PULL_REQUEST = 3
_CASES_A_PULL_REQUEST = 10
_BACKENDS = ("opencl", "vulkan")
_FIRST_DAY = "day0000"


def fill(db, results):
    """At least that many results, in whole days, the last of which is today."""
    _work_a_day(db, 0)
    with db.write() as connection:
        numbers = (tables.jobs.c.number, tables.results.c.id)
        jobs_a_day, results_a_day = (connection.scalar(func.max(key)) for key in numbers)
        last_day = max((results - 1) // results_a_day, 1)
        first = now() - timedelta(days=last_day)
        connection.execute(update(tables.jobs).values(created_at=first, finished_at=first))
        connection.execute(update(tables.results).values(created_at=first))
    for day in range(1, last_day):
        with db.write() as connection:
            if not db.is_sqlite and day.bit_count() == 1:
                connection.execute(text("ANALYZE"))
            moment = first + timedelta(days=day)
            _copy_first_day(connection, day, moment, jobs_a_day, results_a_day)
    with db.write() as connection:
        if not db.is_sqlite:
            for key in numbers:
                sequence = func.pg_get_serial_sequence(key.table.name, key.name)
                connection.execute(select(func.setval(sequence, func.max(key))))
        keeping.fill(connection)
    _work_a_day(db, last_day)
    tidy(db)


def tidy(db):
    """As PostgreSQL's autovacuum would have, over so many days."""
    if not db.is_sqlite:
        with db.read() as connection:
            connection.execute(text("VACUUM ANALYZE"))


def run(db, spec, answer):
    """One job, to its end. `answer` gives the outcome for a case and a device."""
    devices.announce(db, Presence(devices=devices.every(db), custom_code=True))
    lab = devices.every(db)
    submissions.create(db, plan(spec, lab), submissions.Origin("local"))
    ran = spec.kernel and KernelRef(name=spec.kernel.name, hash=spec.kernel.hash, builtin=False)
    while found := queue.next_task(db, lab, None, lambda _: []):
        task = tasks.start(db, *found, "filler")
        outcomes = {
            each.index: answer(each.case, found[1]).model_copy(update={"kernel": ran or BUILTIN})
            for each in task.cases
        }
        tasks.report(db, task.id, task.attempt, "filler", outcomes)


def failure(case, fault=0):
    error_map = ErrorMap(rows=64, cols=768, cells=[[0] * 24 + [1] * 8] * 16)
    message = "12288 of 49152 elements of y are wrong"
    problem = Problem(kind="mismatch", message=message, tensor="y", error_map=error_map)
    return Outcome(verdict="fail", reason=message, problems=[problem], fault=f"{case.op}:{fault}")


def users_job(op, cases, **settings):
    """A kernel for that op, on cases of up to six forms in three types."""
    op_file = {
        "name": op,
        "axes": ["rows", "cols"],
        "fields": {"cap": 30.0, "negate": False, "scale": 1.0},
        "tensors": {"x": {}, "bias": {"shape": ["cols"]}},
        "reference": {"y": "softmax(cap * tanh(scale * where(negate, -x, x) / cap + bias))"},
    }
    launch = {"entry": "run", "args": ["x", "bias", "y"], "global": ["rows"]}
    variant = {"source": "kernel void run() {}", "launch": [launch]}
    named = {"op": op, "op_file": op_file}
    kernel = named | {"name": f"{op}-kernel", "backend": "opencl", "variant": [variant]}
    forms = [
        {"dtype": dtype, "negate": negate} | more
        for negate in (False, True)
        for more in ({}, {"cap": 50.0}, {"scale": 0.5})
        for dtype in ("f32", "f16", "bf16")
    ]
    shaped = [forms[n % len(forms)] | {"shape": [1024, 256 * (n + 1)]} for n in range(cases)]
    return JobSpec(kernel=kernel, cases=[parse_case(named | each) for each in shaped], **settings)


def _lab(day):
    driver = f"{day // _DAYS_A_DRIVER + 1}.0"
    return [
        fake_device(f"gpu{n}", _BACKENDS[n % 2], name=f"Model {n // 2}", driver=driver)
        for n in range(_MODELS)
    ]


def _work_a_day(db, day):
    chance, today = random.Random(0), f"day{day:04}"
    answer = partial(_outcome, chance=chance, slows=day > 0)
    devices.announce(db, Presence(devices=_lab(day)))
    cases = [*suites.expand("models"), *chance.sample(suites.expand("conformance"), _NIGHTLY_CASES)]
    del cases[_NIGHTLY_CASES:]
    for number in range(_PULL_REQUESTS):
        some = chance.sample(cases, _CASES_A_PULL_REQUEST)
        for commit in range(_COMMITS_A_PULL_REQUEST):
            labels = {"pull_request": f"{today}-{number}", "commit": f"{today}-{number}-{commit}"}
            on = {"backend": _BACKENDS[number % 2]}
            run(db, JobSpec(cases=some, devices=on, bench=True, labels=labels), answer)
    nightly = {"bench": True, "labels": {"branch": "main", "commit": today}}
    for op in USERS_OPS:
        run(db, users_job(op, 5, **nightly), answer)
    run(db, JobSpec(cases=cases, **nightly), partial(answer, is_tuned=True))


def _outcome(case, device, chance, slows, is_tuned=False):
    luck, noise = chance.random(), chance.gauss(1, 0.003)
    if luck < 0.01:
        return failure(case)
    nbytes = case.computation.nbytes
    copy_us = 2 + nbytes / 1e6
    median_us = round(copy_us * noise * (1.5 if slows and luck > 0.98 else 1.25), 3)
    outcome = timed(median_us)
    if is_tuned:
        # A real candidate, since a look-up by shape gives no other.
        kernel = builtin_kernel(case, device.backend, device.programmed_as)
        best = Planner(kernel, case, device).default().choice
        outcome = tuned(best.config, median_us)
        outcome = _with(outcome, tuning=_with(outcome.tuning, best=best))
    rate = nbytes / median_us / 1e3
    work = {"bytes": nbytes, "gbps": rate, "flops": nbytes, "gflops": rate}
    copy = {"ceiling_us": copy_us, "canary_us": (copy_us, copy_us)}
    timing = _with(outcome.timing, **work, **copy, ceiling_fraction=copy_us / median_us)
    return _with(outcome, timing=timing)


def _with(model, **changes):
    return model.model_copy(update=changes)


def _copy_first_day(connection, day, moment, jobs_a_day, results_a_day):
    def copy(table, of_first_day, **changes):
        copied = [column for column in table.c if changes.get(column.name, column) is not None]
        values = select(*(changes.get(column.name, column) for column in copied))
        connection.execute(insert(table).from_select(copied, values.where(of_first_day)))

    def of_today(column):
        return func.replace(column, _FIRST_DAY, f"day{day:04}")

    jobs, results, tunings = tables.jobs.c, tables.results.c, tables.tunings.c
    more_jobs, more_results = day * jobs_a_day, day * results_a_day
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
        results.id <= results_a_day,
        id=results.id + more_results,
        job=results.job + more_jobs,
        description=case(description, value=results.device_id),
        driver=driver,
        created_at=when,
    )
    result = tables.outcomes.c.result
    copy(tables.outcomes, result <= results_a_day, result=result + more_results)
    if day % _DAYS_A_DRIVER == 0:
        later = {"id": None, "driver": driver, "result": tunings.result + more_results}
        copy(tables.tunings, tunings.result <= results_a_day, **later)


if __name__ == "__main__":
    with open_service(Settings()) as service:
        fill(service.db, int(sys.argv[1]))
