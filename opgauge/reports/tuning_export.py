"""Stored tunings, in forms that an engine can build in."""

import json
import math
from collections.abc import Sequence
from typing import Literal

from opgauge.base import limits
from opgauge.base.models import TunableValue
from opgauge.reports.spreadsheet import safe_csv
from opgauge.wire.tuning import Tuning

Form = Literal["json", "csv", "c"]
FORMS: dict[str, Form] = {".json": "json", ".csv": "csv", ".h": "c"}

_HEADER = """\
/* Tuned work sizes, exported by opgauge. */
#ifndef OPGAUGE_TUNINGS_H
#define OPGAUGE_TUNINGS_H

typedef struct {{
    const char *name;
    double number;    /* false and true are 0 and 1 */
    const char *text; /* null, unless the value is text */
}} opgauge_setting;

typedef struct {{
    const char *backend, *device, *driver, *kernel, *op, *dtype;
    const char *fields; /* those of the case that differ from their defaults, as JSON */
    int rank;
    long long shape[{rank}];
    const char *variant;
    int setting_count;
    opgauge_setting settings[{settings}];
    double microseconds;
}} opgauge_tuning;

#define OPGAUGE_TUNING_COUNT {count}

static const opgauge_tuning opgauge_tunings[] = {{
{rows}
}};

#endif
"""


def export(tunings: Sequence[Tuning], form: Form) -> str:
    """One winner for each key, in a fixed order, so that a file kept in a repository changes only
    where a tuning did."""
    # The header tells neither cache modes nor built-ins apart, so it has the first in this order.
    key = _key if form == "c" else order
    newest_first = sorted(tunings, key=lambda tuning: tuning.created_at, reverse=True)
    winners: dict[tuple[object, ...], Tuning] = {}
    for tuning in sorted(newest_first, key=order):
        winners.setdefault(key(tuning), tuning)
    return {"json": _json, "csv": _csv, "c": _c_header}[form](list(winners.values()))


def order(tuning: Tuning) -> tuple[object, ...]:
    return (*_key(tuning), tuning.kernel.builtin, tuning.cache)


def _key(tuning: Tuning) -> tuple[object, ...]:
    case = tuning.case
    device = (tuning.backend, tuning.device_name, tuning.driver)
    return (*device, case.op, case.dtype, case.shape, _fields(tuning), tuning.kernel.name)


def _fields(tuning: Tuning) -> str:
    named_apart = ("op", "op_file", "shape", "dtype")
    return json.dumps({k: v for k, v in tuning.case.work().items() if k not in named_apart})


def _json(tunings: Sequence[Tuning]) -> str:
    items = [tuning.model_dump(mode="json", exclude={"landscape"}) for tuning in tunings]
    return json.dumps({"items": items}, indent=2) + "\n"


def _csv(tunings: Sequence[Tuning]) -> str:
    tunables = sorted({name for tuning in tunings for name in tuning.best.config})
    headings = [
        *("backend", "device", "driver", "kernel", "kernel_hash", "op", "shape", "dtype", "fields"),
        *("match", "cache", "best_us", "gain", "variant", *(f"config.{name}" for name in tunables)),
    ]
    rows = (
        [
            *(t.backend, t.device_name, t.driver, t.kernel.name, t.kernel.hash, t.case.op),
            *("x".join(map(str, t.case.shape)), t.case.dtype, _fields(t), t.match, t.cache),
            *(t.best_us, t.gain, t.best.variant, *map(t.best.config.get, tunables)),
        ]
        for t in tunings
    )
    return safe_csv(headings, rows)


def _c_header(tunings: Sequence[Tuning]) -> str:
    return _HEADER.format(
        rank=limits.RANK,
        settings=max([1, *(len(tuning.best.config) for tuning in tunings)]),
        count=len(tunings),
        # C has no empty array.
        rows="\n".join(map(_c_row, tunings)) or "    {0}",
    )


def _c_row(tuning: Tuning) -> str:
    case, best = tuning.case, tuning.best
    texts = (tuning.backend, tuning.device_name, tuning.driver, tuning.kernel.name, case.op)
    settings = ", ".join(_c_setting(*setting) for setting in best.config.items()) or "{0, 0, 0}"
    return (
        f"    {{{', '.join(map(_c_string, (*texts, case.dtype, _fields(tuning))))},\n"
        f"     {len(case.shape)}, {{{', '.join(map(str, case.shape))}}}, "
        f"{_c_string(best.variant)}, {len(best.config)}, {{{settings}}}, {tuning.best_us:.6g}}},"
    )


def _c_setting(name: str, value: TunableValue) -> str:
    if isinstance(value, str) or not math.isfinite(value):
        return f"{{{_c_string(name)}, 0, {_c_string(str(value))}}}"
    return f"{{{_c_string(name)}, {float(value):.17g}, 0}}"


def _c_string(text: str) -> str:
    """`?` is escaped because of trigraphs."""
    characters = (
        f"\\{chr(byte)}" if byte in b'"\\?' else chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}"
        for byte in text.encode(errors="replace")
    )
    return f'"{"".join(characters)}"'
