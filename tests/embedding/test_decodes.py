"""A photo is decoded once to check and sketch it, and once to encode it."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from hf_ood_prompt import InputError, OODPromptWarning, fit, load_images
from hf_ood_prompt.embedding.image_set import ImageSet
from hf_ood_prompt.images import decoding
from hf_ood_prompt.training import photos as training_photos
from tests import tiny


@pytest.fixture
def decodes(monkeypatch, empty_cache):
    """Of each file, by its content, since the embedder decodes bytes that it has read."""
    contents = []
    opened = decoding._opened

    def counted(content):
        contents.append(content if isinstance(content, bytes) else Path(content).read_bytes())
        return opened(content)

    def of(folder):
        counts = Counter(contents)
        return [counts[file.read_bytes()] for file in sorted(folder.rglob("*.png"))]

    monkeypatch.setattr(decoding, "_opened", counted)
    return of


@pytest.mark.parametrize("skip", [False, True])
def test_fit_decodes_a_photo_twice(clip, folders, decodes, skip):
    fit(folders.train, backbone=clip, shots=4, words=0, outliers=folders.unknown, skip_unreadable=skip)
    assert max(decodes(folders.train)) == 2
    assert set(decodes(folders.unknown)) == {2}


@pytest.mark.filterwarnings("ignore::hf_ood_prompt.OODPromptWarning")
@pytest.mark.parametrize("verb", ["update", "calibrate", "certify", "evaluate"])
def test_later_verbs_decode_a_photo_twice(model, folders, decodes, verb):
    if verb == "update":
        model.update(add=folders.test)
    elif verb == "calibrate":
        model.calibrate(folders.test, tpr=0.8)
    elif verb == "certify":
        model.calibrate(folders.test, precision=0.5)
    else:
        model.evaluate(folders.test)
    assert set(decodes(folders.test)) == {2}


@pytest.mark.parametrize("size", [(90, 60), (400, 300), (1400, 1100)])
def test_checking_gives_the_sketches_that_caches_hold(size, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (30, 40, 3), dtype=np.uint8)
    Image.fromarray(noise).resize(size).save(tmp_path / "a.jpg")
    bands = decoding.decode_image(tmp_path / "a.jpg", min_side=128).convert("YCbCr").split()
    cells = [band.convert("F").resize((n, n), Image.BILINEAR) for band, n in zip(bands, (16, 4, 4), strict=True)]
    expected = np.concatenate([np.ravel(band) for band in cells])
    assert np.array_equal(ImageSet.of([tmp_path / "a.jpg"], "photos").sketches, [expected])


@pytest.mark.parametrize("sketched_ahead", [0, 1000])
def test_a_draw_leaves_out_copies_and_unreadable_photos(folders, tmp_path, monkeypatch, sketched_ahead):
    monkeypatch.setattr(training_photos, "MOST_SKETCHED_AHEAD", sketched_ahead)
    folder = shutil.copytree(folders.train, tmp_path / "train")
    shutil.copy(folder / "red/0.png", folder / "red/copy.png")
    (folder / "red/1.png").write_bytes((folder / "red/1.png").read_bytes()[:100])
    names = sorted(tiny.KNOWN)

    def choose(skip):
        def alternately(labels):
            return np.arange(0, len(labels), 2), np.arange(1, len(labels), 2)

        return training_photos.TrainingPhotos.choose(load_images(folder), None, names, alternately, skip)

    with pytest.raises(InputError, match=r"(?s)Cannot read 1 of.*1\.png"):
        choose(skip=False)
    with pytest.warns(OODPromptWarning, match="Skipped 1 of"), pytest.warns(OODPromptWarning, match="are copies"):
        photos = choose(skip=True)
    assert photos.counts == [11 if name == "red" else 12 for name in names]
    assert photos.shots.skipped == 1
    chosen = [*photos.shots.sources, *photos.held_out.sources]
    assert len(chosen) == sum(photos.counts)
    assert np.array_equal(photos.sketches, ImageSet.of(chosen, "again").sketches)
