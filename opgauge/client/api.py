"""The service's HTTP API, with typed answers."""

import json
import logging
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from opgauge.base import limits
from opgauge.base.errors import OpgaugeError, ServiceError
from opgauge.base.validation import validate
from opgauge.client.connection import Connection, NotStored, http_client
from opgauge.client.waiting import GRACE_SECONDS, wait_for_end
from opgauge.files import LocalJob, make_job
from opgauge.wire.api import DeviceStatus, Pruned
from opgauge.wire.comparison import Baseline, Comparison
from opgauge.wire.job import Job, JobSpec, Page
from opgauge.wire.report import Decision
from opgauge.wire.result import Result
from opgauge.wire.token import NewToken, Reservation, Token, TokenSpec
from opgauge.wire.tuning import Tuning

log = logging.getLogger(__name__)

Model = TypeVar("Model", bound=BaseModel)
Watcher = Callable[[Job], object]

_JSON = {"Content-Type": "application/json"}
# A CI runner kills what has not ended some seconds after its SIGTERM.
_CANCEL_PATIENCE_S = 2.0


class Client:
    """Raises BadInput for what the service refuses, NothingToRun when no device can take a job,
    and ServiceError once the service has been away for `patience_s`."""

    def __init__(
        self, server: str | httpx.Client, token: str | None = None, *, patience_s: float = 120
    ) -> None:
        """`server` is a URL, or an httpx client with that `base_url`, for TLS or proxy settings."""
        self._http = http_client(server) if isinstance(server, str) else server
        self._owns_http = isinstance(server, str)
        self._connection = Connection(self._http, token, patience_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._owns_http:
            self._http.close()

    def run(self, job: JobSpec | Mapping[str, Any], watch: Watcher | None = None) -> Job:
        """Submit a job and wait for its end. If the wait is interrupted, the job is cancelled."""
        post = self._prepare(job, None)
        submitted = None
        try:
            submitted = post()
            return self._wait(submitted, watch)
        except (KeyboardInterrupt, SystemExit):
            try:
                # An interrupted request may have made the job. Its key finds it again.
                submitted = submitted or post(patience_s=_CANCEL_PATIENCE_S)
                self._cancel(submitted.id, _CANCEL_PATIENCE_S)
                log.warning("job %s is cancelled", submitted.id)
            except OpgaugeError as error:
                log.warning("the job could not be cancelled: %s", error)
            raise

    def submit(self, job: JobSpec | Mapping[str, Any], *, key: str | None = None) -> Job:
        """Upload a job's tensors and queue it. Calls with the same `key` make one job."""
        return self._prepare(job, key)()

    def wait(self, job_id: str, watch: Watcher | None = None) -> Job:
        """`watch` is told the job's state about twice a second. Raises ServiceError if the service
        has not ended the job soon after its deadline."""
        return self._wait(self.job(job_id), watch)

    def cancel(self, job_id: str) -> Job:
        return self._cancel(job_id, None)

    def job(self, job_id: str, *, wait_s: float = 0) -> Job:
        return self._ask(Job, "GET", _job_route(job_id), params={"wait": wait_s})

    def spec(self, job_id: str) -> JobSpec:
        """The job as it was submitted."""
        return self._ask(JobSpec, "GET", f"{_job_route(job_id)}/spec")

    def jobs(self, labels: Mapping[str, str] | None = None) -> Iterator[Job]:
        """Newest first."""
        return self._pages(Page[Job], "jobs", label=_pairs(labels or {}))

    def results(self, job_id: str, *, index: int | None = None) -> Iterator[Result]:
        """A job's results so far, in the order of its cases."""
        return self._pages(Page[Result], f"{_job_route(job_id)}/results", index=index)

    def result(self, result_id: int) -> Result:
        return self._ask(Result, "GET", f"results/{result_id:d}")

    def repeats(self, job_id: str) -> list[Job]:
        """The jobs that ran some of its cases again, oldest first."""
        return list(self._pages(Page[Job], f"{_job_route(job_id)}/repeats"))

    def decision(self, job_id: str) -> Decision | None:
        """What the gate made of a job that had a baseline, known failures or required devices."""
        try:
            return self._ask(Decision, "GET", f"{_job_route(job_id)}/decision")
        except NotStored:
            return None

    def keep_decision(self, job_id: str, decision: Decision) -> None:
        body = decision.model_dump_json().encode
        self._connection.send("PUT", f"{_job_route(job_id)}/decision", headers=_JSON, body=body)

    def compare(self, base: Baseline, job_id: str, *, threshold: float | None = None) -> Comparison:
        """`base` is a job's id or labels. `threshold` is a share of the time, such as 0.05."""
        against = {"base": base} if isinstance(base, str) else {"baseline": _pairs(base)}
        params = {"new": job_id, "threshold": threshold, **against}
        return self._ask(Comparison, "GET", "compare", params=params)

    def devices(self) -> list[DeviceStatus]:
        return list(self._pages(Page[DeviceStatus], "devices"))

    def tunings(
        self,
        *,
        op: str | None = None,
        shape: Sequence[int] | None = None,
        dtype: str | None = None,
        kernel: str | None = None,
        backend: str | None = None,
        name: str | None = None,
        device_id: str | None = None,
    ) -> Iterator[Tuning]:
        """With `shape`: for each device, kernel and kind of work, the tuning nearest to it."""
        return self._pages(
            Page[Tuning],
            "tunings",
            op=op,
            shape=None if shape is None else "x".join(map(str, shape)),
            dtype=dtype,
            kernel=kernel,
            backend=backend,
            name=name,
            device=device_id,
        )

    def create_token(self, name: str, scopes: Sequence[str]) -> NewToken:
        body = validate(TokenSpec, {"name": name, "scopes": scopes}).model_dump_json().encode
        # Sent once: a repeat would leave a token whose secret nobody has.
        return self._ask(NewToken, "POST", "tokens", headers=_JSON, body=body, patience_s=0)

    def tokens(self) -> list[Token]:
        return list(self._pages(Page[Token], "tokens"))

    def revoke_token(self, token_id: str) -> Token:
        return self._ask(Token, "DELETE", f"tokens/{_segment(token_id)}")

    def reserve_label(self, name: str, value: str, tokens: Sequence[str]) -> Reservation:
        """Keep a label for these tokens, given by name or id."""
        reservation = validate(Reservation, {"name": name, "value": value, "tokens": tokens})
        body = reservation.model_dump_json().encode
        return self._ask(Reservation, "POST", "reservations", headers=_JSON, body=body)

    def reservations(self) -> list[Reservation]:
        return list(self._pages(Page[Reservation], "reservations"))

    def release_label(self, name: str, value: str) -> Reservation:
        return self._ask(Reservation, "DELETE", "reservations", params={"label": f"{name}={value}"})

    def prune(self, older_than_days: float) -> Pruned:
        """Drop old timing samples, and uploaded tensors that no recent job has used."""
        return self._ask(Pruned, "POST", "prune", params={"older_than_days": older_than_days})

    def _prepare(self, job: JobSpec | Mapping[str, Any], key: str | None) -> Callable[..., Job]:
        spec = job if isinstance(job, JobSpec) else make_job(job)
        within_s = spec.deadline_s + GRACE_SECONDS
        send = partial(self._connection.send, within_s=within_s)
        for blob_id, content in spec.blobs.items() if isinstance(spec, LocalJob) else ():
            try:
                send("HEAD", f"blobs/{blob_id}")
            except NotStored:
                send("POST", "blobs", body=partial(_pieces, content))
        body = json.dumps(spec.as_sent())
        headers = _JSON | {"Idempotency-Key": key or secrets.token_hex(16)}
        return partial(
            self._ask, Job, "POST", "jobs", headers=headers, body=body.encode, within_s=within_s
        )

    def _wait(self, job: Job, watch: Watcher | None) -> Job:
        ask = partial(self._ask, Job, "GET", _job_route(job.id))
        return wait_for_end(self._connection, ask, job, watch)

    def _cancel(self, job_id: str, patience_s: float | None) -> Job:
        return self._ask(Job, "POST", f"{_job_route(job_id)}/cancel", patience_s=patience_s)

    def _ask(self, answer: type[Model], method: str, route: str, **request: Any) -> Model:
        response = self._connection.send(method, route, **request)
        try:
            return answer.model_validate_json(response.content)
        except ValidationError as error:
            cause = error.errors()[0]["msg"]
            raise ServiceError(
                f"{self._connection.name} gave an answer that this client cannot read: {cause}"
            ) from error

    def _pages(self, page: type[Page[Model]], route: str, **filters: object) -> Iterator[Model]:
        params = filters | {"limit": limits.PAGE_ITEMS}
        while True:
            answer = self._ask(page, "GET", route, params=params)
            yield from answer.items
            if answer.next is None:
                return
            params["cursor"] = answer.next


def _segment(name: str) -> str:
    """One part of a path, whatever it holds."""
    return quote(name.strip() or " ", safe="").replace(".", "%2E")


def _job_route(job_id: str) -> str:
    return f"jobs/{_segment(job_id)}"


def _pairs(labels: Mapping[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in labels.items()]


def _pieces(content: Path | bytes) -> Iterator[bytes]:
    if isinstance(content, bytes):
        yield content
    else:
        with content.open("rb") as file:
            yield from iter(partial(file.read, limits.MIB), b"")
