"""Bounds on what an archive says about its files, which Python would read into memory whatever its size."""

import bz2
import gzip
import io
import lzma
from pathlib import Path
from typing import Any

MOST_HEADER_BYTES = 2**20
_DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b\x08": gzip.open, b"\xfd7zXZ\0": lzma.open, b"\x5d\0\0\x80": lzma.open}
_DECOMPRESSORS |= {b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)}
# A zip ends in Zip64's record, that record's locator, and the plain record with a comment of up to 64 kB.
_ZIP64_RECORD, _ZIP64_LOCATOR, _ZIP_TAIL = 56, 20, 2**17


class TarStream:
    """A tar's decompressed bytes, of which only `allowance` more may be read. None lifts the bound."""

    def __init__(self, archive: Path) -> None:
        with archive.open("rb") as file:
            start = file.read(16)
        opener = next((each for magic, each in _DECOMPRESSORS.items() if start.startswith(magic)), open)
        self._file = opener(archive, "rb")
        self.seek = self._file.seek
        self.tell = self._file.tell
        self.seekable = self._file.seekable
        self.close = self._file.close
        self.allowance: int | None = MOST_HEADER_BYTES
        self.header_bytes = 0

    def read(self, size: int) -> bytes:
        if self.allowance is not None:
            if not 0 <= size <= self.allowance:
                raise ValueError(f"a file's header in it is over the limit of {MOST_HEADER_BYTES:,} bytes")
            self.allowance -= size
            self.header_bytes += size
        return self._file.read(size)


def stated_zip_entries(archive: Path) -> int:
    """The count in its Zip64 record, which it needs for more than 65,535 entries. Without one, 0."""
    with archive.open("rb") as file:
        file.seek(max(0, file.seek(0, io.SEEK_END) - _ZIP_TAIL))
        tail = file.read()
    start = tail.rfind(b"PK\5\6") - _ZIP64_LOCATOR - _ZIP64_RECORD
    if start < 0 or not tail.startswith(b"PK\6\6", start):
        return 0
    return int.from_bytes(tail[start + 32 : start + 40], "little")
