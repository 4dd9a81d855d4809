"""What lies in a tree of classes and is no photo of theirs, and names that are not what they seem."""

import io
import unicodedata
import warnings
import zipfile
from pathlib import Path

import datasets
import numpy as np
import pytest
from PIL import Image

from hf_ood_prompt import InputError, OODPromptWarning, load_images
from hf_ood_prompt.images import archives
from tests.data.test_archives import PNG, labels, zipped
from tests.data.test_loading import here, listing  # noqa: F401

pytestmark = pytest.mark.usefixtures("empty_cache")
MASK = Image.new("L", (96, 80))
MASK.paste(255, (16, 16, 48, 48))


def photo(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (80, 96, 3), np.uint8))


def save(image, name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    image.save(name)


@pytest.mark.parametrize(
    "pattern",
    [
        *("{}/a_mask.png", "{}/a_mask_1.png", "{}/A-Segmentation.jpg", "{}/mask_a.png", "{}/a.png"),
        *("{}/masks/a.png", "{}/fish GT/7.png", "masks/{}/a.png", "{}_masks/a.png", "ground_truth/{}/a_mask.png"),
        *("{}/a_thumb.jpg", "{}/a-150x150.jpg", "{}/thumbs/a.jpg", "thumbnails/{}/a.png"),
    ],
)
def test_masks_and_thumbnails_are_named_and_left_out(pattern):
    for seed, name in enumerate(("cat", "dog")):
        save(photo(seed), f"p/{name}/a.jpg")
        is_thumbnail = "thumb" in pattern or "150" in pattern
        save(Image.open(f"p/{name}/a.jpg").reduce(2) if is_thumbnail else MASK, "p/" + pattern.format(name))
    with pytest.warns(OODPromptWarning, match="Left out 2 mask") as caught:
        assert listing(load_images("p")) == [("a.jpg", "cat"), ("a.jpg", "dog")]
    assert pattern.format("cat") in str(caught[0].message)


def scene(seed, size):
    return photo(seed).resize((4, 4), Image.Resampling.NEAREST).resize(size, Image.Resampling.BICUBIC)


@pytest.mark.parametrize("name", ["small/1.jpg", "1_small.jpg", "small_1.jpg", "1-640x480.jpg"])
def test_a_smaller_picture_of_something_else_stays(name):
    save(scene(0, (300, 200)), "p/dog/1.jpg")
    save(scene(1, (150, 100)), f"p/dog/{name}")
    with warnings.catch_warnings(action="error", category=OODPromptWarning):
        assert labels("p") == ["dog", "dog"]


def test_a_thumbnail_may_be_cut_to_a_square():
    save(scene(0, (600, 400)), "p/dog/1.jpg")
    save(scene(0, (600, 400)).crop((100, 0, 500, 400)).resize((150, 150)), "p/dog/1-150x150.jpg")
    with pytest.warns(OODPromptWarning, match="Left out 1 mask"):
        assert listing(load_images("p")) == [("1.jpg", "dog")]


def test_photos_with_such_names_stay_and_the_folders_of_tools_go():
    names = ["ann/1.jpg", "ann/1_mask.jpg", "ann/1.png", "ann/1_small.jpg", "ann/labels/2.jpg", "mask/1.jpg"]
    for seed, name in enumerate([*names, "@Recycle/1.jpg", "ann/@__thumb/1.jpg"]):
        save(photo(seed), f"p/{name}")
    save(photo(20).point(lambda value: value // 2).reduce(2), "p/thumbs/1.jpg")
    save(MASK, "p/drawings/face_mask.png")
    with warnings.catch_warnings(action="error", category=OODPromptWarning):
        assert labels("p") == [*["ann"] * 5, "drawings", "mask", "thumbs"]


@pytest.mark.parametrize("twin", [unicodedata.normalize("NFD", "café"), "café\u200b", "\ufeffcafé", "café\xa0"])
def test_names_that_look_the_same_are_one_class(twin):
    rows = {"image": ["p/café/0.png", f"p/{twin}/1.png", "p/cafe/2.png"], "label": ["café", twin, "cafe"]}
    for seed, name in enumerate(rows["image"]):
        save(photo(seed), name)
    for data in ("p", datasets.Dataset.from_dict(rows)):
        with warnings.catch_warnings(action="ignore"):
            assert sorted(labels(data)) == ["cafe", "café", "café"]


def test_a_project_of_teachable_machine():
    names = ["Class 1-!-0.jpg", "Class 1-!-1.jpg", "on/off-!-0.jpg"]
    file = zipped(Path("project.tm"), *names, **{"manifest.json": '{"type": "image"}'})
    with zipfile.ZipFile(file) as archive:
        archive.extractall("unpacked")
    assert labels(file) == labels("unpacked") == ["Class 1", "Class 1", "on/off"]


def test_a_zip_from_dropbox():
    assert labels(zipped(Path("a.zip"), **{"/": b"", "cat/1.png": PNG, "dog/1.png": PNG})) == ["cat", "dog"]


def local_zip(encoding, *names):
    """Python writes only UTF-8, so the names replace ASCII ones of the same length."""
    stand_ins = {chr(65 + index) * len(name.encode(encoding)): name for index, name in enumerate(names)}
    content = zipped(io.BytesIO(), *stand_ins).getvalue()
    for stand_in, name in stand_ins.items():
        content = content.replace(stand_in.encode(), name.encode(encoding))
    Path("a.zip").write_bytes(content)
    return Path("a.zip")


@pytest.mark.parametrize(
    ("encoding", "classes"),
    [
        ("shift_jis", ["猫", "犬"]),
        ("shift_jis", ["馬", "dog"]),
        ("shift_jis", ["ソファ", "ソース"]),
        ("shift_jis", ["りんご", "みかん"]),
        ("shift_jis", ["コーヒー", "ケーキ"]),
        ("shift_jis", ["パンダ", "ネコ"]),
        ("shift_jis", ["Aランク", "Bランク"]),
        ("shift_jis", ["犬", "農"]),
        ("gbk", ["猫", "狗"]),
        ("big5", ["貓", "狗"]),
        ("cp949", ["고양이", "개"]),
        ("cp866", ["кошка", "собака"]),
    ],
)
def test_garbled_classes_are_refused(encoding, classes):
    with pytest.raises(InputError, match="Shift-JIS or GBK"):
        load_images(local_zip(encoding, *(f"set/{name}/{index}.png" for index, name in enumerate(classes))))


def test_also_if_they_are_in_the_cache(monkeypatch):
    file = local_zip("gbk", "猫/1.png", "狗/1.png")
    with monkeypatch.context() as patch:
        patch.setattr(archives, "zip_names", lambda archive: (archive.namelist(), []))
        archives.unpacked(file)
    with pytest.raises(InputError, match="Shift-JIS or GBK"):
        load_images(file)


def test_local_names_that_garble_no_class_are_read():
    with pytest.warns(OODPromptWarning, match="encoded"):
        assert labels(local_zip("gbk", "照片/cat/猫.png", "照片/dog/狗.png")) == ["cat", "dog"]
        assert labels(local_zip("cp437", "Käse/1.png", "Öl/1.png", "été/1.png")) == ["Käse", "Öl", "été"]
        assert labels(local_zip("cp437", "café_noir/1.png", "pâté/1.png")) == ["café_noir", "pâté"]
