"""The ops. A new one is a subclass of `Case`, named in `AnyCase`."""

from typing import Annotated, get_args

from pydantic import Field, TypeAdapter

from opgauge.ops.argmax import ArgMax
from opgauge.ops.case import Case
from opgauge.ops.extra_fuse import ExtraFuse
from opgauge.ops.layernorm import LayerNorm
from opgauge.ops.splitgelu import SplitGelu

AnyCase = Annotated[LayerNorm | SplitGelu | ArgMax | ExtraFuse, Field(discriminator="op")]

OPS: dict[str, type[Case]] = {
    op.model_fields["op"].default: op for op in get_args(get_args(AnyCase)[0])
}

_CASES: TypeAdapter[AnyCase] = TypeAdapter(AnyCase)


def parse_case(fields: object) -> AnyCase:
    return _CASES.validate_python(fields)
