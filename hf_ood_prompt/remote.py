"""Files from the Hub, and plain words for what goes wrong on the way."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from huggingface_hub import errors, hf_hub_download

from .errors import InputError

_ENVIRONMENT_LOCK = threading.RLock()


def first_file(what: str, name: str, *files: str, **hub_options: Any) -> Path:
    """The first of `files` that the folder or Hub repo `name` has."""
    if os.path.isdir(name):
        if found := [Path(name, file) for file in files if Path(name, file).is_file()]:
            return found[0]
        raise InputError(f"{name!r} is no {what}: it has no {' or '.join(files)}.")
    with explain_download_errors(what, name):
        for file in files[:-1]:
            with suppress(errors.RemoteEntryNotFoundError, errors.LocalEntryNotFoundError):
                return Path(hf_hub_download(name, file, **hub_options))
        try:
            return Path(hf_hub_download(name, files[-1], **hub_options))
        except errors.RemoteEntryNotFoundError as error:
            raise InputError(f"The Hub repo {name!r} holds no {what}: it has no {' or '.join(files)}.") from error


@contextmanager
def no_conversion_service() -> Iterator[None]:
    """On finding a pickle, transformers sends the user's token to a converter. Only a variable stops it."""
    variable = "DISABLE_SAFETENSORS_CONVERSION"
    with _ENVIRONMENT_LOCK:
        before, os.environ[variable] = os.environ.get(variable), "1"
        try:
            yield
        finally:
            del os.environ[variable]
            os.environ.update({} if before is None else {variable: before})


@contextmanager
def explain_download_errors(what: str, name: str) -> Iterator[None]:
    """`what` is the kind of thing sought, and `name` the folder or Hub id that the user gave, which is no folder."""
    if os.path.exists(name):
        raise InputError(f"{name!r} is a file. Give the folder that holds the {what}, or its Hub id.")
    no_folder = f"There is no folder {name!r}"
    try:
        yield
    except errors.HFValidationError as error:
        raise InputError(f"{no_folder}. Give the folder that holds the {what}, or its Hub id.") from error
    except errors.GatedRepoError as error:
        raise InputError(f"{name!r} is gated. Accept its terms on the Hub, and log in with `hf auth login`.") from error
    except errors.RepositoryNotFoundError as error:
        raise InputError(
            f"{no_folder}, and the Hub shows no {what} of that name: it is missing or private. "
            "Check the spelling, or log in with `hf auth login`."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise InputError(f"The {what} {name!r} has no such revision. Check the branch, tag or commit.") from error
    except errors.RemoteEntryNotFoundError as error:
        raise InputError(f"The Hub repo {name!r} holds no {what}: {_first_line(error)}") from error
    except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError, ConnectionError) as error:
        raise InputError(
            f"{no_folder}, no downloaded copy of that {what}, and the Hub is out of reach or switched off "
            f"(HF_HUB_OFFLINE). Check the name and the connection. {_first_line(error.__cause__ or error)}"
        ) from error


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]
