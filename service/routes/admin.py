"""Tokens and upkeep."""

from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Depends, Query

from opgauge.service.routes.common import Store, needs
from opgauge.service.store import pruning, tokens
from opgauge.wire.api import Pruned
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


@router.post("/prune")
def prune(db: Store, older_than_days: Annotated[float, Query(ge=0, le=36_500)]) -> Pruned:
    """Drop timing samples, unused blobs and absent devices. Verdicts, times and tunings stay."""
    return pruning.prune(db, timedelta(days=older_than_days))
