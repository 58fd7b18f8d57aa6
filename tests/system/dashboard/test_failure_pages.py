"""What the pages of a job and of a result say of a failure."""

from opgauge.kernels import builtin_kernel
from opgauge.ops import parse_case
from opgauge.wire.result import KernelRef, Outcome
from opgauge.wire.verdict import ErrorMap, Problem
from tests.support.services import fake_device
from tests.system.dashboard.lab import CASE, kernel, wrong

SOURCE = "kernel void k() {\n" + "".join(f"  step({n});\n" for n in range(2, 30)) + "}\n"


def with_source(text):
    manifest = kernel("mine") | {"files": {"norm.cl": text, "other/norm.cl": "// unused\n"}}
    manifest["variant"][0]["source"] = "norm.cl"
    return manifest


def result_page(lab, answer, **job):
    return lab.page(f"/results/{lab.results(lab.run(answer, **job))[0].id}")


def test_a_small_error_does_not_stand_beside_a_failure(lab):
    lab.announce()
    assert "Largest error" not in result_page(lab, wrong(bound_used=0.0)).text
    assert "40 \N{MULTIPLICATION SIGN} its bound" in result_page(lab, wrong(bound_used=40)).text
    assert "25% of its bound" in result_page(lab, Outcome(verdict="pass", bound_used=0.25)).text


def test_a_fused_case_shows_its_whole_formula_and_its_generated_source(lab):
    lab.announce()
    formula = " + ".join(["sigmoid(x * 0.123456789)"] * 30)
    case = {"op": "extra-fuse", "shape": [4, 8], "tensors": {"x": {}}, "reference": {"y": formula}}
    made = builtin_kernel(parse_case(case), "opencl")
    ran = KernelRef(name=made.name, hash=made.hash, builtin=True)
    page = result_page(lab, wrong(kernel=ran, notes=["passes with rounding = any"]), cases=[case])
    assert f"y = {formula}" in page.one(id="formulas").text
    assert "{" not in page.one("main").text
    assert "passes with rounding = any" in page.one(id="notes").text
    (link,) = (a.attributes["href"] for a in page.all("a") if a.text == "Source")
    assert "0.12345" in lab.page(link).text

    older = ran.model_copy(update={"hash": "another"})
    assert "Source" not in result_page(lab, wrong(kernel=older), cases=[case]).text


def test_the_line_that_a_sanitizer_or_a_compiler_names_is_marked(lab):
    lab.announce()
    race = Problem(kind="race", message="a race", location="./norm.cl:12")
    log = "norm.cl:3:1: warning: unused\n/tmp/build/norm.cl:20:3: error: no such name"
    for outcome, line in (
        (Outcome(verdict="fail", problems=[race]), 12),
        (Outcome(verdict="compile_error", log=log), 20),
    ):
        excerpt = result_page(lab, outcome, kernel=with_source(SOURCE)).one("section", "excerpt")
        assert excerpt.one("mark").text == f"step({line});"
        assert excerpt.text.count("step") == 9


def test_a_failure_says_what_changed_since_its_branch_passed(either_lab):
    lab = either_lab
    lab.announce()
    first = result_page(lab, wrong(), kernel=with_source(SOURCE))
    assert "No earlier job passed" in first.one(id="last-pass").text
    passed = lab.run(kernel=with_source(SOURCE), labels={"branch": "main", "commit": "a1"})
    lab.run(kernel=with_source("kernel void k() {}"), labels={"branch": "topic"})
    lab.announce(fake_device(driver="2.0"))
    edited = with_source(SOURCE.replace("step(7)", "skip(7)"))
    page = result_page(lab, wrong(), kernel=edited, labels={"branch": "main", "commit": "b2"})
    since = page.one(id="last-pass")
    assert passed in since.text
    assert [fact.text for fact in since.all("dd")] == ["1.0 → 2.0", "a1 → b2"]
    assert (since.one("div", "removed").text, since.one("div", "added").text) == (
        "- step(7);",
        "+ skip(7);",
    )


def test_with_tokens_the_command_to_reproduce_names_the_variable(lab):
    lab.announce()
    (result,) = lab.results(lab.run(wrong(reproduce="opgauge run"), kernel=kernel("mine")))
    assert "OPGAUGE_TOKEN" not in lab.page(f"/results/{result.id}").text
    lab.post("/sign-in", token=lab.secret("read"))
    text = lab.page(f"/results/{result.id}").one(id="reproduce").text
    assert "set OPGAUGE_TOKEN to one with the scope custom-kernel" in text


def test_a_job_leads_with_the_failure_that_shows_where_the_fault_lies(lab):
    lab.announce()
    widths = (1, 3, 61)

    def dropped_tail(_, index):
        cols = widths[index]
        problem = Problem(
            kind="unwritten",
            message=f"{cols % 4} of {cols} columns never written",
            count=8 * (cols % 4),
            pattern="only the last columns",
            error_map=ErrorMap(rows=8, cols=cols, cells=[[0.5]]),
        )
        shrunk = CASE | {"shape": [1, 1]} if index == 0 else None
        return wrong(message=problem.message, problems=[problem], shrunk=shrunk)

    job_id = lab.run(dropped_tail, cases=[CASE | {"shape": [8, cols]} for cols in widths])
    cause = lab.page(f"/jobs/{job_id}").one(id="causes").text
    assert "1 of 61 columns never written on layernorm 8x61 f32 shrunk to layernorm 1x1" in cause


def test_a_job_keeps_its_suite_and_its_total_and_says_what_it_covered(lab):
    lab.announce()
    job = {"cases": [], "suite": "smoke", "only": {"op": "layernorm", "dtype": ["f16"]}}
    covered = lab.page(f"/jobs/{lab.run(**job)}/coverage").text
    assert "2 cases of layernorm" in covered
    assert "cols512 to 1,023" in covered
    lab.post(f"/jobs/{lab.submit(**job)}/cancel")
    assert lab.page("/jobs").rows()[0][1:4] == [
        "cancelled",
        "smoke suite of layernorm in f16",
        "0 of 2 ran",
    ]
