"""The parts of MNN's JSON dump that are read. A field at its schema default is absent."""

# Pydantic copies a default for each instance.
# ruff: noqa: RUF012

from typing import Annotated, Any

from pydantic import Field

from opgauge.base.models import Answer


class Description(Answer):
    dims: list[int] | None = None
    data_type: str = Field(default="DT_FLOAT", alias="dataType")
    data_format: str = Field(default="NCHW", alias="dataFormat")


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


class LayerNorm(Answer):
    axis: list[int] = []
    epsilon: float = 0.0
    group: int = 1
    rms: bool = Field(default=False, alias="useRMSNorm")
    gamma: list[Any] = []
    external: list[int] = []
    """Where the weights are in a file of their own: the offset, then gamma's and beta's bytes."""


class ArgMax(Answer):
    axis: int = 0
    top_k: int = Field(default=0, alias="topK")
    with_values: int = Field(default=0, alias="outMaxVal")


class Op(Answer):
    type: str = "AbsVal"
    name: str = ""
    inputs: list[int] = Field(default=[], alias="inputIndexes")
    outputs: list[int] = Field(default=[], alias="outputIndexes")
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
