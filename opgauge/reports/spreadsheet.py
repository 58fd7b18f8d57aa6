"""CSV, one row a result, that a spreadsheet opens without running anything in it."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence

from opgauge.reports import wording
from opgauge.wire.report import JudgedResult, Report

_FORMULA_STARTS = ("=", "+", "-", "@")

_COLUMNS: dict[str, Callable[[JudgedResult], object]] = {
    "index": lambda r: r.index,
    "case": lambda r: r.case.title(),
    "op": lambda r: r.case.op,
    "shape": lambda r: "x".join(map(str, r.case.shape)),
    "dtype": lambda r: r.case.dtype,
    "backend": lambda r: r.device.backend,
    "device": lambda r: r.device.name,
    "driver": lambda r: r.device.driver,
    "kernel": lambda r: r.kernel and r.kernel.name,
    "config": lambda r: wording.choice(r.variant, r.config),
    "verdict": lambda r: r.verdict,
    "standing": lambda r: r.standing,
    "flaky": lambda r: str(r.flaky).lower(),
    "problems": lambda r: " ".join(problem.kind for problem in r.problems),
    "reason": lambda r: r.reason,
    "known_reason": lambda r: r.known_reason,
    "bound_used": lambda r: r.bound_used,
    "median_us": lambda r: r.timing and r.timing.median_us,
    "gbps": lambda r: r.timing and r.timing.gbps,
    "ceiling_fraction": lambda r: r.timing and r.timing.ceiling_fraction,
    "flags": lambda r: r.timing and " ".join(r.timing.flags),
    "speedup": lambda r: r.rival and r.rival.speedup,
    "change": lambda r: r.change,
    "base_us": lambda r: r.effect and r.effect.base_us,
    "ratio": lambda r: r.effect and r.effect.ratio,
    "ratio_low": lambda r: r.effect and r.effect.interval[0],
    "ratio_high": lambda r: r.effect and r.effect.interval[1],
    "explanation": lambda r: r.explanation,
    "not_sanitized": lambda r: r.not_sanitized and r.not_sanitized.reason,
    "wrong_candidates": wording.wrong_candidates,
    "gflops": lambda r: r.timing and r.timing.gflops,
    "roofline_fraction": lambda r: r.timing and r.timing.roofline and r.timing.roofline.fraction,
    "bound_by": lambda r: r.timing and r.timing.roofline and r.timing.roofline.bound_by,
    "peak": lambda r: r.timing and r.timing.roofline and r.timing.roofline.peak,
}


def results_csv(report: Report) -> str:
    """`gate` is the same in every row. It tells of what has no row, such as a missing device."""
    gate = wording.headline(report)
    rows = ([report.id, *(cell(r) for cell in _COLUMNS.values()), gate] for r in report.results)
    return safe_csv(["job", *_COLUMNS, "gate"], rows)


def safe_csv(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Text is quoted, so that it stays in one cell where the list separator is a semicolon too."""
    written = io.StringIO()
    writer = csv.writer(written, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_inert(cell) for cell in row] for row in (headings, *rows))
    return written.getvalue()


def _inert(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = wording.printable(cell)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
