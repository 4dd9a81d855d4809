"""`save_pretrained` and `push_to_hub`, for any model that can write its files into a folder."""

import os
import shlex
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

from .. import progress
from ..errors import InputError, warn
from .cards import was_edited
from .formats import ADAPTER_CONFIG, CARD, read_json
from .storage import home_of, locked, replacing_model, stamp_of
from .transfer import check_repo_id, push_files


class Shareable:
    _write_files: Callable[[Path, str, str | None], None]
    """Writes the model into an empty folder, given its name and, where it has one, its Hub id."""

    @property
    def _stamps(self) -> dict[Path, str | None]:
        """What each folder that this model was read from held, when it last read or wrote there."""
        return vars(self).setdefault("_folder_stamps", {})

    def _read_from(self, folder: Path) -> Self:
        self._stamps[home_of(folder)] = stamp_of(folder)
        return self

    def save_pretrained(
        self, save_directory: str | os.PathLike[str], safe_serialization: bool = True, *, is_main_process: bool = True
    ) -> None:
        """Save the model and its card. Cut off at any point, this leaves the earlier model or the new one, whole.

        Under `accelerate launch`, every process may call it; the first one writes, and the others do not wait.

        Args:
            save_directory: The folder.
            safe_serialization: Must be True.
            is_main_process: With False, nothing is written.

        Raises:
            InputError: The folder cannot be written, or this model was read from it and it has changed since.
        """
        if not safe_serialization:
            raise InputError("Models are saved as safetensors only. Leave safe_serialization at True.")
        if not (is_main_process and progress.is_main_process()):
            return
        folder = Path(save_directory)
        with locked(folder):
            was_read = home_of(folder) in self._stamps
            if was_read and stamp_of(folder) not in (None, self._stamps[home_of(folder)]):
                raise InputError(
                    f"The model in {str(folder)!r} has changed since this one was read from there, so it was not "
                    "overwritten. Load it again and repeat your change, or save in another folder."
                )
            with replacing_model(folder) as scratch:
                self._write_files(scratch, folder.resolve().name, None)
                if was_edited(card := folder / CARD):
                    shutil.copyfile(card, scratch / CARD)
                    warn(f"Kept {str(card)!r}, which was edited and may be out of date. Delete it to get a new one.")
            if was_read:
                self._read_from(folder)

    def push_to_hub(
        self,
        repo_id: str,
        *,
        private: bool | None = None,
        token: str | bool | None = None,
        revision: str | None = None,
        commit_message: str | None = None,
        license: str | None = None,
    ) -> Any:
        """Upload the model and its card as one commit. A card that was edited on the Hub stays.

        Args:
            repo_id: As user/name. It is made if need be.
            private: Push only to a private repo.
            token: A Hub token.
            revision: A branch.
            commit_message: Of the commit.
            license: An id from the Hub's list, such as "apache-2.0". By default, the one that the repo has.

        Returns:
            The `CommitInfo`.

        Raises:
            InputError: The Hub refuses, the licence is not on its list, or a private push would go to a public repo.
        """
        return self._push(None, repo_id, private, token, revision, commit_message, license)

    def _push(
        self,
        own_card: Path | None,
        repo_id: str,
        private: bool | None = None,
        token: str | bool | None = None,
        revision: str | None = None,
        commit_message: str | None = None,
        license: str | None = None,
    ) -> Any:
        check_repo_id(repo_id)
        if not progress.is_main_process():
            return None

        def write(folder: Path, full_id: str) -> None:
            self._write_files(folder, full_id.rpartition("/")[2], full_id)
            if own_card:
                shutil.copyfile(own_card, folder / CARD)
            if os.path.isabs(backbone := read_json(folder / ADAPTER_CONFIG)["base_model_name_or_path"] or ""):
                warn(
                    f"The pushed config names the local backbone {backbone!r}. Other people need a copy of that "
                    "folder, and must give its path with --backbone."
                )

        return push_files(write, repo_id, private, token, revision, commit_message, license)


def push_saved(
    model: Shareable, folder: str | os.PathLike[str], repo_id: str, flags: Sequence[str] = (), **options: Any
) -> Any:
    """Push a model that is also saved in `folder`, and on failure say how to push it from there, with `flags`."""
    try:
        card = Path(folder, CARD)
        return model._push(card if was_edited(card) else None, repo_id, **options)
    except InputError as error:
        flags = [*flags, *["--private"] * bool(options.get("private"))]
        flags += ["--license", options["license"]] if options.get("license") else []
        again = shlex.join(["hf-ood-prompt", "push", os.fspath(folder), repo_id, *flags])
        raise InputError(f"{error}\nThe model is safe in {os.fspath(folder)!r}. Push it again with: {again}") from error
