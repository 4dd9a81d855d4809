"""Finding the images in folders."""

import mimetypes
import os
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path

from ..errors import InputError, quoted, warn
from .archives import ARCHIVE_SUFFIXES, is_archive, unpacked
from .decoding import has_image_header

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff", ".gif", ".bmp", ".avif"}
    | {".heic", ".heif", ".hif", ".jp2", ".ppm", ".pgm", ".pbm"}
)

# Under these names, `datasets` and labelling tools leave the labels beside the photos.
TABLE_NAMES = ("metadata.csv", "metadata.jsonl", "_classes.csv", "labels.csv")

# Files that may hold somebody's photos or recordings. Most raw files start like a TIFF, and would give their preview.
_UNSUPPORTED = """
.3fr .arw .cr2 .cr3 .crw .dcr .dng .erf .fff .gpr .iiq .kdc .mef .mos .mrw .nef .nrw .orf .pef .raf .raw .rw2 .rwl .sr2
.srf .srw .x3f .360 .3g2 .3gp .asf .avi .braw .flv .h264 .h265 .insv .lrv .m2ts .m4v .mjpeg .mjpg .mkv .mod .mov .mp4
.mpeg .mpg .mts .mxf .ts .webm .wmv .flac .m4a .ogg .ai .czi .dcm .dicom .doc .docx .eps .exr .fits .h5 .hdr .jxl .jxr
.lif .nd2 .nii .nii.gz .npy .npz .pdf .pptx .psb .psd .svg .tga .xcf
"""
_UNSUPPORTED_SUFFIXES = (*_UNSUPPORTED.split(), *ARCHIVE_SUFFIXES)
# Annotations can number one a photo, too many to look into each.
_TEXT_SUFFIXES = {".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".xmp", ".yaml", ".yml"}
_JUNK = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found", "thumbs.db"}
# What network drives and other tools keep beside the files.
_JUNK |= {"@__thumb", "@recycle", "#recycle", "recycler", "#snapshot", "@recently-snapshot", "_vti_cnf", "node_modules"}


def iter_image_paths(paths: Iterable[str | os.PathLike], keep_going: bool = False) -> Iterator[Path]:
    """Each named file, even a missing one, and the images at any depth in each named folder or archive, sorted.

    With `keep_going`, a folder that cannot be listed comes as itself, to be reported like an unreadable image.
    """
    unsupported: list[str] = []
    for path in map(Path, paths):
        try:
            folder = unpacked(path) if is_archive(path) else path
        except InputError:
            if not keep_going:
                raise
            folder = path
        if os.path.isdir(folder):
            yield from _walk(folder, _enclosing(folder), unsupported, keep_going)
        else:
            yield path
    _warn_of_unsupported(unsupported)


def as_folder(path: Path) -> Path:
    """An archive as the folder that was packed, without the folders that only wrap it. Any other path stays."""
    if not is_archive(path):
        return path
    folder, own_name = unpacked(path), path.name.casefold()
    while len(inside := subfolders(folder)) == 1 and not _holds_data(folder, left_out := list[str]()):
        (only,) = inside
        # A lone folder of photos is a class, unless it is the folder that the archive is named after.
        if own_name.startswith(f"{only.name.casefold()}."):
            own_name = ""
        elif len(subfolders(only)) <= _holds_data(only, []) and not any((only / n).exists() for n in TABLE_NAMES):
            break
        _warn_of_unsupported(left_out)
        folder = only
    return folder


def _holds_data(folder: Path, unsupported: list[str]) -> bool:
    return any(entry.name in TABLE_NAMES or _is_image(entry, unsupported) for entry in _entries(folder))


def images_in_folder(folder: Path) -> list[Path]:
    """All the images at any depth, of which there must be one."""
    if images := list(iter_image_paths([folder])):
        return images
    raise no_images(folder)


def subfolders(folder: Path) -> list[Path]:
    """The folders directly inside, sorted, less junk and links that lead back up."""
    enclosing = _enclosing(folder)
    return [Path(entry) for entry in _entries(folder) if os.path.isdir(entry) and _identity(entry) not in enclosing]


def images_by_folder(root: Path) -> tuple[list[Path], dict[str, list[Path]]]:
    """The images that lie in `root` itself, and those at any depth in each of its folders."""
    unsupported: list[str] = []
    folders, enclosing = subfolders(root), _enclosing(root)
    loose = [Path(entry) for entry in _entries(root) if _is_image(entry, unsupported)]
    inside = {folder.name: list(_walk(folder, enclosing | {_identity(folder)}, unsupported)) for folder in folders}
    _warn_of_unsupported(unsupported)
    if not (loose or any(inside.values())):
        raise no_images(root)
    return loose, inside


def _walk(folder: Path, seen: set[Hashable], unsupported: list[str], keep_going: bool = False) -> Iterator[Path]:
    """Depth first. The stack is its own, since Python's holds only a thousand folders."""
    stack: list[Path | os.DirEntry] = [folder]
    while stack:
        entry = stack.pop()
        if isinstance(entry, Path):
            try:
                stack += reversed(_entries(entry))
            except InputError:
                if not keep_going:
                    raise
                yield entry
        elif _is_image(entry, unsupported):
            yield Path(entry)
        elif os.path.isdir(entry) and (identity := _identity(entry)) not in seen:
            seen.add(identity)
            stack.append(Path(entry))


def _entries(folder: Path) -> list[os.DirEntry]:
    try:
        with os.scandir(folder) as entries:
            kept = [entry for entry in entries if not entry.name.startswith(".") and entry.name.lower() not in _JUNK]
    except OSError as error:
        raise InputError(f"Cannot list the folder {str(folder)!r}: {error.strerror}.") from error
    return sorted(kept, key=lambda entry: entry.name)


def _is_image(entry: os.DirEntry, unsupported: list[str]) -> bool:
    suffix = os.path.splitext(entry.name)[1].lower()
    if entry.is_symlink() and not os.path.exists(entry):
        if suffix not in IMAGE_SUFFIXES and suffix not in _TEXT_SUFFIXES:
            warn(f"Left out the link {entry.path!r}, which leads nowhere. If it stands for photos, mend it.")
        return suffix in IMAGE_SUFFIXES  # Kept, so that the lost photo is named when it is read.
    if not entry.is_file() or suffix in _TEXT_SUFFIXES:
        return False
    if suffix in IMAGE_SUFFIXES:
        return True
    is_listed = entry.name.lower().endswith(_UNSUPPORTED_SUFFIXES)
    if not is_listed and has_image_header(entry.path):
        return True
    if is_listed or (mimetypes.guess_type(f"file{suffix}")[0] or "").startswith(("image/", "video/", "audio/")):
        unsupported.append(entry.path)
    return False


def _identity(path: os.PathLike) -> Hashable:
    """Some network and cloud drives give every file the inode 0."""
    status = os.stat(path)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


def _enclosing(folder: Path) -> set[Hashable]:
    """The folder and those above it. A link to one of them would loop, or bring in other classes and splits."""
    return {_identity(path) for path in (folder, *folder.resolve().parents)}


def no_images(folder: Path) -> InputError:
    return InputError(
        f"No images in {str(folder)!r} or the folders inside it. "
        "Give a folder of JPEG, PNG, WebP, TIFF, GIF, BMP, AVIF or HEIC files."
    )


def _warn_of_unsupported(paths: list[str]) -> None:
    if paths:
        kinds = Counter(os.path.splitext(path)[1][1:].upper() for path in paths)
        warn(
            f"Left out {len(paths):,} file(s) in unsupported formats "
            f"({', '.join(f'{count:,} {kind}' for kind, count in kinds.most_common())}): {quoted(paths)}. "
            "To use the pictures in them, save those as JPEG or PNG files."
        )
