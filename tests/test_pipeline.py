import shutil

import pytest
from PIL import Image
from transformers import pipeline

from hf_ood_prompt import InputError
from tests import tiny


@pytest.mark.parametrize("kind", ["folder", "instance"])
def test_the_pipeline_gives_what_predict_gives(saved, model, folders, kind):
    detect = pipeline("ood-detection", model=str(saved) if kind == "folder" else model)
    files = [str(folders.test / "red/0.png"), str(folders.unknown / "grey/0.png")]
    expected = [prediction._asdict() for prediction in model.predict(files)]
    assert detect(files) == detect([Image.open(file) for file in files]) == list(detect(iter(files))) == expected
    assert detect(files[0]) == model.predict(files[0])[0]._asdict()
    assert detect(files[0], score="energy") == model.predict(files[0], score="energy")[0]._asdict()


def test_the_pipeline_loads_from_the_hub(hub, clip, photos, folders, tmp_path):
    hub.add_repo("user/clip", clip)
    model = tiny.train("user/clip", photos, tmp_path / "out")
    model.push_to_hub("user/colours")
    assert pipeline("ood-detection", model="user/colours")(folders.test) == [
        p._asdict() for p in model.predict(folders.test)
    ]


def test_a_damaged_model_is_named(saved, tmp_path):
    folder = shutil.copytree(saved, tmp_path / "model")
    (folder / "detector.safetensors").write_bytes(b"")
    with pytest.raises(InputError, match="cut short"):
        pipeline("ood-detection", model=str(folder))


def test_a_revision_is_the_adapters_also_offline(hub, clip, photos, folders, tmp_path):
    hub.add_repo("user/clip", clip)
    model, file = tiny.train("user/clip", photos, tmp_path / "out"), folders.test / "red/0.png"
    model.push_to_hub("user/colours", revision="v1")
    expected = model.predict(file)[0]._asdict()
    hub.repos["user/clip"].commit({})
    for ref in (tmp_path / "hf-home").rglob("models--user--clip/refs/main"):
        ref.unlink()
    assert pipeline("ood-detection", model="user/colours", revision="v1")(file) == expected
    hub.requests.clear()
    assert pipeline("ood-detection", model="user/colours", revision="v1", local_files_only=True)(file) == expected
    assert not hub.requests
