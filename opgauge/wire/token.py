"""Access tokens, and the labels that are reserved for some."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from opgauge.base.models import Answer, AnyLetterCase, Request
from opgauge.wire.job import LabelName, LabelValue

Scope = Annotated[Literal["read", "submit", "custom-kernel", "worker", "admin"], AnyLetterCase]


class TokenSpec(Request):
    name: str = Field(min_length=1, max_length=200)
    """Says who holds it."""
    scopes: list[Scope] = Field(min_length=1, max_length=16)
    """`submit` includes `read`; `custom-kernel` includes `submit`; `admin` includes all."""


class Token(Answer):
    id: str
    name: str
    scopes: list[Scope]
    created_at: datetime
    revoked_at: datetime | None = None


class NewToken(Token):
    secret: str
    """Sent as `Authorization: Bearer SECRET`. Only its hash is stored, so it is shown once."""


class Reservation(Request):
    """Only these tokens may give a job this label, and only their jobs count in its baseline."""

    name: LabelName
    value: LabelValue
    tokens: list[Annotated[str, Field(max_length=200)]] = Field(min_length=1, max_length=100)
    """Names or ids. A name stands for every token that has it, so a token can be replaced."""
