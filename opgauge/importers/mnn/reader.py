"""Goes through the ops of a dump."""

from dataclasses import replace

from opgauge.base.errors import BadInput
from opgauge.base.validation import validate
from opgauge.importers.draft import Fields, JobDraft, Skip, require_known
from opgauge.importers.mnn import schema
from opgauge.importers.mnn.extra import extra_case
from opgauge.importers.mnn.fixed_ops import CASES
from opgauge.importers.mnn.shapes import MnnTensor, described, outputs_of


def read_mnn(dump: Fields, draft: JobDraft) -> None:
    if draft.choices.dims:
        raise BadInput("an MNN dump has no symbolic sizes; use --shape", "--dim")
    net = validate(schema.Net, dump)
    require_known(list(draft.choices.shapes), net.names, "--shape")
    model = _Model(net, draft)
    for place, op in enumerate(net.oplists):
        try:
            model.read(op, op.name or f"op {place}")
        except Skip as reason:
            draft.skipped[f"{op.type}: {reason}"] += 1
        except BadInput as error:
            raise BadInput(str(error), f"op {op.name or place}") from None
    draft.skipped.update(f"{op.type}: in a subgraph" for g in net.subgraphs for op in g.nodes)


class _Model:
    def __init__(self, net: schema.Net, draft: JobDraft) -> None:
        shapes = draft.choices.shapes
        self._names = dict(enumerate(net.names))
        self._draft = draft
        self._given = {index: shapes[name] for index, name in self._names.items() if name in shapes}
        self._tensors = {item.index: described(item.blob) for item in net.described}

    def read(self, op: schema.Op, name: str) -> None:
        inputs = [self._tensor(index) for index in op.inputs]
        for index, tensor in zip(op.outputs, outputs_of(op, inputs), strict=False):
            if op.type == "Const" or not self._tensors.get(index, MnnTensor()).shape:
                self._tensors[index] = tensor
        if op.type in ("Input", "Const"):
            return
        if op.type != "Extra" and op.type not in CASES:
            self._draft.skipped[op.type] += 1
            return
        if not inputs:
            raise Skip("it has no input")
        self._require_shapes(op)
        if op.type == "Extra":
            own = {k: (self._name(k), self._tensor(k)) for k in (*op.inputs, *op.outputs)}
            case = extra_case(op, own, self._draft)
            to_supply = [
                f"the reference of {output}: edit it, or import with --reference {output}=FORMULA"
                for output, text in case["reference"].items()
                if not text
            ]
        else:
            case = CASES[op.type](op, inputs, self._draft)
            case = {"op": case["op"], "shape": inputs[0].shape, "dtype": inputs[0].dtype} | case
            lost = "eps: the dump shows 0 for anything below 5e-7, such as 1e-12"
            to_supply = [lost] if case.get("eps") == 0 else []
        self._draft.add([name], case, to_supply)

    def _require_shapes(self, op: schema.Op) -> None:
        has_several = op.type in ("Extra", "MatMul", "BatchMatMul")
        for index in op.inputs if has_several else op.inputs[:1]:
            if not self._tensor(index).shape:
                self._draft.note("a model converted with --saveStaticModel has every shape")
                raise Skip(f"the dump lacks the shape of {self._name(index)}; --shape can give it")

    def _tensor(self, index: int) -> MnnTensor:
        known = self._tensors.get(index, MnnTensor())
        return replace(known, dims=self._given.get(index, known.dims))

    def _name(self, index: int) -> str:
        return self._names.get(index, f"tensor{index}")
