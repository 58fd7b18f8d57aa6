"""A service with scripted devices, and kernels whose name, version and behaviour a test chooses."""

from contextlib import contextmanager
from pathlib import Path

from opgauge import Client, load_manifest, make_job
from opgauge.gate.judge import Policy
from opgauge.gate.run import run_gate, stored_report
from opgauge.wire.result import KernelRef, Outcome
from tests.support.services import FakeRunner, client_of, fake_device, service_with

EXAMPLE = load_manifest(Path(__file__).parents[3] / "examples/opencl/row_norm.toml")
MAIN = {"branch": "main"}
PASS, DECLINED = Outcome(verdict="pass"), Outcome(verdict="unsupported", reason="declined")
OTHER = fake_device("other0", name="Other GPU")
WIDTHS = (64, 37)


class Lab:
    """`offline` holds the ids of the devices that are away."""

    def __init__(self, service, http, runner):
        self.service, self.http, self.runner = service, http, runner
        self.client = Client(http)
        self.offline = set()
        self._behaviours = {}
        runner.answer = self._answer
        every = service.dispatcher.devices
        service.dispatcher.devices = lambda: [
            each.model_copy(update={"online": each.id not in self.offline}) for each in every()
        ]

    def kernel(self, odd=PASS, even=PASS, name="row-norm"):
        """A new version, with its outcome for each width."""
        files = EXAMPLE.files | {"version.h": f"// {len(self._behaviours)}"}
        kernel = EXAMPLE.model_copy(update={"name": name, "files": files})
        self._behaviours[kernel.hash] = dict(zip(WIDTHS, (even, odd), strict=True))
        return kernel

    def job(self, kernel, labels, widths=WIDTHS, **fields):
        cases = [{"op": "layernorm", "shape": [8, width]} for width in widths]
        return make_job({"kernel": kernel, "cases": cases, "labels": labels} | fields)

    def gate(self, kernel, labels, *, known=(), baseline=MAIN, threshold=None, **fields):
        """The report, which `show` must give as well."""
        policy = Policy(known=known, baseline=baseline, threshold=threshold)
        report = run_gate(self.client, self.job(kernel, labels, **fields), policy)
        assert stored_report(self.client, report.id, None) == report
        return report

    def on_main(self, kernel, commit=None, **fields):
        return self.gate(kernel, MAIN | ({"commit": commit} if commit else {}), **fields)

    def on_branch(self, kernel, **fields):
        return self.gate(kernel, {"branch": "topic"}, **fields)

    def _answer(self, task, each):
        kernel = task.options.kernel
        outcome = self._behaviours[kernel.hash][each.case.shape[1]]
        outcome = outcome(task) if callable(outcome) else outcome
        reference = KernelRef(name=kernel.name, hash=kernel.hash, builtin=False)
        return outcome.model_copy(update={"kernel": reference})


@contextmanager
def lab_with(settings, *devices):
    runner = FakeRunner(list(devices))
    settings = settings.model_copy(update={"allow_custom_code": True})
    with service_with(settings, runner) as service, client_of(service) as http:
        yield Lab(service, http, runner)


def statuses(*reports):
    return [report.gate.exit_status for report in reports]
