"""How inexact a kernel may be on a case."""

from dataclasses import replace

from opgauge.formula.arithmetic import TINY, Arithmetic
from opgauge.formula.graph import FLOAT_FUNCTIONS, inputs_of, reachable
from opgauge.formula.reductions import counts_among, subtracted_maximum
from opgauge.kernel.promises import Promises
from opgauge.ops import sparse
from opgauge.ops.case import Case
from opgauge.ops.premises import SIGMOIDS_REACH_ZERO, premises_of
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
    is_far = bool(data.holding("far", case.data))
    may_overflow = is_far or data.holding("any size", case.data)
    premises = premises_of(case)
    arithmetic = Arithmetic(
        # Naming f32 takes the bound from what overflows it, as a square of such values does.
        kept_in=tuple(sorted(kept_in | {"f32"} if may_overflow else kept_in - {"f32"})),
        has_narrow_sums=case.arithmetic == "f16" or promises.is_relaxed,
        factor_error=_FACTOR_ERRORS.get(case.arithmetic, 0.0),
        least_factor=TYPES["f16"].tiny if "f16" in types else 0.0,
        truncated=frozenset(FLOAT_TYPES if case.rounding == "any" else truncated),
        extra_ulps=_EMBEDDED_ULPS * promises.is_embedded,
        calls_pow=promises.calls_pow,
        keeps_nonfinite=binds and promises.keeps_nonfinite,
        functions_keep_nans=promises.functions_keep_nans,
        keeps_f16_denormals=binds and promises.keeps_f16_denormals,
        open_infinities=data.open_infinities,
        is_undefined_open=bool(case.definition.axes),
        sparse_sums=frozenset(data.sparse.sums if case.data == sparse.NAME else ()),
        exact_sums=counts_among(formula.node for formula in case.computation.formulas.outputs),
        scores="far" if is_far else "exact" if _has_exact_scores(case) else "any",
        is_near_the_top=bool(data.holding("near the top", case.data)),
        has_premise=bool(premises),
    )
    if SIGMOIDS_REACH_ZERO in premises and _shows_small_results(case, arithmetic):
        return replace(arithmetic, sigmoids_reach_zero=True)
    return arithmetic


def _shows_small_results(case: Case, arithmetic: Arithmetic) -> bool:
    """An f16 store that may flush or truncate hides an error of a few ulp of 1."""
    if all(x.dtype != "f16" for x in case.tensor_specs().values() if x.role == "output"):
        return True
    return "f16" not in arithmetic.truncated and arithmetic.flushed_below("f16") == TINY


def _has_exact_scores(case: Case) -> bool:
    """Whether each is a product of two powers of two, which is neither quantised nor capped."""
    data, specs = case.computation.data, case.tensor_specs()
    if not (single := data.holding("one power", case.data)):
        return False
    nodes = reachable(formula.node for formula in case.computation.formulas.outputs)
    scores = reachable(filter(None, map(subtracted_maximum, nodes)))
    tensors = inputs_of(scores)
    powers = single | data.holding("powers", case.data)
    is_quantised = any(specs[name].block_type for name in tensors)
    is_bent = any(node.op in FLOAT_FUNCTIONS for node in scores)
    return bool(tensors & single) and tensors <= powers and not (is_quantised or is_bent)
