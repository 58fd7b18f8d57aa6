"""One case's inputs, and the examination of a kernel on them."""

import math
import random
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property, partial

from opgauge.check.hints import hints
from opgauge.check.host_buffer import HostBuffer, poison_word
from opgauge.check.judge import Findings, Judge
from opgauge.check.memory import Bytes, Memory, Spot
from opgauge.check.probes import Probes
from opgauge.check.shared import Shared, SharedFor, shared_if_small
from opgauge.check.surroundings import elements, trespasses_on
from opgauge.kernel.plan import AS_THE_OP_HAS_IT, Storage
from opgauge.kernel.promises import IEEE, Promises
from opgauge.ops.case import Case
from opgauge.ops.inputs import generate
from opgauge.ops.patterns import Image
from opgauge.ops.premises import Premise, Verdict, premises_of
from opgauge.tensor.given import ReadBlob
from opgauge.tensor.spec import Array, total_size
from opgauge.wire.verdict import Problem

Launch = Callable[[], object]


class CaseCheck:
    """Holds one copy of each tensor. With `reuse`, it also keeps two values an output element, so
    that a later examination of one run costs little more than reading the outputs."""

    def __init__(
        self,
        case: Case,
        read_blob: ReadBlob,
        reuse: bool = False,
        generation: int = 0,
        storage: Storage = AS_THE_OP_HAS_IT,
        image: Image | None = None,
        shared_for: SharedFor = shared_if_small,
    ) -> None:
        self.specs = storage.applied_to(case.tensor_specs())
        self._storage = storage
        self._case = case
        self._read_blob = read_blob
        self._reuse = reuse
        self._generation = generation
        self._image = image
        self._shared_for = shared_for
        self._shared = Shared(is_kept=False) if image else shared_for(case, generation)
        self._promises = IEEE
        self._holds_right_outputs = False
        self._spread: dict[str, float] = {}
        """For each output, the largest distance that was seen between two right results."""

    @property
    def output_poison(self) -> dict[str, int]:
        """The word that fills each output before a run."""
        return {
            name: poison_word(spec, self._case.poison())
            for name, spec in self.specs.items()
            if spec.role == "output"
        }

    def fresh(self) -> "CaseCheck":
        """The same case on other values, unless the user's own tensors pin them. Nothing is made
        before `load`, so this one can be dropped first."""
        pinned = self._case.inputs or self._case.expected
        generation = 0 if pinned else self._generation + 1
        return CaseCheck(
            self._case,
            self._read_blob,
            generation=generation,
            storage=self._storage,
            shared_for=self._shared_for,
        )

    def load(self, memory: Memory) -> None:
        """Write the inputs and their guards."""
        for buffer in self._inputs.values():
            buffer.upload(memory)

    def hold_to(self, promises: Promises) -> None:
        """Those of the device and the kernel that are examined next."""
        if promises != self._promises:
            self._promises = promises
            vars(self).pop("_judge", None)

    def hints(self, passed: Collection[str]) -> list[str]:
        """After a failure: under which other declarations the outputs at hand would be right.
        `passed` are the tensors that the kernel was given."""
        return hints(self._case, passed, self._judge.is_explained_by)

    def examine(self, memory: Memory, launch: Launch, runs: int = 2) -> Findings:
        """Run the kernel on what `load` wrote. Inputs that it damages are written again."""
        findings = self._examine(memory, launch, runs)
        self._holds_right_outputs = not findings.problems
        return findings

    def output_size(self, memory: Memory, launch: Launch) -> float:
        """Run the kernel, and add up the sizes of its outputs. That needs no reference."""
        self._launch(memory, launch)
        self._download(memory)
        return sum(total_size(output.values) for output in self._outputs.values())

    def inspect(self, memory: Memory) -> list[Problem]:
        """All that a run has left behind, where another launched it on poisoned outputs."""
        trespasses = self._trespasses(memory)
        if self._holds_right_outputs and not self._changes(memory):
            return trespasses
        self._download(memory)
        is_sure = self._judge.has_intervals and self._judge.surely_passes()
        # Only `examine` can put a premise to the test.
        problems = [] if is_sure else self._judge.judge(*premises_of(self._case)[-1:]).problems
        self._holds_right_outputs = not problems
        return trespasses + problems

    def spots(self, count: int) -> list[Spot]:
        """At random places."""
        outputs, spots = list(self._outputs.values()), []
        for output in random.choices(outputs, [each.spec.nbytes for each in outputs], k=count):
            offset, nbytes = output.stretch_around(random.randrange(output.stored.size))
            check = partial(self._spot_check, output, offset)
            spots.append(Spot(output.name, offset, nbytes, check))
        return spots

    def _spot_check(
        self, output: HostBuffer, offset: int, stretch: Bytes, memory: Memory
    ) -> list[Problem]:
        """Inspects a run only if this stretch of it is far from the last right result.
        A kernel whose runs differ within the bound is so judged a few times, not every time."""
        if not self._holds_right_outputs:
            return self.inspect(memory)
        distance = output.distance_to(stretch, offset)
        if distance <= 2 * self._spread.get(output.name, 0.0):
            return []
        problems = self.inspect(memory)
        if not problems and math.isfinite(distance):
            self._spread[output.name] = distance
        return problems

    def _examine(self, memory: Memory, launch: Launch, runs: int) -> Findings:
        if runs == 1 and self._judge.has_intervals and (again := self._repeat(memory, launch)):
            return again
        trespasses = self._run(memory, launch)
        self._download(memory)
        findings = self._judged(memory, launch)
        steady = True
        for _ in range(runs - 1):
            if trespasses:
                break
            trespasses = self._run(memory, launch)
            if changed := self._changes(memory):
                steady = False
                self._download(memory)
                findings = _reconcile(findings, self._judged(memory, launch), changed)
        findings.problems[:0] = trespasses
        if runs == 1 or not steady:
            return findings
        probes = Probes(self._inputs, self._outputs, self._judge, memory, launch)
        return probes.follow_up(findings, bool(trespasses), self._case.poison())

    @cached_property
    def _given(self) -> dict[str, Array]:
        return self._case.given_tensors(self._read_blob)

    @cached_property
    def _inputs(self) -> dict[str, HostBuffer]:
        case, buffers = self._case, {}
        seed = case.seed + (self._generation << 63)
        for name, spec in self.specs.items():
            if spec.role == "input":
                values = self._given.pop(name, None)
                if values is None:
                    make = partial(generate, case, name, spec, seed, self._image)
                    values = self._shared.input(name, make)
                buffers[name] = HostBuffer(name, spec, poison_word(spec, case.poison()), values)
                if spec.layout and (spec.layout.padding != "zero" or case.data == "dirty_padding"):
                    buffers[name].poison_padding()
        return buffers

    @cached_property
    def _outputs(self) -> dict[str, HostBuffer]:
        homes = {output: self._inputs[home] for output, home in self._storage.in_place}
        return {
            name: HostBuffer(name, self.specs[name], word, home=homes.get(name))
            for name, word in self.output_poison.items()
        }

    @cached_property
    def _judge(self) -> Judge:
        tensors = {name: buffer.values for name, buffer in self._inputs.items()} | self._given
        return Judge(self._case, tensors, self._outputs, self._reuse, self._promises, self._shared)

    def _launch(self, memory: Memory, launch: Launch) -> None:
        for output in self._outputs.values():
            output.reset(memory)
        launch()

    def _repeat(self, memory: Memory, launch: Launch) -> Findings | None:
        """Samples the inputs, unless something is off. None when they turn out damaged: an earlier
        kernel may have done that unseen, so this run says nothing."""
        self._launch(memory, launch)
        self._download(memory)
        buffers = (*self._outputs.values(), *self._inputs.values())
        if (
            self._judge.surely_passes()
            and not any(buffer.guard_damage(memory).size for buffer in buffers)
            and all(buffer.looks_unchanged(memory) for buffer in self._inputs.values())
        ):
            return Findings()
        trespasses = self._trespasses(memory)
        if any(problem.kind == "input_modified" for problem in trespasses):
            return None
        findings = self._judged(memory, launch)
        findings.problems[:0] = trespasses
        return findings

    def _judged(self, memory: Memory, launch: Launch) -> Findings:
        """Outputs that are wrong only on a premise are right if the kernel is seen to break it."""
        strict = self._judge.judge()
        for premise in premises_of(self._case) if strict.problems else ():
            if (lenient := self._judge.judge(premise)).problems:
                continue
            is_broken = premise.is_broken(partial(self._tried_on, memory, launch, premise))
            self.load(memory)
            if is_broken:
                return replace(lenient, notes=[*lenient.notes, premise.excuse])
            strict.notes += filter(None, [premise.blame])
        return strict

    def _tried_on(self, memory: Memory, launch: Launch, premise: Premise, image: Image) -> Verdict:
        other = CaseCheck(self._case, self._read_blob, storage=self._storage, image=image)
        other.hold_to(self._promises)
        other.load(memory)
        if other._run(memory, launch):
            return "fails"
        other._download(memory)
        if not other._judge.judge().problems:
            return "passes"
        return "fails" if other._judge.judge(premise).problems else "passes without it"

    def _run(self, memory: Memory, launch: Launch) -> list[Problem]:
        self._launch(memory, launch)
        return self._trespasses(memory)

    def _trespasses(self, memory: Memory) -> list[Problem]:
        return trespasses_on(self._inputs.values(), self._outputs.values(), memory)

    def _download(self, memory: Memory) -> None:
        self._holds_right_outputs = False
        for output in self._outputs.values():
            output.download(memory)

    def _changes(self, memory: Memory) -> dict[str, int]:
        """How many elements of each output differ from the run before."""
        counts = {name: output.changes(memory)[0] for name, output in self._outputs.items()}
        return {name: count for name, count in counts.items() if count}


def work_out(case: Case, generation: int, promises: Promises, shared: Shared) -> None:
    """Puts the inputs and the reference into `shared`, for a later check. The case must give no
    tensors of its own."""
    no_blobs = dict[str, bytes]().__getitem__
    check = CaseCheck(case, no_blobs, generation=generation, shared_for=lambda *_: shared)
    check.hold_to(promises)
    check._judge.reference()


def _reconcile(earlier: Findings, later: Findings, changed: dict[str, int]) -> Findings:
    """Two runs on the same inputs gave different outputs."""
    shares = [run.bound_used for run in (earlier, later) if run.bound_used is not None]
    used = max(shares, default=None)
    differences = {
        name: f"{name}: two runs on the same inputs differ in {elements(count)}"
        for name, count in changed.items()
    }
    problems = earlier.problems or later.problems
    if not problems:
        notes = [f"{text}, all within the bound" for text in differences.values()]
        return Findings([], used, list(dict.fromkeys(earlier.notes + notes)), later.is_vacuous)
    unsteady = [
        Problem(kind="nondeterministic", message=text, tensor=name, count=changed[name])
        for name, text in differences.items()
    ]
    rest = [problem for problem in problems if problem.kind != "nondeterministic"]
    return Findings(unsteady + rest, used, earlier.notes)
