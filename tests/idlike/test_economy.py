"""Words and prompts cost time only where they can change a decision, or are asked for."""

import pytest
import torch

from hf_ood_prompt import fit, load_model
from hf_ood_prompt.backbones.base import Backbone
from hf_ood_prompt.fewshot import words
from hf_ood_prompt.fewshot.weights import fit_fusion, names_share
from hf_ood_prompt.idlike import trainer as idlike
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::hf_ood_prompt.OODPromptWarning")
LINE = "The class names get next to no weight"


@pytest.fixture
def names_count(monkeypatch):
    """Sets the share that the names get. Random names never describe their photos, so each is taken as trusted."""
    monkeypatch.setattr(words, "LEAST_TRUST", 0.0)
    return lambda share: monkeypatch.setattr(words, "names_share", lambda *_: share)


@pytest.fixture
def passes(monkeypatch, empty_cache):
    counts = []
    encode = Backbone.pixel_features
    monkeypatch.setattr(Backbone, "pixel_features", lambda self, x, *a: counts.append(len(x)) or encode(self, x, *a))
    return counts


def settings(model):
    return [model.head.training["settings"].get(name) for name in ("crops", "cropped_photos", "steps")]


def test_the_share_is_the_one_that_the_fit_gives(model):
    terms = ["names", "last_layer", "middle_layer"]
    examples = model.examples.changed(terms=terms)
    telling = examples.changed(names=examples.support.class_means, null_prompt=-examples.support.class_means.mean(0))
    fitted = fit_fusion(telling.support, terms).terms["names"].share
    assert 0.05 < fitted <= names_share(telling.support, terms) + 1e-6 <= 1 + 1e-6
    assert words.texts_matter(telling)
    assert not words.texts_matter(examples.changed(names=examples.null_prompt.expand_as(examples.names)))


def test_names_without_weight_cost_one_pass_a_photo(clip, folders, names_count, passes, capsys, tmp_path):
    names_count(0.0)
    model = fit(folders.train, clip, shots=4, output=tmp_path / "out")
    assert sum(passes) == len(model.examples.photos)
    assert capsys.readouterr().err.count(LINE) == 1
    assert settings(model) == [0, 0, 0] and not model.head.training["crops"] and not model.examples.candidates.words
    assert "No prompts were learned" in (tmp_path / "out/README.md").read_text()
    plain = fit(folders.train, clip, shots=4, crops=0, words=0)
    assert load_model(tmp_path / "out").predict(folders.test) == plain.predict(folders.test)


def test_names_with_weight_get_few_crops_and_steps(clip, photos, names_count, passes, monkeypatch, capsys, tmp_path):
    names_count(0.5)
    monkeypatch.setattr(idlike, "FEW_CROPPED", 3)
    trainer = tiny.make_trainer(clip, photos, tmp_path, economical=True)
    trainer.train()
    model = trainer.model
    assert sum(passes) == len(model.examples.photos) + 2 * 3
    assert settings(model) == [2, 3, 2] and model.examples.candidates.words and LINE not in capsys.readouterr().err
    batch = trainer.data.mined_crops([0, 1, 2], with_whole_photos=True)
    assert batch["labels"].bincount().tolist() == [4 + 1] * 3
    for shot in model.examples.shots:
        row = torch.cdist(model.examples.embeddings_of([shot]), batch["id_embeds"]).argmin()
        assert shot.guides_words and model.class_names[batch["labels"][row]] == shot.label


@pytest.mark.parametrize("flag", [{"crops": 2}, {"keep": 1}, {"steps": 5}, {"learning_rate": 0.01}, {"ood_prompts": 4}])
def test_a_flag_asks_for_the_full_work(clip, folders, names_count, flag):
    names_count(0.0)
    model = fit(folders.train, clip, shots=4, **flag)
    assert settings(model)[1:] == [None, 5] and model.examples.candidates.words


def test_words_are_asked_for_alone(clip, folders, names_count):
    names_count(0.0)
    model = fit(folders.train, clip, shots=4, words=20)
    assert settings(model) == [0, 0, 0] and model.examples.candidates.words


@pytest.mark.parametrize(
    "asked",
    [
        {"economical": False},
        {"trainer": {"compute_loss_func": lambda outputs, labels, **_: outputs.logits.mean()}},
        {"eval_strategy": "steps", "eval_steps": 5},
    ],
)
def test_a_trainer_takes_the_steps_that_it_is_asked_for(clip, photos, names_count, tmp_path, asked):
    names_count(0.0)
    arguments = {"economical": True, "trainer": {"eval_dataset": photos}} | asked
    assert settings(tiny.train(clip, photos, tmp_path, **arguments)) == [2, None, 5]


def test_only_shots_keep_the_crops_that_their_thresholds_need(clip, folders, names_count):
    names_count(0.0)
    photos = {name: [folders.train / name / "0.png"] for name in tiny.KNOWN}
    model = fit(photos, clip)
    assert settings(model) == [2, 3, 0]
    assert model.head.thresholds["mcm"] == fit(photos, clip, steps=1).head.thresholds["mcm"]


@pytest.mark.parametrize(("share", "searched"), [(0.0, {"violin"}), (0.5, {"violin", *tiny.KNOWN})])
def test_an_update_finds_the_words_that_have_come_to_matter(clip, folders, names_count, share, searched):
    names_count(0.0)
    model = fit(folders.train, clip, shots=4)
    names_count(share)
    model.update(add={"violin": folders.unknown / "grey"})
    assert {name for search in model.examples.searches for name in search.classes} == searched
    assert model.examples.candidates.words
