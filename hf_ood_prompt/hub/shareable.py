"""`save_pretrained` and `push_to_hub`, for any model that can write its files into a folder."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .storage import replacing_model
from .transfer import check_repo_id, push_files


def _is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


class Shareable:
    _write_files: Callable[[Path, str, str | None], None]
    """Writes the model into an empty folder, given its name and, where it has one, its Hub id."""

    def save_pretrained(self, save_directory: str | os.PathLike[str]) -> None:
        """Save the model and its card. Cut off at any point, this leaves the earlier model or the new one, whole.

        Under `accelerate launch`, every process may call it; the first one writes.
        """
        if _is_main_process():
            folder = Path(save_directory)
            with replacing_model(folder) as scratch:
                self._write_files(scratch, folder.resolve().name, None)

    def push_to_hub(
        self,
        repo_id: str,
        *,
        private: bool | None = None,
        token: str | bool | None = None,
        revision: str | None = None,
        commit_message: str | None = None,
    ) -> Any:
        """Upload the model and its card as one commit, whose `CommitInfo` is returned. `revision` names a branch."""
        check_repo_id(repo_id)
        if not _is_main_process():
            return None

        def write(folder: Path, full_id: str) -> None:
            self._write_files(folder, full_id.rpartition("/")[2], full_id)

        return push_files(write, repo_id, private, token, revision, commit_message)
