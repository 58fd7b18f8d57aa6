"""Numbers and times as the pages show them."""

import json
from collections.abc import Callable, Mapping
from datetime import datetime

from opgauge.ops import OPS
from opgauge.reports import wording
from opgauge.service.store.branches import MAIN, UNLABELLED
from opgauge.service.store.columns import now
from opgauge.wire.comparison import PULL_REQUEST_LABEL
from opgauge.wire.device import Device
from opgauge.wire.timing import TimingFlag


def duration(microseconds: float) -> str:
    return micro(wording.duration(microseconds))


def micro(text: str) -> str:
    """For a text that ends in a duration, as a terminal spells it."""
    return text[:-2] + "\N{MICRO SIGN}s" if text.endswith(" us") else text


def span(seconds: float) -> str:
    for unit, length in (("d", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"


def ago(moment: datetime) -> str:
    seconds = (now() - moment).total_seconds()
    return "just now" if seconds < 10 else f"{span(seconds)} ago"


def size(count: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >= 1 << shift:
            return f"{rounded(count / (1 << shift))} {unit}"
    return f"{count} B"


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def short_label(name: str, value: str) -> str:
    """A commit as git abbreviates it."""
    return value[:8] if name == "commit" and len(value) in (40, 64) else value


def branch_title(branch: str) -> str:
    name, _, value = branch.partition("=")
    return f"pull request {value}" if name == PULL_REQUEST_LABEL else value or "(no branch)"


def side_branch(branch: str | None) -> str:
    """Its title, or nothing for the branches that a reader takes for granted."""
    return branch_title(branch) if branch and branch not in (*MAIN, UNLABELLED) else ""


def kernel_title(name: str | None, op: str) -> str:
    """A kernel without a name is opgauge's own."""
    return name or ("built-in" if op in OPS and OPS[op].definition.reference else "generated")


def device_titles(models: Mapping[str, Device]) -> dict[str, str]:
    return {key: wording.device_title(device) for key, device in models.items()}


def setting(value: object) -> str:
    """As a job file would spell it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


_FLAGS: dict[TimingFlag, str] = {
    "noisy": "The samples vary so much that the median is unsure.",
    "disturbed": "The device's speed changed while this was timed.",
    "throttled": "The device was slower than it has been before.",
    "implausible": "It is faster than the device's memory allows.",
    "cache_resident": "The tensors fit in the cache, so the bandwidth is not the memory's.",
    "not_hot": "A hot cache was asked for, but a kernel that works in place is timed cold.",
}

FILTERS: dict[str, Callable[..., object]] = {
    "duration": duration,
    "micro": micro,
    "span": span,
    "ago": ago,
    "size": size,
    "rounded": rounded,
    "counted": counted,
    "short_label": short_label,
    "setting": setting,
    "kernel_title": kernel_title,
    "device_titles": device_titles,
    "side_branch": side_branch,
    "meaning": _FLAGS.__getitem__,
    "number": "{:,}".format,
    "percent": wording.percent,
    "change": "{:+.1%}".format,
    "words": lambda name: name.replace("_", " "),
}
