import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from transformers import pipeline

from hf_ood_prompt import InputError, OODPromptWarning, load_images, load_model
from hf_ood_prompt.cli.sorting import folder_names
from tests import tiny

SAVED = Path(__file__).parents[1] / "saved_models"


@pytest.mark.parametrize("kind", ["v1-default", "v1-paper", "v1-longtail", "v2-default", "v3-default"])
def test_an_explanation_agrees_with_predict(kind, folders):
    model, files = load_model(SAVED / kind, backbone=SAVED / "backbone"), [folders.test, folders.unknown]
    for why, prediction in zip(model.explain(files, top_k=9), model.predict(files), strict=True):
        assert (why.label, why.confidence, why.id_score, why.is_ood) == prediction
        assert (why.top[0].label, why.top[0].confidence) == pytest.approx(prediction[:2])
        assert sum(each.confidence for each in why.top) == pytest.approx(1)
        assert sum(why.terms.values()) == pytest.approx(why.id_score, abs=1e-4)
        assert why.margin == why.id_score - model.threshold and (why.margin < 0) == why.is_ood


def test_the_nearest_shot_and_what_counted_against(run, clip, folders, tmp_path):
    train = ["train", folders.train, "--backbone", clip, "--shots", 2, "--crops", 0, "--output", tmp_path / "out"]
    assert run(*train, "--outliers", folders.unknown / "grey", "--list-shots", tmp_path / "list.csv").status == 0
    rows = list(csv.DictReader((tmp_path / "list.csv").read_text().splitlines()))
    shots, model = [row for row in rows if row["role"] == "shot"], load_model(tmp_path / "out")
    assert (len(rows), len(shots)) == (36, 6)
    photo = tiny.photo(tiny.UNKNOWN["grey"], np.random.default_rng(9))
    cosines = model.embed([row["path"] for row in shots])[:, :24] @ model.embed(photo)[0, :24]
    (why,), nearest = model.explain(photo), shots[cosines.argmax()]
    assert (why.nearest.label, why.nearest.path) == (nearest["label"], nearest["path"])
    assert why.nearest.similarity == pytest.approx(cosines.max().item(), abs=1e-5)
    assert Path(why.against.name).parent.name == "grey" and str(why).startswith("unknown (closest: ")


def test_top_k_and_explain_in_each_format_and_in_the_pipeline(run, saved, model, folders):
    file = folders.unknown / "grey/0.png"
    expected, command = model.explain(file, top_k=2)[0].to_dict(), ["predict", saved, file, "--top-k", 2]
    assert json.loads(run(*command, "--explain", "--format", "jsonl").out) == {"path": str(file), **expected}
    assert set(json.loads(run(*command, "--format", "jsonl").out)) == {
        "path",
        "top",
        "action",
        *model.predict(file)[0]._fields,
    }
    (row,) = csv.DictReader(run(*command, "--explain", "--format", "csv").out.splitlines())
    assert json.loads(row["terms"]) == expected["terms"] and row["label"] == expected["label"]
    assert "under the threshold" in run(*command, "--explain").out
    assert pipeline("ood-detection", model=str(saved))(str(file), top_k=2)["top"] == expected["top"]
    assert json.loads(run(*command, "--format", "jsonl", "--threshold", -1e6).out)["is_ood"] is False


def test_copy_to_never_moves_overwrites_or_leaves_the_folder(run, model, folders, tmp_path):
    photos = shutil.copytree(folders.unknown, tmp_path / "photos")
    model.update(add={"../../up": photos / "black/0.png"})
    model.save_pretrained(tmp_path / "model")
    before = {file: file.read_bytes() for file in photos.rglob("*.png")}
    for _ in range(2):
        result = run("predict", tmp_path / "model", photos, "--copy-to", photos / "sorted")
        copies = list((photos / "sorted").glob("*/*"))
        assert result.status == 0 and sorted(file.read_bytes() for file in copies) == sorted(before.values())
    assert {file.parent.name for file in copies} == {"_._.._up", "_unknown"}
    assert all(file.read_bytes() == content for file, content in before.items())


def test_each_class_has_a_safe_folder_of_its_own():
    names = ["a/b", "a_b", "A_b", "..", ".", "_unknown", "CON", "c:\\x", "é" * 300, "/etc"]
    folders = folder_names(names)
    assert len({folder.casefold() for folder in folders.values()} - {"_unknown"}) == len(names)
    assert folders["a_b"] == "a_b" and folders["CON"] == "_CON"
    assert all(Path(each).name == each and "\\" not in each and len(each.encode()) < 255 for each in folders.values())


def test_a_threshold_against_unknown_photos(run, saved, model, folders, tmp_path):
    near = tiny.save_photos(tmp_path / "near", {"rose": (220, 50, 55)}, 19, seed=4)
    result = run("calibrate", saved, folders.test, "--unknown", near, "--fpr", 0.1, "--output", tmp_path / "out")
    strict = load_model(tmp_path / "out")
    assert sum(not p.is_ood for p in strict.predict(near)) <= 2
    assert strict.threshold == pytest.approx(sorted(p.id_score for p in model.predict(near))[-2], abs=1e-3)
    kept = np.mean([not p.is_ood for p in strict.predict(folders.test)])
    assert f"Threshold {model.threshold:.6g} -> {strict.threshold:.6g}" in result.out
    assert f"It kept {100 * kept:.4g}% of 21 known photos" in result.out
    with pytest.raises(InputError, match="at least 99"):
        model.calibrate(folders.test, unknown=near, fpr=0.01)
    with pytest.raises(InputError, match="either tpr"):
        model.calibrate(folders.test, fpr=0.1)


def test_rows_that_predict_rejected_are_no_known_photos(run, saved, model, folders, tmp_path):
    sheet = tmp_path / "sorted.csv"
    sheet.write_text(run("predict", saved, folders.test, folders.unknown, "gone.png", "--format", "csv").out)
    with pytest.warns(OODPromptWarning, match="marks as rejected"):
        photos = load_images(sheet)
    assert len(photos) == sum(not p.is_ood for p in model.predict(folders.test))
