"""Replacing a model's files in a folder, all or nothing.

New files are written to `.saving`, which one rename turns into `.saved`. From then on readers take the model from
`.saved`, until its files have replaced the old ones. So whenever a save is cut off, the folder gives the whole old
model or the whole new one, and nothing else in the folder is touched.

Processes of one user take turns at a folder through a lock, which lies outside it so that the folder may be read-only.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from ..errors import InputError
from .formats import ADAPTER_CONFIG, ADAPTER_WEIGHTS, DETECTOR, EXAMPLES, EXAMPLES_APART_SINCE, MODEL_FILES, read_json

SCRATCH, COMMITTED = ".saving", ".saved"


def current_files(folder: Path) -> Path:
    """The folder to read the model from."""
    return folder / COMMITTED if (folder / COMMITTED).is_dir() else folder


def holds_model(folder: Path) -> bool:
    return (current_files(folder) / ADAPTER_CONFIG).is_file()


def loses_examples(folder: Path, new_files: Path) -> bool:
    """Whether the model in `folder` has examples, and the one that would replace it has none."""
    return (current_files(folder) / EXAMPLES).exists() and not (new_files / EXAMPLES).exists()


def keeps_examples_inside(folder: Path) -> bool:
    """Whether the model there was saved before examples had a file of their own."""
    try:
        version = read_json(current_files(folder) / ADAPTER_CONFIG).get("format_version")
    except InputError:
        return False
    return isinstance(version, int) and version < EXAMPLES_APART_SINCE


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Nobody else reads or writes the model there meanwhile. The thread that holds the lock may take it again."""
    name = hashlib.sha256(os.fsencode(home_of(folder))).hexdigest()[:32]
    with ExitStack() as stack:
        with suppress(OSError):  # A machine with no place for a lock must still be able to load.
            locks = Path(tempfile.gettempdir(), f"hf_ood_prompt-locks-{os.getuid() if os.name == 'posix' else ''}")
            stack.enter_context(FileLock(locks / name, is_singleton=True))
        yield


def home_of(folder: Path) -> Path:
    """The model's folder, however its files were reached."""
    folder = folder.resolve()
    return folder.parent if folder.name == COMMITTED else folder


def stamp_of(folder: Path) -> str | None:
    """It changes whenever the model there does. The card may be edited freely, and the examples are slow to read."""
    if not holds_model(folder):
        return None
    digest = hashlib.sha256()
    for file in (current_files(folder) / name for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS, DETECTOR)):
        digest.update(file.read_bytes() if file.is_file() else b"")
    return digest.hexdigest()


def check_output_folder(folder: Path, overwrite: bool) -> None:
    """Before long work: the result can be saved there, and harms nothing unasked."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"Cannot save in {str(folder)!r}: {str(existing)!r} is no folder that can be written to.")
    if holds_model(folder) and not overwrite:
        raise InputError(f"{str(folder)!r} already holds a finished model. Choose another folder, or pass --overwrite.")


@contextmanager
def replacing_model(folder: Path) -> Iterator[Path]:
    """Yields an empty folder for the new model's files."""
    scratch = folder / SCRATCH
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _publish(folder)
        scratch.mkdir()
        yield scratch
        for file in scratch.iterdir():
            _flush(file)
        scratch.rename(folder / COMMITTED)
        _publish(folder)
    except OSError as error:
        raise InputError(
            f"Cannot save the model in {str(folder)!r}: {error.strerror or error}. "
            "No earlier model there was harmed. Free some space or choose another folder, and try again."
        ) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _publish(folder: Path) -> None:
    """Finish a committed save, which may be that of a run that was killed."""
    scratch, committed = folder / SCRATCH, folder / COMMITTED
    shutil.rmtree(scratch, ignore_errors=True)
    if not committed.is_dir():
        return
    shutil.copytree(committed, scratch, copy_function=shutil.copyfile)
    for name in MODEL_FILES:
        if (scratch / name).exists():
            _flush(scratch / name)
            (scratch / name).replace(folder / name)
        else:
            (folder / name).unlink(missing_ok=True)
    shutil.rmtree(scratch)
    committed.rename(scratch)
    shutil.rmtree(scratch)


def _flush(file: Path) -> None:
    with file.open("r+b") as stream:
        os.fsync(stream.fileno())
