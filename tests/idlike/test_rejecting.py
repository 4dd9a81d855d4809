import shutil

import numpy as np
import pytest
import torch

from hf_ood_prompt import IDLikeCLIP, load_images
from hf_ood_prompt.fewshot.examples import Photo, Words
from hf_ood_prompt.fewshot.fit import fit_terms
from hf_ood_prompt.fewshot.weights import NEGATIVES
from tests import tiny


def test_photos_beyond_the_shots_change_the_threshold_alone(clip, photos, folders, tmp_path):
    trainer = tiny.make_trainer(clip, photos, tmp_path)
    trainer.train()
    shutil.copytree(folders.train, tmp_path / "changed")
    rng = np.random.default_rng(0)
    for photo in trainer.data.photos.held_out.sources:
        tiny.photo(tiny.UNKNOWN["grey"], rng).save(photo["path"].replace(str(folders.train), str(tmp_path / "changed")))
    other = tiny.train(clip, load_images(tmp_path / "changed"), tmp_path)
    assert [p[:3] for p in other.predict(folders.test)] == [p[:3] for p in trainer.model.predict(folders.test)]
    assert other.threshold != trainer.model.threshold


def scores(model, images):
    return np.array([prediction.id_score for prediction in model.predict(images)])


def test_outlier_photos_lower_the_scores_of_their_kind(clip, photos, tmp_path):
    examples, new = (tiny.save_photos(tmp_path / str(seed), {"rose": (220, 60, 90)}, 4, seed) for seed in (5, 6))
    plain = tiny.train(clip, photos, tmp_path)
    taught = tiny.train(clip, photos, tmp_path, trainer={"outlier_dataset": load_images(examples)})
    assert (scores(taught, new) - taught.threshold < scores(plain, new) - plain.threshold).all()
    assert not torch.equal(plain.head.support.prompts, taught.head.support.prompts)


def test_a_negative_word_lowers_only_what_it_describes(model):
    examples = model.examples
    images = torch.eye(examples.width)[:2]
    examples.support.shots[:, :2] = examples.null_prompt[:2] = 0
    photos = tuple(Photo(row, p.label) for row, p in zip(examples.support.shots, examples.shots, strict=True))
    examples = examples.changed(photos=photos)
    head = fit_terms(examples)
    taught = fit_terms(examples.changed(negatives=Words(("word",), torch.tensor([[0.6, -0.8] + [0] * 22]))))
    lead = head.scale * 0.6 - max(
        0, head.scale * (head.support.shots[:, :24] @ head.support.null_prompt).mean().item() + 3
    )
    weight = taught.fusion.terms[NEGATIVES].weight[0].item()
    assert (head.score(images) - taught.score(images)).tolist() == pytest.approx([weight * lead, 0], abs=1e-4)


def test_words_added_later_equal_words_given_in_training(run, clip, saved, folders, tmp_path):
    (tmp_path / "words.txt").write_bytes("\ufeffwolf\r\n\r\n blue sky \r\n".encode())
    words = ["--negatives", tmp_path / "words.txt"]
    as_saved = ["--shots", 4, "--steps", 5]
    trained = run("train", folders.train, "--output", tmp_path / "a", "--backbone", clip, *as_saved, *words)
    later = run("update", saved, "--output", tmp_path / "b", *words)
    for result in (trained, later):
        assert result.status == 0 and "'blue sky' captures the known class 'blue_sky'" in result.err
    first, second = (IDLikeCLIP.from_pretrained(tmp_path / name) for name in "ab")
    assert list(first.examples.active_negatives.words) == ["wolf", "blue sky"]
    assert first.predict(folders.test) == second.predict(folders.test)
