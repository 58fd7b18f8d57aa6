"""How exact a kernel has to be: what its case declares, and what its device promises."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from opgauge.tensor.dtypes import F32, TYPES

ULP = F32.epsilon
"""The largest relative step of f32. Vulkan may round either way, so one operation may cost it."""
TINY = F32.tiny


@dataclass(frozen=True)
class Arithmetic:
    """By default, IEEE 754's f32."""

    kept_in: tuple[str, ...] = ()
    """The narrow types to which any intermediate value may be rounded."""
    has_narrow_sums: bool = False
    factor_error: float = 0.0
    """The relative error of each input of a matrix product."""
    least_factor: float = 0.0
    """Tensor cores align a smaller input, which is an f16 denormal, as if it had this size."""
    truncated: frozenset[str] = frozenset()
    """The types in which a rounding may go either way, and so cost a whole step."""
    extra_ulps: float = 0.0
    """What a division or a function may cost on top of its usual limit."""
    calls_pow: bool = False
    """So a square, a root or an exponential may be as coarse as that."""
    keeps_nonfinite: bool = True
    functions_keep_nans: bool = True
    keeps_f16_denormals: bool = True
    open_infinities: frozenset[str] = frozenset()
    """The inputs in which an infinity may lead to anything."""
    is_undefined_open: bool = False
    """A kernel may guard against a division by 0, or a NaN made of numbers, that would leave an
    output infinite or NaN."""
    sparse_sums: frozenset[object] = frozenset()
    """The `sum_key` of each sum that the data were made for. Only its terms other than 0 count."""
    exact_sums: frozenset[object] = frozenset()
    """The `sum_key` of each count, whose terms are all 0 or 1."""
    scores: Literal["any", "far", "exact"] = "any"
    """What the data make of a softmax's: far below 0, or one power of two each before the scale."""
    is_near_the_top: bool = False
    """The data may overflow f16 in one order of the operations, and not in another."""
    is_of_hidden_scores: bool = False
    """Those that overflow to -inf get the weight 0 all the same."""
    has_premise: bool = False
    """Running means go from the left, in few lanes, and the largest score less the maximum is 0."""
    sigmoids_reach_zero: bool = False
    """As terms of a sum, where a whole row of their last bits would hide a wrong count."""

    def rounding(self, dtype: str) -> float:
        """The relative cost of one rounding to this type."""
        return TYPES[dtype].epsilon / (1 if dtype in self.truncated else 2)

    @cached_property
    def narrowing(self) -> float:
        """The relative cost of keeping a value in a narrow type."""
        return max(map(self.rounding, self.kept_in), default=0.0)

    @cached_property
    def adding(self) -> float:
        """The relative cost of one addition in a long sum."""
        return self.narrowing if self.has_narrow_sums else self.rounding("f32")

    @cached_property
    def tiny(self) -> float:
        return max(TYPES[each].tiny for each in ("f32", *self.kept_in))

    @cached_property
    def largest(self) -> float:
        # Most kernels that round their weights to f16 keep their scores in f32.
        kept_in = () if self.scores == "far" and self.has_premise else self.kept_in
        if self.is_near_the_top and "f16" in kept_in:
            return 0.0
        return min(TYPES[each].largest for each in ("f32", *kept_in))

    def flushed_below(self, dtype: str) -> float:
        """The size under which a load or a store of this type may give 0. bf16's denormals are
        f32's, which any operation may flush."""
        is_kept = self.keeps_f16_denormals and dtype not in self.kept_in
        return TINY if is_kept else TYPES[dtype].tiny
