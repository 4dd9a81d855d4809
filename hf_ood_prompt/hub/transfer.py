"""To and from the Hub. Only a model's own files ever travel."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import HfApi, snapshot_download
from huggingface_hub.errors import HFValidationError, RemoteEntryNotFoundError
from huggingface_hub.utils import validate_repo_id

from ..backbones.loading import HUB_OPTIONS
from ..errors import InputError, warn
from ..remote import explain_download_errors
from .formats import ADAPTER_CONFIG, CARD, EXAMPLES, MODEL_FILES
from .licenses import check_license
from .pushed_cards import settle_card
from .storage import current_files, holds_model, locked


@contextmanager
def reading_model(
    name: str | os.PathLike[str], revision: str | None = None, with_examples: bool = True, **options: Any
) -> Iterator[Path]:
    """The local folder with the files of a model, which is downloaded where `name` is a Hub id.

    No other process saves there until the block ends.
    """
    name, hub_options = os.fspath(name), {key: options[key] for key in HUB_OPTIONS if key in options}
    if os.path.isdir(name):
        folder = Path(name)
    else:
        wanted = [file for file in MODEL_FILES if with_examples or file != EXAMPLES]
        with explain_download_errors("model", name):
            folder = Path(snapshot_download(name, revision=revision, allow_patterns=wanted, **hub_options))
    with locked(folder):
        if not holds_model(folder):
            raise InputError(
                f"{name!r} holds no saved model: it has no {ADAPTER_CONFIG}. Give the folder that training wrote."
            )
        yield current_files(folder)


def check_repo_id(repo_id: str) -> None:
    try:
        validate_repo_id(repo_id)
    except HFValidationError as error:
        raise InputError(f"{repo_id!r} cannot name a Hub repo. Write it as user/name. {error}") from error


def push_files(
    write: Callable[[Path, str], None],
    repo_id: str,
    private: bool | None,
    token: str | bool | None,
    revision: str | None,
    commit_message: str | None,
    license: str | None,
) -> Any:
    """Upload what `write(folder, full repo id)` writes, as one commit, and return its `CommitInfo`."""
    check_license(license)
    api = HfApi(token=token)
    with _explain_push_errors(repo_id):
        repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
        is_public = private and not api.repo_info(repo_id).private
    if is_public:
        raise InputError(
            f"{repo_id!r} exists and is public, so nothing was pushed. Make it private, or choose another."
        )
    if revision and revision != "main":
        with _explain_push_errors(repo_id):
            api.create_branch(repo_id, branch=revision, exist_ok=True)
    with TemporaryDirectory() as folder:
        write(Path(folder), repo_id)
        with _explain_push_errors(repo_id), TemporaryDirectory() as downloads:
            on_hub = None
            with suppress(RemoteEntryNotFoundError):
                on_hub = Path(api.hf_hub_download(repo_id, CARD, revision=revision, cache_dir=downloads))
            settle_card(Path(folder, CARD), on_hub, license)
            # They belong to the model that is being replaced.
            drops_examples = not Path(folder, EXAMPLES).exists() and api.file_exists(
                repo_id, EXAMPLES, revision=revision
            )
            commit = api.upload_folder(
                repo_id=repo_id,
                folder_path=folder,
                revision=revision,
                commit_message=commit_message or "Upload model",
                delete_patterns=EXAMPLES if drops_examples else None,
            )
    if drops_examples:
        warn(
            f"Deleted the {EXAMPLES} that an earlier push left in {repo_id!r}. The repo's history still holds it. "
            "To be rid of it, delete the repo and push again."
        )
    return commit


@contextmanager
def _explain_push_errors(repo_id: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The client passes on its transport's errors, which share no base class with its own.
        raise InputError(
            f"The push to {repo_id!r} failed: {' '.join(str(error).split())} "
            "Check your connection. Also check that you have run `hf auth login` with a token that may write there."
        ) from error
