"""Zip and tar archives, unpacked into the cache. Their photos are then files, whose paths outlive the run."""

import hashlib
import os
import shutil
import stat
import tarfile
import unicodedata
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import lru_cache, partial
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from typing import IO, Any, NamedTuple

from ..errors import InputError, warn
from .archive_headers import MOST_HEADER_BYTES, TarStream, stated_zip_entries
from .zip_members import open_zip_member
from .zip_names import zip_names

CACHE_VARIABLE = "HF_OOD_PROMPT_CACHE"
MOST_ENTRIES, MOST_BYTES = 500_000, 50 * 10**9
# Photos hardly compress, so a large archive that grows more than this holds something else.
MOST_GROWTH, ANY_GROWTH_UP_TO = 100, 10**9
# What is kept in memory of all the entries together, and the settings that a tar may repeat for each.
MOST_LISTING_BYTES, MOST_SHARED_HEADERS = 2 * 10**8, 100
_ZIPS = (".zip", ".tm")  # The second is a project of Teachable Machine.
_READ = (*_ZIPS, ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
ARCHIVE_SUFFIXES = (*_READ, ".7z", ".rar", ".zipx", ".tar.zst", ".z01", ".zip.001", ".7z.001", ".dmg", ".iso")
_ENCRYPTED = 0x1


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes]] | None  # None for a folder


def cache_folder() -> Path:
    """The Hub's home is spelled out, because an export runs without its library."""
    home = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    return Path(os.environ.get(CACHE_VARIABLE) or Path(os.path.expandvars(home), "hf_ood_prompt")).expanduser()


def is_archive(path: str | os.PathLike) -> bool:
    return os.fsdecode(path).lower().endswith(ARCHIVE_SUFFIXES) and os.path.isfile(path)


def unpacked(archive: Path) -> Path:
    """The folder of its files, which appears whole or not at all. The same archive is unpacked only once."""
    try:
        if not archive.name.lower().endswith(_READ):
            raise ValueError("only zip and tar archives in one piece are read")
        status = archive.stat()
        _check_limits(0, status.st_size, status.st_size)
        digest = _digest(archive.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if not (folder := cache_folder().absolute() / "archives" / digest / archive.name).is_dir():
            _unpack(archive, folder)
        elif archive.name.lower().endswith(_ZIPS):
            _check_names(archive.resolve(), digest)
        return folder
    except Exception as error:  # Each kind of compression has errors of its own.
        is_worded = isinstance(error, ValueError | NotImplementedError) or getattr(error, "errno", None)
        reason = error if is_worded else "it is damaged, was not copied to its end, or is no zip or tar archive"
        raise InputError(
            f"Cannot unpack {str(archive)!r}: {reason}. Unpack it yourself and give the folder."
        ) from error


@lru_cache
def _digest(archive: Path, *_version: int) -> str:
    with archive.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@lru_cache
def _check_names(archive: Path, _digest: str) -> None:
    """The cache may hold a copy that was unpacked under garbled names."""
    with zipfile.ZipFile(archive) as zipped:
        zip_names(zipped)


@contextmanager
def _opened(archive: Path, packed: int) -> Iterator[Iterator[_Member]]:
    if archive.name.lower().endswith(_ZIPS):
        _check_limits(stated_zip_entries(archive), 0, packed)
        with zipfile.ZipFile(archive) as zipped:
            _check_limits(len(zipped.infolist()), 0, packed)  # The stated count may be wrong.
            yield _zip_members(zipped)
    else:
        stream: Any = TarStream(archive)
        with closing(stream), tarfile.open(fileobj=stream, mode="r:") as tar:
            yield _tar_members(tar, stream, packed)


def _unpack(archive: Path, folder: Path) -> None:
    packed = archive.stat().st_size
    with _opened(archive, packed) as listed:
        members, size = [], 0
        for member in listed:
            if member.name == "/" and not member.open:  # Dropbox lists the top folder so.
                continue
            path = PureWindowsPath(unicodedata.normalize("NFC", member.name))  # which splits at both kinds of slash
            if path.anchor or ".." in path.parts:
                raise ValueError(f"the path {member.name!r} in it leads out of the archive's folder")
            members.append((path.as_posix(), member.open))
            _check_limits(len(members), size := size + member.size, packed)
        folder.parent.mkdir(parents=True, exist_ok=True)
        if size > shutil.disk_usage(folder.parent).free:
            raise ValueError(f"the cache's disk lacks {size / 1e9:.1f} GB for it ({CACHE_VARIABLE} moves the cache)")
        with TemporaryDirectory(dir=folder.parent) as scratch:
            (root := Path(scratch, "files")).mkdir()
            for name, open_member in members:
                ((root / name).parent if open_member else root / name).mkdir(parents=True, exist_ok=True)
                if open_member:
                    if (root / name).exists():
                        raise ValueError(f"it holds two files called {name!r}")
                    with open_member() as source, (root / name).open("wb") as target:
                        shutil.copyfileobj(source, target)
            try:
                root.rename(folder)
            except OSError:
                if not folder.is_dir():  # Otherwise another process was quicker.
                    raise


def _check_limits(entries: int, size: int, packed: int) -> None:
    if entries > MOST_ENTRIES:
        raise ValueError(f"it holds more than the limit of {MOST_ENTRIES:,} files and folders")
    if size > (limit := min(MOST_BYTES, max(ANY_GROWTH_UP_TO, MOST_GROWTH * packed))):
        raise ValueError(f"its files take more than {limit / 1e9:.3g} GB, which is the limit for this archive")


def _zip_members(archive: zipfile.ZipFile) -> Iterator[_Member]:
    names, guessed = zip_names(archive)
    for name, info in zip(names, archive.infolist(), strict=True):
        if info.flag_bits & _ENCRYPTED:
            raise ValueError("it is encrypted with a password")
        if stat.S_ISLNK(info.external_attr >> 16):
            raise ValueError(f"{name!r} in it is a link, and not a file")
        yield _Member(
            name, info.file_size, None if name.endswith(("/", "\\")) else partial(open_zip_member, archive, info)
        )
    if guessed:
        warn(
            f"{archive.filename!r} does not say how its file names are encoded. If {guessed[0]!r} looks wrong, "
            "unpack the archive yourself and give the folder."
        )


def _tar_members(archive: tarfile.TarFile, stream: TarStream, packed: int) -> Iterator[_Member]:
    sizes: dict[str, int] = {}
    kept = 0
    for info in archive:
        stream.allowance = MOST_HEADER_BYTES
        info.pax_headers = {}  # They have been applied, and `tarfile` would keep them all.
        kept += len(info.name + info.linkname + info.uname + info.gname) + 100 * len(info.sparse or ())
        if kept > MOST_LISTING_BYTES or len(archive.pax_headers) > MOST_SHARED_HEADERS:
            raise ValueError("the names and headers of its files are over the limit")
        _check_limits(0, stream.header_bytes, packed)
        if not (info.isfile() or info.isdir() or (info.islnk() and info.linkname in sizes)):
            raise ValueError(f"{info.name!r} in it is a link or a device, and not a file")
        sizes[info.name] = sizes[info.linkname] if info.islnk() else info.size
        content: Any = None if info.isdir() else partial(archive.extractfile, info)
        yield _Member(info.name, sizes[info.name], content)
    # `tarfile` stops without a word where the next header is missing or damaged. A whole archive ends in zeros.
    stream.allowance = None
    stream.seek(archive.offset)
    if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise EOFError
