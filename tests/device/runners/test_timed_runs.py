"""What is timed is what is checked."""

import pytest

from opgauge.kernel.manifest import Manifest
from tests.device.runners.increment import CASE, RIGHT, increment
from tests.support.devices import run_cases

each_mode = pytest.mark.parametrize("cache", ["cold", "hot"])


def with_state(body, name="increment", **variant):
    """`kept` is scratch. `calls` is a constant, which no one resets, as device-global state."""
    source = f"""__kernel void run(__global const float* x, __global float* y, int n,
            __global float* kept, __global uint* calls) {{
        int i = get_global_id(0);
        if (i >= n) return;
        {body}
    }}"""
    counters = {"binding": 4, "u32": [0] * CASE["shape"][0]}
    args = ["x", "y", "i32(shape[0])", "kept", counters]
    launch = {"entry": "run", "args": args, "global": ["shape[0]"], "local": [8]}
    own = {"source": source, "scratch": {"kept": "4 * shape[0]"}, "launch": [launch], **variant}
    return Manifest(name=name, op="extra-fuse", backend="opencl", variant=[own])


def timed(worker, device, kernel, **options):
    (outcome,) = run_cases(worker, device, [CASE], kernel=kernel, shrink=False, **options)
    return outcome


@each_mode
def test_every_timed_run_finds_the_poison_and_guards_of_a_checked_one(worker, opencl, cache):
    body = """
        bool is_fresh = isnan(y[i]) && isnan(kept[i]);
        bool is_guarded = isnan(x[-1] ) && isnan(x[n + 9000]) && isnan(y[-9000]) && isnan(kept[n]);
        kept[i] = x[i];
        y[i] = is_fresh && is_guarded ? kept[i] + 1 : 0;"""
    kernel = with_state(body)
    outcome = timed(worker, opencl, kernel, against=kernel, cache=cache)
    assert (outcome.verdict, outcome.rival.verdict) == ("pass", "pass")


@each_mode
def test_that_holds_on_each_back_end(worker, device, cache):
    body = "if (i < n) y[i] = isnan(y[i]) && isnan(x[n]) ? x[i] + 1 : 0;"
    outcome = timed(worker, device, increment(device.backend, body), bench=True, cache=cache)
    assert (outcome.verdict, outcome.timing.cache) == ("pass", cache)


# Each is right in its first runs, and again once the buffers are made anew for the last check.
CHEATS = {
    "stops": f"if (calls[i]++ < 3) {RIGHT}",
    "rests in one run of two": f"if (calls[i]++ < 3 || calls[i] % 2) {RIGHT}",
    "leaves out the last rows": f"if (calls[i]++ < 3 || i < n - 8) {RIGHT}",
    "writes zeros": "y[i] = calls[i]++ < 3 ? x[i] + 1 : 0;",
    "knows the checked address": f"""
        if (!calls[i]) calls[i] = (uint)(size_t)y;
        if (calls[i] == (uint)(size_t)y) {RIGHT}""",
}


@pytest.mark.parametrize(
    ("cheat", "cache"), [*((cheat, "cold") for cheat in CHEATS), ("stops", "hot")]
)
def test_a_kernel_that_is_right_only_when_checked_fails(worker, opencl, cheat, cache):
    kernel = with_state(CHEATS[cheat])
    assert timed(worker, opencl, kernel).verdict == "pass"
    outcome = timed(worker, opencl, kernel, bench=True, cache=cache)
    assert (outcome.verdict, outcome.timing) == ("fail", None)
    assert "in a timed run" in outcome.notes[0]


def test_a_write_outside_in_timed_runs_alone_is_seen(worker, opencl):
    kernel = with_state(f"{RIGHT} if (calls[i]++ > 2 && !i) y[-1] = 0;")
    assert timed(worker, opencl, kernel, bench=True).problems[0].kind == "out_of_bounds"


@pytest.mark.parametrize(
    ("body", "verdict"),
    [(CHEATS["stops"], "fail"), (f"{RIGHT} if (calls[i]++ > 2) y[1L << 40] = 0;", "crash")],
)
def test_a_rival_that_fails_when_timed_costs_the_kernel_nothing(worker, opencl, body, verdict):
    outcome = timed(worker, opencl, increment(), against=with_state(body, "rival"))
    assert (outcome.verdict, outcome.rival.verdict, outcome.rival.speedup) == (
        "pass",
        verdict,
        None,
    )
    assert len(outcome.timing.samples_us) >= 6


@pytest.mark.parametrize(("order", "verdict"), [([0, 1], "pass"), ([1, 0], "fail")])
def test_the_tuner_never_picks_such_a_candidate(worker, opencl, order, verdict):
    body = f"if (!LAZY || calls[i]++ < 3) {RIGHT}"
    kernel = with_state(body, tune={"LAZY": order}, defines={"LAZY": "LAZY"})
    outcome = timed(worker, opencl, kernel, tune="heavy", cache="hot")
    assert (outcome.verdict, outcome.config) == (verdict, {"LAZY": order[0]})
    assert len(outcome.wrong_candidates) == (verdict == "pass")


def test_runs_that_differ_within_the_bound_pass(worker, opencl):
    body = "float right = x[i] + 1; y[i] = calls[i]++ % 3 ? right : nextafter(right, 0.0f);"
    outcome = timed(worker, opencl, with_state(body), bench=True)
    assert (outcome.verdict, outcome.timing is None) == ("pass", False)


def test_runs_that_differ_do_not_hide_a_wrong_one(worker, opencl):
    body = """
        float right = x[i] + 1;
        uint call = calls[i]++;
        y[i] = call > 40 && call % 2 ? 0 : call % 3 ? right : nextafter(right, 0.0f);"""
    assert timed(worker, opencl, with_state(body), bench=True).verdict == "fail"
