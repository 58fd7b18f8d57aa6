"""The built-in ops' cases, made in few words."""

from opgauge.ops import OPS

LayerNorm, SplitGelu, ArgMax, ExtraFuse = (
    OPS[name] for name in ("layernorm", "splitgelu", "argmax", "extra-fuse")
)


def cols_of(case):
    return case.variables()["cols"]
