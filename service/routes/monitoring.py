"""What load balancers and monitors ask."""

from fastapi import APIRouter, Request
from sqlalchemy import select

from opgauge.service.routes.common import Store
from opgauge.wire.api import Health

router = APIRouter(tags=["monitoring"])


@router.get("/healthz")
def get_health(request: Request, db: Store) -> Health:
    """503 while the database is away. Needs no token."""
    with db.read() as connection:
        connection.execute(select(1))
    return Health(version=request.app.version)
