"""Large and wrong input, by every way in."""

import json
import subprocess
import sys
from pathlib import Path

from pydantic import TypeAdapter

from opgauge.base import limits
from opgauge.service.app import _API_ROUTERS
from tests.support.bad_inputs import CASE, INPUTS, TIMED_ONLY
from tests.support.services import FakeRunner


def test_each_is_refused_in_a_few_lines_under_a_cap_on_memory():
    command = [sys.executable, "-m", "tests.support.bad_inputs"]
    child = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr[-3_000:]
    refusals = dict(map(json.loads, child.stdout.splitlines()))
    assert refusals.keys() == INPUTS.keys() - TIMED_ONLY
    for name, message in refusals.items():
        lines = message.splitlines()
        assert 1 <= len(lines) <= limits.MISTAKES, name
        assert max(map(len, lines)) < 1_500, name


def unbounded(schema):
    """The collections in a core schema that would make an error for each wrong item."""
    if isinstance(schema, dict):
        is_collection = schema.get("type") in ("list", "dict", "set", "frozenset")
        if (is_collection or "variadic_item_index" in schema) and not schema.get("fail_fast"):
            yield schema
        unused = ("serialization", "json_schema_input_schema")
        schema = [part for name, part in schema.items() if name not in unused]
    for part in schema if isinstance(schema, list | tuple) else ():
        yield from unbounded(part)


def test_no_route_takes_a_body_whose_errors_can_grow():
    routes = [route for router in _API_ROUTERS for route in router.routes if route.body_field]
    assert len(routes) > 5
    for route in routes:
        body = TypeAdapter(route.body_field.field_info.annotation)
        assert not list(unbounded(body.core_schema)), route.name


def test_comments_trailing_commas_and_nulls_make_the_same_job(start_lite):
    api = start_lite(FakeRunner())
    body = """// nightly
    {"cases": [{"op": "layernorm", "shape": [2, 4,], "dtype": null, /* soon */ "inputs": null},],
     "devices": null, "labels": null, "bench": null, "priority": null}"""
    jobs = [
        api.send("POST", "jobs", content=text) for text in (body, json.dumps({"cases": [CASE]}))
    ]
    saved, clean = (api.send("GET", f"jobs/{job.json()['id']}/spec").json() for job in jobs)
    assert saved == clean
    assert saved["cases"][0]["shape"] == [2, 4]
