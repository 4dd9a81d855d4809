import shutil
from datetime import date

import pytest
from PIL import Image

from hf_ood_prompt import OODPromptWarning, compare, drift, load_images, load_model
from tests.report.test_page import Page


def test_reports_name_their_models_and_the_date(saved, folders, run, tmp_path):
    old, new = (shutil.copytree(saved, tmp_path / name) for name in ("monday", "<b>friday"))
    report = tmp_path / "report.html"
    days = [date.today()]
    run("compare", old, new, "--id", folders.test, "--ood", f"far={folders.unknown}", "--report", report)
    compared = Page(report).text
    drift(load_model(new), folders.unknown, reference=folders.test).save_report(report)
    drifted = Page(report).text
    days.append(date.today())
    assert "Old model: monday (IDLikeCLIP on clip" in compared and "New model: <b>friday (" in compared
    assert "The same classes against far" in compared and "Model: <b>friday (" in drifted
    for text in (compared, drifted):
        assert any(f"Date: {day}" in text for day in days) and str(tmp_path.parent) not in text


@pytest.mark.parametrize("told_by", ["folders", "labels"])
def test_compare_warns_of_a_class_among_the_unknown_photos(saved, model, folders, told_by):
    model.update(add={"Grey": [folders.unknown / "grey/0.png"]})
    unknown = folders.unknown
    if told_by == "labels":
        unknown = load_images([(Image.open(file).copy(), file.parent.name) for file in unknown.glob("*/*.png")])
    with pytest.warns(OODPromptWarning) as caught, pytest.MonkeyPatch.context() as patch:
        patch.setattr("hf_ood_prompt.analysis.comparison.Comparison._doubts", lambda _: ())
        compare(load_model(saved), model, folders.test, {"far": unknown})
    found = [str(each.message) for each in caught if "The unknown set" in str(each.message)]
    assert len(found) == 1 and "5 photos of 'Grey', which only the new model knows" in found[0]


def test_evaluate_lists_every_mistake(model, folders, tmp_path):
    model.set_threshold(1e5)
    model.evaluate(folders.test).save_report(tmp_path / "report.html")
    text = Page(tmp_path / "report.html").text
    assert "The other 13" in text
    assert all(f"{file.parent.name}/{file.name}" in text for file in folders.test.glob("*/*.png"))
