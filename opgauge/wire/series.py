"""The one identity by which results and tunings are followed from job to job.

A series is a kernel's name, a case, a back end and a model of device. Source text is a version of
a kernel, and no part of a series. The built-ins have no name here, so no user's kernel joins them.
Stores keep these keys, so the recipes are fixed.
"""

from opgauge.base.models import fingerprint
from opgauge.kernel.manifest import Manifest
from opgauge.ops.case import Case
from opgauge.wire.device import Device


def kernel_name_for(given: Manifest | None, case: Case) -> str | None:
    """What runs the case: the job's kernel, else the case's program, else a built-in (None)."""
    if given is not None:
        return given.name
    return str(case.brief()["program"].get("entry", "main")) if case.has_custom_code else None


def series_key(kernel_name: str | None, case: Case, device: Device) -> str:
    return fingerprint([kernel_name, case.problem_key(), device.backend, device.name])


def tuning_series_key(kernel_name: str | None, case: Case, device: Device) -> str:
    """A tuning holds whatever the case's data, so its series has the case's work alone."""
    return fingerprint([kernel_name, case.work_key(), device.backend, device.name])
