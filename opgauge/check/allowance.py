"""How inexact a kernel may be on a case."""

from opgauge.formula.arithmetic import Arithmetic
from opgauge.formula.graph import reachable
from opgauge.kernel.promises import Promises
from opgauge.ops import sparse
from opgauge.ops.case import Case
from opgauge.ops.patterns import comb, one_power
from opgauge.ops.traps import far_below
from opgauge.tensor.dtypes import FLOAT_TYPES, TYPES

# OpenCL's embedded profile allows no function more than this beyond the full profile.
_EMBEDDED_ULPS = 2.0
# Two TF32 halves miss 2**-20 of a value, and the product of the low halves is left out.
_FACTOR_ERRORS = {"tf32": 2.0**-10, "tf32x3": 2.0**-19}


def arithmetic_of(case: Case, promises: Promises) -> Arithmetic:
    """The less exact of what the case declares and what the device promises."""
    kept_in = {"stored": {case.dtype}, "f16": {case.dtype, "f16"}}.get(case.arithmetic, set())
    kept_in |= {"f16"} if promises.is_relaxed else set()
    # No device converts to bf16 unasked: a kernel rounds those by its own code.
    nearest = {"f32": promises.rounds_f32_to_nearest, "f16": promises.rounds_f16_to_nearest}
    truncated = [dtype for dtype, is_promised in nearest.items() if not is_promised]
    binds, data = case.nonfinite == "propagate", case.computation.data
    types = {spec.dtype for spec in case.tensor_specs().values() if spec.role == "input"}
    is_far = case.data == far_below.__name__
    return Arithmetic(
        # Naming f32 takes the bound from what overflows it, as a square of such values does.
        kept_in=tuple(sorted(kept_in | {"f32"} if is_far else kept_in - {"f32"})),
        has_narrow_sums=case.arithmetic == "f16" or promises.is_relaxed,
        factor_error=_FACTOR_ERRORS.get(case.arithmetic, 0.0),
        least_factor=TYPES["f16"].tiny if "f16" in types else 0.0,
        truncated=frozenset(FLOAT_TYPES if case.rounding == "any" else truncated),
        extra_ulps=_EMBEDDED_ULPS * promises.is_embedded,
        keeps_nonfinite=binds and promises.keeps_nonfinite,
        functions_keep_nans=promises.functions_keep_nans,
        keeps_f16_denormals=binds and promises.keeps_f16_denormals,
        open_infinities=data.open_infinities,
        sparse_sums=frozenset(data.sparse.sums if case.data == sparse.NAME else ()),
        scores="far" if is_far else "exact" if _has_exact_scores(case) else "any",
    )


def _has_exact_scores(case: Case) -> bool:
    """Whether each is a product of two powers of two, which is neither quantised nor capped."""
    parts = case.definition.patterns.get(case.data, {}).values()
    if one_power.__name__ not in parts or comb.__name__ not in parts:
        return False
    nodes = reachable(formula.node for formula in case.computation.formulas.outputs)
    is_quantised = any(spec.block_type for spec in case.tensor_specs().values())
    return not is_quantised and all(node.op != "tanh" for node in nodes)
