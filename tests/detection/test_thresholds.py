import json
import shutil

import numpy as np
import pytest

from hf_ood_prompt import IDLikeCLIP, InputError, OODPromptWarning, load_images
from hf_ood_prompt.detection.thresholds import conformal_threshold, estimated_threshold, photos_needed
from tests import tiny


@pytest.mark.parametrize(
    ("count", "tpr", "rank"), [(19, 0.95, 1), (38, 0.95, 1), (39, 0.95, 2), (100, 0.9, 10), (9, 0.9, 1)]
)
def test_the_threshold_is_the_order_statistic_and_keeps_its_guarantee(count, tpr, rank):
    assert conformal_threshold(np.arange(count, 0, -1), tpr).value == rank
    draws = np.random.default_rng(count).random((4000, count))
    # For uniform scores, a threshold t accepts exactly 1 - t.
    accepted = np.mean([1 - conformal_threshold(scores, tpr).value for scores in draws])
    assert accepted == pytest.approx(1 - rank / (count + 1), abs=0.004)
    assert accepted > tpr - 0.004


@pytest.mark.parametrize("seed", range(30))
def test_with_ties_it_rejects_no_more_than_its_share_of_any_sample(seed):
    rng = np.random.default_rng(seed)
    tpr = float(rng.choice([0.5, 0.8, 0.95]))
    scores = rng.integers(0, rng.integers(1, 40), photos_needed(tpr) + 1 + rng.integers(60))
    rejected = [score < conformal_threshold(np.delete(scores, index), tpr).value for index, score in enumerate(scores)]
    assert np.mean(rejected) <= 1 - tpr + 1e-12


def test_too_few_scores_give_no_guarantee():
    with pytest.raises(InputError, match="at least 19"):
        conformal_threshold(range(18), 0.95)
    threshold = estimated_threshold([1, 2, 3], 0.95)
    assert (threshold.value, threshold.guaranteed) == (pytest.approx(2 - 1.6449 * (4 / 3) ** 0.5, abs=1e-3), False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("each", "classes", "scores"), [(4, 3, 12), (1, 3, 12), (1, 5, 5), (4, 1, 4), (1, 1, 4), (3, 2, 6)]
)
def test_without_spare_photos_it_cross_validates(clip, tmp_path, folders, each, classes, scores):
    colours = dict(list((tiny.KNOWN | tiny.UNKNOWN).items())[:classes])
    photos = load_images(tiny.save_photos(tmp_path / "few", colours, each, seed=3))
    model = tiny.train(clip, photos, tmp_path, shots=None, crops=8)
    threshold = model.head.thresholds["knn"]
    assert (threshold.photos, threshold.guaranteed) == (scores, False)
    # Only shots cannot be left out, and the default score then has a rule of its own.
    expected = pytest.approx(-1.25 * 1.645, abs=1e-3)
    assert (model.threshold == expected) == (each == 1) and not model.head.thresholds["default"].guaranteed
    assert {p.label for p in model.predict(folders.test / "blue_sky")} == {"blue_sky"}
    # A shot is its own nearest neighbour, so only scores from outside the fit can put this threshold under 1.
    assert model.head.thresholds["knn"].value < 0.9999


def test_calibrate_sets_every_threshold_and_changes_no_score(run, saved, model, folders, tmp_path):
    folder = shutil.copytree(saved, tmp_path / "model")
    result = run("calibrate", folder, folders.test, "--tpr", 0.8)
    assert (result.status, "21 photos" in result.out) == (0, True)
    calibrated = IDLikeCLIP.from_pretrained(folder)
    for name in ("default", "energy"):
        scores = [p.id_score for p in model.predict(folders.test, score=name)]
        assert [p.id_score for p in calibrated.predict(folders.test, score=name)] == scores
        assert calibrated.head.thresholds[name].value == pytest.approx(sorted(scores)[3], abs=1e-4)
    assert "21 held-out photos" in (folder / "README.md").read_text()
    assert json.loads((folder / "adapter_config.json").read_text()) == json.loads(
        (saved / "adapter_config.json").read_text()
    )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_calibrate_leaves_out_training_photos_and_refuses_too_few(saved, folders, dtype):
    model = IDLikeCLIP.from_pretrained(saved, dtype=dtype)
    with pytest.warns(OODPromptWarning, match="12 of these photos were trained on"):
        threshold = model.calibrate(folders.train)
    assert threshold.photos == 24
    with pytest.raises(InputError, match="at least 19"):
        model.calibrate(folders.test / "red")
    assert model.threshold == threshold.value
