"""An outcome in three parts, so that lists skip the large ones and pruning can drop samples."""

from collections.abc import Iterator
from typing import Any

from opgauge.base import limits
from opgauge.wire.result import Outcome

Json = dict[str, Any]

_SAMPLES = ("timing.samples_us", "rival.timing.samples_us")
_LOGS = ("log", "sanitizer_log")
_BULK = (*_LOGS, "tuning.landscape")


def split(outcome: Outcome) -> dict[str, Json | None]:
    """The columns of the table `outcomes`."""
    fields = outcome.model_dump(mode="json", exclude={"shrunk"})
    if outcome.shrunk is not None:
        fields["shrunk"] = outcome.shrunk.brief()
    for name in _LOGS:
        fields[name] = fields[name] and _clipped(fields[name])
    samples, bulk = dict(_take(fields, _SAMPLES)), dict(_take(fields, _BULK))
    present = {name: value for name, value in fields.items() if value not in (None, [], {})}
    return {"outcome": present, "samples": samples or None, "bulk": bulk or None}


def join(outcome: Json, *parts: Json | None) -> Json:
    for part in parts:
        for path, value in (part or {}).items():
            holder, name = _locate(outcome, path)
            holder[name] = value
    return outcome


def _take(fields: Json, paths: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    for path in paths:
        holder, name = _locate(fields, path)
        if value := holder.get(name):
            holder[name] = [] if isinstance(value, list) else None
            yield path, value


def _locate(fields: Json, path: str) -> tuple[Json, str]:
    *parents, name = path.split(".")
    for parent in parents:
        fields = fields.get(parent) or {}
    return fields, name


def _clipped(log: str) -> str:
    """A compiler's first error and a driver's last words both matter, so the middle goes."""
    if len(log) <= limits.LOG_CHARS:
        return log
    gap = "\n[... cut ...]\n"
    half = (limits.LOG_CHARS - len(gap)) // 2
    return log[:half] + gap + log[-half:]
