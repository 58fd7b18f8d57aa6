"""Inputs and references that are worked out by another process, or for another device."""

import time
from concurrent.futures import wait
from contextlib import closing

import psutil
import pytest

from opgauge.check import case_check, shared
from opgauge.kernel.promises import IEEE
from opgauge.ops import parse_case
from opgauge.runners.executor.assistants import Assistants
from opgauge.runners.session import ahead, meanwhile, task_run
from opgauge.runners.timing.timer import Timer
from tests.device.runners.increment import CASE, increment
from tests.support.devices import Link, run_cases, task_for


@pytest.fixture
def generated(monkeypatch):
    """The shape of each input that this process has made."""
    shapes, generate = [], case_check.generate

    def counted(case, *rest):
        shapes.append(case.shape)
        return generate(case, *rest)

    monkeypatch.setattr(case_check, "generate", counted)
    return shapes


@pytest.fixture
def works_ahead(monkeypatch):
    monkeypatch.setattr(ahead, "_PROCESSES", 1)
    monkeypatch.setattr(ahead, "_FEWEST_CASES", 1)


def test_work_done_ahead_changes_no_outcome(worker, device, monkeypatch, generated, works_ahead):
    cases = [CASE | {"shape": [size]} for size in (60_001, 70_002, 200_003, 80_004)]
    kernel = increment(device.backend, "if (i < n) y[i] = x[i] + (i == 75000 ? 2 : 1);")

    def found():
        outcomes = run_cases(worker, device, cases, kernel=kernel, shrink=False)
        return [(each.verdict, each.reason, each.bound_used) for each in outcomes]

    def patiently(self, case, take=ahead.WorkAhead.take):
        wait([future for _, future in self._begun])
        return take(self, case)

    monkeypatch.setattr(ahead, "_ELEMENTS_HELD", 200_000)
    monkeypatch.setattr(ahead.WorkAhead, "take", patiently)
    with_help = found()
    assert [verdict for verdict, *_ in with_help] == ["pass", "pass", "fail", "fail"]
    assert not generated
    monkeypatch.setattr(ahead, "_PROCESSES", 0)
    assert found() == with_help


def test_a_reference_that_cannot_travel_is_left_to_the_check():
    fields = {"op": "argmax", "shape": [4, 9]}
    with closing(ahead.Calculator()) as calculator:
        assert calculator.work_out(parse_case(fields | {"ties": "any"}), IEEE) is None
        assert calculator.work_out(parse_case(fields), IEEE).is_kept


def test_no_process_works_on_once_its_task_has_ended(works_ahead):
    before, work = set(psutil.Process().children()), ahead.WorkAhead(Assistants(ahead.Calculator))
    work.expect(parse_case(CASE | {"shape": [1_000_000]}), IEEE)
    while not (started := set(psutil.Process().children()) - before):
        time.sleep(0.001)
    time.sleep(0.02)
    work.stop()
    assert not any(each.is_running() for each in started)


@pytest.mark.parametrize(("has_others", "room", "times"), [(1, 1e9, 1), (0, 1e9, 2), (1, 1e6, 2)])
def test_one_large_input_serves_a_processors_devices(
    worker, monkeypatch, generated, has_others, room, times
):
    devices = [each for each in worker.devices() if each.kind == "cpu"]
    pair = list({each.backend: each for each in devices}.values())[:2]
    monkeypatch.setattr(shared, "_MOST_BYTES", room)
    for device, is_first in zip(pair, (True, False), strict=True):
        task = task_for(device, [{"op": "argmax", "shape": [300, 1000]}])
        task = task.model_copy(update={"has_other_devices": is_first and bool(has_others)})
        worker.run(task, link := Link())
        assert [each.verdict for each in link.outcomes] == ["pass"]
    assert len(generated) == times


def test_a_timed_task_works_out_its_cases_while_it_compiles_and_never_later(
    worker, opencl, monkeypatch, generated
):
    def compile_slowly(executor, plans):
        deadline = time.monotonic() + 60
        while not begun and time.monotonic() < deadline:
            time.sleep(0.01)

    def work_slowly(case, *rest, work_out=meanwhile.work_out):
        begun.append(case.shape)
        time.sleep(0.5)
        work_out(case, *rest)
        ended.append(case.shape)

    def enter(*arguments, enter=Timer.enter):
        at_work.append(len(begun) - len(ended))
        return enter(*arguments)

    begun, ended, at_work = [], [], []
    monkeypatch.setattr(task_run, "compile_ahead", compile_slowly)
    monkeypatch.setattr(meanwhile, "work_out", work_slowly)
    monkeypatch.setattr(Timer, "enter", enter)
    task = task_for(opencl, [CASE | {"shape": [150_007]}], kernel=increment(), bench=True)
    worker.run(task.model_copy(update={"has_other_devices": True}), link := Link())
    assert [(each.verdict, bool(each.timing)) for each in link.outcomes] == [("pass", True)]
    assert (ended, set(at_work)) == ([(150_007,)], {0})
    # Once for the check before the timing, and once for that after it.
    assert len(generated) == 2
