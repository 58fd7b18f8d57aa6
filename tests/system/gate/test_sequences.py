"""Whatever happened before, the gate passes no change that is worse than main, and blames no change
that is the same."""

import random
from dataclasses import dataclass, replace

import pytest

from opgauge.wire.result import Outcome
from tests.support.reports import failing, timed, wrong
from tests.system.gate.lab import DECLINED, MAIN, OTHER

STEPS = 12
NEVER_EXCUSED = ("crash", "timeout", "compile_error")


@dataclass(frozen=True)
class Behaviour:
    """Of a kernel at its odd width."""

    verdict: str = "pass"
    us: float = 100.0
    count: int = 1
    error: float = 4.0
    kind: str = "mismatch"

    @classmethod
    def any(cls, rng):
        verdict = rng.choice(
            ["pass"] * 4 + ["fail"] * 3 + ["unsupported", rng.choice(NEVER_EXCUSED)]
        )
        return cls(
            verdict, rng.choice([50.0, 100.0, 200.0]), rng.choice([1, 9]), rng.choice([4.0, 40.0])
        )

    def worse(self, rng):
        ways = [{"verdict": rng.choice(NEVER_EXCUSED)}]
        if self.verdict == "fail":
            ways += [{"count": 2 * self.count}, {"error": 2 * self.error}, {"kind": "nonfinite"}]
        else:
            ways += [{"verdict": "fail"}]
        if self.verdict == "pass":
            ways += [{"us": 2 * self.us}] * 2 + [{"verdict": "unsupported"}]
        return replace(self, **rng.choice(ways))

    def outcome(self):
        known = {
            "pass": timed(self.us),
            "fail": failing(wrong(self.count, self.error, kind=self.kind)),
            "unsupported": DECLINED,
        }
        return known.get(self.verdict, Outcome(verdict=self.verdict))


@pytest.mark.parametrize("seed", range(3))
def test_a_sequence_of_jobs(lab, seed):
    rng = random.Random(seed)
    lab.offline = set()
    commits = []

    def kernel(behaviour, **fields):
        return lab.kernel(behaviour.outcome(), **fields)

    def commit():
        behaviour = Behaviour.any(rng)
        version, label = kernel(behaviour), f"c{len(commits)}"
        commits.append((behaviour, version, label, lab.on_main(version, label)))

    def retry():
        _, version, label, report = rng.choice(commits)
        assert lab.on_main(version, label).gate.exit_status == report.gate.exit_status

    def rerun():
        job = lab.http.post(f"/api/v1/jobs/{rng.choice(commits)[-1].id}/rerun").json()
        lab.client.wait(job["id"])

    def noise():
        bad = commits[-1][0].worse(rng)
        jobs = [
            lab.job(kernel(bad, name="another"), MAIN),
            lab.job(kernel(bad), MAIN | {"pull_request": "7"}),
            lab.job(kernel(bad), {"branch": "topic"}),
            lab.job(kernel(Behaviour("fail", count=99, error=999.0)), MAIN, timeout_s=0.001),
        ]
        lab.client.run(rng.choice(jobs))

    commit()
    for _ in range(STEPS):
        rng.choice([commit, commit, retry, rerun, noise])()
        main = commits[-1][0]
        match rng.choice(["worse", "worse", "same", "a device is away"]):
            case "worse":
                change = main.worse(rng)
                assert lab.on_branch(kernel(change)).gate.exit_status == 1, (main, change)
            case "same":
                status = lab.on_branch(kernel(main)).gate.exit_status
                assert status == (main.verdict in NEVER_EXCUSED), main
            case _:
                lab.offline = {OTHER.id}
                assert lab.on_branch(kernel(main)).gate.exit_status != 0, main
                lab.offline = set()
