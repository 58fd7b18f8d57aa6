"""Reads the files that users write. Paths in them become content here, never in the service."""

from opgauge.files.jobs import LocalJob, load_job, make_job
from opgauge.files.kernels import load_manifest

__all__ = ["LocalJob", "load_job", "load_manifest", "make_job"]
