"""Writing a result whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from .errors import InputError


@contextmanager
def replacing_file(file: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields where to write. Only when the block ends well does that take the place of `file`."""
    try:
        if _is_stream(Path(file)):
            yield Path(file)
            return
        target = Path(file).resolve()  # A link stays a link.
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=target.parent, prefix=".writing") as folder:
            scratch = Path(folder, Path(file).name)
            yield scratch
            with scratch.open("r+b") as stream:
                os.fsync(stream.fileno())
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)
    except OSError as error:
        raise InputError(
            f"Cannot write {os.fspath(file)!r}: {error.strerror or error}. No earlier file there was harmed. "
            "Free some space or choose another path, and try again."
        ) from error


def write_whole(file: str | os.PathLike[str], text: str) -> None:
    with replacing_file(file) as scratch:
        scratch.write_text(text, encoding="utf-8")


def _is_stream(file: Path) -> bool:
    """A pipe or a device cannot be replaced. Nor can standard output, even where it leads to a file."""
    is_descriptor = file.as_posix().startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return is_descriptor or (file.exists() and not file.is_file())
