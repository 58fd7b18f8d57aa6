"""A generated kernel as files, to read, or to edit and run with `--kernel`."""

import tomlkit

from opgauge.base.errors import BadInput
from opgauge.kernels import generated_kernel, is_generated
from opgauge.wire.job import JobSpec

MANIFEST_NAME = "fused.toml"


def kernel_files(job: JobSpec, index: int | None, field: str) -> dict[str, str]:
    """For the case at `index`, which `field` gave; left out, for the first that has any."""
    cases = [*job.cases, *job.suite_cases()]
    generated = {place: case for place, case in enumerate(cases) if is_generated(case)}
    if not generated:
        raise BadInput(
            "a kernel is generated only for an op that has no written one, or for extra-fuse "
            "without a program"
        )
    if index is not None and index not in generated:
        raise BadInput(
            f"case {index} has no generated kernel; the first that has one is {min(generated)}",
            field,
        )
    # The source is the same on every back end, and a manifest that names none runs on any.
    manifest = generated_kernel(generated[min(generated) if index is None else index], "opencl")
    fields = manifest.model_dump(mode="json", exclude_defaults=True, exclude={"backend", "files"})
    return manifest.files | {MANIFEST_NAME: tomlkit.dumps(fields)}
