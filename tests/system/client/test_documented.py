"""docs/api.md, held against the service that it describes."""

import json
import re
from pathlib import Path
from typing import get_args

import pytest

from opgauge.service.settings import Settings
from opgauge.wire.api import ErrorCode
from opgauge.wire.job import Job, JobSpec
from opgauge.wire.result import Result
from opgauge.wire.verdict import Verdict
from tests.support.services import FakeRunner, client_of, listening, service_with

PAGE = (Path(__file__).parents[3] / "docs/api.md").read_text()
NAMED = set(re.findall(r"`([^`\n]+)`", PAGE))


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def service(tmp_path):
    with service_with(Settings(data_dir=tmp_path), FakeRunner()) as running:
        yield running


def test_the_routes_are_those_of_the_schema(service):
    with client_of(service) as http:
        paths = http.get("/openapi.json").json()["paths"]
    routes = {
        f"{method.upper()} {re.sub(r'{.*?}', '{id}', path.removeprefix('/api/v1/'))}"
        for path, methods in paths.items()
        for method in methods
        if path.startswith("/api/v1/") and "/worker/" not in path
    }
    assert routes == {name for name in NAMED if re.match("(GET|HEAD|POST|PUT|DELETE) ", name)}


def test_every_field_verdict_and_error_is_named():
    fields = {name for model in (JobSpec, Job, Result) for name in model.model_fields}
    assert fields | {*get_args(Verdict), *get_args(ErrorCode)} <= NAMED


def test_the_examples(service, capsys):
    job, error = map(json.loads, blocks("json"))
    assert JobSpec.model_validate(job).bench
    with client_of(service) as http:
        misspelt = {"cases": [{"op": "layernorm", "shape": [4], "epsilon": 1}]}
        assert http.post("/api/v1/jobs", json=misspelt).json() == error
    [script] = blocks("python")
    with listening(service) as url:
        exec(script.replace("http://127.0.0.1:8642", url), {})
    assert capsys.readouterr().out == "Test GPU pass\n"
