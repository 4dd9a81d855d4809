"""The images in a request, always as bytes. Nothing that a client sends is taken for a path or a URL."""

import asyncio
import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from .bodies import Upload, unpack

UPLOAD_SECONDS = 60
_BINARY = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"files": {"type": "array", "items": _BINARY}}}
_JSON = {"type": "object", "properties": {"inputs": {"type": "string"}, "parameters": {"type": "object"}}}
_SCHEMAS = {"application/octet-stream": _BINARY, "multipart/form-data": _FORM, "application/json": _JSON}
OPENAPI_BODY = {"requestBody": {"required": True, "content": {k: {"schema": v} for k, v in _SCHEMAS.items()}}}
# Some clients put a charset or a transfer encoding in Content-Encoding.
_UNCOMPRESSED = ("", "identity", "utf-8", "utf8", "binary", "base64")
# One body at a time, because unpacking takes several times its size.
_UNPACKER = ThreadPoolExecutor(1)


class Room:
    """Bounds the bytes that all requests hold together. Only the event loop's thread uses it."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes, self.held = max_bytes, 0

    @contextmanager
    def share(self) -> Iterator[Callable[[int, int], None]]:
        """Yields `hold(arrived, expected)`. Bytes count once they have arrived, so a silent client keeps nobody out."""
        own = 0

        def hold(arrived: int, expected: int) -> None:
            nonlocal own
            if self.held - own + max(arrived, expected) > self.max_bytes:
                message = f"Other uploads fill the server's limit of {self.max_bytes / 1e6:g} MB. Try again."
                raise HTTPException(503, message, {"Retry-After": "1"})
            self.held, own = self.held - own + arrived, arrived

        try:
            yield hold
        finally:
            self.held -= own


async def read_uploads(
    request: Request, max_bytes: int, hold: Callable[[int, int], None] = lambda *_: None
) -> tuple[list[Upload], dict[str, Any]]:
    """At least one image, and the parameters that the body gives."""
    body = await read_body(request, max_bytes, hold)
    codings = [each.strip() for each in ",".join(request.headers.getlist("content-encoding")).lower().split(",")]
    for coding in [each for each in reversed(codings) if each not in _UNCOMPRESSED]:
        body = await asyncio.wrap_future(_UNPACKER.submit(_inflated, body, coding, max_bytes))
        hold(len(body), 0)
    if not body:
        raise HTTPException(400, "The body is empty. Send an image's bytes.")
    return await asyncio.wrap_future(_UNPACKER.submit(unpack, body, request.headers.get("content-type", "")))


def _check_size(size: int, max_bytes: int, what: str = "body") -> None:
    if size > max_bytes:
        raise HTTPException(413, f"The {what} is too large. The limit is {max_bytes / 1e6:g} MB.")


async def read_body(request: Request, max_bytes: int, hold: Callable[[int, int], None]) -> bytes:
    _check_size(expected := int(request.headers.get("content-length", 0)), max_bytes)
    hold(0, expected)
    try:
        with io.BytesIO() as body:
            async with asyncio.timeout(UPLOAD_SECONDS):
                async for piece in request.stream():
                    body.write(piece)
                    _check_size(body.tell(), max_bytes)
                    hold(body.tell(), expected)
            return body.getvalue()
    except (TimeoutError, ClientDisconnect) as error:
        raise HTTPException(408, f"The whole body did not arrive within {UPLOAD_SECONDS} seconds.") from error


def _inflated(body: bytes, coding: str, max_bytes: int) -> bytes:
    if coding not in ("gzip", "x-gzip", "deflate"):
        message = f"The Content-Encoding {coding[:40]!r} is not supported. Use gzip, deflate or no compression."
        raise HTTPException(415, message, {"Accept-Encoding": "gzip, deflate"})
    try:
        if coding == "deflate":  # Clients differ on whether it has zlib's header, which is a multiple of 31.
            has_header = (start := int.from_bytes(body[:2])) % 31 == 0 and start >> 8 & 15 == zlib.DEFLATED
            inflater = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
            content = inflater.decompress(body, max_bytes + 1)
            if not inflater.eof and len(content) <= max_bytes:
                raise EOFError("it is cut short")
        else:
            content = gzip.GzipFile(fileobj=io.BytesIO(body)).read(max_bytes + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise HTTPException(400, f"The body is not valid {coding}, as Content-Encoding says it is: {error}.") from error
    _check_size(len(content), max_bytes, "decompressed body")
    return content
