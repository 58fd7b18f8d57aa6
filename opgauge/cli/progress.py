"""Progress on stderr: a bar on a terminal, and a line now and then in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from opgauge.cli.terminal import console, say
from opgauge.gate.run import Progress as Listener
from opgauge.wire.job import Job
from opgauge.wire.verdict import HARMLESS

_SECONDS_BETWEEN_LINES = 15


@contextmanager
def job_progress() -> Iterator[Listener]:
    screen = console(stderr=True)
    if not screen.is_terminal:
        yield _Lines()
        return
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "{task.description}")
    with Progress(*columns, console=screen, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("submitting", total=None)
        yield lambda activity, job: bar.update(
            task, description=_state(activity, job), completed=_done(job), total=job.total
        )


class _Lines:
    def __init__(self) -> None:
        self._next_line: dict[str, float] = {}

    def __call__(self, activity: str, job: Job) -> None:
        if time.monotonic() >= self._next_line.get(job.id, 0):
            self._next_line[job.id] = time.monotonic() + _SECONDS_BETWEEN_LINES
            say(f"job {job.id}: {_done(job)}/{job.total}, {_state(activity, job)}", stderr=True)


def _done(job: Job) -> int:
    return sum(job.counts.values())


def _state(activity: str, job: Job) -> str:
    failed = sum(count for verdict, count in job.counts.items() if verdict not in HARMLESS)
    state = ", ".join(filter(None, (job.status, activity)))
    return f"{state}, {failed} failed" if failed else state
