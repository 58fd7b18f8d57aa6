"""`opgauge worker`, as a process with scripted devices."""

import io
import signal

import numpy as np

from opgauge.service.routes import workers
from tests.support.services import eventually
from tests.system.lab.lab import seeded
from tests.system.lab.scripted import CRASHES, FAILS_ONCE, HOLDS, READS_ITS_UPLOAD
from tests.system.service.api import CASE, kernel, refusal


def test_processors_run_side_by_side_and_each_one_task_at_a_time(lab):
    devices = [
        lab.device(f"{backend}{number}", backend=backend, processor=f"gpu{number}")
        for number in range(2)
        for backend in ("opencl", "vulkan")
    ]
    worker = lab.worker(devices=devices).ready()
    jobs = [lab.api.submit(cases=seeded(HOLDS)) for _ in range(2)]
    eventually(lambda: len(worker.begun()) == 2 and not lab.unpublished())
    # A busy host holds no task back from an idle one.
    idle = lab.worker()
    idle.go()
    urgent = lab.api.run(devices={"backend": "opencl"}, priority=9)
    assert [result["device"]["id"] for result in lab.api.results(urgent["id"])] == ["worker1"]
    assert sorted(device[-1] for *_, device in worker.begun()) == ["0", "1"]
    worker.go()
    assert [lab.api.finished(job_id)["counts"] for job_id in jobs] == [{"pass": 2}] * 2


def test_sigterm_finishes_the_case_and_gives_back_the_rest_and_a_second_waits_for_nothing(
    lab, caplog
):
    first = lab.worker().ready()
    job_id = lab.api.submit(cases=seeded(HOLDS, HOLDS, 0))
    first.begins(job_id)
    second = lab.worker().ready()
    first.process.terminate()
    eventually(lambda: not lab.status_of("worker0")["online"])
    assert first.process.poll() is None
    first.go()
    assert first.process.wait(60) == 0
    assert lab.api.verdicts(job_id) == ["pass"]

    second.begins(job_id, 1)
    second.process.send_signal(signal.SIGINT)
    second.wait_for("stopping after the running cases")
    second.process.send_signal(signal.SIGINT)
    assert second.process.wait(60) == 0

    first.start()
    assert lab.api.finished(job_id)["counts"] == {"pass": 3}
    assert [index for _, index, _ in first.begun()] == [0, 1, 2]
    assert "attempt lost" not in caplog.text


def test_a_worker_waits_for_a_service_that_is_away_and_keeps_its_results(lab):
    token = lab.api.post("tokens", {"name": "early", "scopes": ["worker"]})["secret"]
    lab.stop_service()
    worker = lab.worker(token=token).wait_for("cannot be reached")
    lab.start_service()
    worker.ready()
    job_id = lab.api.submit(cases=seeded(HOLDS, FAILS_ONCE, 0))
    worker.begins(job_id)
    lab.stop_service()
    worker.go()
    worker.begins(job_id, 1)
    lab.start_service()
    assert lab.api.finished(job_id)["counts"] == {"pass": 2, "fail": 1}
    assert len(worker.begun()) == 3


def test_cases_go_on_while_a_report_waits_for_a_busy_service(lab):
    worker = lab.worker().ready()
    job_id = lab.api.submit(cases=seeded(0, HOLDS, 0, 0))
    worker.begins(job_id, 1)
    blocked = "SELECT count(*) FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))"
    with lab.service.db.write() as connection:
        connection.exec_driver_sql("SELECT 1 FROM jobs FOR UPDATE")
        eventually(lambda: connection.exec_driver_sql(blocked).scalar())
        worker.go()
        worker.begins(job_id, 3)
    assert lab.api.finished(job_id)["counts"] == {"pass": 4}
    assert "cannot be reached" not in worker.output()


def test_a_device_that_a_crash_wedged_is_set_aside_until_it_passes(lab):
    worker = lab.worker().ready()
    assert lab.api.run(cases=seeded(*[CRASHES] * 4, 0))["counts"] == {"crash": 4, "pass": 1}
    (worker.folder / "wedged").touch()
    job_id = lab.api.submit(cases=seeded(CRASHES, 0))
    eventually(lambda: not lab.status_of("worker0")["healthy"])
    status, detail = refusal(lab.api.send("POST", "jobs", json={"cases": [CASE]}))
    assert (status, "set aside" in detail) == (409, True)
    assert lab.api.verdicts(job_id) == ["crash"]
    (worker.folder / "wedged").unlink()
    assert lab.api.finished(job_id)["counts"] == {"crash": 1, "pass": 1}
    eventually(lambda: lab.status_of("worker0")["healthy"])


def test_a_driver_update_is_a_new_driver_on_the_same_device_and_strands_no_task(lab):
    worker = lab.worker().ready()
    before = lab.api.run()["id"]
    during = lab.api.submit(cases=seeded(HOLDS))
    worker.begins(during)
    worker.kill()
    worker.go()
    worker.describe([lab.device("worker0", driver="2.0")])
    worker.start()
    assert lab.api.finished(during)["passed"]
    assert [(d["id"], d["driver"]) for d in lab.api.items("devices")] == [("worker0", "2.0")]
    jobs = (before, during, lab.api.run()["id"])
    assert [lab.api.results(job)[0]["device"]["driver"] for job in jobs] == ["1.0", "2.0", "2.0"]


def test_custom_code_and_tags_go_only_to_the_workers_that_offer_them(lab):
    plain = lab.worker().ready()
    custom = {"cases": [CASE], "kernel": kernel()}
    assert "opted in" in refusal(lab.api.send("POST", "jobs", json=custom))[1]
    willing = lab.worker("--allow-custom-code", "--tag", "sandbox,rack2").ready()
    jobs = [lab.api.submit(**job) for job in (custom, {"devices": {"tags": ["rack2"]}}) * 3]
    assert all(lab.api.finished(job_id)["passed"] for job_id in jobs)
    assert (plain.begun(), len(willing.begun())) == ([], 6)


def test_an_uploaded_tensor_reaches_the_worker(lab):
    worker = lab.worker().ready()
    np.save(file := io.BytesIO(), np.ones(CASE["shape"], np.float32))
    inputs = {"x": {"blob": lab.api.upload(file.getvalue())}}
    assert lab.api.run(cases=[CASE | {"seed": READS_ITS_UPLOAD, "inputs": inputs}])["passed"]
    assert (worker.folder / "upload").read_bytes() == file.getvalue()


def test_no_task_is_held_past_the_limit_that_keeps_the_broker_patient(lab):
    lab.worker(task_limit_s=2).ready()
    job = lab.api.run(cases=seeded(0, HOLDS, 0))
    results = lab.api.results(job["id"])
    assert [result["verdict"] for result in results] == ["pass", "lost", "pass"]
    assert "OPGAUGE_TASK_LIMIT_S" in results[1]["reason"]


def test_a_worker_whose_token_is_revoked_says_so_and_its_task_goes_to_another(lab):
    made = lab.api.post("tokens", {"name": "retired", "scopes": ["worker"]})
    worker = lab.worker(token=made["secret"]).ready()
    job_id = lab.api.submit(cases=seeded(HOLDS))
    worker.begins(job_id)
    lab.worker().go()
    lab.api.send("DELETE", f"tokens/{made['id']}")
    assert worker.process.wait(60) == 2
    assert "unknown or revoked" in worker.output()
    assert lab.api.finished(job_id)["passed"]


def test_a_worker_leaves_a_service_of_an_earlier_release(lab, monkeypatch):
    # Such a service accepts any worker, and states no protocol.
    monkeypatch.setattr(workers, "_require_our_protocol", lambda request: None)
    monkeypatch.setattr(workers, "PROTOCOL", 1)
    worker = lab.worker()
    assert worker.process.wait(60) == 2
    assert "Upgrade opgauge on the service" in worker.output()
    assert not lab.status_of("worker0")["online"]


def test_after_a_hosts_fault_the_task_waits_for_a_busy_twin(lab):
    twin = lab.worker(devices=[lab.device("twin", host="rack2")]).ready()
    twin.begins(lab.api.submit(cases=seeded(HOLDS)))
    faulty = lab.worker(devices=[lab.device("a"), lab.device("b")]).ready()
    (faulty.folder / "faulty").write_text("no space left")
    job_id = lab.api.submit()
    eventually(lambda: faulty.times_said("a like device is to try") >= 3)
    assert "rack1: no space left" in lab.api.get(f"jobs/{job_id}")["waiting"][0]
    twin.go()
    assert lab.api.finished(job_id)["passed"]
    assert len(faulty.begun()) == 1
