"""What the command decided is on the page that it links to."""

import httpx

from opgauge.wire.result import Outcome
from tests.support.commands import opgauge


def test_the_page_has_the_gates_decision(runner, server):
    runner.answer = lambda *_: Outcome(verdict="fail")
    job = ("run", "--op", "argmax", "--shape", "4", "--server", server, "--json")
    ran = opgauge(*job, "--baseline", opgauge(*job).json["id"])
    page = httpx.get(ran.json["url"]).text
    assert f"exit status {ran.status}" in page
    assert ran.json["gate"]["summary"] in page
