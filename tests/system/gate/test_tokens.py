"""What one token can do to another's jobs and baselines."""

import pytest

from opgauge import BadInput, Client
from opgauge.gate.decision import decision_of
from opgauge.gate.run import stored_report
from opgauge.service.access import Caller
from opgauge.service.dispatch.planning import plan
from opgauge.service.store import submissions
from opgauge.wire.comparison import REPEAT_LABEL
from opgauge.wire.result import Outcome
from tests.support.reports import WRONG
from tests.system.gate.lab import MAIN, statuses


def clients(lab, *names):
    """An admin's, then one for each name."""
    admin = Client(lab.http, lab.client.create_token("admin", ["admin"]).secret)
    secrets = [admin.create_token(name, ["custom-kernel"]).secret for name in names]
    return admin, *(Client(lab.http, secret) for secret in secrets)


def test_only_the_submitter_adds_repeats_or_a_decision(lab):
    admin, lab.client, other = clients(lab, "ci", "other")
    kernel = lab.kernel()
    report = lab.on_main(kernel)
    for client in (other, admin):
        with pytest.raises(BadInput, match="only the token that submitted"):
            client.submit(lab.job(kernel, {REPEAT_LABEL: report.id}))
        with pytest.raises(BadInput, match="only the token that submitted"):
            client.keep_decision(report.id, decision_of(report))


@pytest.mark.parametrize(("by_another", "timeout_s"), [(True, 60), (False, 0.001)])
def test_a_stored_repeat_of_another_token_or_time_limit_does_not_count(lab, by_another, timeout_s):
    verdicts = iter(["pass", "timeout"])
    kernel = lab.kernel(lambda task: Outcome(verdict=next(verdicts)))
    job = lab.client.run(lab.job(kernel, {}))
    spec = lab.job(kernel, {REPEAT_LABEL: job.id}, timeout_s=timeout_s)
    origin = submissions.Origin("0123abcd" if by_another else Caller().name)
    planted = submissions.create(
        lab.service.db, plan(spec, lab.service.dispatcher.devices()), origin
    )
    lab.service.dispatcher.wake()
    assert lab.client.wait(planted.id).counts["timeout"] == 1
    assert stored_report(lab.client, job.id, None).gate.exit_status == 0


def test_a_reserved_label_keeps_other_tokens_out_and_their_earlier_jobs_too(any_lab):
    lab = any_lab
    admin, lab.client, other = clients(lab, "ci", "other")
    good, broken = lab.kernel(), lab.kernel(WRONG)
    own = lab.on_main(good)
    other.run(lab.job(broken, MAIN))
    assert statuses(lab.on_branch(broken)) == [0]

    reservation = admin.reserve_label("branch", "main", ["ci"])
    assert admin.reservations() == [reservation]
    assert statuses(lab.on_branch(broken), lab.on_main(good)) == [1, 0]
    with pytest.raises(BadInput, match="branch=main is reserved"):
        other.submit(lab.job(broken, {"branch": " main "}))
    bearer = {"Authorization": f"Bearer {admin.create_token('third', ['custom-kernel']).secret}"}
    assert lab.http.post(f"/api/v1/jobs/{own.id}/rerun", headers=bearer).status_code == 403
    other.run(lab.job(broken, MAIN | {"pull_request": "7"}))
    assert statuses(lab.on_branch(broken)) == [1]

    lab.client = Client(lab.http, admin.create_token("ci", ["custom-kernel"]).secret)
    assert lab.on_main(good).gate.base_job_ids
    admin.release_label("branch", "main")
    assert other.run(lab.job(good, MAIN)).passed


def test_only_an_admin_reserves_and_only_for_tokens_that_exist(lab):
    admin, ci = clients(lab, "ci")
    with pytest.raises(BadInput, match="scope admin"):
        ci.reserve_label("branch", "main", ["ci"])
    with pytest.raises(BadInput, match="no token has the name or id 'cj'"):
        admin.reserve_label("branch", "main", ["cj"])
    with pytest.raises(BadInput, match="there is no reservation"):
        admin.release_label("branch", "main")
