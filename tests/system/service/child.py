"""A service in a process of its own, whose device hangs from the case given: `child MODE INDEX`."""

import sys

from opgauge.service import server
from opgauge.service.settings import Settings
from opgauge.wire.result import Outcome
from tests.support.services import FakeRunner
from tests.system.service.api import Api, cases

if __name__ == "__main__":
    mode, hang_from = sys.argv[1], int(sys.argv[2])
    runner = FakeRunner()
    runner.answer = lambda task, case: (
        Outcome(verdict="pass") if case.index < hang_from else runner.hang(task, case)
    )
    if mode == "serve":
        server.serve(Settings(port=0), runner, lambda url: print(url, flush=True))
    else:
        with server.embedded(Settings(), runner) as http:
            print(Api(http).submit(cases=cases(3)), flush=True)
            sys.stdin.read()
