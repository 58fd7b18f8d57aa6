"""A stored tuning."""

from datetime import datetime
from typing import Literal

from opgauge.base.models import Backend
from opgauge.ops import AnyCase
from opgauge.wire.result import KernelRef
from opgauge.wire.timing import TuningReport


class Tuning(TuningReport):
    """The latest search for a kernel's name and a piece of work, on a model of device, with one
    driver and cache mode."""

    id: int
    backend: Backend
    device_name: str
    driver: str
    kernel: KernelRef
    """The version that was tuned."""
    case: AnyCase
    """The case that was tuned. The tuning holds whatever its data."""
    match: Literal["exact", "nearest"] | None = None
    """In a look-up by shape: whether this is that shape, or only the nearest that was tuned."""
    job_id: str
    created_at: datetime
