"""Holds a job's results against earlier runs of the same cases on the same models of device."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, get_args

from opgauge.gate.repeats import Runs
from opgauge.gate.speed import (
    NOISE_MODELS,
    Pair,
    Timed,
    is_usable,
    judge_in_turns,
    judge_speed,
    needs_another_run,
)
from opgauge.wire.comparison import (
    REGRESSIONS,
    Change,
    ChangeKind,
    Comparison,
    DriverChange,
    Effect,
    SpeedChange,
)
from opgauge.wire.result import Outcome, Result, Rival
from opgauge.wire.verdict import HARMLESS, Verdict

HISTORY = 20
"""How many of a baseline's runs of one case are looked at."""


@dataclass(frozen=True)
class _Match:
    runs: Runs
    past: list[Result]
    base_timings: list[Timed]
    new_timings: list[Timed]

    @classmethod
    def of(cls, runs: Runs, candidates: list[Result]) -> Self:
        """A baseline may hold several drivers and kernels; the result's own are the fairest."""
        result = runs.first
        past = [p for p in candidates if _kernel_name(p) == _kernel_name(result)]
        past = past or candidates
        if past:
            drivers = [run.device.driver for run in past]
            driver = result.device.driver if result.device.driver in drivers else drivers[0]
            past = [run for run in past if run.device.driver == driver]
        new = _timings(runs.all) if runs.verdict == "pass" else []
        caches = {run.timing.cache for run in new}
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
    def rival(self) -> Result | None:
        """The baseline's latest timed run, where its kernel can and should be timed again."""
        new = self.runs.first
        if not NOISE_MODELS[new.device.kind].interrupted or self.driver_change:
            return None
        base = next((run for run in self.past if run.timing), None)
        if not (base and base.kernel and new.kernel) or base.kernel.builtin:
            return None
        return base if base.kernel.hash != new.kernel.hash else None

    def pairs(self) -> list[Pair]:
        if (base := self.rival) is None:
            return []
        return [
            Pair(Timed(rival.timing, ""), own, rival.speedup, rival.speedup_interval)
            for run in self.runs.all
            if (rival := run.rival) and _hash(rival) == _hash(base)
            if rival.timing and rival.speedup and rival.speedup_interval
            if is_usable(rival.timing) and rival.speedup_interval[0] > 0
            for own in _timings([run])
        ]


def compare(
    job_id: str,
    new: Sequence[Runs],
    past: Sequence[Result],
    threshold: float | None = None,
    picked_from: int = 0,
) -> Comparison:
    """`past` is newest first. `threshold` replaces that of each device's kind. If `new` holds only
    the suspects among many timings, `picked_from` is their number."""
    # Results that were loaded together share their cases, and a key is slow to work out.
    cases = {id(run.case): run.case for run in (*past, *(runs.first for runs in new))}
    keys = {identity: case.key() for identity, case in cases.items()}

    def subject(result: Result) -> tuple[str, str, str]:
        return keys[id(result.case)], result.device.backend, result.device.name

    history: Mapping[tuple[str, str, str], list[Result]] = defaultdict(list)
    for run in past:
        if run.verdict != "lost":
            history[subject(run)].append(run)
    matches = [_Match.of(runs, history[subject(runs.first)]) for runs in new]
    timed = max(picked_from, sum(bool(match.base_timings) for match in matches))
    changes = sorted((_change(match, timed, threshold) for match in matches), key=_worst_first)
    used = {run.job_id for match in matches for run in match.past}
    return Comparison(
        job_id=job_id,
        base_job_ids=list(dict.fromkeys(run.job_id for run in past if run.job_id in used)),
        regressed=any(change.kind in REGRESSIONS for change in changes),
        counts=Counter(change.kind for change in changes),
        changes=changes,
        driver_changes=list(dict.fromkeys(filter(None, (m.driver_change for m in matches)))),
    )


def _change(match: _Match, timed: int, threshold: float | None) -> Change:
    result, verdict = match.runs.first, match.runs.verdict
    base_verdict = match.past[0].verdict if match.past else None
    kind, effect, suspect = change_of_verdict(base_verdict, verdict), None, False
    if match.base_timings:
        speed, effect, suspect = _speed(match, timed, threshold)
        if kind == "unchanged" or speed == "slower":
            kind = speed
    elif kind == "unchanged" and result.timing and not match.new_timings:
        kind = "inconclusive"
    return Change(
        kind=kind,
        result_id=result.id,
        index=result.index,
        case=result.case,
        device=result.device,
        verdict=verdict,
        base_verdict=base_verdict,
        effect=effect,
        suspect=suspect,
        against_job_id=rival.job_id if suspect and (rival := match.rival) else None,
    )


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


def change_of_verdict(base: Verdict | None, new: Verdict) -> ChangeKind:
    if new not in HARMLESS:
        return "still_failing" if base == new else "new_failure"
    if base == new:
        return "unchanged"
    if base in (None, "unsupported"):
        return "new"
    return "fixed" if new == "pass" else "now_unsupported"


def _timings(outcomes: Iterable[Outcome]) -> list[Timed]:
    return [
        Timed(run.timing, repr([_hash(run), run.variant, run.config]))
        for run in outcomes
        if run.timing and is_usable(run.timing)
    ]


def _hash(run: Outcome | Rival) -> str | None:
    return run.kernel.hash if run.kernel else None


def _kernel_name(outcome: Outcome) -> str | None:
    return outcome.kernel.name if outcome.kernel else None


def _worst_first(change: Change) -> tuple[int, float, int]:
    size = abs(change.effect.ratio - 1) if change.effect else 0.0
    return get_args(ChangeKind).index(change.kind), -size, change.index
