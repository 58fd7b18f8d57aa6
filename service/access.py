"""Who is asking, and what they may do."""

from dataclasses import dataclass

from opgauge.service.errors import Forbidden
from opgauge.wire.token import Scope, Token

TOKEN_COOKIE = "opgauge_token"
"""Where a browser carries the token's secret."""
LOCAL = "local"
"""Stands in place of a token's id for a caller who needs none."""

_INCLUDES: dict[Scope, set[Scope]] = {
    "read": {"read"},
    "submit": {"submit", "read"},
    "custom-kernel": {"custom-kernel", "submit", "read"},
    "worker": {"worker"},
    "admin": {"admin", "worker", "custom-kernel", "submit", "read"},
}


@dataclass(frozen=True)
class Caller:
    token: Token | None = None
    """None for a local user of a service that needs no tokens, who may do anything."""

    @property
    def token_id(self) -> str | None:
        return None if self.token is None else self.token.id

    @property
    def name(self) -> str:
        return self.token_id or LOCAL

    def may(self, scope: Scope) -> bool:
        return self.token is None or any(scope in _INCLUDES[held] for held in self.token.scopes)

    def require(self, scope: Scope) -> None:
        if not self.may(scope):
            raise Forbidden(f"this needs a token with the scope {scope}")
