"""From a job to its tasks: which devices run it, and in what slices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opgauge.base import limits
from opgauge.base.errors import BadInput, NothingToRun
from opgauge.ops import AnyCase
from opgauge.suite.kernel_cases import KernelSuite
from opgauge.wire.api import DeviceStatus
from opgauge.wire.coverage import Declined
from opgauge.wire.device import NO_SANDBOX, DeviceSelector
from opgauge.wire.job import JobSpec
from opgauge.wire.job_cases import FIRST_DRAWS

# Rough costs. They need only keep a slice short, so that an urgent job soon gets its turn, and a
# lost worker costs little. Where they are far off, the worker gives a task back before the
# broker's patience ends.
_SLICE_SECONDS = 30
_CASE_SECONDS = 0.2
_BYTES_PER_SECOND = 50e6
_BENCH_SECONDS = 2
_TUNE_SECONDS = {"none": 0, "fast": 10, "normal": 30, "wide": 120, "heavy": 600}
_SANITIZER_SLOWDOWN = 10
_DEVICES_NAMED = 12
_REASON_CHARS = 500


@dataclass(frozen=True)
class Share:
    """What one pool of devices has to do."""

    device: DeviceStatus
    """Stands for the pool."""
    slices: list[list[int]]
    """The case indexes of each task."""


@dataclass(frozen=True)
class JobPlan:
    spec: JobSpec
    cases: list[AnyCase]
    """The job's own, then the suite's."""
    shares: list[Share]
    declined: list[Declined]
    first_drawn: int
    """The index from which the cases are random ones."""


def plan(spec: JobSpec, devices: Sequence[DeviceStatus]) -> JobPlan:
    of_op = spec.suite_cases()
    if spec.suite and not of_op and not spec.cases:
        raise BadInput(f"{spec.suite} has no cases of that op and type", "suite")
    picked = _pick(spec, devices)
    _require_few_results(len(spec.cases) + len(of_op), picked)
    for index, case in enumerate([*spec.cases, *of_op]):
        if not any(case.runs_on(device.backend) for device in picked):
            raise NothingToRun(
                f"cases.{index}: its program is for a back end that none of the chosen devices "
                f"has. {_inventory(devices)}"
            )
    suites = [spec.followed_suite(device) for device in picked]
    cases = list(spec.cases)
    indexes = [[i for i, case in enumerate(cases) if case.runs_on(d.backend)] for d in picked]
    # Where the kernel takes nothing, one result says why.
    _share_out([suite.cases or of_op[: bool(suite.declined)] for suite in suites], cases, indexes)
    first_drawn = len(cases)
    if spec.explore_s:
        _share_out([spec.drawn_cases(d, range(FIRST_DRAWS)) for d in picked], cases, indexes)
    if not cases:
        raise NothingToRun("there is nothing to explore: no case was found that the kernel takes")
    _require_few_results(len(cases), picked)
    costs = [_seconds(case, spec) for case in cases]
    shares = [
        Share(device, list(_slices({i: costs[i] for i in own})))
        for device, own in zip(picked, indexes, strict=True)
        if own
    ]
    declined = [_declined(*pair) for pair in zip(picked, suites, strict=True)]
    return JobPlan(spec, cases, shares, list(filter(None, declined)), first_drawn)


def _share_out(wanted: list[list[AnyCase]], cases: list[AnyCase], indexes: list[list[int]]) -> None:
    """Appends each device's cases. One that several devices have gets one index."""
    places: dict[str, int] = {}
    for some, own in zip(wanted, indexes, strict=True):
        for key, case in {case.key(): case for case in some}.items():
            if places.setdefault(key, len(cases)) == len(cases):
                cases.append(case)
            own.append(places[key])


def _declined(device: DeviceStatus, suite: KernelSuite) -> Declined | None:
    if not (suite.declined or suite.unmet_variants or suite.untried_settings or suite.is_cut_short):
        return None
    return Declined(
        device=device.name,
        backend=device.backend,
        count=suite.declined.total(),
        reason=next((reason[:_REASON_CHARS] for reason, _ in suite.declined.most_common(1)), None),
        unmet_variants=suite.unmet_variants,
        settings_to_try=suite.settings_to_try,
        untried_settings=suite.untried_settings,
        is_cut_short=suite.is_cut_short,
    )


def _require_few_results(count: int, picked: Sequence[DeviceStatus]) -> None:
    if count * len(picked) > limits.RESULTS_PER_JOB:
        raise BadInput(
            f"{count} cases on {len(picked)} devices; the limit is "
            f"{limits.RESULTS_PER_JOB} results a job",
            "devices",
        )


def _pick(spec: JobSpec, devices: Sequence[DeviceStatus]) -> list[DeviceStatus]:
    """One device of each model, back end and driver."""
    selector = spec.devices.model_copy(update={"backend": spec.backend})
    ready = [d for d in devices if d.online and d.healthy and selector.matches(d)]
    if not ready:
        raise NothingToRun(f"no device {_asked(selector)}. {_inventory(devices)}")
    if spec.has_custom_code and all(device.sandbox == "unavailable" for device in ready):
        raise NothingToRun(NO_SANDBOX)
    if spec.has_custom_code and not (ready := [d for d in ready if d.custom_code]):
        raise NothingToRun(
            "the job carries its own code, and no matching device's worker opted in to that "
            "(OPGAUGE_ALLOW_CUSTOM_CODE)"
        )
    by_model = {device.model_key: device for device in ready}
    return [by_model[key] for key in sorted(by_model)]


def _asked(selector: DeviceSelector) -> str:
    given = selector.model_dump(exclude_defaults=True)
    wanted = ", ".join(f"{name}={value!r}" for name, value in given.items())
    return f"matches {wanted}" if given else "is ready"


def _inventory(devices: Sequence[DeviceStatus]) -> str:
    if not devices:
        return "There are no devices; `opgauge doctor` on a worker's host says what to install."
    lines = [_line(device) for device in sorted(devices, key=lambda device: not device.online)]
    if len(lines) > _DEVICES_NAMED:
        lines[_DEVICES_NAMED:] = [f"and {len(lines) - _DEVICES_NAMED} more"]
    return "\n  ".join(["The devices are:", *lines])


def _line(device: DeviceStatus) -> str:
    notes = [device.backend, device.kind, f"id {device.id}", *(f"tag {tag}" for tag in device.tags)]
    if not device.online:
        notes.append("offline")
    elif not device.healthy:
        notes.append("set aside as unhealthy")
    return f"{device.name} ({', '.join(notes)})"


def _seconds(case: AnyCase, spec: JobSpec) -> float:
    seconds = _CASE_SECONDS + case.computation.nbytes / _BYTES_PER_SECOND
    if spec.sanitize or case.sanitize:
        seconds *= _SANITIZER_SLOWDOWN
    if spec.bench or spec.against is not None:
        seconds += _BENCH_SECONDS
    return seconds + _TUNE_SECONDS[spec.tune]


def _slices(costs: dict[int, float]) -> Iterator[list[int]]:
    indexes: list[int] = []
    spent = 0.0
    for index, cost in costs.items():
        if indexes and spent + cost > _SLICE_SECONDS:
            yield indexes
            indexes, spent = [], 0.0
        indexes.append(index)
        spent += cost
    if indexes:
        yield indexes
