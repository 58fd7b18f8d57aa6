"""What the pages say of a known history."""

import json
import random

from opgauge.gate.compare import compare
from opgauge.service.dashboard.queries import changes, speeds
from opgauge.service.store import baselines, comparisons, jobs, nearest_tunings, past_runs
from opgauge.wire.comparison import REPEAT_LABEL
from opgauge.wire.result import Outcome
from opgauge.wire.timing import TriedCandidate
from tests.support.services import fake_device, tuned
from tests.system.dashboard.lab import CASE, PASS, kernel, taking, wrong
from tests.system.dashboard.overview import MAIN, at, by_op, news, shapes


def with_program(version):
    """One case, whose program is in its nth version."""
    bindings = [{"binding": 0, "tensor": "x"}, {"binding": 1, "tensor": "y"}]
    source = f"kernel void twice() {{}} // {version}"
    program = {"opencl": source, "entry": "twice", "global_size": [64], "bindings": bindings}
    formula = {"tensors": {"x": {}}, "reference": {"y": "x * 2"}}
    return [{"op": "extra-fuse", "shape": [64], "program": program} | formula]


def figure(page, section):
    return json.loads(page.one(id=section).one("div", "chart").attributes["data-figure"])


def test_an_empty_store_shows_how_to_begin(either_lab):
    assert "opgauge run --suite smoke --server http://127.0.0.1" in either_lab.page("/").text
    for path, words in {
        "/jobs": "Nothing has run yet",
        "/performance": "--bench",
        "/compare": "Nothing has run yet",
        "/tunings": "--tune fast",
        "/devices": "opgauge doctor",
        "/jobs/new": "Submit the job",
    }.items():
        assert words in either_lab.page(path).text


def test_a_cases_program_goes_by_its_name_and_keeps_its_history_through_edits(either_lab):
    lab = either_lab
    for median_us in (10, 10.02, 9.98):
        lab.run(taking(median_us), cases=with_program(1))
    lab.run(wrong(), cases=[*with_program(2), CASE])
    by_program, by_builtin = news(lab, "failures")
    assert ("twice" in by_program, "built-in" in by_program) == (True, False)
    assert "built-in" in by_builtin
    slowed = lab.run(taking(100), cases=with_program(3))
    assert news(lab, "failures") == [by_builtin]
    (item,) = news(lab, "regressions")
    assert f"twice, since {slowed}" in item
    assert "twice: extra-fuse" in lab.page("/jobs").text

    result = lab.page(f"/results/{lab.results(slowed)[0].id}")
    (link,) = (a.attributes["href"] for a in result.all("a") if a.text == "History")
    for page in map(lab.page, (link.removesuffix("#history"), "/performance")):
        assert figure(page, "history")["data"][0]["y"] == [10, 10.02, 9.98, 100]
        assert len(page.one(id="rows").rows()) == 1
        assert page.one("select", name="kernel").one(selected=None).text == "twice"
    assert "of twice" in lab.page("/performance", op="extra-fuse").one(id="whose").text


def test_a_result_that_names_no_kernel_joins_the_series_of_its_job(either_lab):
    lab, lost = either_lab, Outcome(verdict="lost")
    over_it = kernel("mine") | {"op": "extra-fuse"}
    jobs = [
        lab.run(lost, cases=with_program(1)),
        lab.run(lost, cases=with_program(2)),
        lab.run(lost, cases=with_program(1), kernel=over_it),
        lab.run(lost),
    ]
    found = [lab.results(job_id)[0] for job_id in jobs]
    assert [result.kernel_name for result in found] == ["twice", "twice", "mine", None]
    listed = lab.http.get("/api/v1/results", params={"series": found[0].series}).json()["items"]
    assert [result["job_id"] for result in listed] == jobs[1::-1]


def test_a_users_op_is_listed_wherever_the_built_in_ones_are(either_lab):
    lab = either_lab
    halve = {"name": "halve", "axes": ["size"], "tensors": {"x": {}}, "reference": {"y": "x / 2"}}
    assert "halve" in lab.page("/jobs", 422, op="halve").text
    job_id = lab.run(tuned({"L": 64}), cases=[{"op": "halve", "op_file": halve, "shape": [64]}])
    lab.run()
    assert by_op(lab)["halve generated"] == ["1 pass 80%"]
    for path in ("/jobs", "/performance", "/tunings"):
        page = lab.page(path, op="Halve")
        assert "halve" in [option.text for option in page.one("select", name="op").all("option")]
        assert len(page.all("table")[0].rows()) == 1
    assert lab.page(f"/jobs/{job_id}").one("h1").text == "passed halve"
    (found,) = lab.http.get("/api/v1/results?op=halve").json()["items"]
    assert found["job_id"] == job_id
    assert "x / 2" not in lab.http.get("/api/v1/tunings/export?op=halve&format=c").text


def test_jobs_are_filtered_and_paged(lab):
    lab.announce(fake_device(), fake_device("gpu1", "vulkan", name="Other"))
    passed = lab.run(labels=MAIN, devices={"backend": "opencl"})
    failed = lab.run(wrong(), cases=[{"op": "argmax", "shape": [4]}])

    def listed(path="/jobs", **parameters):
        return [row[0] for row in lab.page(path, **parameters).rows()]

    assert listed(op="", name=" ", label="") == [failed, passed]
    assert listed(label="branch=main") == [passed]
    assert listed(op="argmax") == listed(verdict="fail") == listed(name="other") == [failed]
    assert listed(lab.page("/jobs", limit=1).one("a", rel="next").attributes["href"]) == [passed]


def test_a_job_leads_with_its_failures_grouped_by_cause(either_lab):
    lab = either_lab
    lab.announce(fake_device(), fake_device("gpu1", "vulkan"))
    crash = Outcome(verdict="crash", reason="the driver died")
    odd = {57: wrong(), 58: wrong(shrunk=CASE | {"shape": [1, 3]}), 59: crash}
    job_id = lab.run(lambda task, index: odd.get(index, PASS), cases=shapes(60))
    page = lab.page(f"/jobs/{job_id}")
    many, few = page.one(id="causes").all("li")
    assert "4 results" in many.text
    assert "shrunk to layernorm 1x3 f32" in many.text
    assert "the driver died" in few.text
    first = page.one(id="rows").rows()
    assert [row[0] for row in first[:7]] == ["fail"] * 4 + ["crash"] * 2 + ["pass"]
    second = lab.page(f"/jobs/{job_id}", page=2).one(id="rows").rows()
    assert len({tuple(row) for row in first + second}) == len(first + second) == 120
    (link,) = (a for a in many.all("a") if a.text == "List all 4")
    assert lab.page(link.attributes["href"]).one(id="rows").rows() == first[:4]

    result = lab.page(page.one(id="rows").one("tbody").all("a")[0].attributes["href"])
    assert result.rows() == [["First", "y[0, 61]", "nan", "0.25", "1e-06"]]
    assert "was shrunk to layernorm 1x3 f32" in result.text
    assert [cell.text for cell in result.all("rect")] == [
        "rows 0 to 3, columns 43 to 63: 50.0% wrong",
        "rows 4 to 7, columns 43 to 63: 50.0% wrong",
    ]


def test_a_job_is_cancelled_and_rerun(lab):
    job_id = lab.submit(labels=MAIN)
    assert lab.page(f"/jobs/{job_id}").all(**{"data-live": "1"})
    cancelled = lab.page(lab.post(f"/jobs/{job_id}/cancel").headers["location"])
    assert cancelled.one("h1").text == "cancelled layernorm"
    assert not cancelled.all(**{"data-live": "1"})
    again = lab.page(lab.post(f"/jobs/{job_id}/rerun").headers["location"])
    assert again.one("h1").text == "queued layernorm"
    assert job_id not in again.text


def test_performance_has_devices_side_by_side_and_a_history_by_commit(either_lab):
    lab = either_lab
    for commit, driver, median_us in (("a" * 40, "1.0", 10), ("123", "1.0", 11), ("c", "2.0", 16)):
        lab.announce(fake_device(driver=driver), fake_device("gpu1", "vulkan"))
        times = {"gpu0": taking(median_us), "gpu1": taking(32)}
        lab.run(lambda task, _, times=times: times[task.device_id], labels={"commit": commit})
    lab.run(taking(80), kernel=kernel("mine"))
    lab.run()
    page = lab.page("/performance")
    assert page.one(id="rows").rows() == [["8x64 f32", "50% 16 µs", "25% 32 µs"]]
    history = figure(page, "history")
    assert history["layout"]["xaxis"]["ticktext"] == ["aaaaaaaa", "123", "c"]
    assert history["data"][0]["y"] == [10, 11, 16]
    assert round(history["data"][0]["error_y"]["array"][0], 9) == 0.1
    (mark,) = history["layout"]["annotations"]
    assert (mark["x"], mark["hovertext"]) == (2, "Test GPU (opencl): 1.0 → 2.0")
    copy, dots, *_ = figure(page, "bandwidth")["data"]
    assert (copy["y"], dots["y"]) == ([131.072], [65.536])
    mine = lab.page("/performance", kernel="mine")
    assert mine.one(id="rows").rows() == [["8x64 f32", "10% 80 µs"]]


def test_a_comparison_is_the_gates_own(either_lab):
    lab, chance, timing = either_lab, random.Random(0), taking(15).timing
    answers = [PASS, PASS, wrong(), *map(taking, (10, 10.1, 10.3, 11, 20))]
    oddities = [{"cache": "hot"}, {"flags": ["implausible"]}, {"flags": ["disturbed"]}]
    for odd in [*oddities, {"ceiling_build": "other"}, {"over_copy": (2.0, 0.01)}]:
        answers.append(taking(10).model_copy(update={"timing": timing.model_copy(update=odd)}))
    answers += [Outcome(verdict=verdict) for verdict in ("crash", "unsupported", "lost")]

    def run(driver, **job):
        cpu = fake_device("cpu", name="Test CPU", kind="cpu")
        lab.announce(fake_device(driver=driver), fake_device("gpu1", "vulkan"), cpu)
        cases = chance.sample(shapes(70), 65)
        return lab.run(lambda *_: chance.choice(answers), cases=[*cases, cases[0]], **job)

    base, new = run("1.0"), run("2.0")
    # The store reads only some facts of the earlier runs, and the gate must miss none.
    past = [runs.first for runs in comparisons.runs_of(lab.db, base)]
    of_results = compare(new, comparisons.runs_of(lab.db, new), past)
    assert comparisons.compare(lab.db, new, base).changes == of_results.changes
    for _ in ("alone", "with a repeat"):
        whole = comparisons.compare(lab.db, new, base)
        first, second = (changes.page_of(lab.db, new, base, None, n).comparison for n in (1, 2))
        shown = first.changes + second.changes
        assert shown == whole.changes
        assert first.model_copy(update={"changes": whole.changes}) == whole
        run("2.0", labels={REPEAT_LABEL: new})
    page = lab.page("/compare", base=base, new=new, kind="fixed")
    assert {row[0] for row in page.rows()} == {"fixed"}
    assert "changed from 1.0 to 2.0" in page.text


def test_a_comparison_takes_a_short_label_or_id_unless_two_begin_so(either_lab):
    lab, old, new = either_lab, "abcd1234" + "0" * 32, "abcd5678" + "0" * 32
    base = lab.run(labels={"commit": old})
    lab.run(wrong(), labels={"commit": new})
    for text in (f"commit={old[:8]}", base[:8]):
        assert lab.page("/compare", base=text, new=new[:8]).rows()[0][0] == "new failure"
    assert "give more of it" in lab.page("/compare", 404, base="abcd").one(id="base-note").text


def test_a_comparison_takes_whatever_the_pages_call_a_job(either_lab):
    lab = either_lab
    base = lab.run(labels=at("abcd1234" + "0" * 32))
    lab.run(wrong(), labels={"pull_request": "7"})
    for text in ("commit ABCD1234", "main", "branch main", f"http://lab:8000/jobs/{base}#rows"):
        assert lab.page("/compare", base=text, new="pull request 7").rows()[0][0] == "new failure"
    assert "the new job itself" in lab.page("/compare", 404, base=base, new="main").text


def test_a_comparison_says_what_it_could_not_compare(lab):
    base = lab.run(taking(10), cases=shapes(2))
    page = lab.page("/compare", base=base, new=lab.run(cases=shapes(1)))
    assert page.rows()[0][::5] == ["inconclusive", "only the baseline was timed"]
    assert page.one(id="rows").one("h2").text == "Inconclusive"
    assert "Only the base has 1 case of the built-ins" in page.text
    assert "layernorm 8x2 f32" in page.text
    lost = lab.run(Outcome(verdict="lost"), cases=shapes(2))
    assert lab.page("/compare", base=base, new=lost).one(id="rows").one("h2").text == "Incomplete"


def test_a_comparison_takes_a_label_and_names_an_unknown_job(lab):
    lab.run(labels=MAIN)
    new = lab.run(wrong())
    assert lab.page("/compare", base="branch=main", new=new).rows()[0][0] == "new failure"
    assert "No baseline" in lab.page("/compare", base="branch=mian", new=new).text
    page = lab.page("/compare", 404, base="nope", new=new)
    assert page.one(id="base-note").text == "there is no job, commit or branch 'nope'"


def test_a_baseline_of_many_drivers_is_read_back_to_an_accepted_run(either_lab):
    lab = either_lab
    for driver, commit, median_us in (("1", "a", 20), ("2", "b", 10), ("3", "c", 13)):
        lab.announce(fake_device(driver=driver))
        lab.run(taking(median_us), labels=at(commit, team="x"))
    lab.announce(fake_device(driver="4"))
    again = lab.run(taking(13), labels=at("c", team="x"))
    # A branch's jobs have their places stored, and those of any other label are worked out.
    for labels in (MAIN, {"team": "x"}):
        (change,) = comparisons.compare(lab.db, again, labels).changes
        assert (change.kind, change.effect.base_us) == ("slower", 10)


def test_a_case_that_always_failed_is_not_read_back_through_every_driver(lab):
    for driver in "123456":
        lab.announce(fake_device(driver=driver))
        new = lab.run(wrong(), labels=at(driver))
    with lab.db.read() as connection:
        job, main = jobs.row_of(connection, new), baselines.members(connection, MAIN)
        earlier = main.select().where(main.c.job < job.number).subquery()
        ids, _ = past_runs.find(connection, job, None, earlier, lab.results(new))
    assert len(ids) == 1
    assert comparisons.compare(lab.db, new, MAIN).counts == {"still_failing": 1}


def test_tunings_near_a_shape_come_page_by_page(either_lab, monkeypatch):
    lab = either_lab
    monkeypatch.setattr(nearest_tunings, "_FIRST_BATCH", 2)
    for driver in range(5):
        lab.announce(fake_device(driver=str(driver)))
        lab.run(tuned({"L": 64}), cases=shapes(3))
    listed, path = [], "/tunings?shape=8x2&limit=2"
    while path:
        page = lab.page(path)
        listed.append([row[2] for row in page.rows() if row[0] == "layernorm 8x2 f32 exact"])
        path = next((link.attributes["href"] for link in page.all("a", rel="next")), None)
    assert listed == [["4", "3"], ["2", "1"], ["0"]]


def test_a_tuning_has_its_landscape_and_is_exported(lab):
    def tried(size, vector, **found):
        return TriedCandidate(variant="rows", config={"L": size, "V": vector}, **found)

    outcome = tuned({"L": 128, "V": 4})
    landscape = [
        tried(128, 4, verdict="pass", median_us=10),
        tried(64, 4, verdict="pass", median_us=12),
        tried(1024, 1, verdict="fail"),
        tried(64, 1, verdict="pass", median_us=20),
    ]
    search = outcome.tuning.model_copy(update={"landscape": landscape})
    lab.run(outcome.model_copy(update={"tuning": search}))
    lab.run(outcome, cases=[{"op": "argmax", "shape": [4]}])
    listing = lab.page("/tunings", op="layernorm", dtype="")
    links = {link.text: link.attributes["href"] for link in listing.all("a")}
    assert lab.page(links["layernorm 8x64 f32"]).rows() == [
        ["V=1", "20 µs", "·", "fail"],
        ["V=4", "12 µs", "★ 10 µs", "·"],
    ]
    exported = lab.http.get(links["CSV"]).text
    assert "layernorm" in exported
    assert "argmax" not in exported


def test_each_model_has_its_latest_timings_however_long_ago_it_ran(either_lab, monkeypatch):
    lab = either_lab
    monkeypatch.setattr(speeds, "_TIMINGS_A_MODEL", 2)
    monkeypatch.setattr(speeds, "_FEWEST_JOBS", 1)
    lab.announce(*(fake_device(name, name=name) for name in "abc"))
    for case, name in zip(shapes(9), "aaabbbccc", strict=True):
        lab.run(taking(10), cases=[case], devices={"id": name})
    shown = {row[0].split()[0] for row in lab.page("/performance").one(id="rows").rows()}
    assert shown == {f"8x{cols}" for cols in (2, 3, 5, 6, 8, 9)}
