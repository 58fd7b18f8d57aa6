"""Tokens and upkeep."""

from fastapi import APIRouter, Depends

from opgauge.service.routes.common import Store, needs
from opgauge.service.store import tokens
from opgauge.wire.job import Page
from opgauge.wire.token import NewToken, Token, TokenSpec

router = APIRouter(tags=["admin"], dependencies=[Depends(needs("admin"))])


@router.post("/tokens", status_code=201)
def create_token(spec: TokenSpec, db: Store) -> NewToken:
    """From the first token on, every request to the service needs one."""
    return tokens.create(db, spec)


@router.get("/tokens")
def list_tokens(db: Store) -> Page[Token]:
    """Every token, revoked ones too, on one page."""
    return Page[Token](items=tokens.every(db))


@router.delete("/tokens/{token_id}")
def revoke_token(token_id: str, db: Store) -> Token:
    return tokens.revoke(db, token_id)
