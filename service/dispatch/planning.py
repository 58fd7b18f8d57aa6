"""From a job to its tasks: which devices run it, and in what slices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opgauge.base import limits
from opgauge.base.errors import BadInput, NothingToRun
from opgauge.ops import AnyCase
from opgauge.wire.api import DeviceStatus
from opgauge.wire.device import DeviceSelector
from opgauge.wire.job import JobSpec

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


def plan(spec: JobSpec, devices: Sequence[DeviceStatus]) -> JobPlan:
    cases = [*spec.cases, *_suite_cases(spec)]
    picked = _pick(spec, devices)
    if len(cases) * len(picked) > limits.RESULTS_PER_JOB:
        raise BadInput(
            f"{len(cases)} cases on {len(picked)} devices; the limit is "
            f"{limits.RESULTS_PER_JOB} results a job",
            "devices",
        )
    backends = {device.backend for device in picked}
    for index, case in enumerate(cases):
        if not any(map(case.runs_on, backends)):
            raise NothingToRun(
                f"cases.{index}: its program is for a back end that none of the chosen devices "
                f"has. {_inventory(devices)}"
            )
    costs = [_seconds(case, spec) for case in cases]
    slices = {
        backend: list(
            _slices({i: costs[i] for i, case in enumerate(cases) if case.runs_on(backend)})
        )
        for backend in backends
    }
    shares = [Share(device, slices[device.backend]) for device in picked if slices[device.backend]]
    return JobPlan(spec, cases, shares)


def _suite_cases(spec: JobSpec) -> list[AnyCase]:
    cases = spec.suite_cases()
    if not cases and not spec.cases:
        raise BadInput(f"{spec.suite} has no cases of that op and type", "suite")
    return cases


def _pick(spec: JobSpec, devices: Sequence[DeviceStatus]) -> list[DeviceStatus]:
    """One device of each model, back end and driver."""
    selector = spec.devices
    if spec.manifests:
        selector = selector.model_copy(update={"backend": spec.manifests[0].backend})
    ready = [d for d in devices if d.online and d.healthy and selector.matches(d)]
    if not ready:
        raise NothingToRun(f"no device {_asked(selector)}. {_inventory(devices)}")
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
    nbytes = sum(tensor.nbytes for tensor in case.tensor_specs().values())
    seconds = _CASE_SECONDS + nbytes / _BYTES_PER_SECOND
    if spec.sanitize:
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
