import csv
import io
import subprocess

import pytest

from opgauge.base import limits
from opgauge.wire.result import KernelRef
from tests.support.services import BUILTIN, FakeRunner, fake_device, timed, tuned
from tests.support.system import require
from tests.system.service.api import CASE


def by_width(task, case):
    if task.options.tune == "none":
        return timed()
    return tuned({"L": case.case.shape[-1]}, cache=task.options.cache)


def tune(api, *shapes, **fields):
    api.run(cases=[CASE | {"shape": shape} | fields for shape in shapes], tune="fast")


def handed(runner):
    return [{h: c.config for h, c in case.tunings.items()} for case in runner.tasks[-1].cases]


def test_later_jobs_get_the_winner_for_the_same_work_model_and_driver(start):
    devices = [fake_device("a"), fake_device("twin"), fake_device("newer", driver="2.0")]
    runner = FakeRunner(devices, by_width)
    api = start(runner)
    api.run(tune="fast", devices={"id": "a"})
    others = [CASE | change for change in ({"seed": 5}, {"rms": True}, {"shape": [4, 9]})]
    api.run(cases=others, devices={"id": "twin"})
    assert handed(runner) == [{BUILTIN.hash: {"L": 8}}, {}, {}]
    api.run(devices={"id": "newer"})
    assert handed(runner) == [{}]
    assert [len(api.items("tunings", device=id)) for id in ("twin", "newer")] == [1, 0]


def test_a_real_search_is_stored_and_then_used(start_lite, worker, opencl):
    api = start_lite(worker)
    job = {"cases": [{"op": "splitgelu", "shape": [64, 128]}], "devices": {"id": opencl.id}}
    (searched,) = api.results(api.run(**job, tune="fast", cache="hot")["id"])
    (later,) = api.results(api.run(**job)["id"])
    assert (searched["config_source"], later["config_source"]) == ("tuned", "stored")
    (stored,) = api.items("tunings", device=opencl.id, op="splitgelu", shape="64x128")
    assert (stored["match"], stored["best"]["config"]) == ("exact", later["config"])


def test_a_later_search_replaces_the_winner_unless_it_failed(start):
    runner = FakeRunner()
    api = start(runner)
    for outcome in (tuned({"L": 1}), tuned({"L": 2}), tuned({"L": 3}, verdict="fail")):
        runner.answer = lambda *_, outcome=outcome: outcome
        api.run(cases=[CASE, CASE | {"seed": 1}], tune="fast")
    (stored,) = api.items("tunings")
    assert (stored["best"]["config"], stored["gain"], stored["match"]) == ({"L": 2}, 2.0, None)
    assert len(api.get(f"tunings/{stored['id']}")["landscape"]) == 2


def test_each_cache_mode_keeps_its_winner_and_borrows_the_other(start):
    runner = FakeRunner()
    api = start(runner)
    for cache, size in (("cold", 1), ("hot", 2)):
        runner.answer = lambda *_, cache=cache, size=size: tuned({"L": size}, cache=cache)
        api.run(tune="fast", cache=cache)
    assert handed(runner) == [{BUILTIN.hash: {"L": 1}}]
    runner.answer = by_width
    for cache, size in (("cold", 1), ("hot", 2)):
        api.run(cache=cache)
        assert handed(runner) == [{BUILTIN.hash: {"L": size}}]


def test_a_look_up_gives_the_exact_shape_or_marks_the_nearest(start):
    api = start(FakeRunner(answer=by_width))
    tune(api, [64, 100], [64, 1000], [4096, 768])
    tune(api, [64, 512], rms=True, dtype="f16")
    tune(api, [2, 8, 8], group=2)

    def look_up(shape, **more):
        found = api.items("tunings", device="gpu0", op="layernorm", shape=shape, limit=1, **more)
        return sorted((t["case"]["shape"], t["match"]) for t in found)

    plain = {"dtype": "f32", "set": "group=1"}
    assert look_up("64x1000", **plain) == [([64, 1000], "exact")]
    # By ratio, 400 is nearer to 1000 than to 100.
    assert look_up("64X400", **plain) == [([64, 1000], "nearest")]
    assert look_up("8, 512, 768", **plain) == [([4096, 768], "nearest")]
    # No groups of 2 fit an odd width.
    assert look_up("64x101") == [([64, 100], "nearest"), ([64, 512], "nearest")]
    assert look_up("64x512", set=["rms=True", "eps=1e-5", "layout=plain"]) == [([64, 512], "exact")]
    assert look_up("64x512", set="nothing=1") == look_up("64x512", kernel="other") == []
    assert len(api.items("tunings", kernel=BUILTIN.hash, name="test gpu", backend="opencl")) == 5
    assert api.items("tunings", op="argmax", shape="64x100") == []


AWKWARD = '=1+1 "é"\\ */ ??/'


@pytest.fixture
def awkward(start_lite, monkeypatch):
    monkeypatch.setattr(limits, "PAGE_ITEMS", 2)
    kernel = KernelRef(name="@mine", hash="1" * 16, builtin=False)

    def answer(task, case):
        return tuned({"L": case.case.shape[-1], "TYPE": "-float4"}, kernel=kernel)

    api = start_lite(FakeRunner([fake_device(name=AWKWARD)], answer))
    tune(api, [4, 32], [4, 16], [4, 64])
    return api


def export(api, form, **wanted):
    return api.send("GET", "tunings/export", params={"format": form, **wanted})


def test_an_export_holds_every_page_and_obeys_the_filters(awkward):
    items = export(awkward, "json").json()["items"]
    assert [t["best"]["config"]["L"] for t in items] == [16, 32, 64]
    (nearest,) = export(awkward, "JSON", shape="4x60").json()["items"]
    assert (nearest["case"]["shape"], nearest["match"]) == ([4, 64], "nearest")


def test_no_cell_of_the_csv_is_a_formula(awkward):
    rows = list(csv.DictReader(io.StringIO(export(awkward, "csv").text)))
    assert [row["config.L"] for row in rows] == ["16", "32", "64"]
    texts = [rows[0][name] for name in ("device", "kernel", "config.TYPE")]
    assert texts == [f"'{AWKWARD}", "'@mine", "'-float4"]


PROGRAM = r"""
#include <stdio.h>
#include "tunings.h"
int main(void) {
    for (int i = 0; i != OPGAUGE_TUNING_COUNT; i++) {
        const opgauge_tuning *t = &opgauge_tunings[i];
        printf("%s|%lld|%g\n", t->device, t->shape[1], t->settings[0].number);
    }
    return 0;
}
"""


@pytest.mark.parametrize("language", ["-x c -std=c99", "-x c++ -std=c++17"])
def test_the_header_compiles_and_says_what_was_stored(awkward, tmp_path, language):
    require("g++")
    (tmp_path / "main.c").write_text(PROGRAM)

    def printed(**wanted):
        (tmp_path / "tunings.h").write_bytes(export(awkward, "c", **wanted).content)
        command = f"g++ {language} -Wall -Werror -pedantic main.c -o main"
        subprocess.run(command.split(), cwd=tmp_path, check=True)
        return subprocess.check_output(tmp_path / "main", encoding="utf-8").splitlines()

    assert printed() == [f"{AWKWARD}|{width}|{width}" for width in (16, 32, 64)]
    assert printed(op="argmax") == []
