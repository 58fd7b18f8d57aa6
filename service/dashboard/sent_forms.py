"""A submitted form as text alone, so that a page can hold all of it and send it again."""

import base64

from fastapi import Request

from opgauge.base import limits

BINARY = "data:;base64,"
"""Begins the text of a file that is not text, such as a SPIR-V module."""

_MOST_FIELDS = 4 * limits.SOURCE_FILES


async def fields_of(request: Request) -> list[tuple[str, str]]:
    """An upload becomes the two fields of a pasted file."""
    found = []
    async with request.form(
        max_files=limits.SOURCE_FILES, max_fields=_MOST_FIELDS, max_part_size=limits.BODY_BYTES
    ) as form:
        for name, value in form.multi_items():
            if isinstance(value, str):
                found.append((name, value))
            elif value.filename:
                text = as_text(value.filename, await value.read())
                found += [("header_name", value.filename), ("header_text", text)]
    return found


def as_text(name: str, content: bytes) -> str:
    if name.lower().endswith((".spv", ".npy", ".bin", ".raw")) or b"\0" in content:
        return BINARY + base64.b64encode(content).decode()
    return content.decode("utf-8-sig", errors="replace")
