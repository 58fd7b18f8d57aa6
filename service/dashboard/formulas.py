"""An op's formulas as they read for one case: without the branches that its form does not take."""

import ast
from contextlib import suppress

from opgauge.base.errors import BadInput
from opgauge.formula.graph import Shape
from opgauge.kernel.expressions import Scope
from opgauge.ops.case import Case


def formulas_of(case: Case) -> dict[str, str]:
    """By name: the steps that the outputs need, and then the outputs."""
    outputs = {formula.name: formula.text for formula in case.computation.formulas.outputs}
    written = case.definition.let | outputs
    form, found, needed = _Form(case, written), {}, set(outputs)
    try:
        while needed:
            name = needed.pop()
            tree = form.tree_of(name)
            # An output that only names a step takes that step's place.
            if isinstance(tree, ast.Name) and tree.id in case.definition.let:
                tree = form.tree_of(tree.id)
            is_as_written = ast.dump(tree) == ast.dump(_parsed(written[name]))
            found[name] = written[name] if is_as_written else ast.unparse(tree)
            named = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
            needed |= (named & written.keys()) - found.keys()
    except (SyntaxError, RecursionError):
        # Only the branches that a case takes have been checked.
        return written
    return {name: found[name] for name in written if name in found}


def shapes_read(case: Case) -> dict[str, Shape]:
    """The inputs that the formulas read in another shape than their own, such as folded to rows."""
    views, specs = case.computation.views, case.tensor_specs().items()
    return {name: views[name] for name, x in specs if x.role == "input" and views[name] != x.shape}


def about(case: Case) -> str | None:
    """The op's description is of its default form, and may be untrue of another."""
    op = case.definition
    return op.about if op.reference and op.fields.keys().isdisjoint(case.brief()) else None


def _parsed(text: str) -> ast.expr:
    return ast.parse(f"(\n{text}\n)", mode="eval").body


class _Form(ast.NodeTransformer):
    def __init__(self, case: Case, written: dict[str, str]) -> None:
        fields = {name: getattr(case, name) for name in case.definition.fields}
        self._scope = Scope(fields | case.computation.sizes, {})
        self._written, self._steps = written, case.definition.let
        self._trees: dict[str, ast.AST] = {}

    def tree_of(self, name: str) -> ast.AST:
        if name not in self._trees:
            self._trees[name] = self.visit(_parsed(self._written[name]))
        return self._trees[name]

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        # A condition on a tensor is no choice of form, and stays.
        with suppress(BadInput):
            holds = self._scope.evaluate(ast.unparse(node.test), "")
            taken: ast.AST = self.visit(node.body if holds else node.orelse)
            return taken
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        """A step that only renames something is left out."""
        step = self.tree_of(node.id) if node.id in self._steps else node
        return step if isinstance(step, ast.Name) else node
