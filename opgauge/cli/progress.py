"""Progress on stderr: a bar on a terminal, and a line now and then in a log."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

from opgauge.cli.terminal import console, say
from opgauge.gate.run import Progress as Listener
from opgauge.reports.wording import printable
from opgauge.wire.job import Job
from opgauge.wire.verdict import HARMLESS

_SECONDS_BETWEEN_LINES = 15


@contextmanager
def job_progress() -> Iterator[Listener]:
    screen = console(stderr=True)
    if not screen.is_terminal:
        yield _Lines()
        return
    state = TextColumn("{task.description}", markup=False, table_column=Column(overflow="fold"))
    columns = (BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn(), state)
    with Progress(*columns, console=screen, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("submitting", total=None)
        yield lambda activity, job: bar.update(
            task,
            description=printable(_state(activity, job)),
            completed=_done(job),
            total=job.total,
        )


class _Lines:
    def __init__(self) -> None:
        self._last_line: dict[str, tuple[float, list[str]]] = {}

    def __call__(self, activity: str, job: Job) -> None:
        said_at, said = self._last_line.get(job.id, (-math.inf, []))
        has_new_cause = not set(job.waiting) <= set(said)
        if has_new_cause or time.monotonic() >= said_at + _SECONDS_BETWEEN_LINES:
            self._last_line[job.id] = (time.monotonic(), job.waiting)
            say(f"job {job.id}: {_done(job)}/{job.total}, {_state(activity, job)}", stderr=True)


def _done(job: Job) -> int:
    return sum(job.counts.values())


def _state(activity: str, job: Job) -> str:
    lost = job.counts.get("lost", 0)
    failed = sum(count for verdict, count in job.counts.items() if verdict not in HARMLESS) - lost
    counted = [f"{count} {name}" for count, name in ((failed, "failed"), (lost, "lost")) if count]
    state = ", ".join(filter(None, (job.status, activity, *counted)))
    return f"{state}; waiting: {'; '.join(job.waiting)}" if job.waiting else state
