import os
import subprocess
import sys

import datasets
import huggingface_hub as hf
import pytest
import torch
import transformers
from huggingface_hub import errors
from PIL import Image

from tests.loopback_hub import LoopbackHub


def test_the_hub_client_pushes_pulls_and_is_refused(tmp_path):
    files = {"README.md": b"---\nlicense: mit\n---\n", "deep/weights.safetensors": bytes(range(256))}
    (tmp_path / "up/deep").mkdir(parents=True)
    for name, content in files.items():
        (tmp_path / "up" / name).write_bytes(content)

    with LoopbackHub() as hub, hub.in_process(tmp_path / "home"):
        assert hf.whoami()["name"] == "user"
        assert hf.create_repo("a", private=True).repo_id == hf.create_repo("user/a", exist_ok=True).repo_id == "user/a"
        first = hf.upload_folder(repo_id="user/a", folder_path=tmp_path / "up").oid
        assert ("PUT", "/lfs") in hub.requests
        hf.create_branch("user/a", branch="try/it")
        hf.delete_folder("deep", "user/a", revision="try/it")
        assert list(hub.files("user/a", "try/it")) == ["README.md"]
        assert hf.model_info("user/a").sha == hub.head("user/a") == first
        hf.snapshot_download("user/a", revision=first, local_dir=tmp_path / "down")
        assert {name: (tmp_path / "down" / name).read_bytes() for name in files} == files

        for error, change in [
            (errors.RepositoryNotFoundError, {"repo_id": "user/b"}),
            (errors.RepositoryNotFoundError, {"repo_id": "b"}),
            (errors.RepositoryNotFoundError, {"token": False}),
            (errors.RevisionNotFoundError, {"revision": "v2"}),
            (errors.RemoteEntryNotFoundError, {"filename": "other.txt"}),
        ]:
            with pytest.raises(error):
                hf.hf_hub_download(**{"repo_id": "user/a", "filename": "README.md", **change})
        with pytest.raises(errors.HfHubHTTPError, match="409"):
            hf.create_repo("user/a")
        hub.fail_commits = True
        with pytest.raises(errors.HfHubHTTPError, match="switched off"):
            hf.upload_file(path_or_fileobj=b"new", path_in_repo="new.txt", repo_id="user/a")
        assert hub.files("user/a") == files
    assert hub.url != hf.constants.ENDPOINT


def test_transformers_and_datasets_load_by_id(tmp_path):
    tower = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = transformers.CLIPModel(transformers.CLIPConfig(text_config=tower, vision_config=tower))
    tokenizer = transformers.CLIPTokenizer(vocab={"<|startoftext|>": 0, "<|endoftext|>": 1, "a</w>": 2}, merges=[])
    for part in (model, tokenizer, transformers.CLIPImageProcessorPil(crop_size=32)):
        part.save_pretrained(tmp_path / "clip")
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=["red"])})
    photos = datasets.Dataset.from_dict({"image": [Image.new("RGB", (4, 4), "red")], "label": [0]}, features)
    (tmp_path / "photos/data").mkdir(parents=True)
    for split in ("train", "test"):
        photos.to_parquet(tmp_path / f"photos/data/{split}-00000-of-00001.parquet")

    with LoopbackHub() as hub:
        hub.add_repo("user/clip", tmp_path / "clip")
        hub.add_repo("user/photos", tmp_path / "photos", "dataset", private=True)
        with hub.in_process(tmp_path / "home"):
            loaded = transformers.AutoModel.from_pretrained("user/clip")
            assert torch.equal(loaded.text_projection.weight, model.text_projection.weight)
            assert transformers.AutoTokenizer.from_pretrained("user/clip")("a").input_ids == [0, 2, 1]
            assert transformers.AutoImageProcessor.from_pretrained("user/clip").crop_size["height"] == 32
            assert datasets.get_dataset_split_names("user/photos") == ["train", "test"]
            assert datasets.load_dataset("user/photos")["test"][0]["image"].getpixel((0, 0)) == (255, 0, 0)
        assert hub.refused == []

        code = "import datasets; print(datasets.load_dataset('user/photos').num_rows)"
        env = os.environ | hub.env(tmp_path / "other-home")
        output = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
        assert output.strip() == "{'train': 1, 'test': 1}"
        assert all("datasets-server" in url for url in hub.refused)
