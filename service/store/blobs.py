"""Uploaded tensors. They live in the database, in chunks, where every replica sees them."""

import hashlib
import itertools
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile

from sqlalchemy import Connection, insert, select, update

from opgauge.base import limits
from opgauge.service.errors import NotFound
from opgauge.service.store.columns import now
from opgauge.service.store.database import Database, upsert
from opgauge.service.store.tables import blob_chunks, blobs
from opgauge.wire.api import Blob

CHUNK_BYTES = limits.MIB


def save(db: Database, file: "SpooledTemporaryFile[bytes]") -> Blob:
    file.seek(0)
    blob = Blob(id=hashlib.file_digest(file, "sha256").hexdigest(), size=file.tell())
    file.seek(0)
    with db.write() as connection:
        adding = upsert(connection.dialect.name, blobs).values(**dict(blob), used_at=now())
        if connection.scalar(adding.on_conflict_do_nothing().returning(blobs.c.id)) is None:
            touch(connection, blob.id)
            return blob
        for position, data in enumerate(iter(lambda: file.read(CHUNK_BYTES), b"")):
            row = {"blob": blob.id, "position": position, "data": data}
            connection.execute(insert(blob_chunks), row)
    return blob


def get(db: Database, blob_id: str) -> Blob:
    with db.read() as connection:
        size = connection.scalar(select(blobs.c.size).where(blobs.c.id == blob_id))
    if size is None:
        raise NotFound("blob", blob_id)
    return Blob(id=blob_id, size=size)


def chunks(db: Database, blob_id: str) -> Iterator[bytes]:
    """Each chunk is a query of its own, so that a slow reader holds no connection."""
    query = select(blob_chunks.c.data).where(blob_chunks.c.blob == blob_id)
    for position in itertools.count():
        with db.read() as connection:
            data = connection.scalar(query.where(blob_chunks.c.position == position))
        if data is None:
            return
        yield data


def read(db: Database, blob_id: str) -> bytes:
    return b"".join(chunks(db, blob_id))


def touch(connection: Connection, blob_id: str) -> None:
    """Mark a blob as in use, which keeps pruning from it."""
    if not connection.execute(
        update(blobs).where(blobs.c.id == blob_id).values(used_at=now())
    ).rowcount:
        raise NotFound("blob", blob_id)
