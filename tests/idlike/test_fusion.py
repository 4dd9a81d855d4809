import shutil

import numpy as np
import pytest
import torch
from scipy.linalg import fractional_matrix_power
from sklearn.preprocessing import normalize

from hf_ood_prompt import IDLikeCLIP, OODPromptWarning, load_images
from hf_ood_prompt.idlike.fusion import Fusion, choose_weight
from tests import tiny


@pytest.mark.parametrize("counts", [(3, 2, 1), (4, 3), (1, 1, 1), (3,)])
def test_evidence_matches_the_documented_formula(counts):
    rng, classes = np.random.default_rng(0), range(len(counts))
    labels = np.repeat(classes, counts)
    centres = rng.normal(size=(len(counts), 8))
    shots, images = normalize(centres[labels] + rng.normal(size=(len(labels), 8))), normalize(rng.normal(size=(5, 8)))
    names, blank = normalize(centres + rng.normal(size=centres.shape)), normalize(rng.normal(size=(1, 8)))[0]

    means = np.stack([shots[labels == k].mean(0) for k in classes])
    trust = np.clip([10 * means[k] @ (names[k] - blank) / 6 for k in classes], 0, 1)
    scatter = np.cov((shots - means[labels]).T, bias=True)
    matrix = fractional_matrix_power(scatter + (5 * np.trace(scatter) / 8 + 1e-9) * np.eye(8), -0.5).real
    white_shots, white_images = normalize(shots @ matrix), normalize(images @ matrix)
    prototypes = normalize([white_shots[labels == k].mean(0) for k in classes])

    def to_others(x, k):
        return np.mean([x @ prototypes[j] for j in classes if j != k] or [0])

    others = np.mean([to_others(shot, k) for shot, k in zip(white_shots, labels, strict=True)])
    own = [
        white_shots[i] @ normalize([white_shots[(labels == k) & (np.arange(len(labels)) != i)].mean(0)])[0]
        for i, k in enumerate(labels)
        if counts[k] > 1
    ]
    usual_contrast = np.mean(own or [(1 + others) / 2]) - 0.7 * others
    usual_name = np.average([means[k] @ names[k] for k in classes], weights=trust + 1e-30)
    weight = [counts[k] / (counts[k] + 9) + 0.25 * (1 - trust[k]) for k in classes]
    expected = [
        [
            trust[k] * (x @ names[k] - usual_name)
            + weight[k] * (w @ prototypes[k] - 0.7 * to_others(w, k) - usual_contrast)
            for k in classes
        ]
        for x, w in zip(images, white_images, strict=True)
    ]
    shots, names, blank, images = (torch.tensor(array).float() for array in (shots, names, blank, images))
    fusion = Fusion.fit(shots, torch.tensor(labels), names, blank, scale=10)
    np.testing.assert_allclose(fusion.evidence(images), expected, atol=1e-5)


@pytest.mark.parametrize(("noisy", "weight"), [("names", 1.2), ("shots", 0.1)])
def test_leave_class_out_leans_on_the_steadier_evidence(noisy, weight):
    """Names read the first four dimensions alone; the prototypes also see the others."""
    generator, labels = torch.Generator().manual_seed(0), torch.arange(4).repeat_interleave(5)
    spread = torch.tensor([0.2] * 4 + [0.01] * 60 if noisy == "names" else [0.002] * 4 + [0.1] * 60)
    centres = torch.cat([0.3 * torch.eye(4), torch.eye(4, 60)], dim=1)
    shots = centres[labels] + spread * torch.randn(20, 64, generator=generator)
    arguments = (shots, labels, torch.eye(4, 64), torch.zeros(64), 100)
    assert choose_weight(*arguments) == weight
    fusion = Fusion.fit(*arguments)
    others = (fusion.prototypes.sum(0) - fusion.prototypes) / 3
    torch.testing.assert_close(fusion.contrasts, weight * (fusion.prototypes - 0.7 * others))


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


def test_a_negative_word_lowers_only_what_it_describes(model, folders):
    head, images = model.head, torch.eye(24)[:2]
    head.shots[:, :2] = head.blank[:2] = 0
    word = torch.tensor([[0.6, -0.8] + [0] * 22])
    lowered = head.score(images) - head.with_negatives(["word"], word).score(images)
    lead = head.scale * (0.6 - (head.shots @ head.blank).mean().item())
    assert lowered.tolist() == pytest.approx([0.8 * (lead - 3), 0], abs=1e-4)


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
