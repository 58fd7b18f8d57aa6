import re

import pytest
from sqlalchemy import select

from opgauge.base import limits
from opgauge.base.errors import BadInput
from opgauge.service import server
from opgauge.service.access import TOKEN_COOKIE
from opgauge.service.settings import Settings
from opgauge.service.store import tables
from tests.support.services import FakeRunner
from tests.system.service.api import BROKER, CASE, kernel, refusal

SCOPES = ["read", "submit", "custom-kernel", "worker", "admin"]
SUBMITTERS = {"submit", "custom-kernel", "admin"}
READERS = {"read", *SUBMITTERS}


def admitted(method, path):
    """The rule as docs/api.md states it, and not as the routes declare it."""
    if path == "/healthz":
        return {None, *SCOPES}
    if path.startswith("/api/v1/worker/"):
        return {"worker", "admin"}
    if path.startswith(("/api/v1/tokens", "/api/v1/prune", "/api/v1/reservations")):
        return {"admin"}
    return READERS if method in ("get", "head") else SUBMITTERS


def test_every_route_with_every_scope_and_with_none(start):
    nobody = start(broker=BROKER)
    callers = {None: nobody} | {scope: nobody.holding(scope) for scope in SCOPES}
    paths = callers["read"].get("/openapi.json")["paths"] | {"/openapi.json": ["get"]}
    routes = [(method, path) for path in paths for method in paths[path]]
    assert len(routes) > 30
    for method, path in routes:
        for scope, caller in callers.items():
            status = caller.send(method, re.sub(r"{\w+}", "1", path)).status_code
            if scope in admitted(method, path):
                assert status in (200, 201, 404, 422), (method, path, scope)
            else:
                assert status == (401 if scope is None else 403), (method, path, scope)


def test_tokens_are_hashed_shown_once_and_revocable(start):
    api = start()
    made = api.post("tokens", {"name": "ops", "scopes": ["Admin"]})
    bearer = {"Authorization": f"bearer {made['secret']}"}
    assert api.send("GET", "jobs").headers["www-authenticate"] == "Bearer"
    listed = api.send("GET", "tokens", headers=bearer)
    assert [token["id"] for token in listed.json()["items"]] == [made["id"]]
    with api.service.db.read() as connection:
        stored = connection.execute(select(tables.tokens)).all()
    assert made["secret"] not in listed.text + str(stored)

    assert api.send("DELETE", f"tokens/{made['id']}", headers=bearer).json()["revoked_at"]
    assert refusal(api.send("GET", "jobs", headers=bearer)) == (
        401,
        "the token is unknown or revoked",
    )
    assert api.send("GET", "jobs").status_code == 401


@pytest.mark.parametrize("field", ["kernel", "against", "program"])
def test_custom_code_needs_its_scope_on_a_rerun_too(start_lite, field):
    api = start_lite(FakeRunner(), allow_custom_code=True)
    program = {"opencl": "kernel void k() {}", "entry": "k", "global_size": [8]}
    program["bindings"] = [{"binding": 0, "tensor": "y"}]
    fused = {"op": "extra-fuse", "shape": [8], "reference": {"y": "1.5"}}
    job = {"cases": [CASE], field: kernel()}
    if field == "program":
        job = {"cases": [fused | {"program": program}]}
    plain = api.holding("submit")
    assert refusal(plain.send("POST", "jobs", json=job)) == (
        403,
        "this needs a token with the scope custom-kernel",
    )
    job_id = api.holding("custom-kernel").run(**job)["id"]
    assert plain.send("POST", f"jobs/{job_id}/rerun").status_code == 403
    assert plain.run(cases=[fused])["passed"]


def test_once_there_are_tokens_the_host_must_opt_in_to_custom_code(start_lite):
    api = start_lite(FakeRunner())
    assert api.run(kernel=kernel())["passed"]
    job = {"cases": [CASE], "kernel": kernel()}
    status, detail = refusal(api.holding("admin").send("POST", "jobs", json=job))
    assert status == 409
    assert "OPGAUGE_ALLOW_CUSTOM_CODE" in detail


def test_a_job_is_cancelled_only_by_its_submitter_or_an_admin(start_lite):
    runner = FakeRunner()
    runner.answer = runner.hang
    api = start_lite(runner)
    job_id = api.holding("submit").submit()
    assert api.holding("custom-kernel").send("POST", f"jobs/{job_id}/cancel").status_code == 403
    assert api.holding("admin").post(f"jobs/{job_id}/cancel")["status"] == "cancelled"


def test_without_tokens_a_foreign_host_or_origin_is_refused(start_lite):
    api = start_lite(FakeRunner())

    def status(**headers):
        return api.send("POST", "jobs", json={"cases": [CASE]}, headers=headers).status_code

    for host in ("localhost:8642", "LOCALHOST", "127.0.0.1:80", "[::1]:8642"):
        assert status(host=host) == status(host=host, origin=f"http://{host}") == 202
    for host in ("example.org", "localhost.example.org", "127.0.0.1.example.org:8642", ""):
        assert status(host=host) == status(host=host, origin=f"http://{host}") == 403
    for origin in ("https://example.org", "null", "http://localhost:3000"):
        assert status(host="localhost:8642", origin=origin) == 403
    assert api.send("GET", "jobs", headers={"Host": "example.org"}).status_code == 403


def test_a_cookie_reads_from_anywhere_but_writes_only_from_our_pages(start_lite):
    api = start_lite(FakeRunner())
    secret = api.holding("submit").headers["Authorization"].removeprefix("Bearer ")
    cookie = {"Cookie": f"{TOKEN_COOKIE}={secret}", "Host": "lab.example.org"}

    def status(headers):
        return api.send(
            "POST", "jobs", json={"cases": [CASE]}, headers=cookie | headers
        ).status_code

    assert api.send("GET", "jobs", headers=cookie).status_code == 200
    assert status({"Origin": "https://lab.example.org"}) == 202
    assert status({"Sec-Fetch-Site": "same-origin"}) == 202
    for headers in ({}, {"Origin": "https://example.org"}, {"Sec-Fetch-Site": "same-site"}):
        assert status(headers) == 403
    assert api.send("GET", "jobs", headers={"Cookie": f"{TOKEN_COOKIE}=x"}).status_code == 401


def test_a_stranger_is_refused_before_the_body_is_read(start_lite):
    api = start_lite()
    api.holding("read")

    def body():
        raise AssertionError("the body was read")
        yield

    assert api.send("POST", "jobs", content=body()).status_code == 401
    large = {"Content-Length": str(2 * limits.MIB)}
    assert api.send("POST", "/healthz", content=body(), headers=large).status_code == 413


def test_no_address_but_loopback_is_opened_without_a_token(tmp_path, monkeypatch):
    monkeypatch.setattr("opgauge.service.logs.configure", lambda _: None)
    monkeypatch.setattr("opgauge.service.web.listener.bound", lambda *_: pytest.fail("it listened"))
    with pytest.raises(BadInput, match="needs a token first"):
        server.serve(Settings(data_dir=tmp_path, host="0.0.0.0"), None)


def test_a_service_on_a_network_is_never_open(start_lite):
    assert start_lite(host="0.0.0.0").send("GET", "jobs").status_code == 401
