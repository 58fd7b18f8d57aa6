"""What the page of a result says of a failure."""

import re

from playwright.sync_api import expect

from opgauge.kernels import builtin_kernel
from opgauge.ops import parse_case
from opgauge.wire.result import KernelRef, Outcome
from opgauge.wire.verdict import Problem
from tests.support.services import fake_device
from tests.system.dashboard.browser.steps import sign_in
from tests.system.dashboard.lab import CASE, kernel, wrong

SOURCE = "kernel void k() {\n" + "".join(f"  step({n});\n" for n in range(2, 30)) + "}\n"


def with_source(text):
    manifest = kernel("mine") | {"files": {"norm.cl": text, "other/norm.cl": "// unused\n"}}
    manifest["variant"][0]["source"] = "norm.cl"
    return manifest


def show(lab, page, answer, **job):
    page.goto(f"/results/{lab.results(lab.run(answer, **job))[0].id}")
    return page.locator("main")


def test_a_small_error_does_not_stand_beside_outputs_that_are_nan(lab, page):
    expect(show(lab, page, wrong(bound_used=0.0))).not_to_contain_text("Largest error")
    expect(page.locator(".problem tbody")).to_contain_text("nan")
    expect(show(lab, page, wrong(bound_used=40))).to_contain_text("40 \N{MULTIPLICATION SIGN} its")
    passed = Outcome(verdict="pass", bound_used=0.25)
    expect(show(lab, page, passed)).to_contain_text("25% of its bound")


def test_a_fused_case_shows_its_whole_formula_and_its_generated_source(lab, page):
    formula = " + ".join(["sigmoid(x * 0.123456789)"] * 30)
    case = {"op": "extra-fuse", "shape": [4, 8], "tensors": {"x": {}}, "reference": {"y": formula}}
    made = builtin_kernel(parse_case(case), "opencl")
    ran = KernelRef(name=made.name, hash=made.hash, builtin=True)
    main = show(lab, page, wrong(kernel=ran, notes=["passes with rounding = any"]), cases=[case])
    expect(page.locator(".formulas")).to_have_text(f"y = {formula}")
    expect(main).not_to_contain_text("{")
    expect(page.locator("#notes")).to_contain_text("passes with rounding = any")
    page.get_by_role("link", name="Source").click()
    expect(page.locator(".whole-files")).to_contain_text("0.12345")

    show(lab, page, wrong(kernel=ran.model_copy(update={"hash": "older"})), cases=[case])
    expect(page.get_by_role("link", name="Source")).to_have_count(0)


def test_formulas_are_those_of_the_cases_form(lab, page):
    op_file = {
        "name": "step",
        "axes": ["size"],
        "fields": {"twice": False},
        "tensors": {"x": {}},
        "let": {"doubled": "x * 2", "input": "doubled if twice else x", "top": "input + 1"},
        "reference": {"y": "top if input > 0 else 0"},
    }
    case = {"op": "step", "op_file": op_file, "shape": [8]}
    for shown, formulas in (
        (case, ["top = x + 1", "y = top if x > 0 else 0"]),
        (
            case | {"twice": True},
            ["doubled = x * 2", "top = doubled + 1", "y = top if doubled > 0 else 0"],
        ),
        (CASE | {"op": "matmul", "shape": [2, 3, 4], "transpose_b": True}, ["y = a @ b.T"]),
    ):
        show(lab, page, wrong(), cases=[shown])
        expect(page.locator(".formulas p")).to_contain_text(formulas)
        expect(page.locator(".formulas")).not_to_contain_text("twice")


def test_what_stands_beside_a_formula_is_true_of_it(lab, page):
    panel, described = page.locator("#formulas"), parse_case(CASE).definition.about
    show(lab, page, wrong(), cases=[CASE | {"shape": [2, 4, 64]}])
    expect(panel).to_contain_text(described)
    expect(panel.locator("dd").first).to_have_text(
        re.compile(r"2 . 4 . 64 f32, read above as 8 . 64")
    )
    expect(panel.locator("dd").nth(1)).to_have_text("input, 64 f32")
    main = show(lab, page, wrong(sanitizer="Oclgrind"), cases=[CASE | {"rms": True}], sanitize=True)
    expect(panel).not_to_contain_text(described)
    expect(main.locator("dt", has_text="sanitize")).to_have_count(0)


def test_the_line_that_a_sanitizer_or_a_compiler_names_is_marked(lab, page):
    race = Problem(kind="race", message="a race", location="./norm.cl:12")
    log = "norm.cl:3:1: warning: unused\n/tmp/build/norm.cl:20:3: error: no such name"
    for outcome, line in (
        (Outcome(verdict="fail", problems=[race]), 12),
        (Outcome(verdict="compile_error", log=log), 20),
    ):
        show(lab, page, outcome, kernel=with_source(SOURCE))
        expect(page.locator(".excerpt mark")).to_have_text(f"step({line});")
        expect(page.locator(".excerpt [data-line]")).to_have_count(9)
    page.get_by_role("link", name="The whole source").click()
    expect(page.locator(".whole-files mark")).to_have_text("step(20);")


def test_a_failure_says_what_changed_since_its_branch_passed(lab, page):
    since = page.locator("#last-pass")
    show(lab, page, wrong(), kernel=with_source(SOURCE))
    expect(since).to_contain_text("No earlier job passed")
    passed = lab.run(kernel=with_source(SOURCE), labels={"branch": "main", "commit": "a1"})
    lab.run(kernel=with_source("kernel void k() {}"), labels={"branch": "topic"})
    lab.announce(fake_device(driver="2.0"))
    edited = with_source(SOURCE.replace("step(7)", "skip(7)"))
    show(lab, page, wrong(), kernel=edited, labels={"branch": "main", "commit": "b2"})
    expect(since).to_contain_text(passed)
    expect(since.locator("dd")).to_have_text(["1.0 → 2.0", "a1 → b2"])
    expect(since.locator(".removed, .added")).to_have_text(["- step(7);", "+ skip(7);"])


def test_with_tokens_the_command_to_reproduce_names_the_variable(lab, page):
    main = show(lab, page, wrong(reproduce="opgauge run"), kernel=kernel("mine"))
    expect(main).not_to_contain_text("OPGAUGE_TOKEN")
    secret = lab.secret("read")
    page.reload()
    sign_in(page, secret)
    expect(main).to_contain_text("set OPGAUGE_TOKEN to one with the scope custom-kernel")
