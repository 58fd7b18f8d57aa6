"""What a timing holds. How fast anything is belongs to benchmarks/."""

from contextlib import closing
from statistics import median

import pytest

from opgauge.ops import parse_case
from opgauge.runners.executor.handle import Executor
from opgauge.runners.launch.loaded_case import LoadedCase
from opgauge.runners.launch.sources import planner_for
from opgauge.runners.settings import RunnerSettings
from opgauge.runners.timing.timer import Timer
from opgauge.runners.tuning.ceiling import Ceilings
from tests.device.runners.increment import CASE, increment, sized, slowed
from tests.support.devices import run_cases


def test_a_timing_is_whole_and_consistent(worker, device):
    case = {"op": "layernorm", "shape": [64, 512], "dtype": "f16"}
    (outcome,) = run_cases(worker, device, [case], bench=True)
    timing = outcome.timing
    assert (timing.cache, timing.bytes) == ("cold", 2 * (2 * 64 * 512 + 2 * 512))
    assert len(timing.samples_us) >= 6
    assert timing.median_us == pytest.approx(median(timing.samples_us), abs=1e-3)
    assert 0 < timing.interval_us[0] <= timing.median_us <= timing.interval_us[1]
    assert timing.gbps == pytest.approx(timing.bytes / timing.median_us / 1e3)
    assert timing.ceiling_fraction == pytest.approx(timing.ceiling_us / timing.median_us)
    assert min(timing.canary_us) > 0


def test_a_wrong_kernel_has_no_timing(worker, opencl):
    (outcome,) = run_cases(worker, opencl, [CASE], kernel=increment(body=""), bench=True)
    assert (outcome.verdict, outcome.timing) == ("fail", None)


def test_a_kernel_that_remembers_its_answer_fails_after_timing(hip_shim):
    body = """
        static float kept[1000]; static bool has[1000];
        if (i < n) { if (!has[i]) kept[i] = x[i] + 1; has[i] = true; y[i] = kept[i]; }"""
    worker, device = hip_shim
    kernel = increment("hip", body)
    (plain,) = run_cases(worker, device, [CASE], kernel=kernel)
    (timed,) = run_cases(worker, device, [CASE], kernel=kernel, tune="fast", shrink=False)
    assert (plain.verdict, timed.verdict) == ("pass", "fail")
    assert "on other inputs" in timed.notes[0]


def test_a_rival_is_timed_in_turns(worker, opencl):
    slow, wrong = increment(body=slowed(3000)), increment(body="")
    outcomes = [
        run_cases(worker, opencl, [CASE], kernel=increment(), against=rival, cache="hot")[0]
        for rival in (slow, wrong)
    ]
    timed, untimed = (outcome.rival for outcome in outcomes)
    assert len(timed.timing.samples_us) == len(outcomes[0].timing.samples_us)
    assert timed.speedup_interval[0] <= timed.speedup <= timed.speedup_interval[1]
    assert (outcomes[1].verdict, untimed.verdict, untimed.speedup) == ("pass", "fail", None)


@pytest.mark.parametrize("count", [1000, 1 << 20])
def test_each_run_has_outputs_of_its_own_and_only_a_hot_one_shares_inputs(opencl, count):
    executor, case = Executor("opencl", RunnerSettings()), parse_case(sized(count))
    planner = planner_for(executor, increment(), case, opencl)
    plan, loaded = planner.plan(planner.default()), LoadedCase(executor, case, None, 60)
    timers = [Timer(executor, opencl, mode, 60) for mode in ("cold", "hot")]
    cold, hot = (timer.enter(loaded, plan).series for timer in timers)
    executor.close()
    assert cold.inputs == cold.runs or cold.inputs * 8 * count >= timers[0].rotation_bytes
    assert (len(cold.outputs), len(hot.outputs), hot.inputs) == (cold.runs, hot.runs, 1)


def test_each_launch_of_a_batch_has_its_own_numbers(worker, opencl):
    passes = {"repeat": {"turn": 3}, "args": ["x", "y", "i32([0, 7, 0][turn])"]}
    kernel = increment(body="if (i < 64) y[i] = n ? x[i] + (n - 6) : y[i];", launch=passes)
    (outcome,) = run_cases(worker, opencl, [sized(64)], kernel=kernel, bench=True)
    assert outcome.verdict == "pass"
    assert outcome.timing.runs_per_sample > 1


def test_the_copys_candidates_compile_ahead_only_for_sizes_that_lack_a_tuning(opencl, tmp_path):
    with closing(Executor("opencl", RunnerSettings(cache_dir=tmp_path))) as executor:
        ceilings = Ceilings(Timer(executor, opencl, "hot", 60))
        plans = ceilings.plans_to_try([4096, 4096])
        assert len(plans) == len(list(ceilings.moving(4096).loaded.planner.candidates()))
        assert ceilings.plans_to_try([8192]) == []
        assert len(ceilings.plans_to_try([8192, 1 << 22])) == len(plans)
