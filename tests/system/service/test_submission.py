import codecs
import io
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from opgauge.base import limits
from opgauge.service.settings import Settings
from opgauge.service.store import facets
from opgauge.suite import suites
from tests.support.services import FakeRunner, client_of, fake_device, service_with
from tests.system.service.api import CASE, LAUNCH, Api, cases, kernel, refusal

LAB = [
    fake_device("a"),
    fake_device("b", tags=["fast"]),
    fake_device("c", driver="2.0"),
    fake_device("d", "vulkan"),
    fake_device("e", "vulkan", name="Soft CPU", kind="cpu"),
]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    settings = Settings(data_dir=tmp_path_factory.mktemp("lab"))
    with service_with(settings, FakeRunner(LAB)) as service, client_of(service) as http:
        yield Api(http, service)


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def test_a_job_is_answered_with_its_results_in_the_order_of_its_cases(start):
    api = start(FakeRunner())
    accepted = api.send("POST", "jobs", json={"cases": cases(3), "labels": {"build": 17}})
    assert accepted.status_code == 202
    job = api.finished(accepted.json()["id"])
    assert (job["status"], job["passed"], job["counts"]) == ("done", True, {"pass": 3})
    assert job["labels"] == {"build": "17"}
    results = api.results(job["id"])
    assert [r["case"]["shape"] for r in results] == [case["shape"] for case in cases(3)]
    assert {r["device"]["id"] for r in results} == {"gpu0"}


def test_the_spec_comes_back_whole_and_a_rerun_repeats_it(start):
    api = start(FakeRunner())
    given = CASE | {"shape": [1, 2], "inputs": {"x": [[1.5, "nan"]]}}
    first = api.run(cases=[given, given], kernel=kernel(), against="builtin", labels={"a": "\0é"})
    spec = api.get(f"jobs/{first['id']}/spec")
    assert [case["inputs"] for case in spec["cases"]] == [given["inputs"]] * 2
    assert spec["kernel"]["variant"][0]["launch"][0]["global"] == ["rows"]
    again = api.finished(api.post(f"jobs/{first['id']}/rerun")["id"])
    assert again["id"] != first["id"]
    assert (again["total"], again["labels"]) == (2, {"a": "\0é"})
    assert api.get(f"jobs/{again['id']}/spec") == spec == api.get(f"jobs/{api.submit(**spec)}/spec")


def test_an_idempotency_key_makes_one_job_however_the_requests_race(start):
    api = start(FakeRunner())

    def submit(job, who=api):
        return who.send("POST", "jobs", json=job, headers={"Idempotency-Key": "build-7"})

    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(submit, [{"cases": [CASE]}] * 6))
    (job_id,) = {answer.json()["id"] for answer in answers}
    assert [job["id"] for job in api.items("jobs")] == [job_id]
    status, detail = refusal(submit({"cases": cases(2)}))
    assert status == 409
    assert job_id in detail
    assert submit({"cases": [CASE]}, api.holding("submit")).json()["id"] != job_id


def test_a_failure_while_storing_leaves_nothing(start, monkeypatch):
    api = start(FakeRunner())
    before = api.rows()
    monkeypatch.setattr(facets, "add", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        api.submit(kernel=kernel())
    assert api.rows() == before


def launching(**changes):
    return kernel(launch=[LAUNCH | changes])


@pytest.mark.parametrize(
    ("job", "field", "cause"),
    [
        ({"cases": [CASE], "benchh": True}, "benchh", "did you mean bench?"),
        ({"cases": [CASE, CASE | {"rsm": True}]}, "cases.1.rsm", "did you mean rms?"),
        ({"cases": [CASE | {"op": "layernrom"}]}, "cases.0.op", "did you mean layernorm?"),
        ({"cases": [{"op": "splitgelu", "shape": [2, 7]}]}, "cases.0.shape", "7"),
        ({"cases": [CASE | {"group": 3}]}, "cases.0.group", "3"),
        ({"cases": [CASE | {"inputs": {"x": [1, 2]}}]}, "cases.0.inputs.x", "2 elements"),
        ({"cases": [CASE | {"inputs": {"x": "x.npy"}}]}, "cases.0.inputs.x", "opens no paths"),
        ({"cases": [CASE | {"inputs": {"x": {"blob": "0" * 64}}}]}, "cases.0", "upload it first"),
        ({"cases": [CASE | {"shape": [1 << 20, 1 << 20]}]}, "cases.0.shape", "the limit is"),
        ({"cases": [CASE] * (limits.CASES_PER_JOB + 1)}, "cases", str(limits.CASES_PER_JOB)),
        ({}, "", "needs cases, a suite, or explore_s"),
        ({"suite": "smoky"}, "suite", "smoke"),
        ({"suite": "smoke", "kernel": kernel(source="norm.cl")}, "kernel", "opens no paths"),
        ({"suite": "smoke", "kernel": kernel(when="colls > 1")}, "kernel", "colls"),
        ({"suite": "smoke", "against": launching(args=["cols"])}, "against", "i32(cols)"),
        ({"suite": "smoke", "kernel": launching(local=["rows - rows"])}, "kernel", "local"),
        (
            {"suite": "smoke", "kernel": kernel(tune={n: list(range(30)) for n in "ABC"})},
            "kernel",
            f"the limit is {limits.TUNING_SPACE}",
        ),
        (
            {"suite": "smoke", "kernel": kernel(source="{" * (limits.SOURCE_BYTES + 1))},
            "kernel",
            f"the limit is {limits.SOURCE_BYTES}",
        ),
        (
            {
                "cases": [*cases(50), CASE | {"affine": False}],
                "kernel": launching(args=["x", "gamma"]),
            },
            "kernel",
            "affine=false",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_by_field_and_cause(lab, job, field, cause):
    before = lab.rows()["jobs"]
    answer = lab.send("POST", "jobs", json=job)
    assert answer.status_code == 422
    first = answer.json()["errors"][0]
    assert first["field"] == field
    assert cause in first["message"]
    assert lab.rows()["jobs"] == before


def test_a_kernel_that_declines_a_case_is_no_bad_input(lab):
    assert lab.run(kernel=kernel(when="cols > 100"))["status"] == "done"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "must be a JSON object"),
        (b"[]", "must be a JSON object"),
        (b'{"suite": "smoke",,}', "line 1, column 19"),
        (b'{"suite": "smoke", "suite": "huge"}', "duplicate key 'suite'"),
        (b'{"suite": "smoke", "labels": {"a": "\\ud800"}}', "surrogate"),
        (b"\xff\xfe{\0}\0", "utf-8"),
        (b"[" * 100_000, f"deeper than the limit of {limits.NESTING}"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_body_that_is_no_job_is_refused(lab, body, cause):
    status, detail = refusal(lab.send("POST", "jobs", content=body))
    assert status == 422
    assert cause in detail


@pytest.mark.parametrize("kind", ["application/x-www-form-urlencoded", "application/json"])
def test_a_file_from_notepad_is_taken_as_curl_sends_it(lab, kind):
    text = json.dumps({"cases": [CASE], "labels": {"note": '[{"\\' * 99}}, indent=2)
    body = codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode()
    assert lab.send("POST", "jobs", content=body, headers={"Content-Type": kind}).status_code == 202


@pytest.mark.parametrize(("route", "limit"), [("jobs", "BODY_BYTES"), ("blobs", "BLOB_BYTES")])
def test_a_body_past_the_limit_is_refused_unread(lab, monkeypatch, route, limit):
    monkeypatch.setattr(limits, limit, limits.MIB)
    sent = []

    def endless():
        while True:
            sent.append(1)
            yield b" " * 65_536

    stated = {"Content-Length": str(limits.MIB + 1)}
    assert lab.send("POST", route, content=endless(), headers=stated).status_code == 413
    assert not sent
    assert refusal(lab.send("POST", route, content=endless())) == (
        413,
        "the body is larger than the limit of 1 MiB",
    )


@pytest.mark.parametrize(
    ("selector", "models"),
    [
        ({}, {"ab", "c", "d", "e"}),
        ({"backend": "Vulkan"}, {"d", "e"}),
        ({"name": "soft"}, {"e"}),
        ({"kind": "gpu", "backend": "vulkan"}, {"d"}),
        ({"id": "a"}, {"a"}),
        ({"tags": ["fast"]}, {"b"}),
    ],
)
def test_one_device_of_each_matching_model_runs_a_job(lab, selector, models):
    ran = sorted(r["device"]["id"] for r in lab.results(lab.run(devices=selector)["id"]))
    assert all(device in model for device, model in zip(ran, sorted(models), strict=True))


def test_with_a_kernel_a_suite_means_its_op_on_its_back_end(lab):
    job = lab.run(suite="smoke", kernel=kernel())
    assert job["total"] == 2 * len(suites.expand("smoke", "layernorm"))
    assert {r["device"]["backend"] for r in lab.results(job["id"])} == {"opencl"}


def test_a_program_runs_only_on_its_own_back_end(lab):
    program = {"opencl": "kernel void k() {}", "entry": "k", "global_size": [8]}
    program["bindings"] = [{"binding": 0, "tensor": "y"}, {"binding": 1, "tensor": "x"}]
    fused = {"op": "extra-fuse", "shape": [8], "tensors": {"x": {}}, "reference": {"y": "x"}}
    job = {"cases": [fused | {"program": program}, CASE]}
    results = lab.results(lab.run(**job)["id"])
    assert [r["device"]["backend"] for r in results if r["index"] == 0] == ["opencl"] * 2
    assert len(results) == 2 + 4
    status, detail = refusal(lab.send("POST", "jobs", json=job | {"devices": {"id": "d"}}))
    assert (status, detail[:8]) == (409, "cases.0:")


def test_no_matching_device_names_what_was_asked_and_what_there_is(lab):
    answer = lab.send("POST", "jobs", json={"cases": [CASE], "devices": {"name": "H200"}})
    assert (answer.status_code, answer.json()["code"]) == (409, "no_device")
    assert "name='H200'" in answer.json()["detail"]
    assert "Soft CPU (vulkan, cpu, id e)" in answer.json()["detail"]


def test_unfinished_jobs_are_limited_for_each_token(start, monkeypatch):
    monkeypatch.setattr(limits, "QUEUED_JOBS_PER_TOKEN", 2)
    runner = FakeRunner()
    runner.answer = runner.hang
    api = start(runner)
    one, other = api.holding("submit"), api.holding("submit")
    first, _ = one.submit(), one.submit()
    assert one.send("POST", "jobs", json={"cases": [CASE]}).status_code == 429
    other.submit()
    one.post(f"jobs/{first}/cancel")
    one.submit()


def test_an_upload_is_stored_once_and_reaches_the_runner(start):
    class Reader(FakeRunner):
        def run(self, task, link):
            self.given = task.cases[0].case.given_tensors(link.blob)
            super().run(task, link)

    runner = Reader()
    api = start(runner)
    x = np.arange(600_000, dtype=np.float32).reshape(600, 1000)
    (blob,) = {api.upload(npy(x)), api.upload(npy(x))}
    assert api.rows()["blobs"] == 1
    assert api.send("GET", f"blobs/{blob}").content == npy(x)
    assert api.send("HEAD", f"blobs/{blob}").headers["content-length"] == str(len(npy(x)))
    assert api.send("HEAD", f"blobs/{'0' * 64}").status_code == 404
    api.run(cases=[CASE | {"shape": [600, 1000], "inputs": {"x": {"blob": blob}}}])
    np.testing.assert_array_equal(runner.given["x"], x)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (npy(np.zeros((8, 4), np.float32)), "in the shape [8, 4]"),
        (npy(np.array([{}] * 32, object)), "allow_pickle"),
        (bytes(100), "has 100 bytes"),
    ],
    ids=["transposed", "pickled", "short"],
)
def test_an_upload_that_does_not_fit_its_tensor_is_refused(lab, content, cause):
    job = {"cases": [CASE, CASE | {"inputs": {"x": {"blob": lab.upload(content)}}}]}
    status, detail = refusal(lab.send("POST", "jobs", json=job))
    assert status == 422
    assert detail.startswith("cases.1.inputs.x: ")
    assert cause in detail


def test_the_catalog_lists_devices_ops_and_suites(lab):
    assert sorted(device["id"] for device in lab.items("devices")) == list("abcde")
    ops = {op["name"]: op for op in lab.items("ops")}
    assert "rms" in ops["layernorm"]["case_schema"]["properties"]
    sizes = {suite["name"]: sum(suite["cases"].values()) for suite in lab.items("suites")}
    assert sizes["smoke"] == len(suites.expand("smoke"))
