import pytest
import torch

from hf_ood_prompt import load_images, progress
from hf_ood_prompt.data import sampling
from hf_ood_prompt.idlike import trainer as idlike
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::hf_ood_prompt.OODPromptWarning")


def test_every_photo_is_learned_and_only_sixteen_a_class_get_crops(clip, tmp_path, monkeypatch, capsys):
    photos = load_images(tiny.save_photos(tmp_path / "many", dict(list(tiny.KNOWN.items())[:2]), 25, seed=91))
    planned, done = [], []
    monkeypatch.setattr(idlike, "forecasting", lambda passes: planned.append(passes) or progress.forecasting(passes))
    monkeypatch.setattr(progress._Forecast, "count", lambda _, passes, cached: done.append((passes, cached)))
    trainer = tiny.make_trainer(clip, photos, tmp_path, shots=None, tpr=0.9, words=0, max_steps=1)
    trainer.train()
    model = trainer.model
    assert (model.head.counts, len(model.examples.calibration)) == ([20, 20], 10)
    assert model.head.training["settings"]["shots"] == 20
    assert trainer.data.labels.bincount().tolist() == [16, 16]
    assert done == [(3, False)] * 32 + [(1, False)] * 18 and planned == [3 * 32 + 18]
    assert "neither learned" not in capsys.readouterr().err
    shots = trainer.data.photos.shots
    assert [photo.label for photo in model.examples.shots] == [model.class_names[label] for label in shots.labels]
    torch.testing.assert_close(model.examples.support.shots, model.embed(list(shots.sources)), atol=2e-3, rtol=0)

    done.clear()
    trainer.embed_photos()
    assert {cached for _, cached in done} == {True}


@pytest.mark.parametrize(("shots", "mined"), [(None, 2), (4, 4)])
def test_prompts_that_decide_alone_learn_the_shots_asked_for(clip, photos, tmp_path, monkeypatch, capsys, shots, mined):
    monkeypatch.setattr(idlike, "MOST_MINED", 2)
    trainer = tiny.make_trainer(clip, photos, tmp_path, config={"recipe": "locoop"}, shots=shots)
    trainer.embed_photos()
    data = trainer.data
    assert data.labels.bincount().tolist() == [mined] * 3
    assert ("Give --shots for more" in capsys.readouterr().err) == (shots is None)
    by_digest = dict(zip(data.photos.shots.digests, data.photos.shots.sources, strict=True))
    assert list(data.patch_views.sources) == [by_digest[digest] for digest in data.mined.digest]


def test_photos_that_take_no_part_are_counted(clip, photos, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sampling, "MAX_HELD_OUT", 19)
    tiny.make_trainer(clip, photos, tmp_path, shots=4, crops=0, words=0).embed_photos()
    assert capsys.readouterr().err.count(f"{len(photos) - 12 - 19} photos are neither learned nor held out") == 1


@pytest.mark.parametrize(
    ("cached", "new", "seconds", "expected"),
    [
        (0, 1200, 0.5, "10 minutes"),
        (5000, 1200, 0.5, "10 minutes"),
        (0, 11_000, 1, "3 hours"),
        (0, 100, 0.5, None),
        (5000, 0, 0.5, None),
    ],
)
def test_long_encoding_is_foretold_once(capsys, cached, new, seconds, expected):
    now = 0.0
    with progress.forecasting(cached + new, clock=lambda: now):
        for _ in range(cached):
            now += 0.002
            progress.count_passes(1, cached=True)
        now += 30  # warming up
        for _ in range(new):
            now += seconds
            progress.count_passes(1, cached=False)
    assert capsys.readouterr().err == (f"Encoding the photos will take about {expected} more.\n" if expected else "")
