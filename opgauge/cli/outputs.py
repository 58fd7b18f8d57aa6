"""Where a report goes: the terminal, JSON on stdout, and files."""

import os
import shlex
from dataclasses import astuple, dataclass
from pathlib import Path

from pydantic import BaseModel

from opgauge.base.errors import BadInput
from opgauge.cli.report_view import show_report
from opgauge.cli.terminal import print_json
from opgauge.client.connection import root_of, shown
from opgauge.files.documents import parser_for
from opgauge.gate.known import KnownFailure
from opgauge.gate.known_file import entries_for, load_known_failures, with_entries_added
from opgauge.reports.junit import junit_xml
from opgauge.reports.markdown import markdown
from opgauge.reports.spreadsheet import results_csv
from opgauge.wire.report import Report


def _pointing_at(server: str | None, report: Report) -> Report:
    """Only the client knows the service's address, which a link and a reproduce command need."""
    if not server:
        return report
    root = shown(root_of(server))
    flag = f" --server {shlex.quote(root)}"
    results = [
        result.model_copy(update={"reproduce": result.reproduce and result.reproduce + flag})
        for result in report.results
    ]
    return report.model_copy(update={"results": results, "url": f"{root}/jobs/{report.id}"})


def check_writable(path: Path) -> None:
    """Before the work, so that a wrong path does not cost a run."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"cannot be written: {error.strerror}", str(path)) from None
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise BadInput("cannot be written", str(path))


def write_file(path: Path, text: str) -> None:
    check_writable(path)
    try:
        path.write_text(text, encoding="utf-8", newline="")
    except OSError as error:
        raise BadInput(f"cannot be written: {error.strerror}", str(path)) from None


@dataclass(frozen=True)
class ReportFiles:
    junit: Path | None
    markdown: Path | None
    csv: Path | None
    known_failures: Path | None = None

    def check(self) -> None:
        for path in filter(None, astuple(self)):
            check_writable(path)
        if self.known_failures:
            parser_for(self.known_failures)
            self._listed_failures()

    def write(self, report: Report) -> None:
        if self.junit:
            write_file(self.junit, junit_xml(report))
        if self.markdown:
            write_file(self.markdown, markdown(report))
        if self.csv:
            write_file(self.csv, results_csv(report))
        if self.known_failures:
            entries = entries_for(report, self._listed_failures())
            if entries or not self.known_failures.exists():
                write_file(self.known_failures, with_entries_added(self.known_failures, entries))

    def _listed_failures(self) -> list[KnownFailure]:
        path = self.known_failures
        return load_known_failures(path) if path and path.exists() else []


def deliver(
    report: Report,
    server: str | None,
    files: ReportFiles,
    *,
    as_json: bool,
    every_result: bool,
    answer: BaseModel | None = None,
) -> None:
    """`answer` takes the report's place in JSON."""
    report = _pointing_at(server, report)
    try:
        files.write(report)
    finally:
        # A full disk should not cost the run's outcome too.
        if as_json:
            print_json(answer or report)
        else:
            show_report(report, every_result=every_result)
