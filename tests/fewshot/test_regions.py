"""Seeing the detail: the class is a small mark, anywhere in a cluttered photo."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.special import softmax
from scipy.stats import zscore
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

import hf_ood_prompt
from hf_ood_prompt import export_onnx, load_model
from hf_ood_prompt.fewshot.examples import Photo
from hf_ood_prompt.fewshot.fit import fit_terms
from hf_ood_prompt.fewshot.terms.regions import RegionPrototypes, fit_probe
from tests import tiny
from tests.fewshot.tasks import SIZE, Task

pytestmark = pytest.mark.filterwarnings("ignore::hf_ood_prompt.OODPromptWarning")
MARKS = {"red": (255, 0, 0), "orange": (255, 130, 0), "pink": (255, 0, 150), "alike": (255, 110, 130)}


def marked(name, rng):
    """On tiles of random greens and blues. Also the mark's row and column, of 4."""
    tiles = rng.integers(0, (60, 255, 255), (4, 4, 3))
    place = rng.integers(0, 4, 2)
    tiles[tuple(place)] = MARKS[name]
    return Image.fromarray(tiles.repeat(8, 0).repeat(8, 1).astype(np.uint8)), place


def photos_of(names, count, seed):
    rng = np.random.default_rng(seed)
    return {name: [marked(name, rng)[0] for _ in range(count)] for name in names}


@pytest.fixture
def detailed(backbone):
    return hf_ood_prompt.fit(photos_of(["orange", "pink", "red"], 6, 0), backbone, crops=0, words=0)


def test_a_mark_is_found_wherever_it_lies(detailed):
    known = detailed.embed([image for images in photos_of(detailed.class_names, 20, 1).values() for image in images])
    unknown = detailed.embed(photos_of(["alike"], 40, 2)["alike"])

    def figures(head):
        accuracy = (head.predict(known).labels == torch.arange(3).repeat_interleave(20)).float().mean()
        return np.array([accuracy, roc_auc_score([1] * 60 + [0] * 40, head.score(torch.cat([known, unknown])))])

    ours, whole_photo = figures(detailed.head), figures(detailed.head.changed(terms=["last_layer", "middle_layer"]))
    assert (ours > 0.85).all() and (ours > whole_photo + 0.2).all()
    rng = np.random.default_rng(3)
    for image, place in (marked("red", rng) for _ in range(5)):
        attention = detailed.explain(image)[0].attention
        picture, photo = np.array(attention.draw(image, 32), float), np.array(image, float)
        shade = (
            abs(picture - photo).sum(-1).reshape(4, 8, 4, 8).mean((1, 3)) / abs(photo - (10, 30, 90)).sum(-1)[::8, ::8]
        )
        assert shade.argmin() == 4 * place[0] + place[1] and np.sum(attention.weights) == pytest.approx(1, abs=0.01)


@pytest.mark.slow
def test_an_update_a_reload_and_an_export_keep_the_detail(clip, tmp_path):
    model = hf_ood_prompt.fit(photos_of(["orange", "pink"], 6, 0), clip, crops=0, words=0)
    model.update(add=photos_of(["red"], 6, 4), words=0)
    images = photos_of(["red"], 10, 5)["red"]
    expected = model.predict(images)
    assert [p.label for p in expected].count("red") >= 9
    model.save_pretrained(tmp_path / "model")
    assert load_model(tmp_path / "model").predict(images) == expected
    export_onnx(model, tmp_path / "export")
    exported = load_model(tmp_path / "export").predict(images)
    assert [p.label for p in exported] == [p.label for p in expected]
    np.testing.assert_allclose([p.id_score for p in exported], [p.id_score for p in expected], atol=0.01)


def test_the_centre_matches_its_formula(model):
    image, backbone = tiny.photo((200, 30, 30), np.random.default_rng(0)), model.backbone
    states = backbone.model.vision_model(backbone.preprocess([image]).to(backbone.device), output_hidden_states=True)
    patches, line = zscore(states.hidden_states[1][0, 1:].cpu().numpy(), axis=1), np.array([-0.75, -0.25, 0.25, 0.75])
    weights = np.outer(*[np.exp(-(line**2) / (2 * 0.2**2))] * 2).ravel()
    found = model.embed(image)[:, slice(*model.head.parts["centre"])]
    np.testing.assert_allclose(found, normalize([weights @ patches]), atol=1e-3)


def with_regions(task, shots, width=8):
    examples = task.examples(1)
    rows, labels = task.known(shots)
    rows = torch.cat([rows, torch.randn(len(rows), 49 * width, generator=task.generator)], dim=1)
    photos = tuple(Photo(row, str(int(label))) for row, label in zip(rows, labels, strict=True))
    return examples.changed(parts=examples.parts | {"regions": (2 * SIZE, rows.shape[1])}, photos=photos)


@pytest.mark.parametrize("shots", [(3, 2, 1), (1, 1), (3,)])
def test_the_probe_and_the_attention_match_their_formulas(shots):
    support = with_regions(Task(len(shots)), shots).support
    regions, labels = support.shots[:, 2 * SIZE :].reshape(-1, 49, 8).numpy(), support.shot_labels.tolist()
    centred = regions - regions.mean((0, 1))
    probe = 0
    for i, own in enumerate(centred):
        best = [(normalize(own) @ normalize(other).T).max(1) for other in centred]
        same, others = ([b for j, b in enumerate(best) if j != i and (labels[j] == labels[i]) == k] for k in (1, 0))
        probe += softmax(2 * zscore(np.mean(same or [0], 0) - np.mean(others or [0], 0))) @ own
    np.testing.assert_allclose(fit_probe(support), probe / np.linalg.norm(probe), atol=1e-4)
    pooled = normalize([softmax(2 * zscore(each @ probe)) @ each for each in regions])
    np.testing.assert_allclose(RegionPrototypes.where_shots_differ(support).part(support.shots), pooled, atol=1e-4)


def test_regions_that_tell_nothing_cost_nothing_with_a_thousand_classes():
    task = Task(1000, last=1.0)
    head = fit_terms(with_regions(task, 2))
    shares = {name: each.share for name, each in head.fusion.terms.items()}
    assert shares["focus"] < 0.01 * shares["last_layer"]


def test_the_command_and_the_report_show_where_it_looked(run, saved, model, folders, tmp_path):
    result = run("predict", saved, folders.test, "--heatmaps", tmp_path / "maps", "--explain", "--format", "jsonl")
    assert len(list((tmp_path / "maps").glob("*.png"))) == 21
    attention = json.loads(result.out.splitlines()[0])["attention"]
    assert np.shape(attention["weights"]) == (7, 7) and attention["central_square"]
    header, *lines = run("predict", saved, folders.test / "red/0.png", "--explain").out.splitlines()
    assert header.split() == ["label", "confidence", "id_score", "is_ood", "path"] and "looked most" in lines[-1]
    assert "--heatmaps needs" in run("predict", saved, folders.test, "--heatmaps", tmp_path, "--score", "knn").err
    wide = tiny.photo((255, 255, 255), np.random.default_rng(0), (120, 40))
    assert np.array(model.explain(wide)[0].attention.draw(wide, 120))[:, :40, 0].max() < 60
    model.evaluate(folders.test).save_report(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count('alt="Where the model looked"') == 16
