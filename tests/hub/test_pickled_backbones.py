"""A repo laid out like openai/clip-vit-base-patch16: pickled weights on main, their conversion in a pull request."""

import os
import shutil
import threading
from unittest import mock

import pytest
import torch
import transformers as tf
from safetensors.torch import load_file

from hf_ood_prompt import IDLikeCLIP, IDLikeConfig, InputError
from hf_ood_prompt.backbones.loading import open_backbone

SWITCH = "DISABLE_SAFETENSORS_CONVERSION"


@pytest.fixture
def pickled(clip, tmp_path):
    folder = shutil.copytree(clip, tmp_path / "pickled", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save(load_file(clip / "model.safetensors"), folder / "pytorch_model.bin")
    return folder


@pytest.fixture
def commits(hub, clip, pickled):
    main = hub.add_repo("user/clip", pickled)
    converted = hub.files("user/clip") | {"model.safetensors": (clip / "model.safetensors").read_bytes()}
    return main, hub.repos["user/clip"].commit(converted, "refs/pr/7")


def assert_weights_of(clip, backbone):
    torch.testing.assert_close(backbone.model.state_dict(), load_file(clip / "model.safetensors"), rtol=0, atol=0)


def test_a_local_clone_opens(clip, pickled):
    assert_weights_of(clip, open_backbone(pickled))


def test_main_is_pinned_and_then_starts_offline(hub, clip, commits):
    online = open_backbone("user/clip")
    assert online.hub_options["revision"] == commits[0] and online.tokenize("a")
    hub.requests.clear()
    offline = open_backbone("user/clip", local_files_only=True)
    assert (offline.tokenize("a"), hub.requests) == (online.tokenize("a"), [])
    assert_weights_of(clip, offline)


@pytest.mark.parametrize("setting", [None, "0"])
def test_the_conversion_service_is_not_called(commits, monkeypatch, setting):
    def conversions(load):
        with mock.patch("transformers.modeling_utils.auto_conversion") as convert:
            load("user/clip")
            for thread in threading.enumerate():
                if thread.name == "Thread-auto_conversion":
                    thread.join()
        return convert.call_count

    monkeypatch.setenv(SWITCH, setting) if setting else monkeypatch.delenv(SWITCH, raising=False)
    assert (conversions(open_backbone), os.environ.get(SWITCH)) == (0, setting)
    assert conversions(tf.AutoModel.from_pretrained) == 1


def test_a_model_pinned_to_a_conversion_opens(hub, clip, commits, tmp_path):
    config = IDLikeConfig(class_names=["a", "b"])
    IDLikeCLIP.from_backbone("user/clip", config, revision=commits[1]).save_pretrained(tmp_path / "model")
    shutil.rmtree(tmp_path / "hf-home/hub")
    for offline in (False, True):
        model = IDLikeCLIP.from_pretrained(tmp_path / "model", local_files_only=offline)
        assert model.peft_config["default"].revision == commits[1]
    assert not any("pytorch_model" in path for _, path in hub.requests)


def test_the_cache_of_an_earlier_release_serves_offline(clip, commits, tmp_path):
    tf.AutoConfig.from_pretrained("user/clip")
    open_backbone("user/clip", revision=commits[1])
    (tmp_path / f"hf-home/hub/models--user--clip/refs/safetensors-of-{commits[0]}").write_text(commits[1])
    assert_weights_of(clip, open_backbone("user/clip", local_files_only=True))
    assert open_backbone("user/clip").hub_options["revision"] == commits[0]


def test_a_pickle_with_code_is_not_run(pickled, tmp_path):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"logit_scale": Code()}, pickled / "pytorch_model.bin")
    with pytest.raises(InputError, match="more than tensors"):
        open_backbone(pickled)
    assert not (tmp_path / "ran").exists()
