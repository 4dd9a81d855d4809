"""The embedding cache: one SQLite file, whose transactions survive kills and let several runs share it."""

import os
import sqlite3
import threading
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager

import numpy as np

from ..errors import warn
from ..images.archives import cache_folder
from ..images.decoding import ImageSource, source_path

# The number is the format's version. It also stands for how photos are decoded, cropped and summarised.
FILE_NAME = "embeddings-v2.sqlite"
LOCK_WAIT_SECONDS = 60


class EmbeddingCache:
    """Checksummed rows by key. A cache that is damaged, or cannot be read or written, costs time, never the run."""

    def __init__(self, quiet: bool = False, table: str = "rows") -> None:
        self.table = table
        self.file = cache_folder() / FILE_NAME
        self._lock = threading.Lock()
        self.failed = quiet
        self._connection: sqlite3.Connection | None = None
        with self._guarded():
            self.file.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(self.file, timeout=LOCK_WAIT_SECONDS, check_same_thread=False)
            # Commits do not wait for the disk, and reuse one journal. They still survive a kill.
            self._connection.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = PERSIST")
            self._connection.execute(f"CREATE TABLE IF NOT EXISTS {table} (key BLOB PRIMARY KEY, value BLOB NOT NULL)")

    def read(self, keys: Sequence[bytes]) -> list[np.ndarray | None]:
        values = self.read_bytes(keys)
        return [None if value is None else np.frombuffer(value, dtype="<f4") for value in values]

    def write(self, rows: Mapping[bytes, np.ndarray]) -> None:
        self.write_bytes({key: row.astype("<f4").tobytes() for key, row in rows.items()})

    def read_bytes(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """A damaged row counts as missing, so it is made again."""
        with self._guarded():
            if self._connection:
                query = f"SELECT CAST(value AS BLOB) FROM {self.table} WHERE key = ?"
                with self._connection:
                    self._connection.execute("BEGIN")  # or each query would lock the file anew
                    found = [self._connection.execute(query, (key,)).fetchone() for key in keys]
                return [_verified(key, row) for key, row in zip(keys, found, strict=True)]
        return [None] * len(keys)

    def write_bytes(self, values: Mapping[bytes, bytes]) -> None:
        with self._guarded():
            if self._connection:
                rows = ((key, value + _checksum(key, value)) for key, value in values.items())
                with self._connection:
                    self._connection.executemany(f"INSERT OR REPLACE INTO {self.table} VALUES (?, ?)", rows)

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (sqlite3.Error, OSError) as error:
                if not self.failed:
                    self.failed = True
                    warn(f"Going on without the embedding cache {self.file}: {error}. Free some space, or delete it.")


def remember_paths(digests: Iterable[str], sources: Iterable[ImageSource]) -> None:
    """Where photos lie, by digest. This stays on the machine, so that saved models need hold no paths."""
    paths = zip(digests, map(source_path, sources), strict=True)
    with closing(EmbeddingCache()) as cache:
        cache.write_bytes({f"path {key}".encode(): os.fsencode(os.path.abspath(path)) for key, path in paths if path})


def recall_path(digest: str) -> str | None:
    with closing(EmbeddingCache(quiet=True)) as cache:
        (path,) = cache.read_bytes([f"path {digest}".encode()])
    return os.fsdecode(path) if path else None


def _checksum(key: bytes, value: bytes) -> bytes:
    return zlib.crc32(value, zlib.crc32(key)).to_bytes(4)


def _verified(key: bytes, row: tuple[bytes | None] | None) -> bytes | None:
    stored = (row and row[0]) or b""
    return stored[:-4] if stored[-4:] == _checksum(key, stored[:-4]) else None
