import shutil

import datasets
import numpy as np
import pytest
from PIL import Image

from hf_ood_prompt import InputError, OODPromptWarning, SegmenterConfig, load_masked_images
from hf_ood_prompt.segmentation.class_list import read_class_list
from hf_ood_prompt.segmentation.legend import Legend
from hf_ood_prompt.segmentation.masks import decode_mask, palette_image
from hf_ood_prompt.segmentation.photos import MaskedPhotos

MASK = np.array([[0, 1, 2], [255, 2, 2]], dtype=np.uint8)
PHOTO = Image.new("RGB", (3, 2))


@pytest.fixture
def pairs(tmp_path):
    for kind, image, suffix in (("images", PHOTO, "JPG"), ("masks", Image.fromarray(MASK), "png")):
        (tmp_path / kind / "day 2").mkdir(parents=True)
        for name in ("a.1", "day 2/a.1"):
            image.save(tmp_path / kind / f"{name}.{suffix}")
        (tmp_path / kind / ".DS_Store").write_text("junk")
    return tmp_path


@pytest.mark.parametrize(
    "text",
    [
        "sea\nold boat\nrope, line\n",
        '\ufeffsea \r\n old  boat\r\n"rope, line"\r\n\r\n',
        "Names\nsea\nold boat\nrope, line",
        "# classes, by line\nsea\nold boat\nrope, line",
        "__ignore__\nsea\nold boat\nrope, line",
        'id, name\n0, sea\n1.0, old boat\n2, "rope, line"',
        "id name\n0 sea\n1 old boat\n2 rope, line",
        "sea: 0\nrope, line: 2\nold boat = 1",
        'old boat,1\nsea,0\n"rope, line",2',
        '[\n"sea",\n"old boat",\n"rope, line"\n]',
        '{"id2label": {"1": "old boat", "0": "sea", "2": "rope, line"}}',
        '{"sea": 0, "old boat": 1, "rope, line": 2}',
        "0 sea\n1 old boat\n2 rope, line",
        "Categories\nsea\nold boat\nrope, line",
        "Harbour classes\n0 sea\n1 old boat\n2 rope, line",
        "Harbour classes:\n- sea\n- old boat\n- rope, line",
        "path: ../x\nnames:\n  0: sea\n  1: old boat\n  2: rope, line\n",
        "train: images\nnc: 3\nnames: [sea, old boat, 'rope, line']\n",
        "# label:color_rgb:parts:actions\nsea:0,0,0::\nold boat:1,2,3::\nrope, line:9,9,9::\n",
        "0: sea\n2: rope, line\n\n1: old boat",
        'Harbour classes;;\n;;\nName;ID;Colour\nsea;0;blue\nold boat;1;red\n"rope, line";2;grey\nvoid;255;black',
    ],
)
def test_a_list_of_classes_as_people_write_it(text, tmp_path):
    (tmp_path / "classes.txt").write_text(text, newline="")
    assert read_class_list(tmp_path / "classes.txt") == ["sea", "old boat", "rope, line"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sea\n\nboat", "row 3: there is an empty line above 'boat'"),
        ("Harbour classes\nsea\nboat", "may be a title"),
        ("name\nsea\nboat", "may be a title"),
        ("negative\npositive", "may be a title"),
        ("Street scenes\nsky\nroad", "may be a title"),
        ("background\n0 stars\n1 star", "may be a title"),
        ("Classes: sky, road, car", "no name of a class"),
        ("Town\n=====\nsky", "no name of a class"),
        ('classes = ["sky", "road"]', "no name of a class"),
        ("label\nbottle\ncap", "may be a title, or the class 0"),
        ("sea\nboat\nsea", "'sea' more than once"),
        ("1,sea\n2,boat", "no class with the id 0"),
        ("1 sea\n2 boat", "no class with the id 0"),
        ("sea,0,0,128\nboat,128,0,0", "Add a header"),
        ('[{"name": "sea"}]', "no JSON list of names"),
        ("0,sea\n0,boat", "row 2: the id '0' is repeated"),
    ],
)
def test_an_ambiguous_list_of_classes_is_refused(text, cause, tmp_path):
    (tmp_path / "classes.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_class_list(tmp_path / "classes.txt")


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("image", [Image.fromarray(MASK), palette_image(MASK), Image.fromarray(MASK.astype(np.uint16))])
def test_grey_palette_and_16_bit_masks_hold_the_same_ids(image, suffix, tmp_path):
    image.save(tmp_path / f"mask.{suffix}")
    for source in (tmp_path / f"mask.{suffix}", image, MASK.astype(np.int64)):
        assert decode_mask(source, Legend(3)).ids.tolist() == MASK.tolist()


def test_folders_and_data_sets_pair_alike(pairs):
    photos = load_masked_images(pairs)
    in_memory = datasets.Dataset.from_dict({"img": [PHOTO] * 2, "annotation": [palette_image(MASK)] * 2})
    in_memory.to_parquet(pairs / "all.parquet")
    for data in (pairs, photos, in_memory, pairs / "all.parquet"):
        assert MaskedPhotos.of(data, Legend(3)).pixel_counts.tolist() == [[1, 1, 3]] * 2
    assert photos[0]["mask"].size == photos[0]["image"].size == (3, 2)


def test_a_mask_fits_the_upright_photo(pairs):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (2, 3)).save(pairs / "images/a.1.JPG", exif=exif)
    with pytest.warns(OODPromptWarning, match="EXIF turns 1 photo"):
        assert len(MaskedPhotos.of(pairs, Legend(3))) == 2
    Image.new("L", (2, 3)).save(pairs / "masks/a.1.png")
    with pytest.raises(InputError, match="Turn it as EXIF"):
        MaskedPhotos.of(pairs, Legend(3))


def test_a_grey_mask_that_was_packed_into_a_palette_keeps_its_ids():
    assert (
        decode_mask(Image.fromarray(MASK).convert("P", palette=Image.Palette.ADAPTIVE), Legend(3)).ids.tolist()
        == MASK.tolist()
    )
    two_classes = Image.fromarray(MASK % 2)
    two_classes.putpalette([0, 0, 0, 255, 255, 255])
    assert decode_mask(two_classes, Legend(2)).ids.tolist() == (MASK % 2).tolist()


def test_black_and_white_masks_are_refused_for_more_than_two_classes(pairs):
    for file in (pairs / "masks").rglob("*.png"):
        Image.fromarray(MASK % 2 * 255).save(file)
    with pytest.raises(InputError, match="only 0 and 255"):
        MaskedPhotos.of(pairs, Legend(3))


def test_splits_within_images_and_masks_are_never_merged(pairs):
    for kind in ("images", "masks"):
        shutil.copytree(pairs / kind / "day 2", pairs / kind / "test")
        (pairs / kind / "day 2").rename(pairs / kind / "train")
    with pytest.raises(InputError, match="holds the splits"):
        load_masked_images(pairs)
    assert len(load_masked_images(pairs, split="test")) == 1


@pytest.mark.parametrize(
    ("mask", "kind", "cause"),
    [
        (None, None, "mask is missing for 'images/a.1.JPG'"),
        (Image.new("L", (2, 3)), "PNG", r"a.1.png' has another size \(2x3\) .*a.1.JPG' \(3x2\)"),
        (Image.new("L", (3, 2), 7), "PNG", "a.1.png' holds the unknown value 7"),
        (Image.new("I;16", (3, 2), 257), "PNG", "a.1.png' holds the unknown value 257"),
        (palette_image(MASK).convert("RGB"), "PNG", "a.1.png' is an RGB image"),
        (Image.new("L", (3, 2)), "JPEG", "a.1.png' is a JPEG"),
    ],
)
def test_a_bad_mask_is_named_even_when_skipping(mask, kind, cause, pairs):
    (pairs / "masks/a.1.png").unlink()
    if mask:
        mask.save(pairs / "masks/a.1.png", kind)
    with pytest.raises(InputError, match=cause):
        MaskedPhotos.of(pairs, Legend(3), skip_unreadable=True)


def test_a_corrupt_file_stops_the_work_or_is_counted(pairs):
    (pairs / "masks/a.1.png").write_text("broken")
    with pytest.raises(InputError, match=r"(?s)a\.1\.png.*--skip-unreadable"):
        MaskedPhotos.of(pairs, Legend(3))
    with pytest.warns(OODPromptWarning, match="Skipped 1 of 2"):
        photos = MaskedPhotos.of(pairs, Legend(3), skip_unreadable=True)
    assert (len(photos), photos.skipped) == (1, 1)


def test_a_folder_of_splits_is_named(tmp_path):
    (tmp_path / "train").mkdir()
    with pytest.raises(InputError, match="It holds splits"):
        load_masked_images(tmp_path)


@pytest.mark.parametrize("text", ["sky, road, car", "sky,road,car\n", "sky; road; car", "Classes:\nsky, road, car"])
def test_a_list_of_classes_on_one_line(text, tmp_path):
    (tmp_path / "classes.txt").write_text(text)
    assert read_class_list(tmp_path / "classes.txt") == ["sky", "road", "car"]


def test_an_export_of_cvat(tmp_path):
    (tmp_path / "labelmap.txt").write_text(
        "# label:color_rgb:parts:actions\nbackground:0,0,0::\nsea:9,8,7::\nboat:1,2,3::"
    )
    colours = np.array([[[0, 0, 0], [9, 8, 7], [1, 2, 3]], [[224, 224, 192], [1, 2, 3], [1, 2, 3]]], np.uint8)
    for folder, image in (("JPEGImages", PHOTO), ("SegmentationClass", Image.fromarray(colours))):
        (tmp_path / folder).mkdir()
        image.save(tmp_path / folder / "a.png")
    config = SegmenterConfig(tmp_path / "labelmap.txt")
    assert MaskedPhotos.of(tmp_path, config.legend).mask(0).tolist() == MASK.tolist()
    colours[0, 0] = 5
    for stray in (Image.fromarray(colours), Image.fromarray(colours).quantize(4)):
        with pytest.raises(InputError, match="colour '5,5,5'"):
            decode_mask(stray, config.legend)
    assert decode_mask(palette_image(MASK % 255), config.legend).ids.tolist() == (MASK % 255).tolist()


def test_names_may_start_with_numbers(tmp_path):
    (tmp_path / "classes.txt").write_text("background\n1 euro\n2 euro")
    assert read_class_list(tmp_path / "classes.txt") == ["background", "1 euro", "2 euro"]
