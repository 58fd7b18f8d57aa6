"""Holds a job's results against earlier runs of the same series."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, get_args

from opgauge.gate.facts import PastRun
from opgauge.gate.history import BaseJob, History, version
from opgauge.gate.repeats import FAILURES, Runs
from opgauge.gate.speed import (
    MOST_RUNS,
    NOISE_MODELS,
    Pair,
    Timed,
    is_usable,
    judge_in_turns,
    judge_speed,
    needs_another_run,
)
from opgauge.gate.symptoms import is_unsteady, symptoms_of, worsening
from opgauge.wire.comparison import (
    REGRESSIONS,
    Change,
    ChangeKind,
    Comparison,
    DriverChange,
    Effect,
    Missing,
    SpeedChange,
)
from opgauge.wire.result import Result
from opgauge.wire.verdict import Verdict

HISTORY = 20
"""How many of a baseline's runs of one series are looked at."""
_RANKS = {kind: rank for rank, kind in enumerate(get_args(ChangeKind))}


class _Match(NamedTuple):
    runs: Runs
    past: list[PastRun]
    """The baseline's latest run, then the earlier ones that were timed alike."""
    base_timings: list[Timed]
    new_timings: list[Timed]

    @classmethod
    def of(cls, runs: Runs, past: list[PastRun]) -> "_Match":
        new = _timings(runs.all) if runs.verdict == "pass" else []
        caches = {run.timing.cache for run in new}
        past = past[:1] + [run for run in past[1:] if run.timing and run.timing.cache in caches]
        base = [t for t in _timings(past) if t.timing.cache in caches]
        return cls(runs, past, base[:HISTORY], new)

    @property
    def driver_change(self) -> DriverChange | None:
        device = self.runs.first.device
        if not self.past or self.past[0].device.driver == device.driver:
            return None
        base = self.past[0].device.driver
        return DriverChange(backend=device.backend, name=device.name, base=base, new=device.driver)

    @property
    def rival(self) -> PastRun | None:
        """The baseline's latest timed run, where its kernel can and should be timed again."""
        new = self.runs.first
        if not NOISE_MODELS[new.device.kind].interrupted or self.driver_change:
            return None
        base = next((run for run in self.past if run.timing), None)
        if base is None or new.kernel_name is None:
            return None
        return base if version(base) != version(new) else None

    def pairs(self) -> list[Pair]:
        if (base := self.rival) is None:
            return []
        return [
            Pair(Timed(rival.timing, ""), own, rival.speedup, rival.speedup_interval)
            for run in self.runs.all
            if (rival := run.rival) and version(rival) == version(base)
            if rival.timing and rival.speedup and rival.speedup_interval
            if is_usable(rival.timing) and rival.speedup_interval[0] > 0
            for own in _timings([run])
        ]


def compare(
    job_id: str,
    new: Sequence[Runs],
    past: Sequence[PastRun],
    threshold: float | None = None,
    picked_from: int = 0,
    *,
    base_jobs: Mapping[str, BaseJob] | None = None,
    missing: Sequence[Missing] = (),
) -> Comparison:
    """`past` is newest first. `threshold` replaces that of each device's kind. If `new` holds only
    the suspects among many timings, `picked_from` is their number."""
    history = History((runs.first for runs in new), past, base_jobs or {})
    matches = [_Match.of(runs, history.of(runs.first)) for runs in new]
    timed = max(picked_from, sum(bool(match.base_timings) for match in matches))
    changes = sorted((_change(match, timed, threshold) for match in matches), key=_worst_first)
    used = {run.job_id for match in matches for run in match.past}
    declined: list[ChangeKind] = ["now_unsupported" for m in missing if m.declined for _ in m.cases]
    return Comparison(
        job_id=job_id,
        base_job_ids=list(dict.fromkeys(run.job_id for run in past if run.job_id in used)),
        regressed=any(each.loses_coverage for each in missing)
        or any(c.kind in REGRESSIONS or c.loses_coverage or c.verdict == "lost" for c in changes),
        counts=Counter([*(change.kind for change in changes), *declined]),
        changes=changes,
        missing=list(missing),
        driver_changes=list(dict.fromkeys(filter(None, (m.driver_change for m in matches)))),
    )


def change_of_verdict(base: Verdict | None, new: Verdict) -> ChangeKind:
    """A failure is new until it is shown to be the baseline's own."""
    if new in FAILURES:
        return "new_failure"
    if new == "lost":
        return "inconclusive"
    if base == new:
        return "unchanged"
    if base in (None, "unsupported"):
        return "new"
    return "fixed" if new == "pass" else "now_unsupported"


def _change(match: _Match, timed: int, threshold: float | None) -> Change:
    result, verdict = match.runs.first, match.runs.verdict
    base = match.past[0] if match.past else None
    kind = change_of_verdict(base.verdict if base else None, verdict)
    effect, suspect, note = None, False, None
    if verdict == "lost":
        note = "the host gave no result"
    elif base and verdict in FAILURES and base.verdict in FAILURES:
        note = next(filter(None, (_no_excuse(base, run) for run in match.runs.failures)), None)
        kind = "new_failure" if note else "still_failing"
    elif match.base_timings:
        speed, effect, suspect = _speed(match, timed, threshold)
        suspect = suspect and len(match.runs.all) < MOST_RUNS
        if kind == "unchanged" or speed == "slower":
            kind = speed
    elif base and kind == "unchanged" and (note := _not_comparable(base, result)):
        kind = "inconclusive"
    rival = match.rival if suspect else None
    return Change(
        kind=kind,
        result_id=result.id,
        index=result.index,
        case=result.case,
        device=result.device,
        verdict=verdict,
        base_verdict=base.verdict if base else None,
        note=note,
        effect=effect,
        suspect=suspect,
        against_job_id=rival.job_id if rival else None,
        against_result_id=rival.id if rival else None,
    )


def _no_excuse(base: PastRun, run: Result) -> str | None:
    """Why the baseline's failure does not excuse this one."""
    if run.verdict != "fail":
        return f"a baseline never excuses a {run.verdict}"
    if base.verdict != "fail" or (not run.problems and base.reason != run.reason):
        return "the baseline fails in another way"
    if run.kernel and _build(base) == _build(run) and (is_unsteady(base) or is_unsteady(run)):
        return None
    excess = worsening(symptoms_of(base), run)
    return excess and f"worse than the baseline: {excess}"


def _not_comparable(base: PastRun, new: Result) -> str | None:
    """Why two times were not compared. None if neither side has one."""
    if not (base.timing or new.timing):
        return None
    if not (base.timing and new.timing):
        return f"only {'the baseline' if base.timing else 'this job'} was timed"
    if base.timing.cache != new.timing.cache:
        return f"timed with a {new.timing.cache} cache, and the baseline with a {base.timing.cache}"
    return "one of the two times is implausible"


def _speed(match: _Match, timed: int, threshold: float | None) -> tuple[SpeedChange, Effect, bool]:
    """With whether to time it again."""
    model = NOISE_MODELS[match.runs.first.device.kind]
    model = model if threshold is None else replace(model, threshold=threshold)
    base, new, same_driver = match.base_timings, match.new_timings, match.driver_change is None
    if pairs := match.pairs():
        speed, effect = judge_in_turns(pairs, model, comparisons=timed)
        return speed, effect, needs_another_run(speed, effect)
    speed, effect = judge_speed(base, new, model, comparisons=timed, same_driver=same_driver)
    if model.interrupted and same_driver and base[0].build == new[0].build:
        if speed in ("slower", "faster"):
            note = "the same build on the same driver, so the machine itself changed"
            return "inconclusive", effect.model_copy(update={"note": note}), False
        return speed, effect, False
    awaits_its_rival = match.rival is not None and len(match.runs.all) == 1
    return speed, effect, awaits_its_rival or needs_another_run(speed, effect)


def _timings(runs: Iterable[PastRun]) -> list[Timed]:
    return [Timed(r.timing, _build(r)) for r in runs if r.timing and is_usable(r.timing)]


def _build(run: PastRun) -> str:
    return repr([version(run), run.variant, run.config])


def _worst_first(change: Change) -> tuple[int, float, int]:
    size = abs(change.effect.ratio - 1) if change.effect else 0.0
    return _RANKS[change.kind], -size, change.index
