"""Runs some of a job's cases again, on any device like the one that they ran on."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache

from opgauge.base.errors import NothingToRun
from opgauge.client.api import Client
from opgauge.gate.repeats import NOT_RUN
from opgauge.kernel.manifest import Manifest
from opgauge.wire.comparison import REPEAT_LABEL, Change
from opgauge.wire.device import Device, DeviceSelector
from opgauge.wire.job import Job, JobSpec
from opgauge.wire.result import Result

DEVICE_PATIENCE_S = 30.0
"""How long a repeat waits while no like device is ready: enough for a worker to restart."""
_POLL_S = 1.0

Progress = Callable[[str, Job], None]
"""Told the purpose of a job that repeats cases (empty for the user's own), and its state."""


class Repeater:
    def __init__(self, client: Client, spec: JobSpec, job: Job, progress: Progress) -> None:
        self._client = client
        self._spec = spec
        self._job = job
        self._progress = progress
        self._base_spec = cache(client.spec)
        self._given_up: set[object] = set()
        self.results: list[Result] = []

    def repeat(self, activity: str, subjects: Sequence[Result | Change]) -> bool:
        """Returns whether anything ran."""
        if self._job.status != "done":
            return False
        before = len(self.results)
        rivals: dict[str, Manifest] = {}
        groups: dict[tuple[object, str], list[Result | Change]] = defaultdict(list)
        for subject in subjects:
            if rival := self._rival(subject) if isinstance(subject, Change) else None:
                rivals[rival.hash] = rival
            groups[subject.device.model_key, rival.hash if rival else ""].append(subject)
        for (model, rival_hash), group in groups.items():
            if model in self._given_up:
                continue
            found = self._run(
                activity, self._spec_for(group, rivals.get(rival_hash)), group[0].device
            )
            ran = [result for result in found if result.verdict not in NOT_RUN]
            if not any(result.device.model_key == model for result in ran):
                self._given_up.add(model)
            self.results += ran
        return len(self.results) > before

    def _rival(self, change: Change) -> Manifest | None:
        """The baseline's version of the kernel: its job's manifest, or its case's program."""
        if change.against_job_id is None or change.against_result_id is None:
            return None
        if kernel := self._base_spec(change.against_job_id).kernel:
            return kernel
        case = self._client.result(change.against_result_id).case
        return case.own_kernel(change.device.backend)

    def _spec_for(self, group: Sequence[Result | Change], rival: Manifest | None) -> JobSpec:
        device = group[0].device
        like = {"id": None, "backend": device.backend, "name": device.name, "kind": device.kind}
        # None of the job's labels: a repeat is a biased sample, and must join no baseline.
        changes = {
            "cases": list({subject.case.key(): subject.case for subject in group}.values()),
            "suite": None,
            "explore_s": None,
            "devices": DeviceSelector.model_validate(dict(self._spec.devices) | like),
            "labels": {REPEAT_LABEL: self._job.id},
            "against": rival or self._spec.against,
            "tune": "none",
            "shrink": False,
        }
        return JobSpec.model_validate(dict(self._spec) | changes)

    def _run(self, activity: str, spec: JobSpec, device: Device) -> list[Result]:
        last_ready = last_asked = time.monotonic()

        def watch(job: Job) -> None:
            nonlocal last_ready, last_asked
            self._progress(activity, job)
            if job.finished_at is None and time.monotonic() - last_asked >= _POLL_S:
                last_asked = time.monotonic()
                if self._has_a_taker(spec, device):
                    last_ready = last_asked
                elif last_asked - last_ready >= DEVICE_PATIENCE_S:
                    self._client.cancel(job.id)

        while True:
            try:
                return list(self._client.results(self._client.run(spec, watch).id))
            except NothingToRun:
                if time.monotonic() - last_ready >= DEVICE_PATIENCE_S:
                    return []
                time.sleep(_POLL_S)

    def _has_a_taker(self, spec: JobSpec, device: Device) -> bool:
        return any(
            each.online and each.healthy and (each.custom_code or not spec.has_custom_code)
            for each in self._client.devices()
            if each.model_key == device.model_key and spec.devices.matches(each)
        )
