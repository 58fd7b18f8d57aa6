"""JUnit XML, in the form that Jenkins' junit-10.xsd describes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from opgauge.reports import wording
from opgauge.wire.report import JudgedResult, Report


def junit_xml(report: Report) -> str:
    """A suite for each device, a test for each case."""
    root = Element("testsuites", name="opgauge")
    by_device = defaultdict(list)
    for result in report.results:
        by_device[result.device.id].append(result)
    for results in by_device.values():
        _add_suite(root, report, results)
    has_a_red_case = root.findall("*/*/failure") + root.findall("*/*/error")
    if report.gate.missing or (report.gate.exit_status and not has_a_red_case):
        # No case is to blame, yet the file must not read as green.
        suite = _add(root, "testsuite", name="opgauge")
        case = _add(suite, "testcase", classname="opgauge", name="gate", time="0.000")
        is_narrowed = any(gap.declined for gap in report.gate.missing)
        tag, kind = ("failure", "now_unsupported") if is_narrowed else ("error", "not_run")
        _add(case, tag, type=kind, message=report.gate.summary)
    for suite in root:
        _count(suite, skipped=str(len(suite.findall("*/skipped"))))
    _count(root)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add(parent: Element, tag: str, text: str = "", **attributes: str) -> Element:
    element = SubElement(parent, tag, {k: wording.printable(v) for k, v in attributes.items()})
    element.text = wording.printable(text) or None
    return element


def _count(element: Element, **more: str) -> None:
    cases = element.findall(".//testcase")
    element.attrib |= more | {
        "tests": str(len(cases)),
        "failures": str(len(element.findall(".//failure"))),
        "errors": str(len(element.findall(".//error"))),
        "time": f"{sum(float(case.attrib['time']) for case in cases):.3f}",
    }


def _add_suite(root: Element, report: Report, results: Sequence[JudgedResult]) -> None:
    device = results[0].device
    suite = _add(
        root,
        "testsuite",
        name=wording.device_title(device),
        hostname=device.host,
        timestamp=report.created_at.strftime("%Y-%m-%dT%H:%M:%S"),
    )
    properties = _add(suite, "properties")
    facts = [("job", report.id), ("driver", device.driver), *report.labels.items()]
    facts += [("coverage", line) for line in wording.coverage(report)]
    for name, value in [*facts, *(("note", note) for note in report.gate.notes)]:
        _add(properties, "property", name=name, value=value)
    # CI systems show one test of each name, and a job may hold a case twice.
    seen: Counter[str] = Counter()
    for result in results:
        name = result.case.title()
        seen[name] += 1
        case = _add(
            suite,
            "testcase",
            classname=f"{device.backend}.{device.name.replace('.', '_')}.{result.case.op}",
            name=name if seen[name] == 1 else f"{name} #{seen[name]}",
            time=f"{result.seconds:.3f}",
        )
        _add_outcome(case, result)


def _add_outcome(case: Element, result: JudgedResult) -> None:
    reason = ("flaky: " if result.flaky else "") + (result.reason or result.verdict)
    match result.standing:
        case "failed":
            tag = "failure" if result.verdict == "fail" else "error"
            kind = result.problems[0].kind if result.problems else result.verdict
            _add(case, tag, wording.failure_text(result), type=kind, message=reason)
        case "slower":
            _add(
                case, "failure", type="slower", message=f"slower by {wording.change_detail(result)}"
            )
        case "now_unsupported":
            _add(case, "failure", type=result.standing, message=wording.change_detail(result))
        case "lost" | "unchecked":
            causes = (result.explanation, result.reason)
            _add(case, "error", type=result.standing, message=": ".join(filter(None, causes)))
        case "known_failure" | "still_failing":
            message = f"{wording.fault_title([result])}: {result.known_reason or reason}"
            _add(case, "skipped", wording.failure_text(result), message=message)
        case "unsupported":
            _add(case, "skipped", message=reason)
    if remarks := _remarks(result):
        _add(case, "system-out", "\n".join(remarks))


def _remarks(result: JudgedResult) -> list[str]:
    remarks = []
    if result.standing == "unexpected_pass":
        remarks.append(f"passed, but is listed as a known failure: {result.known_reason}")
    if timing := result.timing:
        rates = (f"{timing.gbps:.1f} GB/s", wording.flop_rate(timing.gflops))
        figures = (wording.duration(timing.median_us), *rates, wording.roofline_share(timing))
        remarks.append(", ".join(filter(None, figures)))
    if result.effect:
        remarks.append(f"{result.change}: {wording.change_detail(result)}")
    elif result.standing == "passed" and result.explanation:
        remarks.append(f"{result.change}: {result.explanation}")
    if result.not_sanitized:
        remarks.append(f"not sanitized: {result.not_sanitized.reason}")
    if result.wrong_candidates:
        remarks.append(f"wrong candidates: {wording.wrong_candidates(result)}")
    if result.rival:
        remarks.append(wording.rivalry(result.rival))
    return remarks
