"""JUnit, Markdown and CSV, with the worst text that a compiler, a driver or a user can bring."""

import csv
import io
import re
from xml.etree import ElementTree

import pytest
from junitparser import Error, Failure, JUnitXml, Skipped
from markdown_it import MarkdownIt

from opgauge.cli.report_view import show_report
from opgauge.gate.known import KnownFailure
from opgauge.reports.junit import junit_xml
from opgauge.reports.markdown import markdown
from opgauge.reports.spreadsheet import results_csv
from opgauge.wire.report import Report
from opgauge.wire.result import NotSanitized
from opgauge.wire.timing import TriedCandidate
from tests.support.reports import WRONG, report, result, timed
from tests.support.services import fake_device

CONTROLS = "".join(map(chr, range(32))) + "\x7f\x85\ufffe"
MARKUP = "]]></details> ``` <script>x</script> | [a](b) **b** @everyone &amp;"
LOG = f"k.cl:3: error: \x1b[31mno\x1b[0m {CONTROLS}\n```\n{MARKUP}"

# What Jenkins' junit-10.xsd allows: required attributes, optional ones, and children.
_OUTCOME = ("", "type message", "")
SCHEMA = {
    "testsuites": ("", "name time tests failures errors", "testsuite"),
    "testsuite": (
        "name tests failures errors",
        "time skipped timestamp hostname",
        "properties testcase",
    ),
    "properties": ("", "", "property"),
    "property": ("name value", "", ""),
    "testcase": ("name", "time classname", "skipped error failure system-out"),
    "system-out": ("", "", ""),
    **dict.fromkeys(("skipped", "error", "failure"), _OUTCOME),
}


def report_of_every_kind():
    device = fake_device(name=f"GPU {MARKUP}\x07", driver="1.0\n2")
    return report(
        result(timed(100.0), 1, device),
        result(WRONG, 2, device),
        result("compile_error", 3, device, reason=f"no {CONTROLS}", log=LOG),
        result("unsupported", 4, device, reason="too wide"),
        result("crash", 5, device, reason="SIGSEGV"),
        result(timed(150.0), 6, device),
        result("pass", 1, device),
        repeats=[result(timed(150.0), 6, device)] * 2,
        past=[result(timed(100.0), cols, device) for cols in (1, 6)],
        known=[KnownFailure(reason=MARKUP, case={"shape": [8, 5]})],
        labels={"branch": f"{MARKUP}\x00"},
    )


def test_junit_loads_with_each_outcome_in_its_place():
    loaded = JUnitXml.fromstring(junit_xml(report_of_every_kind()).encode())
    [suite] = loaded
    cases = list(suite)
    kinds = [[type(outcome) for outcome in case.result] for case in cases]
    assert kinds == [[], [Failure], [Error], [Skipped], [Skipped], [Failure], []]
    assert (suite.tests, suite.failures, suite.errors, suite.skipped) == (7, 2, 1, 2)
    assert len({case.name for case in cases}) == 7
    assert r"k.cl:3: error: \x1b[31mno" in cases[2].result[0].text
    assert cases[5].result[0].message.startswith("slower by +50.0%")


@pytest.mark.parametrize("judged", [report_of_every_kind(), report(status="cancelled")])
def test_junit_keeps_to_the_schema(judged):
    for element in ElementTree.fromstring(junit_xml(judged).encode()).iter():
        required, optional, children = (set(names.split()) for names in SCHEMA[element.tag])
        assert required <= element.attrib.keys() <= required | optional
        assert {child.tag for child in element} <= children
        assert re.fullmatch(r"\d+\.\d{3}", element.get("time", "0.000"))


def test_markdown_renders_no_markup_but_its_own():
    page = MarkdownIt("commonmark").enable("table").render(markdown(report_of_every_kind()))
    own = "h2 h3 p code pre blockquote details summary table thead tbody tr th td"
    assert set(re.findall(r"<(\w+)", page)) <= set(own.split())
    assert page.count("<details") == page.count("</details>") == 3
    assert "@everyone" not in re.sub(r"<code.*?</code>", "", page, flags=re.DOTALL)
    assert "<td>slower</td>\n<td>+50.0% [" in page


def test_markdown_fits_in_one_comment():
    failures = [result("crash", n, reason=f"{n} " * 5000, log="x" * 9000) for n in range(1, 300)]
    text = markdown(report(*failures, labels={f"k{n}": "<" * 500 for n in range(32)}))
    assert len(text) < 65_536
    assert text.startswith("## opgauge FAILED: 299 failed")


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\n=1", '=A1,"b";c'])
def test_csv_holds_no_formula(text):
    failure = result("crash", device=fake_device(name=text), reason=text)
    [row] = csv.DictReader(io.StringIO(results_csv(report(failure)), newline=""))
    assert row["device"] == row["reason"] == f"'{text}"


def test_csv_keeps_numbers_as_numbers():
    written = io.StringIO(results_csv(report_of_every_kind()), newline="")
    slower = list(csv.DictReader(written, quoting=csv.QUOTE_NONNUMERIC))[5]
    assert (slower["median_us"], slower["ratio"]) == (150.0, pytest.approx(1.5))


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        (
            {"not_sanitized": NotSanitized(reason="Oclgrind is missing", tool_missing=True)},
            3,
            "Oclgrind is missing",
        ),
        ({"not_sanitized": NotSanitized(reason="too large", tool_missing=False)}, 0, "too large"),
        (
            {"wrong_candidates": [TriedCandidate(variant="0", config={"L": 256}, verdict="fail")]},
            0,
            "L=256",
        ),
        ({"verdict": "lost", "reason": "the disk is full"}, 3, "of the host"),
    ],
)
def test_every_report_tells_of_what_the_verdict_does_not(fields, status, words, capsys):
    judged = report(result(**fields), result("pass", 8))
    show_report(judged, every_result=False)
    texts = [write(judged) for write in (junit_xml, markdown, results_csv, Report.model_dump_json)]
    assert all(words in text for text in [capsys.readouterr().out, *texts])
    loaded = JUnitXml.fromstring(texts[0].encode())
    assert (judged.gate.exit_status, loaded.failures, loaded.errors) == (status, 0, status // 3)
