"""Uploaded tensors."""

from tempfile import SpooledTemporaryFile

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from opgauge.service.routes.common import Reads, Store, Submitter
from opgauge.service.store import blobs
from opgauge.service.store.database import Database
from opgauge.wire.api import Blob

router = APIRouter(prefix="/blobs", tags=["blobs"])

_OCTETS = "application/octet-stream"
BINARY = {"content": {_OCTETS: {"schema": {"type": "string", "format": "binary"}}}}


@router.post("", status_code=201, openapi_extra={"requestBody": BINARY})
async def upload_blob(request: Request, db: Store, _: Submitter) -> Blob:
    """The body is a .npy file, or raw little-endian values. Equal bytes are stored once."""
    with SpooledTemporaryFile(blobs.CHUNK_BYTES) as file:
        async for piece in request.stream():
            file.write(piece)
        return await run_in_threadpool(blobs.save, db, file)


@router.head("/{blob_id}", dependencies=[Reads], response_class=Response)
def has_blob(blob_id: str, db: Store) -> Response:
    """404 unless the blob is stored."""
    return Response(headers={"Content-Length": str(blobs.get(db, blob_id).size)})


@router.get("/{blob_id}", dependencies=[Reads], response_class=Response, responses={200: BINARY})
def download_blob(blob_id: str, db: Store) -> Response:
    return stream_blob(db, blob_id)


def stream_blob(db: Database, blob_id: str) -> Response:
    headers = {
        "Content-Length": str(blobs.get(db, blob_id).size),
        "X-Content-Type-Options": "nosniff",
    }
    return StreamingResponse(blobs.chunks(db, blob_id), headers=headers, media_type=_OCTETS)
