"""Tokens, reserved labels and upkeep."""

from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Depends, Query

from opgauge.base.notation import pairs
from opgauge.service.routes.common import Store, needs
from opgauge.service.store import pruning, reservations, tokens
from opgauge.wire.api import Pruned
from opgauge.wire.job import Page
from opgauge.wire.token import NewToken, Reservation, Token, TokenSpec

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


@router.post("/reservations")
def reserve_label(reservation: Reservation, db: Store) -> Reservation:
    """Keep a label for some tokens, in place of any that had it. The jobs of all others, earlier
    ones too, stay out of its baseline."""
    return reservations.save(db, reservation)


@router.get("/reservations")
def list_reservations(db: Store) -> Page[Reservation]:
    """Every reserved label, on one page."""
    return Page[Reservation](items=reservations.every(db))


@router.delete("/reservations")
def release_label(
    db: Store, label: Annotated[str, Query(description="NAME=VALUE.")]
) -> Reservation:
    [(name, value)] = pairs([label], "label").items()
    return reservations.release(db, name, value)


@router.post("/prune")
def prune(db: Store, older_than_days: Annotated[float, Query(ge=0, le=36_500)]) -> Pruned:
    """Drop timing samples, unused blobs and absent devices. Verdicts, times and tunings stay."""
    return pruning.prune(db, timedelta(days=older_than_days))
