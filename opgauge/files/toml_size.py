"""Counts a TOML text before it is parsed. The parser takes most of a kilobyte for a table, which a
dotted key makes from two bytes, and some 200 bytes for any other value."""

import re

from opgauge.base import limits
from opgauge.base.errors import BadInput

# Each may lack its end, so that no search starts twice over the same text.
_STRING_OR_COMMENT = re.compile(
    r'"""(?:[^"\\]++|\\.|"(?!""))*+"{0,5}'
    r"|'''(?:[^']++|'(?!''))*+'{0,5}"
    r"""|"(?:[^"\\\n]++|\\.)*+"?|'[^'\n]*+'?|#[^\n]*+""",
    re.DOTALL,
)
_FRACTION = re.compile(r"(?<![\w.])[\d_]++\.\d[\w+-]*+(?![ \t]*+[.=])")


def require_small(text: str) -> None:
    if len(text) <= limits.TOML_TABLES:
        return
    bare = _STRING_OR_COMMENT.sub("", text)
    if sum(map(bare.count, ",=[")) > limits.TOML_VALUES:
        raise _too_many(f"{limits.TOML_VALUES:,} values")
    if sum(map(_FRACTION.sub("", bare).count, "{.")) > limits.TOML_TABLES:
        raise _too_many(f"{limits.TOML_TABLES:,} inline tables and dots in keys")


def _too_many(limit: str) -> BadInput:
    return BadInput(
        f"holds more than the limit of {limit} for TOML; save it as JSON, or its tensors as .npy"
    )
