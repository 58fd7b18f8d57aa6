"""A report in a terminal. What needs attention comes last, where the eye lands."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from rich.text import Text

from opgauge.cli.terminal import say, show_table, text
from opgauge.reports import wording
from opgauge.wire.report import JudgedResult, Report

_FEW = 10
_MOST_LISTED = 40
_MOST_FAULTS = 20
_MOST_LOG_LINES = 30
_MOST_SIBLINGS = 3
_STYLES = {
    "passed": "green",
    "faster": "green",
    "fixed": "green",
    "failed": "bold red",
    "slower": "bold red",
    "now_unsupported": "bold red",
    "unsupported": "dim",
    "unchanged": "dim",
}


def show_report(report: Report, *, every_result: bool) -> None:
    by_device = defaultdict(list)
    for result in sorted(report.results, key=lambda result: result.index):
        by_device[result.device.id].append(result)
    for results in by_device.values():
        device = results[0].device
        say(f"\n{wording.device_title(device)}, driver {device.driver}", "bold")
        if every_result or len(results) <= _MOST_LISTED:
            _list(results)
        else:
            _summarise(results)
            _list([result for result in results if result.timing])
    if len(report.results) > _FEW or report.declined or report.explored:
        say("\n" + "\n".join(wording.coverage(report)), "dim")
    _show_changes(report.results)
    _show_faults(report.results, every_result=every_result)
    say("")
    for result in report.results:
        if result.standing == "unexpected_pass":
            subject = f"{result.case.title()} on {wording.device_title(result.device)}"
            say(f"{subject} passed, but is listed as failing: {result.known_reason}", "yellow")
    for note in report.gate.notes:
        say(note, "yellow")
    style = "bold red" if report.gate.exit_status else "bold green"
    if report.url:
        say(report.url, "dim")
    say(f"{wording.headline(report)} (job {report.id})", style)


def _styled(word: str, standing: str) -> Text:
    return text(word.replace("_", " "), _STYLES.get(standing, "yellow"))


def _list(results: Sequence[JudgedResult]) -> None:
    headings = (
        "case",
        "verdict",
        ">bound used",
        ">time",
        ">GB/s",
        ">GFLOP/s",
        ">roofline",
        ">change",
        ">speedup",
    )
    show_table((*headings, "config", "remarks"), map(_row, results))
    _show_notes(results)


def _show_notes(results: Sequence[JudgedResult], least: float = 1) -> None:
    notes = Counter(note for r in results if r.verdict == "pass" for note in r.notes)
    for note, count in notes.most_common(_MOST_SIBLINGS):
        if count >= least:
            say(f"note ({count} of {len(results)}): {note}", "dim")


def _row(result: JudgedResult) -> list[str | Text]:
    timing, effect, rival = result.timing, result.effect, result.rival
    passed = result.verdict == "pass"
    return [
        result.case.title(),
        _styled(result.verdict, "passed" if passed else result.standing),
        f"{result.bound_used:.0%}" if passed and result.bound_used is not None else "",
        wording.duration(timing.median_us) if timing else "",
        f"{timing.gbps:,.1f}" if timing else "",
        f"{timing.gflops:,.1f}" if timing and timing.gflops else "",
        wording.roofline_share(timing) if timing else "",
        _styled(f"{effect.ratio - 1:+.1%}", str(result.change)) if effect else "",
        wording.speedup(rival) if rival else "",
        wording.choice(result.variant, result.config) if timing or result.tuning else "",
        ", ".join(_remarks(result)),
    ]


def _remarks(result: JudgedResult) -> list[str]:
    remarks: list[str] = [*dict.fromkeys(problem.kind for problem in result.problems)]
    remarks += wording.marks(result)
    if result.verdict == "unsupported":
        remarks.append(result.reason or "")
    if result.tuning:
        gain = result.tuning.gain
        remarks.append(f"tuned, {gain:.2f}x the default" if gain else "tuned")
    elif result.timing and result.config_source == "stored":
        remarks.append("stored tuning")
    if result.wrong_candidates:
        remarks.append(f"wrong candidates: {len(result.wrong_candidates)}")
    if result.not_sanitized:
        remarks.append("not sanitized")
    if result.rival:
        remarks.append(wording.opponent(result.rival))
    return remarks + list(result.timing.flags if result.timing else [])


def _summarise(results: Sequence[JudgedResult]) -> None:
    groups = defaultdict(list)
    for result in results:
        groups[result.case.op, result.case.dtype].append(result)
    verdicts = list(dict.fromkeys(["pass", *(result.verdict for result in results)]))
    rows = []
    for (op, dtype), group in groups.items():
        counts = Counter(str(result.verdict) for result in group)
        used = [r.bound_used for r in group if r.verdict == "pass" and r.bound_used is not None]
        cells = [str(counts[verdict] or "") for verdict in verdicts]
        rows.append([op, dtype, *cells, f"{max(used):.0%}" if used else ""])
    show_table(("op", "dtype", *(f">{verdict}" for verdict in verdicts), ">most bound used"), rows)
    reasons = Counter(result.reason for result in results if result.verdict == "unsupported")
    for reason, count in reasons.most_common(_MOST_SIBLINGS):
        say(f"unsupported ({count}): {reason}", "dim")
    _show_notes(results, least=len(results) / 10)


def _show_changes(results: Sequence[JudgedResult]) -> None:
    if moved := wording.moved(results):
        say("\nAgainst the baseline", "bold")
        rows: list[list[str | Text]] = [
            [
                _styled(str(result.change), str(result.change)),
                result.case.title(),
                wording.device_title(result.device),
                wording.change_detail(result),
            ]
            for result in moved[:_MOST_LISTED]
        ]
        show_table(("change", "case", "device", "effect and interval"), rows)


def _show_faults(results: Sequence[JudgedResult], *, every_result: bool) -> None:
    groups = wording.faults(results)
    shown = groups if every_result else groups[:_MOST_FAULTS]
    for group in shown:
        first, *others = group
        say(f"\n{wording.fault_title(group)}", _STYLES.get(first.standing, "yellow"))
        if first.standing == "known_failure" and not every_result:
            say(f"{'known:':<11} {first.known_reason}")
            continue
        say(wording.failure_text(first, None if every_result else _MOST_LOG_LINES))
        if others:
            titles = [other.case.title() for other in others[:_MOST_SIBLINGS]]
            rest = len(others) - len(titles)
            say(f"{'also:':<11} {'; '.join(titles)}" + (f"; and {rest} more" if rest else ""))
    if len(shown) < len(groups):
        say(f"\nAnd {len(groups) - len(shown)} more faults; --all shows them.")
