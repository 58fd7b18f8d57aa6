"""Runs cases on a real device, without a service."""

import pytest

from opgauge.ops import parse_case
from opgauge.wire.job import RunOptions
from opgauge.wire.result import KernelRef
from opgauge.wire.task import StoredWinner, Task, TaskCase


def find_device(worker, backend, kind):
    for device in worker.devices():
        if (device.backend, device.kind) == (backend, kind):
            return device
    pytest.skip(f"no {kind} device on {backend}")


class Link:
    def __init__(self, blobs=None):
        self.outcomes = []
        self._blobs = blobs or {}

    def report(self, index, outcome):
        self.outcomes.append(outcome)
        return True

    def waiting(self, cause):
        pass

    def blob(self, blob_id):
        return self._blobs[blob_id]


def task_for(device, cases, tunings=None, **options):
    winners = [
        StoredWinner(kernel=KernelRef(name=name, hash=name, builtin=False), **choice.model_dump())
        for name, choice in (tunings or {}).items()
    ]
    items = [
        TaskCase(index=index, case=parse_case(case), winners=winners)
        for index, case in enumerate(cases)
    ]
    run_options = RunOptions(**options)
    return Task(
        id="t", job_id="j", attempt=1, device_id=device.id, options=run_options, cases=items
    )


def run_cases(worker, device, cases, *, tunings=None, blobs=None, **options):
    """`cases` may be dicts. `options` are those of a job; `tunings` has Choices by the
    kernel's hash or name."""
    link = Link(blobs)
    worker.run(task_for(device, cases, tunings, **options), link)
    return link.outcomes


def failures(cases, outcomes):
    """One line for each case that did not pass."""
    return [
        f"{parse_case(case).title()} {outcome.variant} {outcome.config}: {outcome.verdict}: "
        f"{outcome.reason}"
        for case, outcome in zip(cases, outcomes, strict=True)
        if outcome.verdict != "pass"
    ]
