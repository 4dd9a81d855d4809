"""Writing one file of a project, all or nothing."""

import os
from pathlib import Path


def replace_file(file: Path, content: bytes) -> None:
    scratch = file.with_name(f".{file.name}.{os.urandom(4).hex()}")
    try:
        with scratch.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        scratch.replace(file)
    finally:
        scratch.unlink(missing_ok=True)
