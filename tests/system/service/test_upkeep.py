"""Metrics, logs, pruning, and a database that goes away."""

import json
import logging
import threading
from datetime import timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

from opgauge.service import logs
from opgauge.service.settings import Settings
from opgauge.service.store import devices, pruning
from opgauge.wire.result import Outcome
from opgauge.wire.worker import Presence
from tests.support.services import FakeRunner, eventually, fake_device, tuned
from tests.system.service.api import CASE, cases


def scrape(api):
    families = text_string_to_metric_families(api.send("GET", "/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return {(sample.name, *sample.labels.values()): sample.value for sample in samples}


def test_metrics_show_the_backlog_and_count_results_and_requests(start):
    runner = FakeRunner(answer=lambda *_: Outcome(verdict="fail"))
    api = start(runner)
    failures = ("opgauge_results_total", "fail")
    before = scrape(api).get(failures, 0)
    api.run(cases=cases(3))
    runner.answer = runner.hang
    for _ in range(3):
        api.submit()
    eventually(lambda: len(runner.tasks) == 2)
    api.send("BREW", "/coffee")
    found = scrape(api)
    assert found[failures] == before + 3
    assert [found["opgauge_open_jobs", state] for state in ("queued", "running")] == [2, 1]
    assert [found["opgauge_tasks", state] for state in ("waiting", "running")] == [2, 1]
    assert found["opgauge_devices", "ready"] == 1
    assert 0 < found["opgauge_oldest_open_job_seconds",] < 600
    assert found["opgauge_request_seconds_count", "POST", "submit_job", "202"] >= 4
    assert ("opgauge_request_seconds_count", "other", "none", "404") in found


@pytest.fixture
def configure_logs(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    levels = {logger: logger.level for logger in (logging.root, logging.getLogger("opgauge"))}
    yield lambda **settings: logs.configure(Settings(**settings))
    for logger, level in levels.items():
        logger.setLevel(level)


def test_the_json_log_has_fields_and_no_secret(start_lite, configure_logs, capsys):
    api = start_lite(FakeRunner()).holding("submit")
    configure_logs(log_format="json", log_level="debug")
    job_id = api.submit(labels={"note": "one\ntwo"})
    text = capsys.readouterr().err
    lines = {line["message"]: line for line in map(json.loads, text.splitlines())}
    assert lines["job accepted"]["job"] == job_id
    assert lines["job accepted"]["labels"] == {"note": "one\ntwo"}
    assert (lines["request"]["path"], lines["request"]["status"]) == ("/api/v1/jobs", 202)
    assert api.headers["Authorization"].split()[1] not in text


def test_a_label_cannot_forge_a_line_of_the_text_log(start_lite, configure_logs, capsys):
    api = start_lite(FakeRunner())
    configure_logs()
    api.submit(labels={"note": "one\ntwo\x1b[2J"})
    assert r'labels={"note": "one\ntwo\u001b[2J"}' in capsys.readouterr().err


def test_pruning_drops_what_is_old_and_large_and_keeps_the_rest(start, monkeypatch):
    monkeypatch.setattr(pruning, "_RESULTS_AT_ONCE", 2)
    runner = FakeRunner(answer=lambda *_: tuned({"L": 64}))
    api = start(runner)
    devices.announce(api.service.db, Presence(devices=[fake_device("gone")], leaving=True))
    spent, needed = api.upload(bytes(128)), api.upload(b"\1" * 128)
    done = api.run(cases=[*cases(4), CASE | {"inputs": {"x": {"blob": spent}}}])["id"]
    runner.answer = runner.hang
    api.submit(cases=[CASE | {"inputs": {"x": {"blob": needed}}}])

    assert not any(api.post("prune", older_than_days=1).values())
    soon = pruning.now() + timedelta(days=1, seconds=1)
    monkeypatch.setattr(pruning, "now", lambda: soon)
    pruned = api.post("prune", older_than_days=1)
    assert pruned == {"samples": 5, "blobs": 1, "blob_bytes": 128, "devices": 1}
    assert [api.send("HEAD", f"blobs/{id}").status_code for id in (spent, needed)] == [404, 200]
    assert api.rows()["blob_chunks"] == 1
    timing = api.results(done)[0]["timing"]
    assert (timing["median_us"], timing["samples_us"]) == (10.0, [])
    assert len(api.items("tunings")[0]["landscape"]) == 2
    assert "upload it first" in api.send("POST", f"jobs/{done}/rerun").text


def test_while_the_database_is_away_requests_get_503_and_results_wait(
    start_with, postgres, tmp_path, caplog
):
    killed = threading.Event()

    def fails_during_the_outage(task, case):
        killed.wait(60)
        return Outcome(verdict="fail" if len(runner.tasks) == 1 else "pass")

    runner = FakeRunner(answer=fails_during_the_outage)
    api = start_with(Settings(data_dir=tmp_path, database=postgres.new_database()), runner)
    job_id = api.submit()
    eventually(lambda: runner.tasks)
    postgres.kill()
    try:
        killed.set()
        for method, route in (("GET", "/healthz"), ("GET", "jobs"), ("POST", "jobs")):
            answer = api.send(method, route, json={"cases": [CASE]})
            assert (answer.status_code, answer.json()["code"]) == (503, "unavailable")
            assert answer.headers["retry-after"]
            assert str(postgres.port) not in answer.text
        eventually(lambda: "a result waits" in caplog.text)
    finally:
        postgres.start()
    assert api.get("/healthz")["status"] == "ok"
    assert api.finished(job_id)["counts"] == {"fail": 1}
    assert api.run()["passed"]
