import shutil

import pytest
from PIL import Image
from pytest import approx
from transformers import pipeline

from hf_ood_prompt import InputError, OODPromptWarning
from tests import tiny


def rows(model, images, **options):
    return [p._asdict() | {"action": "reject" if p.is_ood else "accept"} for p in model.predict(images, **options)]


@pytest.mark.filterwarnings("error::hf_ood_prompt.OODPromptWarning")
@pytest.mark.parametrize("kind", ["folder", "instance"])
def test_the_pipeline_gives_what_predict_gives(saved, model, folders, kind):
    detect = pipeline("ood-detection", model=str(saved) if kind == "folder" else model)
    files = [str(folders.test / "red/0.png"), str(folders.unknown / "grey/0.png")]
    expected = rows(model, files)
    assert detect(files) == detect([Image.open(file) for file in files]) == list(detect(iter(files))) == expected
    assert detect(files[0]) == rows(model, files[0])[0]
    assert detect(files[0], score="energy") == rows(model, files[0], score="energy")[0]


def test_parameters_are_honoured_or_refused(saved, model, folders):
    detect, file = pipeline("ood-detection", model=model, function_to_apply="softmax"), folders.test / "red/0.png"
    assert sum(each["confidence"] for each in detect(file, top_k=3, function_to_apply="default")["top"]) == approx(1)
    with pytest.raises(InputError, match="always a softmax"):
        detect(file, function_to_apply="sigmoid")
    with pytest.raises(InputError, match="always a softmax"):
        pipeline("ood-detection", model=model, function_to_apply="none")
    with pytest.raises(TypeError, match="threshold"):
        detect(file, threshold=0.5)
    with pytest.warns(OODPromptWarning, match="does not use 'num_workers'"):
        detect(file, num_workers=2)
    with pytest.warns(OODPromptWarning, match="does not use 'attn_implementation'\\."):
        pipeline("ood-detection", model=str(saved), device_map="cpu", model_kwargs={"attn_implementation": "eager"})


def test_the_pipeline_loads_from_the_hub(hub, clip, photos, folders, tmp_path):
    hub.add_repo("user/clip", clip)
    model = tiny.train("user/clip", photos, tmp_path / "out")
    model.push_to_hub("user/colours")
    assert pipeline("ood-detection", model="user/colours")(folders.test) == rows(model, folders.test)


def test_a_damaged_model_is_named(saved, tmp_path):
    folder = shutil.copytree(saved, tmp_path / "model")
    (folder / "detector.safetensors").write_bytes(b"")
    with pytest.raises(InputError, match="cut short"):
        pipeline("ood-detection", model=str(folder))


def test_a_revision_is_the_adapters_also_offline(hub, clip, photos, folders, tmp_path):
    hub.add_repo("user/clip", clip)
    model, file = tiny.train("user/clip", photos, tmp_path / "out"), folders.test / "red/0.png"
    model.push_to_hub("user/colours", revision="v1")
    expected = rows(model, file)[0]
    hub.repos["user/clip"].commit({})
    for ref in (tmp_path / "hf-home").rglob("models--user--clip/refs/main"):
        ref.unlink()
    assert pipeline("ood-detection", model="user/colours", revision="v1")(file) == expected
    hub.requests.clear()
    assert pipeline("ood-detection", model="user/colours", revision="v1", local_files_only=True)(file) == expected
    assert not hub.requests
