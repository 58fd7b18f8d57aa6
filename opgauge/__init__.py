"""Conformance checks, timings and tuned work sizes for GPU kernels.

The names here and the models in `opgauge.wire` are the public interface; other modules may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opgauge.base.errors import BadInput, NothingToRun, OpgaugeError, ServiceError
    from opgauge.client.api import Client
    from opgauge.files import load_job, load_manifest, make_job

__all__ = [
    "BadInput",
    "Client",
    "NothingToRun",
    "OpgaugeError",
    "ServiceError",
    "load_job",
    "load_manifest",
    "make_job",
]

# Imported on first use: the command and every executor process import this package.
_HOMES = {
    "Client": "client.api",
    "load_job": "files",
    "load_manifest": "files",
    "make_job": "files",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'opgauge' has no attribute {name!r}")
        return getattr(import_module(f"opgauge.{_HOMES.get(name, 'base.errors')}"), name)
