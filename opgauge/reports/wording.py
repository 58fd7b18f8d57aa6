"""The words that every form of report shares. All of it is plain text."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import get_args

from opgauge.base.models import Config
from opgauge.reports import leading
from opgauge.wire.comparison import ChangeKind, Effect
from opgauge.wire.coverage import Declined
from opgauge.wire.device import Device
from opgauge.wire.report import JudgedResult, Report, Standing
from opgauge.wire.result import Outcome, Rival
from opgauge.wire.timing import Timing
from opgauge.wire.verdict import HARMLESS, Element, ErrorMap, Problem

# What a terminal would obey, what reorders text, and what XML cannot hold.
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\ud800-\udfff\ufffe\uffff]")
_SHADES = ".:+#"
_HEADINGS: dict[Standing, str] = {
    "now_unsupported": "no longer supported",
    "lost": "a fault of the host",
    "unchecked": "not fully checked",
    "still_failing": "failing as in the baseline",
    "known_failure": "known failure",
}


def printable(text: str) -> str:
    """A compiler's log, a device's name or a label may hold anything."""
    text = text.replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def headline(report: Report) -> str:
    ran = report.counts.keys() - {"unsupported", "lost"}
    word = {0: "PASSED", 1: "FAILED", 3: "INCOMPLETE" if ran else "NOT RUN"}[
        report.gate.exit_status
    ]
    return f"{word}: {report.gate.summary}"


def flop_rate(gflops: float | None) -> str:
    if not gflops:
        return ""
    return f"{gflops / 1e3:,.1f} TFLOP/s" if gflops >= 1e4 else f"{gflops:,.1f} GFLOP/s"


def roofline_share(timing: Timing) -> str:
    """Such as `97% of copy` or `41% of f32 fma`."""
    return f"{percent(timing.share)} of {timing.binding_peak or 'copy'}"


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def device_title(device: Device) -> str:
    return f"{device.name} ({device.backend})"


def coverage(report: Report) -> Iterator[str]:
    """A line for each device and op that ran, and one for what each device declined."""
    for each in report.coverage:
        sizes = (
            f"{name} {low:,}" + f" to {high:,}" * (high > low)
            for name, (low, high) in each.sizes.items()
        )
        parts = (
            f"{_counted(each.cases, 'case')} of {each.op} in {', '.join(each.dtypes)}",
            ", ".join(sizes),
            _listed(each.forms, "form"),
            _listed(each.variants, "variant") if len(each.variants) > 1 else "",
            _listed(each.patterns, "pattern", most=12),
            f"{each.sanitized or 'none'} under a sanitizer",
        )
        yield f"Covered on {each.device} ({each.backend}): {'; '.join(filter(None, parts))}."
    if report.explored:
        yield f"Explored {_counted(report.explored, 'random case')}."
    yield from declined(report.declined)


def declined(gaps: Iterable[Declined]) -> Iterator[str]:
    for gap in gaps:
        device = f"{gap.device} ({gap.backend})"
        if gap.count:
            yield f"Declined on {device}: {gap.count} of the op's cases, as {gap.reason}"
        if gap.unmet_variants:
            advice = (
                f"Ask for other forms of the op in set: {', or '.join(gap.settings_to_try)}."
                if gap.settings_to_try
                else "Use set to ask for other forms of the op, "
                "or --tune to check a variant that an earlier one hides."
            )
            yield f"No case on {device} goes to {_listed(gap.unmet_variants, 'variant')}. {advice}"
        if gap.untried_settings:
            yield (
                f"Not varied on {device}: fields that the manifest passes to the kernel. "
                f"To test them, add values to set, such as {', '.join(gap.untried_settings)}."
            )
        if gap.is_cut_short:
            yield f"The suite on {device} follows only a part of this manifest, which is too large."


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _listed(names: Sequence[str], noun: str, most: int = 3) -> str:
    shown = [*names[:most], *(["..."] if names[most:] else [])]
    return f"{_counted(len(names), noun)} ({', '.join(shown)})"


def duration(microseconds: float) -> str:
    for unit, size in (("s", 1e6), ("ms", 1e3)):
        if microseconds >= size:
            return f"{microseconds / size:.4g} {unit}"
    return f"{microseconds:.4g} us"


def choice(variant: str | None, config: Config) -> str:
    named = [variant] if variant and not variant.isdigit() else []
    return " ".join([*named, *(f"{name}={value}" for name, value in config.items())])


def effect_size(effect: Effect) -> str:
    low, high = effect.interval
    return f"{effect.ratio - 1:+.1%} [{low - 1:+.1%}, {high - 1:+.1%}]"


def effect_in_full(effect: Effect) -> str:
    return (
        f"{effect_size(effect)}: {duration(effect.base_us)} in the baseline "
        f"(n={effect.base_runs}), {duration(effect.new_us)} now (n={effect.new_runs})"
        f"{', timed in turns' if effect.in_turns else ''}"
    )


def speedup(rival: Rival) -> str:
    if rival.speedup is None or rival.speedup_interval is None:
        return ""
    low, high = rival.speedup_interval
    return f"{rival.speedup:.2f}x [{low:.2f}, {high:.2f}]"


def opponent(rival: Rival) -> str:
    kernel = rival.kernel
    name = "the other kernel" if not kernel else "the built-in" if kernel.builtin else kernel.name
    if rival.timing is None:
        return f"{name} was not timed: {rival.reason or rival.verdict}"
    return f"{name} takes {duration(rival.timing.median_us)}"


def rivalry(rival: Rival) -> str:
    return opponent(rival) + (f": speedup {speedup(rival)}" if rival.speedup else "")


def wrong_candidates(outcome: Outcome, most: int | None = None) -> str:
    named = [
        f"{choice(each.variant, each.config) or f'variant {each.variant}'} "
        f"({each.reason or each.verdict})"
        for each in outcome.wrong_candidates[:most]
    ]
    rest = len(outcome.wrong_candidates) - len(named)
    return "; ".join(named) + (f"; and {rest} more" if rest else "")


def faults(results: Iterable[JudgedResult]) -> list[list[JudgedResult]]:
    """Failures that look like one fault, the red ones first. Each group leads with its most
    telling failure."""
    groups = defaultdict(list)
    for result in sorted(results, key=lambda r: (get_args(Standing).index(r.standing), r.index)):
        if result.verdict not in (*HARMLESS, "lost"):
            fault = result.fault or (result.case.op, result.reason)
            subject = (result.standing, result.flaky, result.device.id, result.verdict, fault)
            groups[subject].append(result)
    return [_led(sorted(group, key=lambda r: r.shrunk is None)) for group in groups.values()]


def _led(group: list[JudgedResult]) -> list[JudgedResult]:
    lead = leading.most_telling(group, lambda some: (result.problems for result in some))
    return [leading.with_shrunk(lead, group[0]), *(each for each in group if each is not lead)]


def fault_title(group: Sequence[JudgedResult]) -> str:
    result = group[0]
    kinds = ", ".join(dict.fromkeys(problem.kind for problem in result.problems))
    cases = f" in {len(group)} cases" if len(group) > 1 else ""
    title = f"{kinds or result.verdict}: {result.case.op} on {device_title(result.device)}{cases}"
    return ", ".join([title, *marks(result)])


def marks(result: JudgedResult) -> list[str]:
    """What the gate knows of a failure, beyond its verdict."""
    is_new = (result.standing, result.change, result.explanation) == ("failed", "new_failure", None)
    words = (_HEADINGS.get(result.standing), result.flaky and "flaky", is_new and "new")
    return [word for word in words if word]


def inputs(outcome: Outcome) -> str:
    """A line for each row."""
    lines = []
    for name, rows in outcome.inputs.items():
        texts = [" ".join(f"{value!r}".removesuffix(".0") for value in row) for row in rows]
        lines.append(f"{name} = " + ("\n" + " " * (len(name) + 3)).join(texts))
    return "\n".join(lines)


def failure_facts(result: JudgedResult) -> Iterator[tuple[str, str]]:
    """What is known of a failure, as (heading, text)."""
    yield "case", result.case.title()
    if result.kernel:
        yield "kernel", f"{result.kernel.name} {choice(result.variant, result.config)}".strip()
    if result.known_reason:
        yield "known", result.known_reason
    if result.explanation:
        yield "gate", result.explanation
    if result.flaky:
        yield "flaky", "the same case also passed on this device"
    if not result.problems:
        yield result.verdict, result.reason or ""
    for problem in result.problems:
        yield from _problem_facts(problem)
    optional = {
        "note": "\n".join(result.notes),
        "also wrong": wrong_candidates(result),
        "shrunk to": result.shrunk and result.shrunk.title(),
        "there": result.shrunk_reason,
        "inputs": inputs(result),
        "reproduce": result.reproduce,
        "log": result.log,
        "sanitizer": result.sanitizer_log,
    }
    yield from ((heading, text.rstrip()) for heading, text in optional.items() if text)


def failure_text(result: JudgedResult, most_lines: int | None = None) -> str:
    return "\n".join(
        f"{heading + ':':<11} " + clipped(text, most_lines).replace("\n", "\n" + " " * 12)
        for heading, text in failure_facts(result)
    )


def clipped(text: str, most_lines: int | None) -> str:
    lines = printable(text).split("\n")
    if most_lines is None or len(lines) <= most_lines:
        return "\n".join(lines)
    return "\n".join([*lines[:most_lines], f"({len(lines) - most_lines} more lines)"])


def moved(results: Iterable[JudgedResult]) -> list[JudgedResult]:
    """The results that differ from the baseline without failing, the worst first."""
    kinds = [k for k in get_args(ChangeKind) if k not in ("unchanged", "new")]
    return sorted(
        (r for r in results if r.change in kinds and r.verdict in HARMLESS),
        key=lambda r: (kinds.index(r.change), -abs(r.effect.ratio - 1) if r.effect else 0),
    )


def change_detail(result: JudgedResult) -> str:
    if result.effect is None:
        return "; ".join(filter(None, (result.explanation, result.reason)))
    effect = result.effect
    return "; ".join(filter(None, (effect_in_full(effect), effect.note, result.explanation)))


def _problem_facts(problem: Problem) -> Iterator[tuple[str, str]]:
    yield problem.kind, problem.message
    if problem.pattern and problem.pattern not in problem.message:
        yield "where", problem.pattern
    if problem.location:
        yield "source", problem.location
    if problem.first:
        yield "first", _element(problem, problem.first)
    if problem.worst and (not problem.first or problem.worst.index != problem.first.index):
        yield "worst", _element(problem, problem.worst)
    if problem.error_map and problem.pattern != "every element":
        yield "map", _drawn(problem.error_map)


def found(problem: Problem, element: Element) -> str:
    """What an element holds. The poison's own value would mean nothing to a reader."""
    return "unwritten" if problem.kind == "unwritten" else _number(element.got)


def _number(value: float) -> str:
    return f"{value:.0f}" if value.is_integer() and abs(value) <= 1 << 32 else f"{value:.9g}"


def _element(problem: Problem, element: Element) -> str:
    within = f" within {element.bound:.3g}" if element.bound else ""
    return (
        f"{problem.tensor or ''}{element.index} is {found(problem, element)}, "
        f"wanted {_number(element.wanted)}{within}"
    )


def _drawn(error_map: ErrorMap) -> str:
    """A dot is a cell without a wrong element, and # one that is nearly all wrong."""
    return "\n".join(
        "".join(_SHADES[(share > 0) + (share > 0.1) + (share > 0.9)] for share in row)
        for row in error_map.cells
    )
