import csv
import io
import re
import subprocess

import pytest

from opgauge.base import limits
from opgauge.kernel.planner import Planner
from opgauge.kernels import builtin_kernel
from opgauge.ops import parse_case
from opgauge.wire.result import KernelRef
from tests.support.services import BUILTIN, FakeRunner, fake_device, timed, tuned
from tests.support.system import require
from tests.system.service.api import CASE, LAUNCH, kernel

WIDTHS = [8, 16, 32, 64, 100, 512, 768, 1000]


def version(comment="", **variant):
    source = f"kernel void norm() {{}} // {comment}"
    return kernel(**{"name": "rows", "source": source, "tune": {"L": WIDTHS}} | variant)


def ref_of(task):
    given = task.options.kernel
    return KernelRef(name=given.name, hash=given.hash, builtin=False) if given else BUILTIN


def by_width(task, case):
    if task.options.tune == "none":
        return timed()
    return tuned({"L": case.case.shape[-1]}, cache=task.options.cache, kernel=ref_of(task))


def tune(api, *shapes, kernel=None, **fields):
    cases = [CASE | {"shape": shape} | fields for shape in shapes]
    return api.run(cases=cases, tune="fast", kernel=kernel or version())


def handed(runner):
    """The first winner that each case of the last task was given."""
    return [case.winners[0].config if case.winners else None for case in runner.tasks[-1].cases]


class Team:
    """Runs versions of one kernel on a worker that takes the first winner it is given."""

    def __init__(self, start):
        self.runner = FakeRunner()
        self.api = start(self.runner)

    def tune(self, comment, size, cache="cold", name="mine", **labels):
        self.runner.answer = lambda task, _: tuned({"L": size}, cache=cache, kernel=ref_of(task))
        given = version(comment) | {"name": name}
        return self.api.run(kernel=given, tune="fast", cache=cache, labels=labels)

    def size_of(self, comment, name="mine", **labels):
        def first(task, case):
            choice = case.winners and case.winners[0].model_dump(exclude={"kernel"})
            source = "stored" if choice else "default"
            return timed(kernel=ref_of(task), config_source=source, **choice or {})

        self.runner.answer = first
        job = self.api.run(kernel=version(comment) | {"name": name}, labels=labels)
        return self.api.results(job["id"])[0]["config"].get("L")


def test_later_jobs_get_the_winner_for_the_same_work_model_and_driver(start):
    devices = [fake_device("a"), fake_device("twin"), fake_device("newer", driver="2.0")]
    runner = FakeRunner(devices, by_width)
    api = start(runner)
    api.run(tune="fast", devices={"id": "a"})
    others = [CASE | change for change in ({"seed": 5}, {"rms": True}, {"shape": [4, 9]})]
    api.run(cases=others, devices={"id": "twin"})
    assert handed(runner) == [{"L": 8}, None, None]
    api.run(devices={"id": "newer"})
    assert handed(runner) == [None]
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
    assert handed(runner) == [{"L": 1}]
    runner.answer = by_width
    for cache, size in (("cold", 1), ("hot", 2)):
        api.run(cache=cache)
        assert handed(runner) == [{"L": size}]


def test_a_winner_goes_to_the_next_version_and_to_no_other_kernel(start):
    team = Team(start)
    team.tune("first", 16)
    assert team.size_of("a comment") == 16
    assert team.size_of("first", name="renamed") == 16
    assert team.size_of("other code", name="other") is None
    team.api.run()
    assert handed(team.runner) == [None]
    # A version keeps what it ran with, whatever is tuned later.
    team.tune("third", 32)
    assert [team.size_of(each) for each in ("fourth", "a comment", "first")] == [32, 16, 16]


def test_a_kernel_with_a_built_ins_name_does_not_take_its_winner(start_lite):
    team = Team(start_lite)
    team.runner.answer = by_width
    team.api.run(tune="fast")
    assert team.size_of("mine", name=BUILTIN.name) is None


def test_tuning_on_a_branch_changes_no_other_until_it_is_merged(start):
    team = Team(start)
    team.tune("first", 16, branch="main")
    team.tune("rewritten", 32, branch="topic")
    team.tune("forked", 64, branch="main", pull_request="7")
    assert team.size_of("first", branch="main") == 16
    assert team.size_of("second", branch="main") == 16
    assert team.size_of("small fix", branch="another") == 16
    assert team.size_of("rewritten, reviewed", branch="topic") == 32
    assert team.size_of("forked, reviewed", branch="main", pull_request="7") == 64
    assert team.size_of("rewritten, reviewed", branch="main") == 32
    assert team.size_of("after the merge", branch="main") == 32


def test_a_pull_requests_winner_stays_out_of_an_untuned_main(start_lite):
    team = Team(start_lite)
    team.tune("forked", 64, pull_request="7")
    assert team.size_of("first", branch="main") is None
    assert team.size_of("forked", branch="main") == 64


def test_lists_and_exports_have_one_winner_for_each_key(start):
    team = Team(start)
    stale = team.tune("first", 16)
    team.tune("second", 32)
    team.tune("second", 8, cache="hot")
    team.tune("forked", 64, pull_request="7")
    for items in (team.api.items("tunings"), export(team.api, "json").json()["items"]):
        sizes = sorted((each["cache"], each["best"]["config"]["L"]) for each in items)
        assert sizes == [("cold", 32), ("hot", 8)]
    rows = csv.DictReader(io.StringIO(export(team.api, "csv", kernel="mine").text))
    assert [row["config.L"] for row in rows] == ["32", "8"]
    assert re.findall(r'{"L", (\d+)', export(team.api, "c").text) == ["32"]
    assert re.findall(r'{"L", (\d+)', export(team.api, "c", cache="hot").text) == ["8"]
    (earlier,) = team.api.items(
        "tunings", kernel=team.api.results(stale["id"])[0]["kernel"]["hash"]
    )
    assert earlier["best"]["config"] == {"L": 16}


def nearest(api, shape):
    return [(t["case"]["shape"], t["match"]) for t in api.items("tunings", shape=shape)]


def test_the_nearest_winner_is_a_candidate_at_the_shape_asked_for(start):
    api = start(FakeRunner(answer=by_width))
    tune(api, [4, 16], [4, 64], kernel=version(when="cols % L == 0"))
    assert nearest(api, "4x128") == [([4, 64], "nearest")]
    assert nearest(api, "4x80") == [([4, 16], "nearest")]
    assert nearest(api, "4x70") == []
    # The version that was tuned last decides, for the winners of earlier ones too.
    tune(api, [4, 8], kernel=version(when="cols % L == 0 and L < 64"))
    assert nearest(api, "4x64") == nearest(api, "4x128") == [([4, 16], "nearest")]
    assert nearest(api, "4x16") == [([4, 16], "exact")]


def test_the_nearest_winner_has_room_at_the_shape_asked_for(start_lite):
    api = start_lite(FakeRunner(answer=by_width))
    launch = LAUNCH | {"local": ["1 + cols * L // 1024"]}
    tune(api, [4, 16], [4, 512], kernel=version(launch=[launch]))
    assert nearest(api, "4x1024") == [([4, 512], "nearest")]
    assert nearest(api, "4x4096") == [([4, 16], "nearest")]


def test_a_built_ins_nearest_winner_is_one_of_its_candidates_there(start_lite):
    device = fake_device()

    def planner(case):
        return Planner(builtin_kernel(case, device.backend, device.programmed_as), case, device)

    small, wide = (parse_case(CASE | {"shape": [4096, cols]}) for cols in (64, 1 << 16))
    choices = [candidate.choice for candidate in planner(small).candidates()]
    narrow = next(choice for choice in choices if planner(wide).find(choice) is None)
    searched = tuned({})
    search = searched.tuning.model_copy(update={"best": narrow})
    api = start_lite(
        FakeRunner([device], lambda *_: searched.model_copy(update={"tuning": search}))
    )
    api.run(cases=[small.brief()], tune="fast")
    assert nearest(api, "4000x64") == [([4096, 64], "nearest")]
    assert nearest(api, "4096x65536") == []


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
    version_hash = api.items("tunings")[0]["kernel"]["hash"]
    assert len(api.items("tunings", kernel=version_hash, name="test gpu", backend="opencl")) == 5
    assert api.items("tunings", op="argmax", shape="64x100") == []


AWKWARD = '=1+1 "é"\\ */ ??/'


@pytest.fixture
def awkward(start_lite, monkeypatch):
    monkeypatch.setattr(limits, "PAGE_ITEMS", 2)

    def answer(task, case):
        ref = ref_of(task).model_copy(update={"name": "@mine"})
        return tuned({"L": case.case.shape[-1], "TYPE": "-float4"}, kernel=ref)

    api = start_lite(FakeRunner([fake_device(name=AWKWARD)], answer))
    tune(api, [4, 32], [4, 16], [4, 64], kernel=version(tune={"L": WIDTHS, "TYPE": ["-float4"]}))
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
