"""The one identity by which results are followed from job to job."""

from opgauge.base.models import fingerprint
from opgauge.ops.case import Case
from opgauge.wire.device import Device


def series_key(kernel_name: str | None, case: Case, device: Device) -> str:
    """A kernel's name, a case, a back end and a model of device. `kernel_name` is None for the
    built-ins. Source text is a version of a kernel, and no part of this."""
    return fingerprint([kernel_name, case.problem_key(), device.backend, device.name])
