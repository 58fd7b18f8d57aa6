"""`opgauge devices` and `doctor`."""

from contextlib import closing
from typing import TYPE_CHECKING

from opgauge.base.errors import NothingToRun
from opgauge.cli import options

if TYPE_CHECKING:
    from opgauge.wire.device import BackendStatus

_NO_DEVICE = "there is no device; `opgauge doctor` on a worker's host says what to install"


def devices(
    as_json: options.Json = False, server: options.Server = None, token: options.Token = None
) -> None:
    """List this host's devices, or a service's."""
    from opgauge.cli.connect import connect
    from opgauge.cli.terminal import print_items, show_table

    with connect(server, token, with_devices=True) as client:
        found = client.devices()
    if as_json:
        print_items(found)
    else:
        rows = (
            [
                device.id,
                "hip (on cuda)" if device.runtime == "cuda" else device.backend,
                device.name,
                device.kind,
                device.driver,
                f"{device.limits.memory / 2**30:.1f} GiB",
                device.host if server else "",
                device.sandbox if server else "",
                " ".join(device.tags),
                "offline" if not device.online else "" if device.healthy else "unhealthy",
            ]
            for device in found
        )
        hardware = ("=id", "back end", "name", "kind", "driver", ">memory")
        show_table((*hardware, "host", "sandbox", "tags", "state"), rows)
    if not found:
        raise NothingToRun(_NO_DEVICE)


def doctor() -> None:
    """Say which back ends and sanitizers work on this host, and what to install for the rest."""
    from opgauge.cli.connect import settings
    from opgauge.cli.terminal import say
    from opgauge.runners.session.readiness import problem_with
    from opgauge.runners.session.sanitizers import missing_tools
    from opgauge.runners.settings import RunnerSettings
    from opgauge.runners.worker import Worker
    from opgauge.service.settings import Settings

    cache, store = settings(RunnerSettings).cache_dir, settings(Settings)
    with closing(Worker(serves_others=True)) as worker:
        backends = worker.backends()
        problems = {device.id: problem_with(worker, device) for device in worker.devices()}
        confined = {
            f"{device.name} ({device.backend})": problem_with(worker, device, as_submitted=True)
            for device in worker.devices()
            if device.sandbox == "on" and not problems[device.id]
        }
    for status in backends:
        _report(status, problems)
    missing = missing_tools()
    say(f"sanitizers: {'some are missing' if missing else 'ready'}", "bold")
    for line in missing:
        say(f"  {line}")
    _report_sandbox(confined)
    say(f"store: {'as OPGAUGE_DATABASE says' if store.database else store.data_dir}")
    say(f"cache: {cache}")
    if not any(status.devices for status in backends):
        raise NothingToRun("no back end has a device")
    if all(problems.values()):
        raise NothingToRun("no device could run a kernel")


def _report_sandbox(problems: dict[str, str | None]) -> None:
    from opgauge.cli.terminal import say
    from opgauge.runners.executor.sandbox import why_unavailable
    from opgauge.runners.settings import RunnerSettings

    if not RunnerSettings().sandbox:
        say("sandbox: off, as OPGAUGE_SANDBOX says", "bold yellow")
    elif cause := why_unavailable():
        say("sandbox: unavailable, so a service or worker here refuses users' code", "bold yellow")
        say(f"  {cause}")
    else:
        say("sandbox: on, for code that comes through a service", "bold")
    for name, problem in problems.items():
        if problem:
            say(f"  {name} cannot run a kernel in it: {problem}", "yellow")
            say("  to fix: name the folders of its driver in OPGAUGE_SANDBOX_READ")


def _report(status: "BackendStatus", problems: dict[str, str | None]) -> None:
    from opgauge.cli.terminal import say
    from opgauge.runners.backends import intel_cpu

    ready = [device for device in status.devices if not problems[device.id]]
    state = "ready" if ready else "not working" if status.devices else "no device"
    say(f"{status.backend}: {state}", "bold green" if ready else "bold yellow")
    for device in status.devices:
        say(f"  {device.name} ({device.kind}), driver {device.driver}")
        if problem := problems[device.id]:
            say(f"    it cannot run a kernel: {problem}", "yellow")
    if status.problem:
        say(f"  {status.problem}")
    if status.remedy:
        say(f"  to fix: {status.remedy}")
    if status.backend == "opencl" and (advice := intel_cpu.advice(ready)):
        say(f"  {advice}")
