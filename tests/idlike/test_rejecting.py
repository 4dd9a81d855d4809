import shutil

import numpy as np
import pytest
import torch

from hf_ood_prompt import IDLikeCLIP, OODPromptWarning, load_images
from hf_ood_prompt.idlike.evidence.fitting import NEGATIVES
from tests import tiny


def test_photos_beyond_the_shots_change_the_threshold_alone(clip, photos, folders, tmp_path):
    trainer = tiny.make_trainer(clip, photos, tmp_path)
    trainer.train()
    shutil.copytree(folders.train, tmp_path / "changed")
    for photo in trainer.data.photos.held_out.sources:
        shutil.copy(
            folders.unknown / "grey/0.png", photo["path"].replace(str(folders.train), str(tmp_path / "changed"))
        )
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
    assert not torch.equal(plain.head.prompts, taught.head.prompts)


def test_a_negative_word_lowers_only_what_it_describes(model):
    head, images = model.head, torch.eye(24 + 32)[:2]
    head.shots[:, :2] = head.blank[:2] = 0
    taught = head.with_negatives(["word"], torch.tensor([[0.6, -0.8] + [0] * 22]))
    lead = head.scale * 0.6 - max(0, head.scale * (head.shots[:, :24] @ head.blank).mean().item() + 3)
    weight = taught.fusion.terms[NEGATIVES].weight[0].item()
    assert (head.score(images) - taught.score(images)).tolist() == pytest.approx([weight * lead, 0], abs=1e-4)


def test_words_added_later_equal_words_given_in_training(run, clip, saved, folders, tmp_path):
    (tmp_path / "words.txt").write_bytes("\ufeffwolf\r\n\r\n blue sky \r\n".encode())
    words = ["--negatives", tmp_path / "words.txt"]
    trained = run("train", folders.train, "--output", tmp_path / "a", "--backbone", clip, "--shots", 4, *words)
    later = run("calibrate", saved, folders.train, "--output", tmp_path / "b", *words)
    for result in (trained, later):
        assert result.status == 0 and "'blue sky' captures the known class 'blue_sky'" in result.err
    first, second = (IDLikeCLIP.from_pretrained(tmp_path / name) for name in "ab")
    assert first.head.negative_words == ["wolf", "blue sky"]
    assert first.predict(folders.test) == second.predict(folders.test)


def test_added_words_void_the_default_threshold(model, folders):
    model.add_negatives(["0"])
    with pytest.warns(OODPromptWarning, match="no threshold"):
        assert model.predict(folders.test / "red/0.png")[0].is_ood is None
