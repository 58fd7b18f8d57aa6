"""Plotly figures, as the JSON that static/charts.js draws.

A colour is the name of a CSS variable, so that it follows the theme. `customdata` holds the id of
the result that a point leads to.
"""

import html
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

from pydantic_core import to_json

from opgauge.reports.wording import device_title, flop_rate, printable, roofline_share
from opgauge.service.dashboard.formats import duration, rounded, side_branch, size
from opgauge.service.dashboard.queries.speeds import Run, Speed
from opgauge.wire.device import Device
from opgauge.wire.timing import Timing

Json = dict[str, Any]

_COLOURS = 6
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "cross", "triangle-down", "star")
_LONGEST_NAME = 48
_LONGEST_TICK = 18
_MICROSECONDS = "time, \N{MICRO SIGN}s"


def samples(timing: Timing) -> str:
    low, high = timing.interval_us
    dots = {
        "x": list(range(1, len(timing.samples_us) + 1)),
        "y": timing.samples_us,
        "hovertext": [duration(sample) for sample in timing.samples_us],
        "hoverinfo": "text",
        "mode": "markers",
        "marker": {"color": "--series-0", "size": 6},
    }
    across = {"xref": "paper", "x0": 0, "x1": 1, "layer": "below"}
    band = {"type": "rect", "y0": low, "y1": high, "fillcolor": "--band", "line": {"width": 0}}
    median = {"type": "line", "y0": timing.median_us, "y1": timing.median_us}
    shapes = [across | band, across | median | {"line": {"color": "--series-0", "width": 1}}]
    return _figure(
        [dots],
        _axis("sample"),
        _axis(_MICROSECONDS, tickformat=",~r"),
        shapes=shapes,
        showlegend=False,
    )


def bandwidth(
    speeds: Sequence[Speed], models: Mapping[str, Device], titles: Mapping[str, str]
) -> str:
    traces = []
    for place, (model, device) in enumerate(models.items()):
        own = sorted((s for s in speeds if s.model == model), key=lambda speed: speed.bytes)
        style = _series(place, device)
        # Cases of one size each have a copy; the quickest stands for them.
        copies = {s.bytes: s.copy_gbps for s in sorted(own, key=lambda s: (s.bytes, s.copy_gbps))}
        line = {"color": style["marker"]["color"], "dash": "dot", "width": 1}
        copy = {"x": list(copies), "y": list(copies.values()), "mode": "lines", "line": line}
        if len(copies) == 1:
            copy |= {"mode": "markers", "marker": {"symbol": "line-ew", "size": 24, "line": line}}
        kernels = {
            "x": [speed.bytes for speed in own],
            "y": [speed.gbps for speed in own],
            "customdata": [speed.id for speed in own],
            "hovertext": [
                _lines(
                    titles[speed.case_key],
                    device_title(device),
                    f"{size(speed.bytes)} at {rounded(speed.gbps)} GB/s, "
                    f"{roofline_share(speed.timing)}",
                    *speed.timing.flags,
                )
                for speed in own
            ],
            "mode": "markers",
        }
        traces.append(style | copy | {"showlegend": False, "hoverinfo": "skip"})
        traces.append(_hollow_if_flagged(style, own) | kernels)
    sizes = [1 << bits for bits in range(2, 40, 2)]
    moved = _axis("bytes moved", type="log", tickvals=sizes, ticktext=[size(n) for n in sizes])
    rates = [rate for speed in speeds for rate in (speed.gbps, speed.copy_gbps)]
    return _figure(traces, moved, _spanning("GB/s", rates))


def roofline(
    speeds: Sequence[Speed], models: Mapping[str, Device], titles: Mapping[str, str]
) -> str | None:
    """None if no case has arithmetic."""
    speeds = [speed for speed in speeds if speed.timing.gflops]
    if not speeds:
        return None
    intensity = {speed.id: speed.timing.flops / speed.bytes for speed in speeds}
    left, right = min(intensity.values()) / 2, max(intensity.values()) * 2
    traces = []
    for place, (model, device) in enumerate(models.items()):
        if not (own := [speed for speed in speeds if speed.model == model]):
            continue
        style = _series(place, device)
        line = {"color": style["marker"]["color"], "dash": "dot", "width": 1}
        copy = max(speed.copy_gbps for speed in own)
        rooflines = filter(None, (speed.timing.roofline for speed in own))
        peaks = {each.peak_gflops for each in rooflines if each.peak_gflops}
        for peak in sorted(peaks) or [math.inf]:
            across = [left, min(max(peak / copy, left), right), right]
            roof = {"x": across, "y": [min(x * copy, peak) for x in across], "mode": "lines"}
            traces.append(style | roof | {"line": line, "showlegend": False, "hoverinfo": "skip"})
        kernels = {
            "x": [intensity[speed.id] for speed in own],
            "y": [speed.timing.gflops for speed in own],
            "customdata": [speed.id for speed in own],
            "hovertext": [
                _lines(
                    titles[speed.case_key],
                    device_title(device),
                    f"{flop_rate(speed.timing.gflops)}, {roofline_share(speed.timing)}",
                    *speed.timing.flags,
                )
                for speed in own
            ],
            "mode": "markers",
        }
        traces.append(_hollow_if_flagged(style, own) | kernels)
    log = {"type": "log", "dtick": "D2", "tickformat": ",~r", "minorloglabels": "complete"}
    return _figure(traces, _axis("operations for each byte", **log), _axis("GFLOP/s", **log))


def history(runs: Sequence[Run], models: Mapping[str, Device]) -> str:
    """`runs` is oldest first."""
    commits = {name: x for x, name in enumerate(dict.fromkeys(run.commit for run in runs))}
    traces = []
    new_drivers: dict[int, list[str]] = {}
    for place, (model, device) in enumerate(models.items()):
        own = [run for run in runs if run.model == model]
        for before, run in pairwise(own):
            if before.driver != run.driver:
                change = (
                    f"{device_title(device)}: {before.driver} \N{RIGHTWARDS ARROW} {run.driver}"
                )
                new_drivers.setdefault(commits[run.commit], []).append(change)
        own.sort(key=lambda run: commits[run.commit])
        traces.append(_hollow_if_flagged(_series(place, device), own) | _course(own, commits))
    every = -(-len(commits) // 12) or 1
    sides = {run.commit: side_branch(run.branch) for run in reversed(runs)}
    ticks = {
        "tickvals": list(commits.values())[::every],
        "ticktext": [_lines(name, sides[name], longest=_LONGEST_TICK) for name in commits][::every],
        "range": [-0.5, len(commits) - 0.5],
        "showgrid": False,
    }
    upright = {"type": "line", "yref": "paper", "y0": 0, "y1": 1}
    line = {"color": "--muted", "dash": "dash", "width": 1}
    note = {"text": "new driver", "yref": "paper", "y": 1, "yanchor": "bottom", "showarrow": False}
    return _figure(
        traces,
        _axis("commit", **ticks),
        _spanning(_MICROSECONDS, [run.timing.median_us for run in runs]),
        shapes=[upright | {"x0": x, "x1": x, "line": line} for x in new_drivers],
        annotations=[note | {"x": x, "hovertext": _lines(*c)} for x, c in new_drivers.items()],
    )


def _course(runs: Sequence[Run], commits: Mapping[str, int]) -> Json:
    timings = [run.timing for run in runs]
    return {
        "x": [commits[run.commit] for run in runs],
        "y": [timing.median_us for timing in timings],
        "error_y": {
            "array": [timing.interval_us[1] - timing.median_us for timing in timings],
            "arrayminus": [timing.median_us - timing.interval_us[0] for timing in timings],
            "thickness": 1,
            "width": 3,
        },
        "customdata": [run.result_id for run in runs],
        "hovertext": [
            _lines(
                run.commit,
                side_branch(run.branch),
                duration(run.timing.median_us),
                run.driver,
                *run.timing.flags,
            )
            for run in runs
        ],
        "mode": "lines+markers",
        "line": {"width": 1.5},
    }


def _series(place: int, device: Device) -> Json:
    symbol = _SYMBOLS[place % len(_SYMBOLS)]
    return {
        "name": f"{_text(device.name, _LONGEST_NAME)} ({device.backend})",
        "legendgroup": str(place),
        "marker": {"color": f"--series-{place % _COLOURS}", "symbol": symbol, "size": 7},
        "hoverinfo": "text",
    }


def _hollow_if_flagged(style: Json, points: Sequence[Run | Speed]) -> Json:
    marker = style["marker"]
    symbols = [marker["symbol"] + "-open" * bool(point.timing.flags) for point in points]
    return style | {"marker": marker | {"symbol": symbols}}


def _spanning(title: str, values: Sequence[float]) -> Json:
    """A CPU beside a GPU would lie flat on a linear axis."""
    if values and max(values) > 20 * min(values):
        return _axis(title, type="log", dtick="D2", tickformat=",~r", minorloglabels="complete")
    return _axis(title, tickformat=",~r")


def _axis(title: str, **more: object) -> Json:
    lines = {"gridcolor": "--line", "linecolor": "--line", "zeroline": False}
    return {
        "title": {"text": title, "standoff": 8},
        "automargin": True,
        "ticklabelstandoff": 4,
        **lines,
        **more,
    }


def _figure(traces: Sequence[Json], xaxis: Json, yaxis: Json, **more: object) -> str:
    layout = {
        "xaxis": xaxis,
        "yaxis": yaxis,
        "font": {"color": "--muted", "size": 11},
        "paper_bgcolor": "--panel",
        "plot_bgcolor": "--panel",
        "margin": {"l": 48, "r": 12, "t": 22, "b": 36},
        "showlegend": True,
        "legend": {"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom"},
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "--panel", "bordercolor": "--muted", "font": {"color": "--ink"}},
    }
    return to_json({"data": traces, "layout": layout | more}, inf_nan_mode="null").decode()


def _lines(*lines: str, longest: int = 120) -> str:
    return "<br>".join(_text(line, longest) for line in lines if line)


@lru_cache(4096)
def _text(text: str, longest: int) -> str:
    """Plotly reads tags, links among them, in every label."""
    text = printable(text)
    cut = text if len(text) <= longest else text[: longest - 1] + "\N{HORIZONTAL ELLIPSIS}"
    return html.escape(cut, quote=False)
