"""The client against a real service, over a line that can lose and spoil answers."""

from pathlib import Path

import httpx
import numpy as np
import pytest

import opgauge
from opgauge import BadInput, Client, NothingToRun, ServiceError
from opgauge.base import limits
from opgauge.service.settings import Settings
from tests.support.services import FakeRunner, client_of, service_with

JOB = {"cases": [{"op": "argmax", "shape": [2, 3]}]}


class Line(httpx.BaseTransport):
    """Delivers every request. Each of `mishaps` then takes the place of one answer."""

    def __init__(self, http):
        self.http = http
        self.mishaps = []
        self.requests = []

    def handle_request(self, request):
        self.requests.append(f"{request.method} {request.url.path.removeprefix('/api/v1/')}")
        answer = self.http.send(request)
        answer = self.mishaps.pop(0) if self.mishaps else answer
        if isinstance(answer, BaseException):
            raise answer
        return httpx.Response(answer.status_code, headers=answer.headers, content=answer.content)


@pytest.fixture
def runner():
    return FakeRunner()


@pytest.fixture
def line(runner, tmp_path):
    with service_with(Settings(data_dir=tmp_path), runner) as service, client_of(service) as http:
        yield Line(http)


def client_on(line, **options):
    return Client(httpx.Client(transport=line, base_url="http://127.0.0.1"), **options)


@pytest.fixture
def client(line):
    return client_on(line)


def test_the_public_names():
    assert all(getattr(opgauge, name).__name__ == name for name in opgauge.__all__)
    assert not hasattr(opgauge, "Connection")


def test_a_job_runs_and_its_results_come_page_by_page(client, monkeypatch):
    monkeypatch.setattr(limits, "PAGE_ITEMS", 2)
    cases = [{"op": "argmax", "shape": [size]} for size in range(1, 6)]
    job = client.run({"cases": cases, "labels": {"note": "a&b=c ü"}})
    assert job.passed
    assert [result.case.brief() for result in client.results(job.id)] == cases
    assert list(client.jobs({"note": "a&b=c ü"})) == [job]


def test_the_service_gets_the_job_that_was_written(client):
    case = {"op": "layernorm", "shape": [1, 2], "inputs": {"x": [1, float("nan")]}}
    fields = {"cases": [case], "kernel": "row_norm.toml", "against": "builtin", "priority": 7}
    spec = opgauge.make_job(fields, Path(__file__).parents[3] / "examples/opencl")
    assert client.spec(client.submit(spec).id).model_dump() == spec.model_dump()


def test_an_array_is_uploaded_once(client, line):
    job = {"cases": [{**JOB["cases"][0], "inputs": {"x": np.eye(2, 3, dtype=np.float32)}}]}
    assert client.run(job).passed
    assert client.run(job).passed
    assert line.requests.count("POST blobs") == 1


def test_a_lost_answer_makes_no_second_job(client, line):
    line.mishaps = [httpx.ReadError("reset"), httpx.Response(502)]
    job = client.submit(JOB)
    assert line.requests == ["POST jobs"] * 3
    assert [each.id for each in client.jobs()] == [job.id]


def test_a_key_joins_calls(client):
    assert client.submit(JOB, key="build-7").id == client.submit(JOB, key="build-7").id
    assert client.submit(JOB).id != client.submit(JOB).id


def test_an_interrupt_before_the_id_is_known_still_cancels_the_job(client, line, runner):
    runner.answer = runner.hang
    line.mishaps = [KeyboardInterrupt()]
    with pytest.raises(KeyboardInterrupt):
        client.run(JOB)
    assert [job.status for job in client.jobs()] == ["cancelled"]


def test_a_token_is_never_asked_for_twice(client, line):
    line.mishaps = [httpx.ReadError("reset")]
    with pytest.raises(ServiceError):
        client.create_token("ci", ["read"])
    assert line.requests == ["POST tokens"]


def test_refusals_are_our_errors(client):
    with pytest.raises(NothingToRun, match="no device matches backend='hip'"):
        client.submit(JOB | {"devices": {"backend": "hip"}})
    with pytest.raises(BadInput, match="there is no job"):
        client.job("a?wait=1#b")
    with pytest.raises(BadInput, match=r"^dtype: should be") as refusal:
        list(client.tunings(dtype="f64"))
    assert refusal.value.field == "dtype"


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        (httpx.ConnectError("refused"), "cannot be reached: refused"),
        (httpx.Response(503), "answered 503"),
        (httpx.Response(404, text="<html>"), "answered 404: Not Found"),
        (httpx.Response(200, text="<html>"), "an answer that this client cannot read"),
        (
            httpx.Response(308, headers={"location": "https://lab.example"}),
            "to https://lab.example",
        ),
    ],
)
def test_what_is_not_the_service_is_named_without_the_password(line, mishap, message):
    line.mishaps = [mishap]
    http = httpx.Client(transport=line, base_url="http://ci:hunter2@127.0.0.1")
    with pytest.raises(ServiceError, match=rf"^the service at http://127\.0\.0\.1 .*{message}"):
        Client(http, patience_s=0).devices()


def test_a_wrong_path_blames_the_url(line):
    http = httpx.Client(transport=line, base_url="http://127.0.0.1/lab")
    with pytest.raises(ServiceError, match=r"the service at http://127\.0\.0\.1/lab answered 404"):
        Client(http).devices()


def test_a_token_that_cannot_be_a_header_is_refused_unseen(line):
    with pytest.raises(BadInput, match=r"^token: holds a space"):
        client_on(line, token="opg_a\nHost: b")
