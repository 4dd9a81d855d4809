"""Where a training command's model goes: checked before the work, and filled after it."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..progress import say


@dataclass
class Destination:
    folder: Path
    repo: str | None
    private: bool
    overwrite: bool = False
    verbose: bool = False

    @property
    def checkpoints(self) -> Path:
        """A folder of their own, since the Trainer deletes old checkpoints whoever wrote them."""
        return self.folder / ".checkpoints"

    def check(self, data: Any = None) -> None:
        from ..hub.storage import check_output_folder
        from ..hub.transfer import check_repo_id

        check_output_folder(self.folder, self.overwrite)
        if isinstance(data, str | os.PathLike) and Path(data).resolve() in self.folder.resolve().parents:
            raise InputError(
                f"--output lies inside {os.fspath(data)!r}, where it could be taken for data. Choose another folder."
            )
        if self.repo is not None:
            check_repo_id(self.repo)
        elif self.private:
            raise InputError("--private is about a repo on the Hub. Give --push-to-hub as well.")

    @contextmanager
    def resuming(self, trainer: Any) -> Iterator[Path | None]:
        """Around the optimiser's steps. Yields the last checkpoint of the same run, where there is one."""
        if checkpoint := trainer.last_checkpoint():
            say(f"Carrying on from {checkpoint}")
        if not self.verbose:
            trainer._show_steps_as_bar()
        with redirect_stdout(sys.stderr):  # The Trainer prints its log.
            yield checkpoint

    def train(self, trainer: Any) -> None:
        with self.resuming(trainer) as checkpoint:
            trainer.train(resume_from_checkpoint=checkpoint)
        if summary := trainer.summary():
            say(summary)
        if trainer.is_world_process_zero():
            self.save(trainer.model, trainer._results_text())

    def write(self, model: Any) -> None:
        from ..hub.storage import check_output_folder, locked

        with locked(self.folder):
            check_output_folder(self.folder, self.overwrite)  # Another run may have finished there meanwhile.
            is_new = not model._stamps  # A model that was loaded, and may lack its examples, never replaces any.
            model._save(self.folder, may_lose_examples=self.overwrite and is_new)

    def save(self, model: Any, results: str | None) -> None:
        self.write(model)
        shutil.rmtree(self.checkpoints, ignore_errors=True)
        self.announce(model, results)

    def announce(self, model: Any, results: str | None) -> None:
        say(f"Saved the model in {self.folder}")
        if results:
            print(results)
        self.push(model)

    def push(self, model: Any, **options: Any) -> None:
        from ..hub.shareable import push_saved

        if self.repo and (commit := push_saved(model, self.folder, self.repo, private=self.private or None, **options)):
            say(f"Pushed to {commit.repo_url}")
