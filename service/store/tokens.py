"""Access tokens. Secrets are long and random, so a plain hash protects them."""

import hashlib
import logging
import secrets

from sqlalchemy import bindparam, insert, select, update

from opgauge.service.errors import NotFound
from opgauge.service.store.columns import now
from opgauge.service.store.database import Database
from opgauge.service.store.tables import tokens
from opgauge.wire.token import NewToken, Token, TokenSpec

log = logging.getLogger(__name__)

_IN_FORCE = select(tokens).filter_by(digest=bindparam("digest"), revoked_at=None)


def create(db: Database, spec: TokenSpec) -> NewToken:
    secret = f"opg_{secrets.token_urlsafe(32)}"
    scopes = sorted(set(spec.scopes))
    token = Token(id=secrets.token_hex(4), name=spec.name, scopes=scopes, created_at=now())
    with db.write() as connection:
        connection.execute(insert(tokens), dict(token, digest=_digest(secret)))
    log.info("token created", extra={"token": token.id, "holder": token.name, "scopes": scopes})
    return NewToken(**dict(token), secret=secret)


def every(db: Database) -> list[Token]:
    with db.read() as connection:
        rows = connection.execute(select(tokens).order_by(tokens.c.created_at))
        return [Token(**row._mapping) for row in rows]


def revoke(db: Database, token_id: str) -> Token:
    this = tokens.c.id == token_id
    with db.write() as connection:
        in_force = tokens.c.revoked_at.is_(None)
        connection.execute(update(tokens).where(this, in_force).values(revoked_at=now()))
        row = connection.execute(select(tokens).where(this)).first()
    if row is None:
        raise NotFound("token", token_id)
    log.info("token revoked", extra={"token": token_id})
    return Token(**row._mapping)


def find(db: Database, secret: str) -> Token | None:
    with db.read() as connection:
        row = connection.execute(_IN_FORCE, {"digest": _digest(secret)}).first()
    return None if row is None else Token(**row._mapping)


def are_required(db: Database) -> bool:
    """True from the first token on. Revoked ones count, so revoking never opens a service."""
    with db.read() as connection:
        return connection.scalar(select(tokens.c.id).limit(1)) is not None


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
