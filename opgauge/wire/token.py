"""Access tokens."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from opgauge.base.models import Answer, AnyLetterCase, Request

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
