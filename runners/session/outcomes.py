"""The last step of a case: what its kernels showed, in the form that is stored."""

from statistics import median
from typing import Any

from opgauge.runners.session.kernel_steps import KernelResult
from opgauge.runners.timing.sampling import median_interval
from opgauge.wire.result import Outcome, Rival
from opgauge.wire.timing import Timing


def outcome_of(own: KernelResult, rival: KernelResult | None = None, **more: Any) -> Outcome:
    """Only a kernel that passed has a timing, a tuning or a rival. `more` are further fields."""
    evidence = own.evidence
    if evidence.passes:
        more |= {"timing": own.timing, "tuning": own.tuning}
        more["rival"] = rival and as_rival(outcome_of(rival), rival.timing, own.timing)
    return Outcome(
        verdict=evidence.verdict,
        reason=evidence.reason,
        problems=list(evidence.problems),
        bound_used=evidence.bound_used,
        notes=list(evidence.notes),
        log=evidence.log or None,
        kernel=own.kernel,
        variant=own.choice.variant if own.choice else None,
        config=own.choice.config if own.choice else {},
        config_source=own.source,
        wrong_candidates=list(own.wrong_candidates),
        **more,
    )


def as_rival(rival: Outcome, timing: Timing | None, own: Timing | None) -> Rival:
    facts = rival.model_dump(include={"kernel", "verdict", "reason", "variant", "config"})
    if rival.verdict != "pass" or not (timing and own) or not all(own.samples_us):
        return Rival(**facts)
    ratios = [theirs / ours for theirs, ours in zip(timing.samples_us, own.samples_us, strict=True)]
    return Rival(
        **facts, timing=timing, speedup=median(ratios), speedup_interval=median_interval(ratios)
    )
