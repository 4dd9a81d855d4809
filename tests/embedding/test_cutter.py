"""The accelerator's path, on the suite's device, against Pillow and transformers' image processors."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from hf_ood_prompt.backbones.loading import load_backbone
from hf_ood_prompt.embedding.cutter import DeviceCutter
from hf_ood_prompt.embedding.embedder import ImageEmbedder
from hf_ood_prompt.images.views import cut_view, draw_views


def noise(width, height):
    """Aliasing, a shift or a missing clamp all show most in noise."""
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8))


def embedder(towers, on_device, **options):
    made = ImageEmbedder(towers, **{"use_cache": False} | options)
    made.cuts_on_device = on_device
    return made


@pytest.mark.slow
@pytest.mark.parametrize("resample", [Image.Resampling.BICUBIC, Image.Resampling.BILINEAR])
@pytest.mark.parametrize(
    ("size", "shape"),
    [
        (32, (301, 77)),
        (32, (9, 14)),
        (32, (50, 68)),
        (32, (50, 69)),
        (32, (20, 33)),
        (224, (333, 500)),
        (32, (32, 32)),
        (32, (1, 1)),
        (224, (375, 500)),
    ],
)
def test_pixels_are_within_two_levels_of_pillows(backbone, size, shape, resample):
    towers, image = load_backbone(backbone), noise(*shape)
    processor, towers.model.config.vision_config.image_size = towers.image_processor, size
    processor.resample = resample
    for sizes in filter(None, (processor.size, processor.crop_size)):
        for name in dict(sizes):
            setattr(sizes, name, size)
    cutter, views = DeviceCutter.of(towers), draw_views(image, 8, seed=0)
    assert {view.flipped for view in views} == {True, False}
    photo = cutter.send(cutter.staged(image))
    with torch.autocast(towers.device.type, torch.bfloat16):  # a caller's, which must not reach the pixels
        found = torch.cat([cutter(photo, None), cutter(photo, views)]).cpu()
    expected = processor([image, *(cut_view(image, view, size) for view in views)], return_tensors="pt").pixel_values
    levels = (found - expected).abs() * torch.tensor(processor.image_std)[:, None, None] * 255
    print("LEVELS", levels.max(), levels.mean())
    assert levels.max() < 2.01 and levels.mean() < 0.02


@pytest.mark.parametrize(("crops", "batch_size"), [(0, 2), (20, 7), (3, 128)])
def test_a_stream_gives_what_pillows_path_gives(backbone, crops, batch_size, monkeypatch):
    towers, sent, send = load_backbone(backbone), [], DeviceCutter.send
    monkeypatch.setattr(DeviceCutter, "send", lambda self, tensor: sent.append(tensor) or send(self, tensor))
    strip, long = noise(100, 3), noise(400, 100)
    sources = [noise(48, 40), "gone.png", strip, noise(50, 90), long, noise(300, 280)]
    found, expected = (
        list(embedder(towers, on_device, batch_size=batch_size).stream(sources, crops=crops))
        for on_device in (True, False)
    )
    assert [photo.error is None for photo in found] == [True, False, True, True, True, True]
    for ours, pillows in zip(found, expected, strict=True):
        if not ours.error:
            assert torch.equal(ours.views, pillows.views)
            torch.testing.assert_close(ours.features, pillows.features, atol=1e-3, rtol=0)
    assert [tensor.shape[:2] for tensor in sent if tensor.dtype == torch.uint8] == [(40, 48), (90, 50), (140, 150)]


@pytest.mark.parametrize("change", [{"resample": Image.Resampling.LANCZOS}, {"size": {"shortest_edge": 40}}])
def test_another_processor_is_left_to_pillow(clip, change):
    towers = load_backbone(clip)
    towers.image_processor = type(towers.image_processor).from_pretrained(clip, **change)
    assert torch.equal(*(embedder(towers, on_device).embed([noise(60, 45)]) for on_device in (True, False)))


def test_every_tensor_is_on_the_device(clip, monkeypatch):
    monkeypatch.setattr("hf_ood_prompt.embedding.cutter.autocast", lambda *_: nullcontext())  # meta has none
    towers = load_backbone(clip)
    steps, processor = towers.preprocessing_settings, towers.image_processor
    cutter = DeviceCutter.of(
        SimpleNamespace(
            device=torch.device("meta"), image_size=32, image_processor=processor, preprocessing_settings=steps
        )
    )
    image = noise(48, 40)
    pixels = cutter(cutter.send(cutter.staged(image)), draw_views(image, 3, seed=0))
    assert (pixels.device.type, pixels.shape, pixels.dtype) == ("meta", (3, 3, 32, 32), torch.float32)


def test_the_two_paths_keep_their_cached_rows_apart(clip, empty_cache):
    towers, passes = load_backbone(clip), []
    towers.model.vision_model.register_forward_hook(lambda *_: passes.append(1))
    for on_device, total in [(True, 1), (False, 2), (True, 2), (False, 2)]:
        embedder(towers, on_device, use_cache=True).embed([noise(48, 40)])
        assert len(passes) == total


def test_a_running_batch_holds_back_neither_cached_photos_nor_a_live_source(clip, empty_cache):
    towers, taken = load_backbone(clip), []
    batched, old = embedder(towers, True, use_cache=True, batch_size=2), noise(40, 40)
    batched.embed([old])
    sources = (taken.append(image) or image for image in [noise(41, 40), noise(42, 40), *[old] * 120])
    assert max(len(taken) - index for index, _ in enumerate(batched.stream(sources))) < 80
    taken.clear()
    frames = (taken.append(old) or old for _ in range(3))
    assert [len(taken) for _ in embedder(towers, True, batch_size=1).stream(frames)] == [1, 2, 3]
