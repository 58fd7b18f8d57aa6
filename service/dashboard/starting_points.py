"""Filled-in forms to begin a job from. Their files are links to the project's examples."""

from pathlib import Path
from typing import NamedTuple

from opgauge.service.dashboard.job_form import JobForm

_FOLDER = Path(__file__).with_name("examples")


class StartingPoint(NamedTuple):
    title: str
    suite: str
    files: tuple[str, ...] = ()
    """A manifest or a job file, its source, and any others."""

    def form(self) -> JobForm:
        texts = [(_FOLDER / name).read_text(encoding="utf-8") for name in self.files]
        manifest, source, *_ = *texts, "", ""
        others = list(zip(self.files[2:], texts[2:], strict=True))
        return JobForm(suite=self.suite, manifest=manifest, source=source, headers=others)


STARTING_POINTS = {
    "smoke": StartingPoint("the built-in kernels", "smoke"),
    "opencl": StartingPoint(
        "an OpenCL kernel", "smoke", ("row_norm.toml", "row_norm.cl", "group_sum.h")
    ),
    "vulkan": StartingPoint("a Vulkan shader", "smoke", ("geglu.toml", "geglu.comp", "gelu.glsl")),
    "hip": StartingPoint(
        "a HIP kernel", "smoke", ("split_argmax.toml", "split_argmax.hip", "candidate.h")
    ),
    "own-op": StartingPoint(
        "an op of your own",
        "smoke",
        ("cross_entropy.toml", "cross_entropy.cl", "cross_entropy.op.toml"),
    ),
    "formula": StartingPoint("a formula alone", "", ("generated.toml",)),
    "program": StartingPoint("a formula with its kernel", "", ("softmax.toml", "softmax.cl")),
}
