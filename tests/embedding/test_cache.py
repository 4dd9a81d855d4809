import os
import shutil
import sqlite3
from contextlib import closing
from itertools import accumulate

import pytest
import torch
from PIL import Image

from hf_ood_prompt import OODPromptWarning
from hf_ood_prompt.backbones.loading import load_backbone
from hf_ood_prompt.embedding.embedder import ImageEmbedder
from tests import tiny


def embed(backbone, file, use_cache=True, crops=2, seed=0):
    """The embeddings, and how many of them the backbone computed."""
    computed = []
    with backbone.model.vision_model.register_forward_hook(lambda _, __, out: computed.append(len(out[0]))):
        (photo,) = ImageEmbedder(backbone, use_cache=use_cache).stream([file], crops=crops, seed=seed)
    return photo.features, sum(computed)


@pytest.fixture
def file(folders, tmp_path, empty_cache):
    Image.open(folders.train / "red/0.png").save(tmp_path / "photo.bmp")
    return tmp_path / "photo.bmp"


def test_each_view_is_encoded_once_wherever_the_file_moves(clip, file):
    first, computed = embed(load_backbone(clip), file)
    again, recomputed = embed(load_backbone(clip), file.rename(file.with_name("moved.bmp")), crops=5)
    assert (computed, recomputed) == (3, 3)
    assert torch.equal(first, again[:3])


@pytest.mark.parametrize("change", ["photo", "weights", "weights in memory", "preprocessing", "dtype", "seed"])
def test_no_stale_rows(clip, file, folders, tmp_path, change):
    folder, options = shutil.copytree(clip, tmp_path / "clip"), {}
    backbone = load_backbone(folder)
    before, _ = embed(backbone, file)
    if change == "photo":  # with the same size and time of change
        stat = file.stat()
        Image.open(folders.train / "green/0.png").save(file)
        os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    elif change == "weights":  # as a new revision under the same name
        shutil.rmtree(folder)
        backbone = load_backbone(tiny.save_clip(folder, seed=1))
    elif change == "weights in memory":
        backbone.model.visual_projection.weight.neg_()
    elif change == "preprocessing":
        backbone.image_processor.image_mean = (0.1, 0.1, 0.1)
    elif change == "dtype":
        backbone = load_backbone(folder, dtype="bfloat16")
    else:
        options = {"seed": 1}
    after, _ = embed(backbone, file, **options)
    assert not torch.equal(before, after)
    torch.testing.assert_close(after, embed(backbone, file, use_cache=False, **options)[0], atol=1e-5, rtol=0)


def test_a_damaged_cache_costs_only_time(clip, file, empty_cache):
    expected, _ = embed(load_backbone(clip), file)
    (empty_cache / "embeddings-v2.sqlite").write_bytes(b"not a database" * 100)
    with pytest.warns(OODPromptWarning, match="delete it"):
        assert torch.equal(embed(load_backbone(clip), file)[0], expected)


def test_photos_stream_in_order_with_a_bounded_lookahead(clip, folders, empty_cache):
    files = sorted(folders.train.glob("*/*.png"))
    embedder, taken = ImageEmbedder(load_backbone(clip, device="cpu"), batch_size=3), []
    expected = embedder.embed(files[1:])
    sources = (taken.append(file) or file for file in [files[0], "gone.png", *files[1:] * 5])
    for index, photo in enumerate(embedder.stream(sources)):
        assert photo.source == taken[index] and len(taken) - index < 25
        if index > 1:
            assert torch.equal(photo.features[0], expected[(index - 2) % 35])
    assert len(taken) == 177


def test_few_crops_wait_as_pixels_however_many_a_photo_has(clip, file, monkeypatch):
    backbone, waiting = load_backbone(clip, device="cpu"), []
    preprocess, encode = backbone.preprocess, backbone.pixel_features
    monkeypatch.setattr(backbone, "preprocess", lambda images: waiting.append(len(images)) or preprocess(images))
    monkeypatch.setattr(backbone, "pixel_features", lambda pixels, _: waiting.append(-len(pixels)) or encode(pixels))
    photos = list(ImageEmbedder(backbone, use_cache=False).stream([file] * 2, crops=500))
    assert [photo.features.shape for photo in photos] == [(501, 24 + 32)] * 2
    assert max(accumulate(waiting)) < 200


def test_weights_cast_once_give_what_autocast_gives(backbone, monkeypatch):
    monkeypatch.setattr("hf_ood_prompt.backbones.base.is_stock", lambda _: False)  # as on an accelerator
    towers, pixels = load_backbone(backbone, dtype="bfloat16"), torch.randn(2, 3, 32, 32)
    for _ in range(2):
        with torch.no_grad():
            cast_once = towers.embed_pixels(pixels)
        assert torch.equal(cast_once, towers.embed_pixels(pixels)) and towers.model.dtype == torch.float32
        towers.model.vision_model.encoder.layers[0].mlp.fc1.weight.neg_()


@pytest.mark.parametrize("damage", ["zeroblob(length(value))", "substr(value, 1, 21)", "'text'", "7", "x''"])
def test_a_damaged_row_is_made_again(clip, file, empty_cache, damage):
    expected, _ = embed(load_backbone(clip), file)
    with closing(sqlite3.connect(empty_cache / "embeddings-v2.sqlite")) as connection, connection:
        connection.execute(f"UPDATE rows SET value = {damage}")
    assert torch.equal(embed(load_backbone(clip), file)[0], expected)
    assert embed(load_backbone(clip), file)[1] == 0
