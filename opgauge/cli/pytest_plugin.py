"""The `check_kernel` fixture. pytest loads this on every run, so the rest is imported late."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from opgauge.client.api import Client
    from opgauge.wire.report import Report

_MOST_FAULTS = 5
_MOST_LOG_LINES = 30


@pytest.fixture(scope="session")
def opgauge_client() -> Iterator[Client]:
    """A client for OPGAUGE_SERVER, or else for the embedded store and this host's devices."""
    from opgauge.base.secrets import secret
    from opgauge.cli.connect import connect

    server, token = os.environ.get("OPGAUGE_SERVER"), secret("OPGAUGE_TOKEN")
    with connect(server, token, with_devices=True, patience_s=120) as client:
        yield client


@pytest.fixture
def check_kernel(opgauge_client: Client, request: pytest.FixtureRequest) -> Callable[..., Report]:
    """`check_kernel("row_norm.toml", suite="smoke")` fails the test unless the gate passes.

    It takes `known_failures` and any field of a job. Paths are relative to the test's file.
    """
    from opgauge.base.errors import OpgaugeError
    from opgauge.files import make_job
    from opgauge.gate.judge import Policy
    from opgauge.gate.known_file import load_known_failures
    from opgauge.gate.run import run_gate

    folder = request.path.parent

    def check(
        kernel: object = None, *, known_failures: str | Path | None = None, **fields: Any
    ) -> Report:
        try:
            known = load_known_failures(folder / known_failures) if known_failures else ()
            spec = make_job({"kernel": kernel, **fields}, folder)
            report = run_gate(opgauge_client, spec, Policy(known=known))
        except OpgaugeError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        if report.gate.exit_status:
            pytest.fail(_explained(report), pytrace=False)
        return report

    return check


def _explained(report: Report) -> str:
    from opgauge.reports import wording

    groups = [group for group in wording.faults(report.results) if group[0].standing == "failed"]
    faults = [
        f"{wording.fault_title(group)}\n{wording.failure_text(group[0], _MOST_LOG_LINES)}"
        for group in groups[:_MOST_FAULTS]
    ]
    declined = {f"unsupported: {r.reason}" for r in report.results if r.verdict == "unsupported"}
    return "\n\n".join(
        [wording.headline(report), *report.gate.notes, *(faults or sorted(declined)[:_MOST_FAULTS])]
    )
