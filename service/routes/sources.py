"""The source of generated kernels."""

import io
import zipfile
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import PlainTextResponse

from opgauge.formula.generate import SOURCE_NAME
from opgauge.kernels.export import kernel_files
from opgauge.service.routes.common import Reads, Store
from opgauge.service.store import specs

router = APIRouter(tags=["jobs"], dependencies=[Reads])

_ZIP = "application/zip"


@router.get(
    "/jobs/{job_id}/source",
    response_class=PlainTextResponse,
    responses={200: {"content": {_ZIP: {}}}},
)
def get_generated_source(
    job_id: str,
    db: Store,
    index: Annotated[
        int | None, Query(ge=0, description="The case. Left out, the first that has a source.")
    ] = None,
    download: Annotated[
        bool, Query(description="A zip file that also holds the headers and the manifest.")
    ] = False,
) -> Response:
    """The kernel that is generated for an extra-fuse case without a program."""
    files = kernel_files(specs.get(db, job_id), index, "index")
    if not download:
        return PlainTextResponse(files[SOURCE_NAME])
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    headers = {"Content-Disposition": 'attachment; filename="fused.zip"'}
    return Response(buffer.getvalue(), media_type=_ZIP, headers=headers)
