"""Unknown things must not set the threshold."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from hf_ood_prompt import InputError, export_onnx, load_model
from hf_ood_prompt.analysis.mixed import are_too_many, labels_vouch, usual_cut
from hf_ood_prompt.detection.reference import Reference
from tests import tiny


@pytest.fixture(scope="module")
def strangers(tmp_path_factory):
    return tiny.save_photos(tmp_path_factory.mktemp("strangers"), tiny.UNKNOWN, 12, seed=7)


def test_the_commands_refuse_and_change_nothing(run, saved, strangers, tmp_path):
    folder = shutil.copytree(saved, tmp_path / "model")
    before = {file: file.read_bytes() for file in folder.glob("*.*")}
    export = ["export", folder, "--output", tmp_path / "onnx", "--calibrate", strangers]
    for result in (run("calibrate", folder, strangers), run(*export)):
        assert result.status == 1 and "`review` is the better way" in result.err
    assert {file: file.read_bytes() for file in folder.glob("*.*")} == before and not (tmp_path / "onnx").exists()
    assert "no use" in run("calibrate", folder, strangers, "--all-known", "--threshold", 0).err
    assert run("calibrate", folder, strangers, "--all-known").status == 0
    assert load_model(folder).head.thresholds["default"].doubted


@pytest.mark.parametrize("has_reference", [True, False])
@pytest.mark.parametrize("old", ["automatic", "low", "high", "fpr"])
def test_the_old_threshold_has_no_say(model, folders, strangers, old, has_reference):
    if old == "fpr":
        model.calibrate(folders.test, unknown=strangers)
    elif old != "automatic":
        model.set_threshold(-1e6 if old == "low" else 1e6)
    if not has_reference:
        model._set_head(replace(model.head, reference=None))
    head, examples = model.head, model.examples
    for photos in (strangers, [folders.test, strangers]):
        with pytest.raises(InputError, match="look unknown"):
            model.calibrate(photos)
    assert model.head is head and model.examples is examples
    assert model.calibrate(folders.test).guaranteed


@pytest.mark.parametrize("form", ["folders", "rows", "table"])
def test_labels_let_in_known_photos_from_a_new_place(model, run, saved, tmp_path, form):
    dim = {name: np.array(colour) * 0.6 + 30 for name, colour in tiny.KNOWN.items()}
    folder = tiny.save_photos(tmp_path / "dim", dim, 8, seed=3)
    files = sorted(folder.glob("*/*.png"))
    bare = [file.read_bytes() for file in files]
    with pytest.raises(InputError, match="look unknown"):
        model.calibrate(bare)
    if form == "table":
        flat = [shutil.copy(file, tmp_path / f"{number}.png") for number, file in enumerate(files)]
        rows = [f"{copy},{file.parent.name}\n" for copy, file in zip(flat, files, strict=True)]
        (tmp_path / "photos.csv").write_text("file,label\n" + "".join(rows))
        assert run("calibrate", saved, tmp_path / "photos.csv", "--output", tmp_path / "out").status == 0
        model = load_model(tmp_path / "out")
    else:
        rows = [{"image": image, "label": file.parent.name} for image, file in zip(bare, files, strict=True)]
        assert model.calibrate(folder if form == "folders" else rows).guaranteed
    assert not any(each.is_ood for each in model.predict(files))


def test_labels_that_match_by_chance_or_name_one_class_prove_nothing():
    guesses = np.arange(60) % 3
    assert labels_vouch(guesses, guesses)
    assert not labels_vouch(np.sort(guesses), guesses) and not labels_vouch(0 * guesses, 0 * guesses)


@pytest.mark.parametrize(("held_out", "count"), [(12, 24), (24, 24), (24, 500), (200, 50)])
def test_clean_photos_are_rarely_refused_and_half_unknown_ones_mostly(model, held_out, count):
    rng = np.random.default_rng(0)
    refused = []
    for _ in range(300):
        cut = usual_cut(replace(model.head, reference=Reference.of(np.zeros(held_out), rng.normal(size=held_out))))
        is_low = rng.normal(size=count) < cut.value
        refused.append([are_too_many(low, count, cut) for low in (is_low.sum(), is_low[::2].sum() + count // 2)])
    clean, mixed = np.mean(refused, axis=0)
    assert clean <= 0.02 and mixed > 0.9


def test_all_known_is_never_ignored(model, folders, tmp_path):
    with pytest.raises(InputError, match="no use for all_known"):
        model.calibrate(folders.test, precision=0.7, all_known=True)
    with pytest.raises(InputError, match="--calibrate"):
        export_onnx(model, tmp_path, all_known=True)
