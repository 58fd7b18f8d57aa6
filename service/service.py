"""A store and its dispatcher, running. Routes and pages work through this."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from pydantic import ValidationError

from opgauge.base.errors import NothingToRun
from opgauge.service.access import Caller
from opgauge.service.dispatch import preflight
from opgauge.service.dispatch.base import Dispatcher
from opgauge.service.dispatch.periodic import Periodic
from opgauge.service.dispatch.planning import plan
from opgauge.service.errors import Forbidden
from opgauge.service.settings import Settings
from opgauge.service.store import (
    baselines,
    decisions,
    jobs,
    progress,
    schema,
    specs,
    submissions,
)
from opgauge.service.store.database import Database
from opgauge.wire.comparison import PULL_REQUEST_LABEL, REPEAT_LABEL
from opgauge.wire.job import Job, JobSpec
from opgauge.wire.report import Decision

_DEADLINE_CHECK_SECONDS = 1.0
_FEW_CASES, _MANY_CASES = 16, 2_000


@dataclass(frozen=True)
class Service:
    settings: Settings
    db: Database
    dispatcher: Dispatcher

    def submit(
        self,
        spec: JobSpec,
        caller: Caller,
        idempotency_key: str | None = None,
        rerun_of: str | None = None,
    ) -> Job:
        caller.require("custom-kernel" if spec.has_custom_code else "submit")
        origin = submissions.Origin(caller.name, idempotency_key, self.dispatcher.process, rerun_of)
        if earlier := submissions.repeated(self.db, spec, origin):
            return earlier
        self._check_labels(spec.labels, caller)
        planned = plan(spec, self.dispatcher.devices())
        preflight.check(self.db, planned)
        job = submissions.create(self.db, planned, origin)
        self.dispatcher.wake()
        return job

    def try_first_cases(self, sent: object, caller: Caller) -> None:
        """Reading thousands of cases takes seconds, and a wrong manifest mostly shows in the first
        few. Any other mistake is left to the whole job's turn."""
        match sent:
            case {"cases": list(cases), **rest} if rest.get("kernel") and len(cases) > _MANY_CASES:
                few = rest | {"cases": cases[:_FEW_CASES], "suite": None}
                with suppress(ValidationError, NothingToRun):
                    spec = JobSpec.model_validate(few)
                    caller.require("custom-kernel")
                    preflight.check(self.db, plan(spec, self.dispatcher.devices()))

    def rerun(self, job_id: str, caller: Caller, idempotency_key: str | None = None) -> Job:
        return self.submit(specs.get(self.db, job_id), caller, idempotency_key, job_id)

    def keep_decision(self, job_id: str, decision: Decision, caller: Caller) -> None:
        self._require_submitter(job_id, caller, "store the gate's decision on it")
        decisions.save(self.db, job_id, decision)

    def cancel(self, job_id: str, caller: Caller) -> Job:
        caller.require("submit")
        if not caller.may("admin") and jobs.submitter(self.db, job_id) != caller.name:
            raise Forbidden("only the token that submitted a job, or an admin's, may cancel it")
        job = progress.cancel(self.db, job_id)
        self.dispatcher.wake()
        return job

    def _check_labels(self, labels: Mapping[str, str], caller: Caller) -> None:
        if REPEAT_LABEL in labels:
            self._require_submitter(labels[REPEAT_LABEL], caller, "add repeats to it")
        if PULL_REQUEST_LABEL in labels:
            # It joins no branch's baseline, and a fork's branch may have any name.
            labels = {PULL_REQUEST_LABEL: labels[PULL_REQUEST_LABEL]}
        with self.db.read() as connection:
            reserved = baselines.submitters(connection, labels)
        for name, allowed in reserved.items():
            if caller.name not in allowed:
                raise Forbidden(f"the label {name}={labels[name]} is reserved for other tokens")

    def _require_submitter(self, job_id: str, caller: Caller, deed: str) -> None:
        if jobs.submitter(self.db, job_id) != caller.name:
            raise Forbidden(f"only the token that submitted job {job_id} may {deed}")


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
