import json
import shutil
from dataclasses import replace

import pytest

from hf_ood_prompt import InputError, load_model
from tests.released import SAVED


def edit(file, key, change):
    content = json.loads(file.read_text())
    file.write_text(json.dumps(content | {key: change(content[key])}))


def swapped(names):
    return [names[0], names[2], names[1], *names[3:]]


@pytest.mark.parametrize("method", ["default", "longtail", "selective", "segment"])
@pytest.mark.parametrize("version", [1, 2, 3, 4, "today"])
def test_reordered_classes_are_refused(method, version, tmp_path):
    folder = tmp_path / "model"
    if version == "today":
        load_model(SAVED / f"v4-{method}", backbone=SAVED / "backbone").save_pretrained(folder)
        (folder / "README.md").unlink()
        load_model(folder, backbone=SAVED / "backbone")
    else:
        shutil.copytree(SAVED / f"v{version}-{method}", folder)
    edit(folder / "adapter_config.json", "class_names", swapped)
    with pytest.raises(InputError, match=r"The class_names in .* Put them back"):
        load_model(folder, backbone=SAVED / "backbone")


@pytest.mark.parametrize("version", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("key", "change"),
    [("class_names", swapped), ("threshold", lambda x: x - 1), ("preprocessing", lambda x: x | {"rescale": 1})],
)
def test_an_export_with_other_settings_than_its_graphs_is_refused(version, key, change, tmp_path):
    folder = shutil.copytree(SAVED / f"v{version}-export", tmp_path / "export")
    edit(folder / "onnx_config.json", key, change)
    with pytest.raises(InputError, match=f"differ in {key}"):
        load_model(folder)


def test_an_open_export_does_not_take_up_a_newer_graph(folders, tmp_path):
    folder = shutil.copytree(SAVED / "v3-export", tmp_path / "export")
    export = load_model(folder)
    before = [each.id_score for each in export.predict(folders.test)]
    shutil.copyfile(SAVED / "v1-export/model.onnx", folder / "model.onnx")
    assert [each.id_score for each in export.predict(folders.test)] == before
    with pytest.raises(InputError, match="different exports"):
        load_model(folder)


@pytest.mark.parametrize("name", ["v1-default", "v4-retired", "v5-default", "v5-paper", "v4-longtail"])
def test_the_fingerprint_follows_what_decides(name, tmp_path):
    model = load_model(SAVED / name, backbone=SAVED / "backbone")
    model.save_pretrained(tmp_path, with_examples=False)
    first = model.fingerprint
    assert load_model(tmp_path, backbone=SAVED / "backbone", inference_only=True).fingerprint == first
    assert load_model(SAVED / "v3-default", backbone=SAVED / "backbone").head.checksum() != model.head.checksum()
    model.set_threshold(-7)
    assert model.fingerprint != first


@pytest.mark.filterwarnings("ignore::hf_ood_prompt.OODPromptWarning")
def test_certifying_gives_a_reference_that_outlasts_the_same_tpr(model, folders):
    model.forget_held_out()
    model.update(tpr=0.9)
    model._set_head(replace(model.head, reference=None))
    certificate = model.calibrate(folders.test, unknown=folders.unknown, precision=0.7).certificate
    scores = sorted(each.id_score for each in model.predict(folders.test))
    fingerprint = model.fingerprint
    model.update(tpr=0.9)
    assert model.head.reference.scores == pytest.approx(scores, abs=1e-3)
    assert model.head.thresholds["default"].certificate == certificate and model.fingerprint == fingerprint
