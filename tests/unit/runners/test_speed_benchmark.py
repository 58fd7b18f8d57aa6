"""The speed benchmark's draw, peers and figures. What it measures needs a GPU."""

import pytest

from benchmarks import shapes, speed, speed_report
from opgauge.base.limits import MIB
from opgauge.files import load_manifest
from opgauge.kernel.planner import Planner
from tests.support.services import fake_device

CASES = [case for case, _ in shapes.draw(1)]


def test_a_seed_draws_its_own_cases_of_every_type_and_size():
    keys = {case.key() for case in CASES}
    assert keys == {case.key() for case, _ in shapes.draw(1)}
    assert len(keys - {case.key() for case, _ in shapes.draw(2)}) >= 40
    assert {case.dtype for case in CASES} == {"f32", "f16", "bf16"}
    sizes = list(map(shapes.traffic, CASES))
    assert min(sizes) < MIB < 200 * MIB < max(sizes)
    assert {shapes.from_title(case.title()).key() for case in CASES} == keys


def test_every_case_has_three_peers_or_more():
    manifests = {op: load_manifest(speed.PEERS / f"{op}.toml") for op in {x.op for x in CASES}}
    for case in CASES:
        planner = Planner(manifests[case.op], case, fake_device(backend="hip"))
        assert len({planner.plan(each) for each in planner.candidates()}) >= 3, case.title()


@pytest.mark.parametrize(
    "figure",
    [
        "geometric mean 1.414, median 2.250, least 0.500 (b); 1 under 0.97",
        "1 large cases: median 80%, least 80% (a); 1 under 90%",
        "over 2 runs, on 1 small cases: median 10.0%, most 10.0% (b); 1 over 5%",
    ],
)
def test_the_figures(figure, capsys):
    def row(case, mib, us, **more):
        fixed = {"backend": "hip", "copy_us": 8, "roofline": "80% of copy", "flags": []}
        return fixed | {"case": case, "bytes": mib * MIB, "us": us} | more

    speed_report.print_times(
        [
            row("a", 50, 10, peers={"eager": 90, "compile": 40, "liger": "it crashed"}),
            row("b", 1, 10, peers={"eager": 5}),
            row("b", 1, 11),
        ]
    )
    assert figure in capsys.readouterr().out
