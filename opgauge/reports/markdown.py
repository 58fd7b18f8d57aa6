"""Markdown for a pull request: what went wrong first, and short enough for one comment."""

import html
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from opgauge.reports import wording
from opgauge.wire.report import JudgedResult, Report

# GitHub refuses a comment of more than 65,536 characters.
_MOST_CHARS = 60_000
_MOST_FAULTS = 15
_MOST_FAULT_CHARS = 2_500
_MOST_ROWS = 40
_MOST_CELL_CHARS = 200
_MOST_LOG_LINES = 20


def markdown(report: Report) -> str:
    text = f"## opgauge {plain(wording.headline(report))}\n"
    for block in _blocks(report):
        if len(text) + len(block) > _MOST_CHARS:
            return text + "\nThe rest is left out for length.\n"
        text += f"\n{block}\n"
    return text


def _blocks(report: Report) -> Iterator[str]:
    labels = [_code(f"{name}={value}") for name, value in report.labels.items()]
    job = (
        f"[{_code(report.id)}](<{quote(report.url, safe=':/%[]')}>)"
        if report.url
        else _code(report.id)
    )
    yield " ".join([f"Job {job}", *labels])
    yield from (f"> {plain(note)}" for note in report.gate.notes)
    if groups := wording.faults(report.results):
        yield "### Failures"
        yield from map(_fault, groups[:_MOST_FAULTS])
        if len(groups) > _MOST_FAULTS:
            yield f"And {len(groups) - _MOST_FAULTS} more faults."
    yield from _table(
        "Against the baseline",
        ("case", "device", "change", "effect and interval"),
        [
            (*_subject(r), str(r.change).replace("_", " "), wording.change_detail(r))
            for r in wording.moved(report.results)
        ],
    )
    yield from _table(
        "Listed as known failures, but passed",
        ("case", "device", "reason"),
        [
            (*_subject(r), r.known_reason or "")
            for r in report.results
            if r.standing == "unexpected_pass"
        ],
    )
    if lines := list(wording.coverage(report))[:_MOST_ROWS]:
        yield "### Coverage\n\n" + "\n\n".join(map(plain, lines))
    yield from _table("Devices", ("device", "driver", "verdicts"), _device_rows(report.results))
    yield from _table(
        "Timings",
        ("case", "device", "time", "GB/s", "GFLOP/s", "roofline", "remarks"),
        [
            (
                *_subject(r),
                wording.duration(r.timing.median_us),
                f"{r.timing.gbps:.1f}",
                f"{r.timing.gflops:.1f}" if r.timing.gflops else "",
                wording.roofline_share(r.timing),
                ", ".join([*([wording.rivalry(r.rival)] if r.rival else []), *r.timing.flags]),
            )
            for r in report.results
            if r.timing
        ],
    )


def _subject(result: JudgedResult) -> tuple[str, str]:
    return result.case.title(), wording.device_title(result.device)


def _device_rows(results: Sequence[JudgedResult]) -> list[tuple[str, ...]]:
    verdicts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for result in results:
        verdicts[wording.device_title(result.device), result.device.driver][result.verdict] += 1
    return [
        (*device, ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
        for device, counts in verdicts.items()
    ]


def _fault(group: Sequence[JudgedResult]) -> str:
    body = wording.failure_text(group[0], _MOST_LOG_LINES)[:_MOST_FAULT_CHARS]
    fence = "`" * max(3, _longest_backticks(body) + 1)
    opened = " open" if group[0].standing == "failed" else ""
    title = html.escape(_one_line(wording.fault_title(group)))
    return (
        f"<details{opened}><summary><code>{title}</code></summary>\n\n"
        f"{fence}text\n{body}\n{fence}\n\n</details>"
    )


def _table(title: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    if not rows:
        return
    lines = [headings, ["---"] * len(headings)]
    lines += [[plain(cell[:_MOST_CELL_CHARS]) for cell in row] for row in rows[:_MOST_ROWS]]
    yield f"### {title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)
    if len(rows) > _MOST_ROWS:
        yield f"And {len(rows) - _MOST_ROWS} more."


def _one_line(text: str) -> str:
    return " ".join(wording.printable(text).split())


def _longest_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def _code(text: str) -> str:
    ticks = "`" * (_longest_backticks(text) + 1)
    pad = " " if len(ticks) > 1 else ""
    return f"{ticks}{pad}{_one_line(text)}{pad}{ticks}"


def plain(text: str) -> str:
    """Shown as it is: no markup, no table border, and no mention that would notify someone."""
    escaped = re.sub(r"[\\`*_\[\]|~$#]", r"\\\g<0>", html.escape(_one_line(text), quote=False))
    return escaped.replace("@", "@&#8203;")
