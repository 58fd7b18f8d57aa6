"""Text stays text, bad requests get a page that says why, and tokens guard every page."""

import re
import subprocess
import sys

import pytest

from opgauge.service.access import TOKEN_COOKIE
from opgauge.service.store import tokens
from tests.system.dashboard.lab import HOSTILE, OWN_PAGE, parse

PARAMETERS = {
    "/": ["label", "kernel", "page"],
    "/support": ["label", "kernel", "op"],
    "/support/cases?op=layernorm": ["form", "dtype", "model", "only", "page"],
    "/jobs": ["label", "op", "verdict", "status", "name", "device", "backend", "cursor", "limit"],
    "/jobs/new": ["suite", "op", "shapes", "manifest", "header_name"],
    "/jobs/JOB": ["verdict", "op", "model", "fault", "order", "page"],
    "/performance": ["label", "op", "dtype", "kernel", "cache", "case", "page"],
    "/compare?base=JOB&new=JOB": ["base", "new", "kind", "page"],
    "/tunings": ["op", "shape", "set", "kernel", "device", "name", "driver", "cursor"],
}


def test_hostile_text_stays_text_on_every_page(lab):
    for path in lab.fill_with(HOSTILE):
        page = lab.page(path)
        assert HOSTILE[:20] in page.text, path
        assert not page.all(None, "pwn"), path
        for chart in page.all("div", "chart"):
            assert "<" not in chart.attributes["data-figure"].replace("<br>", ""), path


def test_control_characters_are_spelt_out(lab):
    for path in lab.fill_with("a\u202eb\x1bc\0"):
        assert not re.search("[\u202e\x1b\0]", lab.http.get(path).text), path


def test_no_parameter_breaks_a_page(either_lab):
    lab = either_lab
    job_id = lab.fill_with("text")[2].removeprefix("/jobs/")
    for path, names in PARAMETERS.items():
        url = lab.http.base_url.join(path.replace("JOB", job_id))
        for name in names:
            for value in (HOSTILE, "\0=\0", "-1", "999999", "9" * 30):
                answer = lab.http.get(url.copy_set_param(name, value))
                assert answer.status_code in (200, 404, 422), (path, name, value)
                assert not parse(answer.text).all(None, "pwn"), (path, name)


def test_an_error_is_a_page_that_names_its_cause(lab):
    assert "did you mean layernorm?" in lab.page("/jobs", 422, op="layernrom").text
    for path in ("/jobs/x%00", "/results/1", "/tunings/1", "/devices/x"):
        assert "there is no" in lab.page(path, 404).text
    lab.page(f"/results/{10**30}", 422)
    browser = {"Accept": "text/html"}
    assert "Not Found" in parse(lab.http.get("/nope", headers=browser).text).one("h1").text
    assert lab.http.get("/api/v1/nope", headers=browser).json()["code"] == "not_found"


@pytest.mark.parametrize("path", ["/", "/docs", "/jobs/none"])
def test_a_page_allows_only_its_own_scripts(lab, path):
    policy = lab.http.get(path).headers["content-security-policy"].split("; ")
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(policy)


def test_with_tokens_every_page_needs_a_sign_in(lab):
    paths = [*lab.fill_with("text"), "/docs"]
    secret = lab.secret("read")
    for path in paths:
        form = lab.page(lab.http.get(path).headers["location"])
        assert form.one("input", name="then").attributes["value"] == path
    for action in ("/jobs/new", f"{paths[2]}/rerun", f"{paths[2]}/cancel"):
        assert lab.post(action).status_code == 401

    answer = lab.post("/sign-in", token=f" {secret}\n", then=paths[2])
    assert answer.headers["location"] == paths[2]
    assert {"HttpOnly", "SameSite=lax"} <= set(answer.headers["set-cookie"].split("; "))
    for path in paths:
        page = lab.page(path)
        assert not page.all(None, "pwn")
        assert {button.text for button in page.all("button")}.isdisjoint({"Rerun", "Cancel"})
    assert lab.post("/jobs/new", suite="smoke").status_code == 403
    assert lab.post(f"{paths[2]}/rerun").status_code == 403

    lab.post("/sign-out")
    assert lab.http.get("/").status_code == 303


def test_a_form_outlasts_its_session_unless_another_site_sent_it(lab):
    lab.announce()
    secret = lab.secret("submit")
    typed = {"op": "argmax", "shapes": "4\n5", "labels": f"note={HOSTILE}"}
    foreign = lab.http.post("/jobs/new", data=typed, headers={"Sec-Fetch-Site": "cross-site"})
    assert foreign.headers["location"] == "/sign-in?then=%2F"

    answer = lab.post("/jobs/new", **typed)
    for token in ("mistyped", secret):
        held = parse(answer.text).all("input", type="hidden")
        fields = {each.attributes["name"]: each.attributes["value"] for each in held}
        answer = lab.post("/sign-in", **fields, token=token)
    assert (answer.status_code, answer.headers["location"]) == (307, "/jobs/new")
    assert fields.items() >= typed.items()
    job = lab.page(lab.post("/jobs/new", **fields, token=secret).headers["location"])
    assert job.one("h1").text == "queued argmax"


def test_a_sign_in_is_refused_with_its_cause_and_ends_with_its_token(lab):
    for secret, cause in (("opg_x", "unknown or revoked"), (lab.secret("worker"), "scope read")):
        answer = lab.post("/sign-in", token=secret)
        assert (answer.status_code, "set-cookie" in answer.headers) == (401, False)
        assert cause in parse(answer.text).one(id="token-note").text
    secret = lab.secret("read")
    lab.post("/sign-in", token=secret)
    lab.page("/")
    tokens.revoke(lab.db, tokens.find(lab.db, secret).id)
    assert lab.http.get("/").status_code == 303


def test_a_sign_in_leads_only_to_our_own_pages_and_keeps_to_https(lab):
    secret = lab.secret("read")
    for then in ("//example.org", "/\\example.org", "/\t/example.org", "https://example.org"):
        assert lab.post("/sign-in", token=secret, then=then).headers["location"] == "/"
        assert lab.http.get("/sign-in", params={"then": then}).headers["location"] == "/"
    headers = OWN_PAGE | {"Origin": "https://lab.example.org"}
    answer = lab.http.post("/sign-in", data={"token": secret}, headers=headers)
    assert "Secure" in answer.headers["set-cookie"].split("; ")


def test_another_site_cannot_post_a_form(lab):
    job_id = lab.submit()
    secret = lab.secret("admin")
    lab.http.cookies.set(TOKEN_COOKIE, secret)
    form = {"suite": "smoke", "token": secret}
    for path in ("/jobs/new", f"/jobs/{job_id}/cancel", f"/jobs/{job_id}/rerun", "/sign-out"):
        for headers in ({}, {"Origin": "https://example.org"}, {"Sec-Fetch-Site": "same-site"}):
            assert lab.http.post(path, data=form, headers=headers).status_code == 403
    assert [row[:2] for row in lab.page("/jobs").rows()] == [[job_id, "queued"]]
    lab.http.cookies.clear()
    foreign = {"Origin": "https://example.org"}
    assert lab.http.post("/sign-in", data=form, headers=foreign).status_code == 403


def test_a_command_loads_no_page_and_the_pages_load_no_plotly():
    script = """
import sys
from opgauge.service.app import create_app
create_app(None, private=True)
assert "opgauge.service.dashboard" not in sys.modules
create_app(None)
assert "opgauge.service.dashboard" in sys.modules and "plotly" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
