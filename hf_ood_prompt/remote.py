"""Plain words for what goes wrong between here and the Hub."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub import errors

from .errors import InputError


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
