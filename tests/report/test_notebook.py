"""Notebook displays, and the view of what prompt learning did."""

import shutil

import pytest
import torch

from hf_ood_prompt import compare, drift, fit, load_images, load_model
from hf_ood_prompt.embedding.words import embed_words
from tests import tiny
from tests.report.test_page import MARKUP, Page


def page_of(result, tmp_path):
    (tmp_path / "cell.html").write_text(result._repr_html_(), encoding="utf-8")
    page = Page(tmp_path / "cell.html")
    assert all(attributes.get("src", "data:").startswith("data:") for _, attributes in page.tags)
    assert "mathjax_ignore" in page.tags[0][1]["class"]
    return page


@pytest.fixture(scope="module")
def marked(clip, tmp_path_factory):
    """A trainer of the paper's recipe, with markup for a class's name."""
    root = tmp_path_factory.mktemp("marked")
    train = tiny.save_photos(root / "train", {MARKUP: tiny.KNOWN["red"], "green": tiny.KNOWN["green"]}, 14, seed=7)
    config = {"recipe": "paper", "num_ood_prompts": 3}
    trainer = tiny.make_trainer(clip, load_images(train), root, config, crops=4, keep=2, max_steps=2)
    trainer.train()
    return trainer


def test_results_show_in_a_notebook_with_names_as_text(marked, folders, tmp_path):
    model = marked.model
    test = tiny.save_photos(tmp_path / "test", {MARKUP: tiny.KNOWN["red"], "green": tiny.KNOWN["green"]}, 12, seed=8)
    (explanation,) = model.explain(test / MARKUP / "0.png")
    review = model.review(test / MARKUP, count=3)
    comparison = compare(model, model, test, {"other": folders.unknown})
    moved = drift(model, test / MARKUP, reference=folders.test)
    for result, words in (
        (explanation, f"score {explanation.id_score:.2f}"),
        (review, f"image {review[0].index}, score {review[0].id_score:.3g}"),
        (comparison, str(comparison).splitlines()[0]),
        (moved, str(moved).splitlines()[0]),
    ):
        text = page_of(result, tmp_path).text
        assert MARKUP in text and words in text
    shutil.rmtree(test)
    assert "can no longer be read" in page_of(review, tmp_path).text


def test_each_prompt_has_its_nearest_words_and_crops(marked, tmp_path):
    model = marked.model
    prompts = model.encode_prompts().detach().cpu()[2:]
    view = model.learned_prompts()
    mined = marked.data.mined
    crops = torch.cat([mined.id_embeddings, mined.outlier_embeddings]).flatten(0, 1)[:, : prompts.shape[1]]
    boxes = torch.cat([mined.id_boxes, mined.outlier_boxes]).flatten(0, 1)
    near = [crop for photo in model.head.training["crops"] for crop in photo.get("near", ())]
    vocabulary = marked._vocabulary(prompts).words
    embeddings = embed_words(model.backbone, vocabulary)
    assert len(vocabulary) > 5 and not model.mined_words
    for number, prompt in enumerate(prompts):
        best = (crops @ prompt).argsort(descending=True)[:3]
        assert sorted(crop["box"] for crop in near if crop["prompt"] == number) == sorted(boxes[best].tolist())
        assert view.words[number] == [vocabulary[row] for row in (embeddings @ prompt).argsort(descending=True)[:5]]
    page = page_of(view, tmp_path)
    assert [len(page.pictures(alt)) for alt in ("near the prompt", "ID crop", "outlier crop")] == [9, 4, 4]
    assert MARKUP in page.text and ", ".join(view.words[2]) in page.text and ", ".join(view.words[2]) in str(view)


def test_the_view_is_saved_and_its_crops_stay_with_the_examples(model, clip, folders, tmp_path):
    model.evaluate(folders.test).save_report(tmp_path / "report.html", folders.train)
    report = Page(tmp_path / "report.html")
    words = model.learned_prompts().words
    assert len(report.pictures("near the prompt")) == 12 and f"Prompt 4: {', '.join(words[3])}" in report.text

    model.save_pretrained(tmp_path / "shared", with_examples=False)
    shared = load_model(tmp_path / "shared", backbone=clip).learned_prompts(folders.train)
    page = page_of(shared, tmp_path)
    assert shared.words == words and not page.pictures("") and "this copy has none" in page.text


def test_the_view_says_when_no_prompts_were_learned(clip, folders, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_ood_prompt.idlike.trainer.texts_matter", lambda examples: False)
    model = fit(folders.train, clip)
    model.evaluate(folders.test).save_report(tmp_path / "report.html")
    view = model.learned_prompts()
    for text in (str(view), page_of(view, tmp_path).text, Page(tmp_path / "report.html").text):
        assert "No prompts were learned" in text and "--steps" in text and "Prompt 1" not in text
