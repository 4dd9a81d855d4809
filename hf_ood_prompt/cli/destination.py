"""Where a training command's model goes: checked before the work, and filled after it."""

import shutil
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError
from .output import say


@dataclass
class Destination:
    folder: Path
    repo: str | None
    private: bool

    @property
    def checkpoints(self) -> Path:
        """A folder of their own, since the Trainer deletes old checkpoints whoever wrote them."""
        return self.folder / ".checkpoints"

    def check(self, data: str | None, overwrite: bool) -> None:
        from ..hub.storage import check_output_folder
        from ..hub.transfer import check_repo_id

        check_output_folder(self.folder, overwrite)
        if data and Path(data).resolve() in self.folder.resolve().parents:
            raise InputError(f"--output lies inside {data!r}, where it could be taken for data. Choose another folder.")
        if self.repo is not None:
            check_repo_id(self.repo)
        elif self.private:
            raise InputError("--private is about a repo on the Hub. Give --push-to-hub as well.")

    def train(self, trainer: Any, then: Callable[[], None] = lambda: None) -> None:
        if checkpoint := trainer.last_checkpoint():
            say(f"Carrying on from {checkpoint}")
        with redirect_stdout(sys.stderr):  # The Trainer prints its log.
            trainer.train(resume_from_checkpoint=checkpoint)
        then()
        if summary := trainer.summary():
            say(summary)
        if trainer.is_world_process_zero():
            self.save(trainer.model, trainer._results_text())

    def save(self, model: Any, results: str | None) -> None:
        model.save_pretrained(self.folder)
        shutil.rmtree(self.checkpoints, ignore_errors=True)
        say(f"Saved the model in {self.folder}")
        if results:
            print(results)
        self.push(model)

    def push(self, model: Any, **options: Any) -> None:
        from ..hub.shareable import push_saved

        if self.repo and (commit := push_saved(model, self.folder, self.repo, private=self.private or None, **options)):
            say(f"Pushed to {commit.repo_url}")
