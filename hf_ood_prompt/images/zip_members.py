"""A zip's files, read in pieces. `zipfile` expands bzip2 and LZMA data before it looks at the stated size."""

import bz2
import copy
import io
import lzma
import zipfile
import zlib
from typing import IO, Any

_PIECE = 2**16
# In a zip, LZMA data starts with a version and a length, and then the coder's settings.
_LZMA_VERSION_AND_LENGTH, _LZMA_SETTINGS = 4, 5
_UNKNOWN_SIZE = b"\xff" * 8


def open_zip_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> IO[bytes]:
    if info.compress_type not in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        return archive.open(info)
    as_stored: Any = copy.copy(info)
    as_stored.compress_type = zipfile.ZIP_STORED
    as_stored.file_size = info.compress_size
    as_stored.CRC = None  # It is that of the expanded bytes.
    return io.BufferedReader(_Expanded(archive.open(as_stored), info))


class _Expanded(io.RawIOBase):
    """Never expands more than is asked for, or than the file's stated size."""

    def __init__(self, packed: IO[bytes], info: zipfile.ZipInfo) -> None:
        self._packed = packed
        self._info = info
        self._left = info.file_size
        self._checksum = 0
        self._decompressor: bz2.BZ2Decompressor | lzma.LZMADecompressor
        if info.compress_type == zipfile.ZIP_BZIP2:
            self._decompressor = bz2.BZ2Decompressor()
        else:
            packed.read(_LZMA_VERSION_AND_LENGTH)
            self._decompressor = lzma.LZMADecompressor(lzma.FORMAT_ALONE)
            self._decompressor.decompress(packed.read(_LZMA_SETTINGS) + _UNKNOWN_SIZE)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        expanded = b""
        while self._left and not expanded:
            is_hungry = self._decompressor.needs_input
            piece = self._packed.read(_PIECE) if is_hungry else b""
            expanded = self._decompressor.decompress(piece, min(len(buffer), self._left))
            if is_hungry and not piece and not expanded:
                raise EOFError
        self._left -= len(expanded)
        self._checksum = zlib.crc32(expanded, self._checksum)
        if not self._left and self._checksum != self._info.CRC:
            raise zipfile.BadZipFile(f"{self._info.filename!r} has a wrong checksum")
        buffer[: len(expanded)] = expanded
        return len(expanded)

    def close(self) -> None:
        self._packed.close()
        super().close()
