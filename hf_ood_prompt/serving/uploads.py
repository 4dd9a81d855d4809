"""The images in a request, always as bytes. Nothing that a client sends is taken for a path or a URL."""

import asyncio
import base64
import json
from typing import Any, NamedTuple

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect

UPLOAD_SECONDS = 60
_BINARY = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"files": {"type": "array", "items": _BINARY}}}
_JSON = {"type": "object", "properties": {"inputs": {"type": "string"}, "parameters": {"type": "object"}}}
_SCHEMAS = {"application/octet-stream": _BINARY, "multipart/form-data": _FORM, "application/json": _JSON}
OPENAPI_BODY = {"requestBody": {"required": True, "content": {k: {"schema": v} for k, v in _SCHEMAS.items()}}}


class Upload(NamedTuple):
    content: bytes
    name: str | None = None


async def read_uploads(request: Request, max_bytes: int) -> tuple[list[Upload], dict[str, Any]]:
    """From a file's bytes, a form of files, or the Hub's JSON with base64. Also that JSON's parameters."""
    body = await _read_body(request, max_bytes)
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return await _from_form(request, body), {}
    if not body.lstrip().startswith(b"{"):
        return [Upload(body)], {}
    try:
        payload = json.loads(body)
        text = "".join(payload["inputs"].rpartition(";base64,")[2].split())
        return [Upload(base64.b64decode(text, validate=True))], dict(payload.get("parameters") or {})
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise HTTPException(400, 'In JSON, "inputs" must be an image in base64. No path or URL is opened.') from error


async def _read_body(request: Request, max_bytes: int) -> bytes:
    too_large = HTTPException(413, f"The body is too large: the limit is {max_bytes / 1e6:g} MB.")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            async for piece in request.stream():
                body += piece
                if len(body) > max_bytes:
                    raise too_large
    except (TimeoutError, ClientDisconnect) as error:
        raise HTTPException(408, f"The whole body did not arrive within {UPLOAD_SECONDS} s.") from error
    if not body:
        raise HTTPException(400, "The body is empty. Send an image's bytes.")
    return bytes(body)


async def _from_form(request: Request, body: bytes) -> list[Upload]:
    async def replay() -> dict[str, Any]:
        return {"type": "http.request", "body": body}

    try:
        async with Request(request.scope, replay).form() as form:
            files = [each for _, each in form.multi_items() if isinstance(each, UploadFile)]
            uploads = [Upload(await file.read(), file.filename or "") for file in files]
    except ValueError as error:
        raise HTTPException(400, f"The form is damaged: {error}") from error
    if not uploads:
        raise HTTPException(400, "The form holds no file. No path or URL is opened.")
    return uploads
