import time
from concurrent.futures import ThreadPoolExecutor

from opgauge.ops import parse_case
from opgauge.service.routes import jobs as job_routes
from opgauge.wire.result import Outcome
from tests.support.services import FakeRunner, eventually, fake_device, timed, tuned
from tests.system.service.api import CASE, cases, refusal

ARGMAX = {"op": "argmax", "shape": [2, 16]}
DEVICES = [fake_device("cl", name="100% GPU"), fake_device("vk", "vulkan", driver="2.0")]


def answer(task, case):
    if case.case.op == "argmax" and task.device_id == "vk":
        return Outcome(verdict="fail", fault="tail", shrunk=parse_case(ARGMAX | {"shape": [1, 3]}))
    return timed() if task.options.bench else Outcome(verdict="pass")


def test_jobs_and_results_are_found_by_each_filter(start):
    api = start(FakeRunner(DEVICES, answer))
    main = api.run(cases=[CASE, ARGMAX], labels={"branch": "main", "who": "a=b'; --"})["id"]
    topic = api.run(devices={"id": "cl"}, bench=True, labels={"branch": "topic"})["id"]

    for wanted, expected in [
        ({}, [topic, main]),
        ({"label": "branch=topic"}, [topic]),
        ({"label": ["branch=main", "who=a=b'; --"]}, [main]),
        ({"label": ["branch=topic", "who=a=b'; --"]}, []),
        ({"status": "running"}, []),
        ({"op": "ArgMax"}, [main]),
        ({"verdict": ["fail", "crash"]}, [main]),
        ({"device": "vk"}, [main]),
        ({"backend": "vulkan"}, [main]),
        ({"name": "0% gpu"}, [topic, main]),
        ({"name": "_"}, []),
    ]:
        assert [job["id"] for job in api.items("jobs", limit=1, **wanted)] == expected, wanted

    for wanted, count in [
        ({}, 5),
        ({"label": "branch=main"}, 4),
        ({"op": "layernorm"}, 3),
        ({"case": parse_case(ARGMAX).key()}, 2),
        ({"verdict": "fail"}, 1),
        ({"fault": "tail"}, 1),
        ({"timed": True}, 1),
        ({"timed": False}, 4),
        ({"device": "cl"}, 3),
        ({"backend": "vulkan", "verdict": "pass"}, 1),
        ({"name": "%"}, 3),
        ({"driver": "2.0"}, 2),
        ({"driver": "\0"}, 0),
    ]:
        ids = [result["id"] for result in api.items("results", limit=2, **wanted)]
        assert (len(ids), ids) == (count, sorted(set(ids), reverse=True)), wanted
    for wanted in ({"label": "branch=main"}, {"case": parse_case(CASE).key()}, {"driver": "1.0"}):
        assert api.items("results", limit=1, **wanted) == api.items("results", **wanted)

    (failure,) = api.items(f"jobs/{main}/results", index=1, backend="vulkan")
    assert failure["shrunk"]["shape"] == [1, 3]
    assert api.get(f"results/{failure['id']}") == failure
    assert [r["index"] for r in api.items(f"jobs/{main}/results", limit=3)] == [0, 0, 1, 1]
    newest = api.items("results")[0]["id"]
    assert [r["job_id"] for r in api.items(f"results/{newest}/history")] == [topic, main]
    assert len(api.items(f"results/{newest}/history", label="branch=main")) == 1


def test_an_outcome_comes_back_as_it_was_reported(start):
    outcome = tuned({"L": 64, "UNROLL": True}, log="warning: unused", notes=["é\0"], seconds=0.5)
    api = start(FakeRunner(answer=lambda *_: outcome))
    job_id = api.run()["id"]
    (result,) = api.results(job_id)
    assert Outcome(**result) == outcome
    (light,) = api.items(f"jobs/{job_id}/results", light=True)
    assert (light["timing"]["samples_us"], light["tuning"]["landscape"]) == ([], [])
    assert (light["log"], light["timing"]["median_us"]) == (None, 10.0)


def test_a_later_slice_learns_which_faults_are_shrunk(start):
    runner = FakeRunner(DEVICES[1:], answer)
    start(runner).run(cases=[ARGMAX, *cases(1)], tune="heavy")
    assert [task.shrunk_faults for task in runner.tasks] == [[], ["tail"]]


def test_a_wrong_parameter_or_id_is_named(start_lite):
    api = start_lite()
    for route, status, words in [
        ("jobs?label=main", 422, "label: 'main' is not of the form NAME=VALUE"),
        ("jobs?label=branch=main&label=branch=topic", 422, "label: branch is given twice"),
        ("compare?new=x&baseline=os=a&baseline=os=b", 422, "baseline: os is given twice"),
        ("jobs?op=layrnorm", 422, "did you mean layernorm?"),
        ("results?verdict=bad", 422, "verdict: should be 'pass'"),
        ("results?limit=1001", 422, "limit: should be less than or equal to 1000"),
        ("results?cursor=x", 422, "cursor: "),
        ("jobs/x?wait=-1", 422, "wait: "),
        ("tunings?shape=0x4", 422, "shape: "),
        ("jobs/x", 404, "there is no job 'x'"),
        ("jobs/x/results", 404, "there is no job 'x'"),
        ("results/7/history", 404, "there is no result '7'"),
        ("tunings?device=x", 404, "there is no device 'x'"),
        ("nowhere", 404, "Not Found"),
    ]:
        got, detail = refusal(api.send("GET", route))
        assert got == status, route
        assert words in detail


def test_waiting_ends_with_its_time_or_with_the_job(start_lite, monkeypatch):
    monkeypatch.setattr(job_routes, "_POLL_SECONDS", 600)
    runner = FakeRunner()
    runner.answer = runner.hang
    api = start_lite(runner)
    job_id = api.submit()
    assert api.get(f"jobs/{job_id}", wait=0.05)["finished_at"] is None
    # More waiters than the service has threads or connections.
    with ThreadPoolExecutor(50) as pool:
        began = time.monotonic()
        waiters = [pool.submit(api.get, f"jobs/{job_id}", wait=60) for _ in range(50)]
        eventually(lambda: len(api.service.db.watch._waiters) == 50)
        api.post(f"jobs/{job_id}/cancel")
    assert {waiter.result()["status"] for waiter in waiters} == {"cancelled"}
    assert time.monotonic() - began < 60
