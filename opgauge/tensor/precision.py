"""What the float formats can resolve. docs/conformance.md derives the bounds from these."""

from dataclasses import dataclass

import numpy as np

from opgauge.tensor.spec import Array

_EXPONENT_BITS = np.int64(0x7FF << 52)


@dataclass(frozen=True)
class Format:
    epsilon: float
    """The step from 1 to the next value."""
    tiny: float
    """The smallest normal value. A device may flush what lies below to 0."""
    largest: float

    def spacing(self, values: Array) -> Array:
        """The step between neighbouring values of this format, at each float64 value."""
        binade: Array = (values.view(np.int64) & _EXPONENT_BITS).view(np.float64)
        np.maximum(binade, self.tiny, out=binade)
        binade *= self.epsilon
        return binade


FORMATS = {
    "f32": Format(2.0**-23, 2.0**-126, (2 - 2.0**-23) * 2.0**127),
    "f16": Format(2.0**-10, 2.0**-14, 65504.0),
    "bf16": Format(2.0**-7, 2.0**-126, (2 - 2.0**-7) * 2.0**127),
}
F32 = FORMATS["f32"]

U = F32.epsilon / 2
"""The relative error of one f32 operation. An error of one ulp is at most 2 U."""
