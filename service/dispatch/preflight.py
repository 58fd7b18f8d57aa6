"""Finds at submission what would otherwise fail on a worker: a wrong manifest or upload."""

import threading
import time
from collections.abc import Callable, Iterator
from functools import partial

from opgauge.base.errors import BadInput
from opgauge.base.models import fingerprint
from opgauge.kernel.manifest import Manifest
from opgauge.kernel.planner import Planner
from opgauge.ops import AnyCase
from opgauge.service.dispatch.planning import JobPlan
from opgauge.service.errors import NotFound
from opgauge.service.store import blobs
from opgauge.service.store.cases import family_key
from opgauge.service.store.database import Database
from opgauge.tensor.given import BlobRef
from opgauge.wire.device import Device

# The answer must come soon however large the job. A worker finds what there was no time for.
_BUDGET_SECONDS = 3
# An upload is checked whole, in memory.
_ONE_UPLOAD_AT_A_TIME = threading.Lock()

Check = Callable[[float], None]
"""Takes the time at which to give up."""


def check(db: Database, plan: JobPlan) -> None:
    _require_every_axis(plan)
    _require_blobs(db, plan)
    for checks in (_kernel_checks(plan), _upload_checks(db, plan)):
        give_up_at = time.monotonic() + _BUDGET_SECONDS
        for one in checks:
            one(give_up_at)
            if time.monotonic() > give_up_at:
                break


def _require_every_axis(plan: JobPlan) -> None:
    """Not a rule of the case itself, since a store may hold cases that break it."""
    for index, case in enumerate(plan.spec.cases):
        try:
            case.computation.require_every_axis()
        except BadInput as error:
            raise BadInput(error.message, f"cases.{index}.{error.field}") from None


def _require_blobs(db: Database, plan: JobPlan) -> None:
    places = {blob: index for index, case in enumerate(plan.spec.cases) for blob in case.blobs()}
    for blob_id, index in places.items():
        try:
            blobs.get(db, blob_id)
        except NotFound as error:
            raise BadInput(f"{error}; upload it first", f"cases.{index}") from None


def _kernel_checks(plan: JobPlan) -> Iterator[Check]:
    spec = plan.spec
    if not spec.has_custom_code:
        return
    given = {"kernel": spec.kernel, "against": spec.against}
    kernels = {field: kernel for field, kernel in given.items() if isinstance(kernel, Manifest)}
    for index, case in _most_varied_first(plan.cases):
        for device in (share.device for share in plan.shares if case.runs_on(share.device.backend)):
            for field, kernel in kernels.items():
                yield partial(_check_kernel, kernel, case, device, field)
            if case.has_custom_code and (program := case.own_kernel(device.backend)):
                yield partial(_check_kernel, program, case, device, f"cases.{index}.program")


def _most_varied_first(cases: list[AnyCase]) -> Iterator[tuple[int, AnyCase]]:
    """Each piece of work once. A manifest branches on fields more often than on the shape."""
    families: dict[str, set[str]] = {}
    later = []
    for index, case in enumerate(cases):
        program = case.brief().get("program") if case.has_custom_code else None
        work = fingerprint([case.work(), program])
        seen = families.setdefault(family_key(case), set())
        if not seen:
            yield index, case
        elif work not in seen:
            later.append((len(seen), index))
        seen.add(work)
    yield from ((index, cases[index]) for _, index in sorted(later))


def _check_kernel(
    kernel: Manifest, case: AnyCase, device: Device, field: str, give_up_at: float
) -> None:
    try:
        Planner(kernel, case, device).check(give_up_at)
    except BadInput as error:
        raise BadInput(f"{error} (for {case.title()})", field) from None


def _upload_checks(db: Database, plan: JobPlan) -> Iterator[Check]:
    distinct: dict[str, Check] = {}
    for index, case in enumerate(plan.spec.cases):
        given = (case.inputs | case.expected).items()
        if uploads := {name: value.blob for name, value in given if isinstance(value, BlobRef)}:
            one = partial(_check_uploads, db, case, index)
            distinct.setdefault(fingerprint([case.work_key(), uploads]), one)
    return iter(distinct.values())


def _check_uploads(db: Database, case: AnyCase, index: int, give_up_at: float) -> None:
    try:
        with _ONE_UPLOAD_AT_A_TIME:
            case.check_blobs(partial(blobs.read, db))
    except BadInput as error:
        raise BadInput(error.message, f"cases.{index}.{error.field}") from None
