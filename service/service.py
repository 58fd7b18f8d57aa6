"""A store and its dispatcher, running. Routes and pages work through this."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from opgauge.service.access import Caller
from opgauge.service.dispatch import preflight
from opgauge.service.dispatch.base import Dispatcher
from opgauge.service.dispatch.periodic import Periodic
from opgauge.service.dispatch.planning import plan
from opgauge.service.errors import Forbidden
from opgauge.service.settings import Settings
from opgauge.service.store import jobs, progress, schema, specs, submissions
from opgauge.service.store.database import Database
from opgauge.wire.job import Job, JobSpec

_DEADLINE_CHECK_SECONDS = 1.0


@dataclass(frozen=True)
class Service:
    settings: Settings
    db: Database
    dispatcher: Dispatcher

    def submit(self, spec: JobSpec, caller: Caller, idempotency_key: str | None = None) -> Job:
        caller.require("custom-kernel" if spec.has_custom_code else "submit")
        origin = submissions.Origin(caller.name, idempotency_key, self.dispatcher.process)
        if earlier := submissions.repeated(self.db, spec, origin):
            return earlier
        planned = plan(spec, self.dispatcher.devices())
        preflight.check(self.db, planned)
        job = submissions.create(self.db, planned, origin)
        self.dispatcher.wake()
        return job

    def rerun(self, job_id: str, caller: Caller, idempotency_key: str | None = None) -> Job:
        return self.submit(specs.get(self.db, job_id), caller, idempotency_key)

    def cancel(self, job_id: str, caller: Caller) -> Job:
        caller.require("submit")
        if not caller.may("admin") and jobs.submitter(self.db, job_id) != caller.name:
            raise Forbidden("only the token that submitted a job, or an admin's, may cancel it")
        job = progress.cancel(self.db, job_id)
        self.dispatcher.wake()
        return job


@contextmanager
def open_service(
    settings: Settings, dispatch: Callable[[Database], Dispatcher] = Dispatcher
) -> Iterator[Service]:
    with ExitStack() as stack:
        db = Database(settings)
        stack.callback(db.close)
        schema.upgrade(db)
        dispatcher = dispatch(db)
        deadlines = Periodic(
            "deadline keeper", partial(progress.expire, db), _DEADLINE_CHECK_SECONDS
        )
        for part in (dispatcher, deadlines):
            part.start()
            stack.callback(part.stop)
        yield Service(settings, db, dispatcher)
