"""Jobs whose cases follow the kernel: what the gate and the reports say about them."""

from collections import Counter

from opgauge import make_job
from opgauge.gate.judge import Policy
from opgauge.gate.known_file import entries_for
from opgauge.gate.run import run_gate, stored_report
from opgauge.reports import wording
from opgauge.wire.result import KernelRef, Outcome
from tests.system.gate.lab import EXAMPLE, MAIN, statuses

FORM = "dtype == 'f32' and layout == 'plain' and rms and affine and not residual"
SUITE = {"suite": "conformance", "only": {"dtype": ["f32"]}}
TOPIC = {"branch": "topic"}


def gate(lab, when, labels, known=(), seconds=0.0, **fields):
    """Every case that the kernel is given passes."""
    kernel = EXAMPLE.model_copy(update={"when": f"{FORM} and {when}"})
    reference = KernelRef(name=kernel.name, hash=kernel.hash, builtin=False)
    lab.runner.answer = lambda task, case: Outcome(
        verdict="pass", kernel=reference, seconds=seconds
    )
    job = make_job({"kernel": kernel, "labels": labels} | SUITE | fields)
    report = run_gate(lab.client, job, Policy(known=known, baseline=MAIN))
    assert stored_report(lab.client, report.id, None) == report
    return report


def test_a_narrowed_when_is_red_until_it_is_accepted(lab):
    gate(lab, "cols % 512 == 0", MAIN)
    wider, narrower = (gate(lab, f"cols % {step} == 0", TOPIC) for step in (256, 1024))
    assert statuses(wider, narrower) == [0, 1]
    assert "no longer supported" in narrower.gate.summary
    (gap,) = narrower.gate.missing
    assert {case.variables()["cols"] % 1024 for case in gap.cases} == {512}
    accepted = gate(lab, "cols % 1024 == 0", TOPIC, known=entries_for(narrower, []))
    assert statuses(accepted) == [0]


def test_a_second_try_on_main_is_no_greener(lab):
    gate(lab, "cols in (64, 128)", MAIN)
    tries = [gate(lab, when, MAIN) for when in ("cols == 64", "cols == 64", "cols in (64, 128)")]
    assert statuses(*tries) == [1, 1, 0]


def test_the_report_says_what_was_covered_and_declined(lab):
    report = gate(lab, "cols in (64, 128)", MAIN)
    covered, declined = wording.coverage(report)
    assert f"{len(report.results)} cases of layernorm in f32" in covered
    assert "cols 64 to 128" in covered
    assert covered.endswith("none under a sanitizer.")
    assert f"{report.declined[0].count} of the op's cases" in declined
    assert "cols in (64, 128)" in declined
    assert report.counts == {"pass": report.total}


def test_a_job_explores_until_its_time_is_used(any_lab):
    report = gate(any_lab, "cols % 24 == 0", MAIN, seconds=0.1, suite=None, explore_s=5)
    by_device = Counter(result.device.name for result in report.results)
    assert [45 <= count <= 50 for count in by_device.values()] == [True, True]
    assert report.explored == report.total
    assert {result.case.variables()["cols"] % 24 for result in report.results} == {0}
