"""A table or an image list means the same to every command, and in Python."""

import json

import pytest

from hf_ood_prompt import compare, drift, load_model
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::hf_ood_prompt.OODPromptWarning")


@pytest.fixture(params=["table", "list"])
def mixed(request, folders, model, tmp_path):
    """The test photos, and three unknown ones."""
    rows = [(file, file.parent.name) for file in sorted(folders.test.glob("*/*"))]
    rows += [(file, "unknown") for file in sorted(folders.unknown.glob("grey/*"))[:3]]
    numbers = {name: index for index, name in enumerate(model.class_names)} | {"unknown": -1}
    if request.param == "table":
        (file := tmp_path / "mixed.csv").write_text("file,label\n" + "".join(f"{a},{b}\n" for a, b in rows))
    else:
        (file := tmp_path / "mixed.txt").write_text("".join(f"{a} {numbers[b]}\n" for a, b in rows))
    return file


def test_unknown_rows_set_no_threshold(mixed, run, saved, model, folders, tmp_path):
    lowest = pytest.approx(min(p.id_score for p in model.predict(folders.test)), abs=1e-3)
    result = run("calibrate", saved, mixed, "--output", tmp_path / "out")
    assert "Left out 3 photos" in result.err and "these 21 photos (known)" in result.out
    assert load_model(tmp_path / "out").threshold == lowest and model.calibrate(mixed).value == lowest


@pytest.mark.slow
@pytest.mark.parametrize("mixed", ["table"], indirect=True)
@pytest.mark.exhaustive
def test_nor_that_of_an_export(mixed, run, saved, model, folders, tmp_path):
    assert "Left out 3 photos" in run("export", saved, "--output", tmp_path / "out", "--calibrate", mixed).err
    lowest = min(p.id_score for p in model.predict(folders.test))
    assert load_model(tmp_path / "out").threshold == pytest.approx(lowest, abs=1e-2)


def test_python_takes_the_path(mixed, model, tmp_path):
    summary = model.evaluate(mixed).summary()
    assert (summary["id"]["images"], summary["id"]["accuracy"], summary["ood"]["unknown"]["images"]) == (21, 1, 3)
    more = {"more": tiny.save_photos(tmp_path / "more", tiny.UNKNOWN, 5, seed=9)}
    assert [each["photos"] for each in compare(model, model, mixed, more).summary()["sets"]] == [21, 10, 3]
    assert drift(model, mixed).summary()["photos"]["new"] == 24
    assert model.calibrate(mixed, precision=0.7).certificate.photos == 24


def test_an_update_makes_no_classes_of_numbers(mixed, run, saved, model, tmp_path):
    assert run("update", saved, "--add", mixed, "--output", tmp_path / "out").status == 0
    model.update(add=mixed)
    for each in (model, load_model(tmp_path / "out")):
        assert each.head.support.counts.tolist() == [11] * 3 and len(each.examples.outliers) == 3


def test_compare_tells_of_a_lost_certificate(mixed, run, saved, folders, tmp_path):
    run("calibrate", saved, mixed, "--precision", 0.7, "--output", tmp_path / "old")
    result = run(
        "compare", tmp_path / "old", saved, "--id", mixed, "--ood", folders.unknown, "--json", tmp_path / "found.json"
    )
    assert "never asks" in result.err and "never asks" in str(json.loads((tmp_path / "found.json").read_text()))


def test_review_writes_no_empty_sheet(run, saved, tmp_path):
    (tmp_path / "a.jpg").write_text("no image")
    result = run("review", saved, tmp_path / "a.jpg", "--output", tmp_path / "sheet.csv")
    assert result.status == 1 and not (tmp_path / "sheet.csv").exists()
