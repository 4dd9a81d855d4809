import zipfile

import datasets
import numpy as np
import pytest
from PIL import Image

from hf_ood_prompt.errors import InputError, OODPromptWarning
from hf_ood_prompt.images.decoding import decode_image
from hf_ood_prompt.images.sources import image_sources, readable_rows


def shades(images):
    return [decode_image(source).getpixel((0, 0))[0] for source in image_sources(images)]


def test_one_or_many(tmp_path):
    batch = np.stack([np.full((8, 8, 3), shade, np.uint8) for shade in (1, 2)])
    (tmp_path / "deep").mkdir()
    Image.fromarray(batch[0]).save(tmp_path / "a.png")
    Image.fromarray(batch[1]).save(tmp_path / "deep/b.png")
    for one in (batch[0], Image.fromarray(batch[0]), str(tmp_path / "a.png"), (tmp_path / "a.png").read_bytes()):
        assert shades(one) == [1]
    for many in (batch, iter(batch), tmp_path, [batch[0], tmp_path / "deep"]):
        assert shades(many) == [1, 2]
    assert shades([]) == []


def test_data_sets_are_read_undecoded_and_in_their_order():
    dataset = datasets.Dataset.from_dict({"image": [Image.new("L", (8, 8), shade) for shade in (1, 2, 3)]})
    picked = dataset.select([2, 0]).with_format("torch")
    assert shades(picked) == shades(picked["image"]) == shades(image_sources(picked)) == [3, 1]
    sources = image_sources(dataset)
    assert sources[np.int64(-1)]["bytes"].startswith(b"\x89PNG")
    assert sources[1:] == [sources[1], sources[2]]
    assert shades(dataset.to_iterable_dataset()) == [1, 2, 3]
    doubled = dataset.with_transform(lambda rows: {"image": [i.point(lambda v: 2 * v) for i in rows["image"]]})
    assert shades(doubled) == [2, 4, 6]


def test_images_left_in_an_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive, archive.open("a.png", "w") as file:
        Image.new("L", (8, 8), 7).save(file, "PNG")
    dataset = datasets.Dataset.from_dict({"image": [f"zip://a.png::{tmp_path / 'a.zip'}"]})
    assert shades(dataset.cast_column("image", datasets.Image())) == [7]


def test_what_is_not_images(tmp_path):
    dataset = datasets.Dataset.from_dict({"photo": ["a.jpg"]})
    cases = [(dataset, "only 'photo'"), (datasets.DatasetDict(train=dataset), "splits"), (3, "not int")]
    for images, message in [*cases, (tmp_path, "No images")]:
        with pytest.raises(InputError, match=message):
            image_sources(images)


def test_unreadable_rows_are_named_or_skipped():
    good = Image.new("RGB", (8, 8))
    sources = [good, "lost.jpg", good, b"junk"]
    assert readable_rows(sources, np.array([2, 0]), False) == [2, 0]
    with pytest.raises(InputError, match=r"(?s)2 of 4.*lost\.jpg.*in row 3.*--skip-unreadable"):
        readable_rows(sources, range(4), False)
    with pytest.warns(OODPromptWarning, match=r"(?s)Skipped 2 of 4.*lost\.jpg"):
        assert readable_rows(sources, range(4), True) == [0, 2]
