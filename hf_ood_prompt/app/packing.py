"""An older step's model, stored as what has changed.

Its folder holds only an index, which gives each of its files as a list of spans. Rows of tensors, such as a photo's
features, lie in pieces that the steps share. A piece is named by its hash, and never changes.
"""

import base64
import gzip
import hashlib
import json
import re
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..formats.projects import Columns, repeatable_whitening
from ..hub.formats import DETECTOR, MODEL_FILES
from ..hub.storage import stamp_of
from .files import replace_file

INDEX = "packed.json.gz"
# Anything smaller costs less in the index than as a file, or as a span, of its own.
FEWEST_PIECE_BYTES = 4096
FEWEST_ROW_BYTES = 64
Span = dict[str, Any]
"""It has "text", "bytes" in base64, a count of "zeros", or a "piece" with "start", "rows" and their "width"."""
Places = dict[bytes, tuple[str, int]]
"""By a row's content, its piece and its first byte there."""


class DamagedError(ValueError):
    """An index or a piece is gone, or is not as it was written."""


@dataclass(frozen=True)
class Index:
    stamp: str | None
    """That the whole model had."""
    files: dict[str, list[Span]]
    left_out: Columns

    @classmethod
    def read(cls, folder: Path) -> "Index":
        try:
            index = cls(**json.loads(gzip.decompress((folder / INDEX).read_bytes())))
            is_own = set(index.files) <= set(MODEL_FILES)
            is_own = is_own and all(re.fullmatch("[0-9a-f]{64}", piece) for piece in index.pieces)
        except (FileNotFoundError, gzip.BadGzipFile, EOFError, zlib.error, ValueError, TypeError) as error:
            raise DamagedError(folder) from error
        if not is_own:
            raise DamagedError(folder)
        return index

    @property
    def shared(self) -> list[Span]:
        return [span for spans in self.files.values() for span in spans if "piece" in span]

    @property
    def pieces(self) -> set[str]:
        return {span["piece"] for span in self.shared}


class Pieces:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def pack(self, model: Path, like: Path | None) -> None:
        """Replace a whole model by an index, which shares rows with the packed model `like`."""
        left_out = repeatable_whitening(model)
        places: Places = {}
        if like:
            with suppress(DamagedError):  # The rows are then stored afresh.
                places = self._places(Index.read(like))
        files = {}
        for file in filter(Path.exists, (model / name for name in MODEL_FILES)):
            if file.suffix == ".safetensors":
                files[file.name] = list(self._spans(file, left_out if file.name == DETECTOR else (), places))
            else:
                files[file.name] = [_inline(file.read_bytes())]
        index = Index(stamp_of(model), files, left_out)
        replace_file(model / INDEX, gzip.compress(json.dumps(vars(index)).encode(), compresslevel=6))
        # The config goes first. Without it the folder holds no whole model, and the index counts.
        for name in MODEL_FILES:
            (model / name).unlink(missing_ok=True)

    def _spans(self, file: Path, left_out: Collection[str], places: Places) -> Iterator[Span]:
        content = file.read_bytes()
        header_end = 8 + int.from_bytes(content[:8], "little")
        header = json.loads(content[8:header_end])
        header.pop("__metadata__", None)
        yield _inline(content[:8])
        yield _inline(content[8:header_end])
        end = header_end
        for name, tensor in sorted(header.items(), key=lambda each: each[1]["data_offsets"]):
            start = end
            end = header_end + tensor["data_offsets"][1]
            if name in left_out:
                yield {"zeros": end - start}
            elif end - start < FEWEST_PIECE_BYTES:
                yield _inline(content[start:end])
            else:
                width = (end - start) // tensor["shape"][0]
                yield from self._shared(content[start:end], width if width >= FEWEST_ROW_BYTES else end - start, places)
        if end != len(content):
            raise DamagedError(file)

    def _shared(self, tensor: bytes, width: int, places: Places) -> list[Span]:
        """Each tensor's new rows get a piece of their own, so that a photo's row keeps no old head alive."""
        rows = [tensor[start : start + width] for start in range(0, len(tensor), width)]
        new = [row for row in dict.fromkeys(rows) if row not in places]
        if new:
            content = b"".join(new)
            piece = hashlib.sha256(content).hexdigest()
            self.folder.mkdir(exist_ok=True)
            replace_file(self.folder / piece, content)
            places |= {row: (piece, number * width) for number, row in enumerate(new)}
        spans: list[Span] = []
        follows = None
        for row in rows:
            piece, start = places[row]
            if (piece, start) == follows:
                spans[-1]["rows"] += 1
            else:
                spans.append({"piece": piece, "start": start, "rows": 1, "width": width})
            follows = piece, start + width
        return spans

    def _places(self, index: Index) -> Places:
        pieces = self._read(index)
        places = {}
        for span in index.shared:
            for row in range(span["rows"]):
                start = span["start"] + row * span["width"]
                places[pieces[span["piece"]][start : start + span["width"]]] = span["piece"], start
        return places

    def _read(self, index: Index) -> dict[str, bytes]:
        pieces = {}
        for piece in index.pieces:
            file = self.folder / piece
            pieces[piece] = file.read_bytes() if file.is_file() else b""
            if hashlib.sha256(pieces[piece]).hexdigest() != piece:
                raise DamagedError(file)
        return pieces

    def files_of(self, index: Index) -> dict[str, bytes]:
        """With zeros for what is left out."""
        pieces = self._read(index)
        return {name: b"".join(_content(span, pieces) for span in spans) for name, spans in index.files.items()}


def _inline(content: bytes) -> Span:
    try:
        return {"text": content.decode()}  # which compresses far better
    except UnicodeDecodeError:
        return {"bytes": base64.b64encode(content).decode()}


def _content(span: Span, pieces: dict[str, bytes]) -> bytes:
    if "piece" in span:
        return pieces[span["piece"]][span["start"] : span["start"] + span["rows"] * span["width"]]
    if "zeros" in span:
        return bytes(span["zeros"])
    return span["text"].encode() if "text" in span else base64.b64decode(span["bytes"])
