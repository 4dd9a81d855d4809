"""Files from the Hub, and plain words for what goes wrong on the way."""

import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

from .errors import InputError

T = TypeVar("T")
_ENVIRONMENT_LOCK = threading.RLock()


def is_commit(revision: str | None) -> bool:
    """Its files never change, so what the cache has of them needs no request."""
    return bool(re.fullmatch("[0-9a-f]{40}", str(revision)))


def cached_file(name: str, file: str, revision: str | None) -> Path | None:
    """The downloaded copy, if there is one and `revision` is a commit."""
    found = try_to_load_from_cache(name, file, revision=revision) if is_commit(revision) else None
    return Path(found) if isinstance(found, str) else None


def _is_known_missing(name: str, file: str, hub_options: Mapping[str, Any]) -> bool:
    """The cache also notes which files a commit lacks."""
    revision = hub_options.get("revision")
    found = try_to_load_from_cache(name, file, hub_options.get("cache_dir"), revision) if is_commit(revision) else None
    return found is not None and not isinstance(found, str)


def cache_first(
    load: Callable[..., T], hub_options: Mapping[str, Any], is_whole: Callable[[T], bool] | None = None
) -> T:
    """`load(**hub_options)`, from the cache alone where that has a pinned commit's files.

    Otherwise transformers asks the Hub for optional files each time, and retries for long where it is out of reach.
    """
    if is_commit(hub_options.get("revision")) and not hub_options.get("local_files_only"):
        with suppress(Exception):  # Missing files surface as errors of many kinds. A real fault comes again below.
            loaded = load(**{**hub_options, "local_files_only": True})
            if is_whole is None or is_whole(loaded):
                return loaded
    return load(**hub_options)


def first_file(what: str, name: str, *files: str, **hub_options: Any) -> Path:
    """The first of `files` that the folder or Hub repo `name` has."""
    if os.path.isdir(name):
        if found := [Path(name, file) for file in files if Path(name, file).is_file()]:
            return found[0]
        raise InputError(f"{name!r} is no {what}: it has no {' or '.join(files)}.")
    with explain_download_errors(what, name):
        for file in files[:-1]:
            if _is_known_missing(name, file, hub_options):
                continue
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
