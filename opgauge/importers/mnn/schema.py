"""The parts of MNN's JSON dump that are read. A field at its schema default is absent."""

# Pydantic copies a default for each instance.
# ruff: noqa: RUF012

from typing import Annotated, Any

from pydantic import AliasChoices, Field

from opgauge.base.models import Answer

ROUNDING = "the dump rounds floats to six decimals: compare f32 constants and eps with the model's"


class Description(Answer):
    dims: list[int] | None = None
    data_type: str = Field(default="DT_FLOAT", alias="dataType")
    data_format: str = Field(default="NCHW", alias="dataFormat")


class Constant(Description):
    int32s: list[int] = []


class Conversion(Answer):
    dest: str = "NCHW"


class Blob(Answer):
    int8s: list[Annotated[int, Field(ge=-128, le=255)]] = []
    int32s: list[int] = []
    float32s: list[float] = []


class Input(Answer):
    dims: list[int] | None = None
    dtype: str = "DT_FLOAT"
    dformat: str = "NC4HW4"


class Numbers(Answer):
    i: list[int] = []


class Attribute(Answer):
    key: str = ""
    i: int = 0
    b: bool = False
    tensor: Blob = Blob()
    numbers: Numbers = Field(default=Numbers(), alias="list")


class Extra(Answer):
    attr: list[Attribute] = []


class Norm(Answer):
    epsilon: float = 0.0
    group: int = 1
    gamma: list[Any] = []
    external: list[int] = []
    """Where the weights are in a file of their own: the offset, then gamma's and beta's bytes."""

    @property
    def weights(self) -> int:
        """How many values gamma has."""
        return len(self.gamma) or sum(self.external[1:2]) // 4


class LayerNorm(Norm):
    axis: list[int] = []
    rms: bool = Field(default=False, alias="useRMSNorm")


class GroupNorm(Norm):
    swish: int = Field(default=0, alias="bSwish")


class Options(Answer):
    """The parameters of the simpler ops."""

    axis: int = 0
    function: str = Field(default="ABS", alias="opType")
    slope: float = 0
    low: float = Field(default=0, alias="minValue")
    high: float = Field(default=6, alias="maxValue")
    largest: bool = True
    transpose_a: bool = Field(default=False, validation_alias=AliasChoices("transposeA", "adjX"))
    transpose_b: bool = Field(default=False, validation_alias=AliasChoices("transposeB", "adjY"))


class ArgMax(Answer):
    axis: int = 0
    top_k: int = Field(default=0, alias="topK")
    with_values: int = Field(default=0, alias="outMaxVal")


class Op(Answer):
    type: str = "AbsVal"
    name: str = ""
    inputs: list[int] = Field(default=[], alias="inputIndexes")
    outputs: list[int] = Field(default=[], alias="outputIndexes")
    data_format: str = Field(default="NHWC", alias="defaultDimentionFormat")
    main: dict[str, Any] = {}


class Described(Answer):
    index: int = 0
    blob: Description = Description()


class Subgraph(Answer):
    nodes: list[Op] = []


class Net(Answer):
    oplists: list[Op]
    names: list[str] = Field(default=[], alias="tensorName")
    described: list[Described] = Field(default=[], alias="extraTensorDescribe")
    subgraphs: list[Subgraph] = []
