"""Finding images and parameters in a body. Its bytes say what it is, since clients often send a default media type."""

import base64
import io
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from fastapi import HTTPException
from python_multipart.exceptions import DecodeError
from python_multipart.multipart import File, FormParser, parse_options_header

from ..images.decoding import has_image_header
from ..images.losses import Losses

MOST_PARTS = 1000
IMAGE_FIELDS = ("file", "files", "files[]", "image", "images", "inputs")
# The last two are refused, but whoever sends them expects an effect. Other fields, such as an id, are the client's own.
PARAMETER_FIELDS = ("parameters", "top_k", "function_to_apply", "score", "threshold")
NO_PATHS = "No path or URL is opened."
_JSON_START = re.compile(rb"[\s\0\xef\xbb\xbf\xfe\xff]*+[{\[]")  # after a BOM, or in UTF-16 or UTF-32


@dataclass
class Upload:
    content: bytes
    name: str | None = None
    losses: Losses = field(default_factory=lambda: Losses(quiet=True))


class _Part(NamedTuple):
    name: str
    content: bytes
    file_name: str | None = None


def unpack(body: bytes, content_type: str) -> tuple[list[Upload], dict[str, Any]]:
    media_type, options = parse_options_header(content_type)
    media_type = media_type.lower().strip()
    if _is_image(body):
        return [Upload(body)], {}
    if _JSON_START.match(body):
        return _from_json(body)
    if media_type.startswith(b"multipart/"):
        return _from_form(_multipart(body, options.get(b"boundary")))
    if image := _base64_image(body):
        return [Upload(image)], {}
    if media_type == b"application/x-www-form-urlencoded" and re.match(rb"[\w%.\[\]-]+=", body):
        return _from_form(_urlencoded(body))
    if re.match(rb"--\S+\r?\ncontent-", body, re.I):
        raise HTTPException(400, "The body is a form, but its Content-Type is not multipart/form-data with a boundary.")
    if body.startswith(b"\x1f\x8b"):
        raise HTTPException(400, "The body is compressed with gzip. Add the header Content-Encoding: gzip.")
    return [Upload(body)], {}  # The decoder names its fault.


def parameters_of(fields: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """From a form or a query string, where every value is text."""
    values: dict[str, Any] = {name: text for name, text in fields if _spelt(name) in PARAMETER_FIELDS and text}
    for name in values:
        with suppress(ValueError, RecursionError):
            values[name] = json.loads(values[name])
    return _parameters(values)


def _parameters(fields: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(nested := fields.get("parameters") or {}, dict):
        raise HTTPException(400, '"parameters" must be a JSON object, such as {"top_k": 3}.')
    pairs = [*(pair for pair in fields.items() if _spelt(pair[0]) in PARAMETER_FIELDS[1:]), *nested.items()]
    return {_spelt(name): value for name, value in pairs if value is not None}


def _spelt(name: str) -> str:
    """JavaScript clients write topK or topk."""
    return "top_k" if name.lower() in ("topk", "top-k") else name


def _is_image(content: bytes) -> bool:
    stream: Any = io.BytesIO(content)
    return has_image_header(stream)


def _base64_image(text: bytes) -> bytes | None:
    """Standard or URL-safe, with or without padding, line breaks and the start of a data URI."""
    letters = re.sub(rb"(?i)\A\s*(?:data:)?[^,]{0,200};base64,", b"", text).translate(None, b" \t\r\n").rstrip(b"=")
    with suppress(ValueError):
        content = base64.b64decode(letters + b"=" * (-len(letters) % 4), b"-_", validate=True)
        return content if _is_image(content) else None
    return None


def _from_json(body: bytes) -> tuple[list[Upload], dict[str, Any]]:
    try:
        payload = json.loads(body, strict=False)  # The `base64` command leaves raw line breaks.
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The body is neither an image nor valid JSON: {error}.") from error
    fields = payload if isinstance(payload, dict) else {}
    texts: list[Any] = inputs if isinstance(inputs := fields.get("inputs"), list) else [inputs]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise HTTPException(400, f'The JSON needs "inputs", with an image in base64 or a list of them. {NO_PATHS}')
    uploads = []
    for number, text in enumerate(texts, 1):
        if not (image := _base64_image(text.encode(errors="replace"))):
            which = f'Item {number} of "inputs"' if len(texts) > 1 else '"inputs"'
            raise HTTPException(400, f"{which} is not the base64 of an image in a supported format. {NO_PATHS}")
        uploads.append(Upload(image))
    return uploads, _parameters(fields)


def _from_form(parts: list[_Part]) -> tuple[list[Upload], dict[str, Any]]:
    """A damaged image keeps its place, so that the results line up with what was sent."""
    uploads, fields, has_file = [], [], False
    for name, content, file_name in parts:
        if _spelt(name) in PARAMETER_FIELDS and not _is_image(content):
            fields.append((name, _text(content)))
        elif content or file_name:  # A browser sends a file input that was left empty with neither.
            image = content if _is_image(content) else _base64_image(content)
            is_file = bool(image) or file_name is not None or b"\0" in content
            if is_file or name in IMAGE_FIELDS:
                uploads.append(Upload(image or content, file_name or ""))
            has_file |= is_file
    if not has_file:
        raise HTTPException(400, f"The form holds no file, and no image in base64. {NO_PATHS}")
    return uploads, parameters_of(fields)


def _urlencoded(body: bytes) -> list[_Part]:
    _check_count(body.count(b"&") + 1)
    pairs = [(name, text.encode("latin-1")) for name, text in parse_qsl(body.decode("latin-1"), encoding="latin-1")]
    # `curl -d` does not escape the plus signs of base64, so they arrive as spaces.
    return [
        _Part(name, value if name in PARAMETER_FIELDS or _is_image(value) else value.replace(b" ", b"+"))
        for name, value in pairs
    ]


def _multipart(body: bytes, boundary: bytes | None) -> list[_Part]:
    """Starlette's reader turns a part without a file name into text, and does not notice a missing end."""
    if not boundary:
        raise HTTPException(400, "The form's Content-Type names no boundary. Let your HTTP client set that header.")
    parts: list[_Part] = []
    ended: list[bool] = []

    def add(part: Any) -> None:
        _check_count(len(parts) + 1)
        name = _text(part.field_name or b"")
        if isinstance(part, File):
            part.file_object.seek(0)
            parts.append(_Part(name, part.file_object.read(), _text(part.file_name or b"")))
        else:
            parts.append(_Part(name, part.value or b""))

    in_memory: Any = {"MAX_MEMORY_FILE_SIZE": len(body)}
    try:
        FormParser("multipart/form-data", add, add, lambda: ended.append(True), boundary, config=in_memory).write(body)
    except DecodeError as error:
        message = "A part of the form cannot be decoded. Send it without the header Content-Transfer-Encoding."
        raise HTTPException(400, message) from error
    except ValueError as error:
        raise HTTPException(400, f"The form is damaged: {error}.") from error
    if not ended:
        raise HTTPException(400, "The form is cut short, or has another boundary than its Content-Type names.")
    return parts


def _check_count(parts: int) -> None:
    if parts > MOST_PARTS:
        raise HTTPException(413, f"A form may have up to {MOST_PARTS:,} fields and files.")


def _text(content: bytes) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content.decode("latin-1")
