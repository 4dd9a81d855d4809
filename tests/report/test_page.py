import json
import shutil
from html.parser import HTMLParser

import pytest

from tests import tiny

MARKUP = "<img src=x onerror=alert(1)>"


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def pictures(self, alt):
        return [attributes for tag, attributes in self.tags if tag == "img" and alt in attributes["alt"]]


@pytest.mark.slow
def test_the_report_is_self_contained_and_keeps_names_as_text(run, clip, tmp_path, empty_cache):
    colours = {MARKUP: tiny.KNOWN["red"], "$\\frac": tiny.KNOWN["green"]}
    train, test = (tiny.save_photos(tmp_path / name, colours, 14, seed) for seed, name in enumerate(["train", "test"]))
    (test / MARKUP / "0.png").rename(test / "$\\frac" / f"{MARKUP}.png")
    assert run("train", train, "--output", tmp_path / "model", "--backbone", clip, "--shots", 4).status == 0
    files = ["--report", tmp_path / "report.html", "--json", tmp_path / "figures.json"]
    evaluate = ["evaluate", tmp_path / "model", "--id", test, "--ood", f"<b>={train}", *files]
    assert run(*evaluate).status == 0

    page, figures = Page(tmp_path / "report.html"), json.loads((tmp_path / "figures.json").read_text())
    assert all(attributes.get("src", "data:").startswith("data:") for _, attributes in page.tags)
    assert not {tag for tag, _ in page.tags} & {"script", "link", "a"}
    assert "Against <b>" in page.text and f"{MARKUP}, but is $\\frac" in page.text and str(tmp_path) not in page.text
    assert "model (IDLikeCLIP on clip" in page.text and "of the images of '<b>' were trained on" in page.text
    assert "These are the first 8 of" in page.text and "By subfolder" in page.text and "50 is guessing" in page.text
    assert f"{100 * 27 / 28:.1f}%" in page.text
    assert f"{100 * figures['ood']['<b>']['scores']['mcm']['auroc']:.1f} [" in page.text
    counts = [len(page.pictures(alt)) for alt in ("Scores", "ROC", "Risk", "Training photo", "ID crop", "outlier crop")]
    assert counts == [1, 1, 1, 2, 2, 2]

    moved = shutil.move(train, tmp_path / "moved")
    evaluate[5] = f"other={moved}"
    run(*evaluate)
    assert "not at hand" in Page(tmp_path / "report.html").text
    run(*evaluate, "--train", moved)
    assert len(Page(tmp_path / "report.html").pictures("ID crop")) == 2


def test_a_report_needs_no_labels_and_no_ood_set(model, folders, tmp_path):
    model.evaluate(folders.test / "red").save_report(tmp_path / "report.html")
    assert "of 7 known photos accepted" in Page(tmp_path / "report.html").text
