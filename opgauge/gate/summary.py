"""The gate's own words: one line on a job, and the notes that go with it."""

from collections import Counter
from collections.abc import Iterator, Sequence

from opgauge.reports import wording
from opgauge.wire.comparison import Comparison, Missing
from opgauge.wire.report import JudgedResult, Standing

_MOST_NAMED = 3
_MOST_NOTES_OF_A_KIND = 5
_WORDS: dict[Standing, str] = {
    "failed": "failed",
    "slower": "slower",
    "now_unsupported": "no longer supported",
    "lost": "lost through a fault of the host",
    "unchecked": "not fully checked",
    "still_failing": "failing as in the baseline",
    "known_failure": "failing as known",
    "unexpected_pass": "passed unexpectedly",
    "passed": "passed",
    "unsupported": "unsupported",
}
_GREEN_CHANGES = ("fixed", "faster", "inconclusive")


def line(obstacles: Sequence[str], results: Sequence[JudgedResult]) -> str:
    changes = Counter(str(result.change) for result in results if result.verdict == "pass")
    moves = ", ".join(f"{changes[kind]} {kind}" for kind in _GREEN_CHANGES if changes[kind])
    parts = (*obstacles, ", ".join(_tally(results)), moves and f"against the baseline, {moves}")
    return "; ".join(filter(None, parts))


def gap(missing: Missing) -> str:
    device = wording.device_title(missing.device)
    if missing.device_absent:
        return f"{device} ran in the baseline, and is missing"
    if missing.declined:
        return (
            f"{len(missing.cases)} no longer supported on {device}, "
            f"which passed in the baseline: {_cases(missing)}"
        )
    return f"only the baseline has {_cases(missing)} on {device}"


def accepted_gap(missing: Missing, reason: str) -> str:
    return f"What is missing on {wording.device_title(missing.device)} is known: {reason}"


def notes(results: Sequence[JudgedResult], comparison: Comparison | None) -> Iterator[str]:
    if comparison:
        yield from _on_the_baseline(comparison)
        if comparison.joins_baseline and any(result.standing == "slower" for result in results):
            yield (
                "To accept the slowdown, commit a change to the kernel (a comment will do), "
                "or run once with a wider --threshold."
            )
    yield from _counted(
        "Lost through a fault of the host, not of the kernel",
        [f"{wording.device_title(r.device)}: {r.reason}" for r in results if r.verdict == "lost"],
    )
    yield from _counted(
        "Not sanitized", [r.not_sanitized.reason for r in results if r.not_sanitized]
    )
    with_wrong = [result for result in results if result.wrong_candidates]
    for result in with_wrong[:_MOST_NOTES_OF_A_KIND]:
        subject = f"{result.case.title()} on {wording.device_title(result.device)}"
        yield f"Wrong candidates for {subject}: {wording.wrong_candidates(result, _MOST_NAMED)}"
    if others := len(with_wrong[_MOST_NOTES_OF_A_KIND:]):
        yield f"{others} more of the results have wrong candidates."


def _tally(results: Sequence[JudgedResult]) -> Iterator[str]:
    standings = Counter(result.standing for result in results)
    flaky = Counter(result.standing for result in results if result.flaky)
    for standing, word in _WORDS.items():
        if standings[standing]:
            aside = f" ({flaky[standing]} flaky)" if flaky[standing] else ""
            yield f"{standings[standing]} {word}{aside}"


def _on_the_baseline(comparison: Comparison) -> Iterator[str]:
    changes = comparison.changes
    if not comparison.base_job_ids:
        yield (
            "The baseline has no run of this kernel on these cases and devices, "
            "so nothing was compared."
        )
    elif unmatched := sum(change.base_verdict is None for change in changes):
        yield f"{unmatched} of {len(changes)} results have no run in the baseline."
    yield from _counted(
        "Times not compared", [c.note for c in changes if c.note and c.verdict == "pass"]
    )
    for missing in [m for m in comparison.missing if not m.loses_coverage][:_MOST_NOTES_OF_A_KIND]:
        yield f"Only the baseline has {_cases(missing)} on {wording.device_title(missing.device)}."
    for driver in comparison.driver_changes:
        yield (
            f"The driver of {driver.name} ({driver.backend}) changed "
            f"from {driver.base} to {driver.new}."
        )


def _counted(heading: str, reasons: Sequence[str]) -> Iterator[str]:
    for reason, count in Counter(reasons).most_common(_MOST_NOTES_OF_A_KIND):
        yield f"{heading} ({count}): {reason}"


def _cases(missing: Missing) -> str:
    titles = [case.title() for case in missing.cases[:_MOST_NAMED]]
    rest = len(missing.cases) - len(titles)
    return ", ".join(titles) + (f" and {rest} more" if rest else "")
