"""A repo laid out like openai/clip-vit-base-patch16: pickled weights on main, their conversion in a pull request."""

import pytest
from transformers import safetensors_conversion

from hf_ood_prompt import InputError
from hf_ood_prompt.backbones.loading import open_backbone


@pytest.fixture
def commits(hub, clip, monkeypatch):
    def refuse(*_):
        raise OSError("the converter is asleep")

    monkeypatch.setattr(safetensors_conversion, "spawn_conversion", refuse)
    hub.add_repo("user/clip", clip)
    repo, files = hub.repos["user/clip"], hub.files("user/clip")
    pickled = {name: content for name, content in files.items() if name != "model.safetensors"}
    older, main = (repo.commit(pickled | {"pytorch_model.bin": content}) for content in (b"old", b"new"))
    return older, main, repo.commit(files | {"pytorch_model.bin": b"new"}, "refs/pr/7")


@pytest.mark.parametrize("cached_by", ["this package", "transformers"])
def test_the_conversion_is_pinned_and_then_starts_offline(hub, commits, tmp_path, cached_by):
    with pytest.raises(InputError, match="switched off"):
        open_backbone("user/clip", local_files_only=True)
    online = open_backbone("user/clip")
    assert online.hub_options["revision"] == commits[2] and online.tokenize("a")
    if cached_by == "transformers":
        next((tmp_path / "hf-home").rglob("safetensors-of-*")).unlink()
    hub.requests.clear()
    offline = open_backbone("user/clip", local_files_only=True)
    assert (offline.signature(), offline.tokenize("a"), hub.requests) == (online.signature(), online.tokenize("a"), [])


def test_an_older_revision_does_not_get_the_conversion_of_main(commits):
    assert open_backbone("user/clip", revision=commits[1]).hub_options["revision"] == commits[2]
    with pytest.raises(InputError, match="converts only the main branch"):
        open_backbone("user/clip", revision=commits[0])


def test_a_failed_conversion_names_its_cause(hub, commits):
    del hub.repos["user/clip"].branches["refs/pr/7"]
    with pytest.raises(InputError, match="the converter is asleep"):
        open_backbone("user/clip")
    assert not any("pytorch_model" in path for _, path in hub.requests)
