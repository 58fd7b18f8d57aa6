"""A store and its dispatcher, running. Routes and pages work through this."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from opgauge.errors import BadInput
from opgauge.service.access import Caller
from opgauge.service.chore import Chore
from opgauge.service.dispatch import Dispatcher
from opgauge.service.errors import NotFound
from opgauge.service.planning import plan
from opgauge.service.settings import Settings
from opgauge.service.store import blobs, progress, schema, specs, submissions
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
        self._check_blobs(spec)
        job = submissions.create(self.db, plan(spec, self.dispatcher.devices()), origin)
        self.dispatcher.wake()
        return job

    def rerun(self, job_id: str, caller: Caller, idempotency_key: str | None = None) -> Job:
        return self.submit(specs.get(self.db, job_id), caller, idempotency_key)

    def cancel(self, job_id: str) -> Job:
        job = progress.cancel(self.db, job_id)
        self.dispatcher.wake()
        return job

    def _check_blobs(self, spec: JobSpec) -> None:
        for index, case in enumerate(spec.cases):
            for blob_id in case.blobs():
                try:
                    blobs.get(self.db, blob_id)
                except NotFound as error:
                    raise BadInput(f"{error}; upload it first", f"cases.{index}") from None


@contextmanager
def open_service(
    settings: Settings, dispatch: Callable[[Database], Dispatcher] = Dispatcher
) -> Iterator[Service]:
    with ExitStack() as stack:
        db = Database(settings)
        stack.callback(db.close)
        schema.upgrade(db)
        dispatcher = dispatch(db)
        deadlines = Chore("deadline keeper", partial(progress.expire, db), _DEADLINE_CHECK_SECONDS)
        for part in (dispatcher, deadlines):
            part.start()
            stack.callback(part.stop)
        yield Service(settings, db, dispatcher)
