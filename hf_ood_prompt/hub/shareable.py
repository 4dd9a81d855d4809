"""`save_pretrained` and `push_to_hub`, for any model that can write its files into a folder."""

import os
import shlex
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .. import progress
from ..errors import InputError, warn
from .cards import was_edited
from .formats import CARD, EXAMPLES
from .loadable import Loadable
from .privacy import remove_local_paths
from .storage import home_of, keeps_examples_inside, locked, loses_examples, replacing_model, stamp_of
from .transfer import check_repo_id, push_files


class NoExamplesError(InputError):
    """A push was asked for examples that the model lacks."""


class Shareable(Loadable):
    _write_files: Callable[[Path, str, str | None], None]
    """Writes the model and its examples into an empty folder, given its name and, where it has one, its Hub id."""

    def _disclosure(self) -> list[str]:
        """Sentences on what the model alone holds of single photos."""
        return []

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        safe_serialization: bool = True,
        *,
        with_examples: bool = True,
        is_main_process: bool = True,
    ) -> None:
        """Save the model and its card. Cut off at any point, this leaves the earlier model or the new one, whole.

        Under `accelerate launch`, every process may call it; the first one writes, and the others do not wait.

        Args:
            save_directory: The folder.
            safe_serialization: Must be True.
            with_examples: Also save the examples, if the model has any. With False, save what a push would upload.
            is_main_process: With False, nothing is written.

        Raises:
            InputError: The folder cannot be written, it holds examples that would be lost, or this model was read from
                it and it has changed since.
        """
        if not safe_serialization:
            raise InputError("Models are saved as safetensors only. Leave safe_serialization at True.")
        if is_main_process:
            self._save(Path(save_directory), with_examples)

    def _save(self, folder: Path, with_examples: bool = True, may_lose_examples: bool = False) -> None:
        if not progress.is_main_process():
            return
        if not with_examples and keeps_examples_inside(folder):
            raise InputError(
                f"The model in {str(folder)!r} is of an older format, whose files may include its examples. They would "
                "be lost. Save in another folder."
            )
        notes = []
        with locked(folder):
            was_read = home_of(folder) in self._stamps
            if was_read and stamp_of(folder) not in (None, self._stamps[home_of(folder)]):
                raise InputError(
                    f"The model in {str(folder)!r} has changed since this one was read from there, so it was not "
                    "overwritten. Load it again and repeat your change, or save in another folder."
                )
            with replacing_model(folder) as scratch:
                if with_examples:
                    # Not the folder's name, which a card that is then edited would take to the Hub.
                    self._write_files(scratch, "model", None)
                else:
                    notes = self._write_for_others(scratch, "model", None, with_examples=False) + self._disclosure()
                if not may_lose_examples and loses_examples(folder, scratch):
                    raise InputError(
                        f"{str(folder)!r} holds a model's examples, and this save has none, so they would be lost. "
                        "Save in another folder, or load and save the model with its examples."
                    )
                if was_edited(card := folder / CARD):
                    shutil.copyfile(card, scratch / CARD)
                    warn(f"Kept {str(card)!r}, which was edited and may be out of date. Delete it to get a new one.")
            if was_read:
                self._read_from(folder)
        for note in notes:
            progress.say(note)

    def _write_for_others(self, folder: Path, name: str, repo_id: str | None, with_examples: bool) -> list[str]:
        """The files as they may leave this machine. Returns what their owner must tell those who get them."""
        self._write_files(folder, name, repo_id)
        if not with_examples:
            (folder / EXAMPLES).unlink(missing_ok=True)
        return remove_local_paths(folder)

    def _check_has_examples(self) -> None:
        """Before a repo is made for a push that cannot be done."""
        with TemporaryDirectory() as folder:
            self._write_files(Path(folder), "model", None)
            if Path(folder, EXAMPLES).exists():
                return
        raise NoExamplesError(
            "This model has no examples to push: it was opened without them, or it keeps none. Open the folder that "
            f"holds its {EXAMPLES}, or leave out --with-examples (with_examples= in Python)."
        )

    def push_to_hub(
        self,
        repo_id: str,
        *,
        with_examples: bool = False,
        private: bool | None = None,
        token: str | bool | None = None,
        revision: str | None = None,
        commit_message: str | None = None,
        license: str | None = None,
    ) -> Any:
        """Upload the model and its card as one commit. A card that was edited on the Hub stays.

        Args:
            repo_id: As user/name. It is made if need be.
            with_examples: Also upload every photo's features and hash, which reveal what the photos show. Otherwise,
                examples that an earlier push left in the repo are deleted.
            private: Push only to a private repo.
            token: A Hub token.
            revision: A branch.
            commit_message: Of the commit.
            license: An id from the Hub's list, such as "apache-2.0". By default, the one that the repo has.

        Returns:
            The `CommitInfo`.

        Raises:
            InputError: The Hub refuses, the licence is not on its list, a private push would go to a public repo, or
                the model lacks the examples that were asked for.
        """
        return self._push(None, repo_id, private, token, revision, commit_message, license, with_examples)

    def _push(
        self,
        own_card: Path | None,
        repo_id: str,
        private: bool | None = None,
        token: str | bool | None = None,
        revision: str | None = None,
        commit_message: str | None = None,
        license: str | None = None,
        with_examples: bool = False,
    ) -> Any:
        check_repo_id(repo_id)
        if not progress.is_main_process():
            return None
        if with_examples:
            self._check_has_examples()

        def write(folder: Path, full_id: str) -> None:
            for note in self._write_for_others(folder, full_id.rpartition("/")[2], full_id, with_examples):
                warn(note)
            if own_card:
                shutil.copyfile(own_card, folder / CARD)
            if not with_examples:
                for sentence in self._disclosure():
                    progress.say(sentence)

        return push_files(write, repo_id, private, token, revision, commit_message, license)


def push_saved(
    model: Shareable, folder: str | os.PathLike[str], repo_id: str, flags: Sequence[str] = (), **options: Any
) -> Any:
    """Push a model that is also saved in `folder`, and on failure say how to push it from there, with `flags`."""
    try:
        card = Path(folder, CARD)
        return model._push(card if was_edited(card) else None, repo_id, **options)
    except NoExamplesError:
        raise  # The same command would fail again.
    except InputError as error:
        flags = list(flags)
        flags += ["--with-examples"] if options.get("with_examples") else []
        flags += ["--private"] if options.get("private") else []
        flags += ["--license", options["license"]] if options.get("license") else []
        again = shlex.join(["hf-ood-prompt", "push", os.fspath(folder), repo_id, *flags])
        raise InputError(f"{error}\nThe model is safe in {os.fspath(folder)!r}. Push it again with: {again}") from error
