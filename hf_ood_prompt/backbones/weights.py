"""A model from a folder or a Hub repo, in the format of transformers, of open_clip or of PEFT."""

import json
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.constants import is_offline_mode

from ..errors import InputError, quoted
from ..remote import cache_first, first_file, no_conversion_service
from . import adapters, classifiers, open_clip
from .frozen import ORIGINS
from .hub_kernels import NO_KERNELS

CONFIG = "config.json"
CONFIGS = (CONFIG, open_clip.CONFIG, adapters.CONFIG)
WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
COMPANION_FILES = {
    "tokenizer": ("tokenizer.json", "vocab.json", "spiece.model", "tokenizer.model"),
    "image_processor": ("preprocessor_config.json", "processor_config.json"),
}
LOAD_OPTIONS = {"dtype": torch.float32, "output_loading_info": True, **NO_KERNELS}
# The image processor of an open_clip model rides on it, since no file describes that to transformers.
PROCESSOR = "_ood_prompt_image_processor"


@dataclass(frozen=True)
class Need:
    """What a model is loaded for."""

    check_type: Callable[[str | None, str], object]
    """Refuses a model type, before any weights are fetched."""
    text: bool


@dataclass(frozen=True)
class Repo:
    """A folder, or one commit on the Hub."""

    name: str
    folder: Path
    """Where its files are, once they are fetched."""
    hub_options: dict[str, Any]

    def fetch(self, *files: str) -> Path:
        return first_file("backbone", self.name, *files, **self.hub_options)

    def has_here(self, *files: str) -> bool:
        return any((self.folder / file).exists() for file in files)

    def find(self, *files: str) -> Path | None:
        with suppress(InputError):
            return self.fetch(*files)
        return None


def load_weights(
    name: str | os.PathLike[str],
    revision: str | None,
    hub_options: dict[str, Any],
    need: Need,
    derived: tuple[str, ...] = (),
) -> tuple[Any, dict[str, Any]]:
    """The frozen model on the CPU, and the Hub options that load the rest of its commit.

    `derived` names the adapters and classifiers whose base this is.
    """
    repo, file = _open_repo(name, revision, hub_options, *CONFIGS)
    if repo.name in derived:
        raise InputError("It is itself derived from that model, so the names go round in a circle.")
    config = _read(repo, file)
    if adapter_file := _adapter_config(repo):
        model = _load_adapted(repo, adapter_file, need, derived)
    elif file.name == open_clip.CONFIG:
        model = _load_open_clip(repo)
    elif config.get("model_type", "timm_wrapper") == "timm_wrapper" and repo.find(open_clip.CONFIG):
        model = _load_open_clip(repo)  # That config.json is timm's.
    elif classifiers.describes_classifier(config):
        model = _load_tower(repo, config, need, derived)
    else:
        need.check_type(config.get("model_type"), repo.name)
        model = _load_whole(repo, config)
    return model.requires_grad_(False).eval(), repo.hub_options


def load_classifier_weights(
    name: str | os.PathLike[str], revision: str | None, hub_options: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """As `load_weights`, for any image classifier with its head."""
    from transformers import AutoModelForImageClassification

    repo, file = _open_repo(name, revision, hub_options, CONFIG)
    _read(repo, file)
    return _load_as(AutoModelForImageClassification, repo).requires_grad_(False).eval(), repo.hub_options


def load_base(
    base: str, revision: str | None, hub_options: dict[str, Any], need: Need, derived: tuple[str, ...]
) -> Any:
    """The model that the last of `derived` names as its base. It keeps the way to its tokenizer and image processor."""
    hub_options = {key: value for key, value in hub_options.items() if key != "revision"}
    beside = os.path.join(derived[-1], base)
    if os.path.isdir(derived[-1]) and os.path.isdir(beside) and not os.path.isdir(base):
        base = beside
    try:
        model, hub_options = load_weights(base, revision, hub_options, need, derived)
    except InputError as error:
        raise InputError(f"{derived[-1]!r} needs its base {base!r}. {error}") from error
    origins = dict.fromkeys(COMPANION_FILES, (model.name_or_path, hub_options))
    setattr(model, ORIGINS, origins | vars(model).get(ORIGINS, {}))
    return model


def _adapter_config(repo: Repo) -> Path | None:
    """A whole model that is already downloaded needs no request."""
    if repo.has_here(*WEIGHTS, *open_clip.WEIGHTS) and not repo.has_here(adapters.CONFIG):
        return None
    return repo.find(adapters.CONFIG)


def _load_adapted(repo: Repo, file: Path, need: Need, derived: tuple[str, ...]) -> Any:
    from transformers import AutoModel

    config = _read(repo, file)
    adapters.check_config(repo.name, config)
    if os.path.isdir(repo.name) and repo.find(CONFIG) and repo.find(*WEIGHTS):
        # transformers takes these for the base, and puts the adapter on them.
        need.check_type(_read(repo, repo.fetch(CONFIG)).get("model_type"), repo.name)
        return adapters.merged_copy(_load_as(AutoModel, repo))
    base_name = config.get("base_model_name_or_path")
    if not base_name or not isinstance(base_name, str):
        raise InputError(
            f"The adapter {repo.name!r} does not name its base. Set base_model_name_or_path in its {adapters.CONFIG}."
        )
    base = load_base(base_name, config.get("revision"), repo.hub_options, need, (*derived, repo.name))
    return _named_after(repo, adapters.apply_saved(base, repo.name, file.parent, repo.fetch))


def _load_tower(repo: Repo, config: dict[str, Any], need: Need, derived: tuple[str, ...]) -> Any:
    from transformers import AutoModelForImageClassification

    if not need.text:
        return _load_as(AutoModelForImageClassification, repo)
    base_name = classifiers.named_base(repo.name, config, repo.find("README.md"))
    base = load_base(base_name, None, repo.hub_options, need, (*derived, repo.name))
    return _named_after(repo, classifiers.with_tower_of(_load_as(AutoModelForImageClassification, repo), base))


def _named_after(repo: Repo, model: Any) -> Any:
    """It was trained with its own image processor, if it has one. The tokenizer goes with the base's text tower."""
    model.name_or_path = model.config.name_or_path = repo.name
    if repo.find(*COMPANION_FILES["image_processor"]):
        vars(model)[ORIGINS]["image_processor"] = (repo.name, repo.hub_options)
        vars(model).pop(PROCESSOR, None)
    return model


def _load_whole(repo: Repo, config: dict[str, Any]) -> Any:
    """Some repos have the config of transformers, and only the weights of open_clip."""
    from transformers import AutoModel

    if repo.has_here(*open_clip.WEIGHTS) and not repo.find(*WEIGHTS):
        return _load_open_clip(repo)
    try:
        return _load_as(AutoModel, repo)
    except InputError:
        if config.get("model_type") != "clip" or repo.find(*WEIGHTS) or not repo.find(*open_clip.WEIGHTS):
            raise
    return _load_open_clip(repo)


def _load_open_clip(repo: Repo) -> Any:
    from transformers import CLIPConfig

    file = repo.fetch(open_clip.CONFIG, CONFIG)
    config = _read(repo, file)
    with _loading(repo.name):
        if file.name == CONFIG:
            model, report = open_clip.load_converted(
                repo.name, CLIPConfig.from_dict(config), repo.fetch, **LOAD_OPTIONS
            )
            return _checked(repo.name, model, report)
        model, report, processor = open_clip.load_open_clip(repo.name, config, repo.fetch, **LOAD_OPTIONS)
    setattr(model, PROCESSOR, processor)
    tokenizer = open_clip.named_tokenizer(config)
    if tokenizer and not repo.find(*COMPANION_FILES["tokenizer"]):
        setattr(model, ORIGINS, {"tokenizer": (tokenizer, {**repo.hub_options, "revision": None})})
    return _checked(repo.name, model, report)


def _load_as(auto_class: Any, repo: Repo) -> Any:
    load = partial(auto_class.from_pretrained, repo.name, weights_only=True, trust_remote_code=False, **LOAD_OPTIONS)
    with _loading(repo.name), no_conversion_service():
        model, report = cache_first(load, repo.hub_options)
    return _checked(repo.name, model, report)


def _checked(name: str, model: Any, report: dict[str, Any]) -> Any:
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{name!r} lacks the weights {quoted(missing, 3)}, so it is no whole {type(model).__name__}.")
    return model


@contextmanager
def _loading(name: str) -> Iterator[None]:
    from transformers.utils.logging import set_tqdm_hook

    # transformers draws its bar even for a load that takes no time.
    hook = set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **{"delay": 5} | kwargs))
    try:
        yield
    except InputError:
        raise
    except pickle.UnpicklingError as error:  # Its own message advises running the file's code.
        raise InputError(
            f"Cannot load the weights of {name!r}: they are damaged, or hold more than tensors."
        ) from error
    except Exception as error:  # A wrong config or damaged weights surface as errors of half a dozen kinds.
        raise InputError(f"Cannot load the weights of {name!r} ({type(error).__name__}): {error}") from error
    finally:
        set_tqdm_hook(hook)


def _open_repo(
    name: str | os.PathLike[str], revision: str | None, hub_options: dict[str, Any], *configs: str
) -> tuple[Repo, Path]:
    """With the first of `configs` that it has."""
    name = os.path.abspath(name) if os.path.isdir(name) else os.fspath(name)
    file = first_file("backbone", name, *configs, revision=revision, **hub_options)
    if not os.path.isdir(name):
        hub_options = {**hub_options, "revision": _commit(file.parent, hub_options)}
    return Repo(name, file.parent, hub_options), file


def _read(repo: Repo, file: Path) -> dict[str, Any]:
    try:
        return {**json.loads(file.read_bytes())}
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{repo.name!r} is no backbone: it has no readable {file.name}.") from error


def _commit(snapshot: Path, hub_options: dict[str, Any]) -> str:
    """Earlier releases cached the conversion of a pickle in its place. Offline, that may be all there is."""
    if (hub_options.get("local_files_only") or is_offline_mode()) and not any(snapshot.glob("*.bin")):
        with suppress(OSError):
            return (snapshot.parents[1] / "refs" / f"safetensors-of-{snapshot.name}").read_text()
    return snapshot.name
