"""Masks as tools write them give the right class to each pixel, or are refused with the cause."""

import json

import numpy as np
import pytest
from PIL import Image

from hf_ood_prompt import FewShotSegmenter, InputError, SegmenterConfig, load_masked_images
from hf_ood_prompt.segmentation.masks import palette_image
from hf_ood_prompt.segmentation.photos import MaskedPhotos
from tests.segmentation import scenes

BOTH = np.zeros((12, 16), np.uint8)
BOTH[2:7, 1:6] = 1
BOTH[5:11, 9:15] = 2
TRUTH = [BOTH, BOTH % 2, BOTH // 2 * 2, BOTH * 0]
TWO = [BOTH % 2, BOTH // 2, BOTH * 0]
NAMES = "background\nred\ngreen"
RGB = [(0, 0, 0), (128, 0, 0), (0, 128, 0)]
BRIGHT = [(0, 0, 0), (255, 0, 0), (0, 255, 0)]
COLOURED = "background:0,0,0\nred:128,0,0\ngreen:0,128,0"
GREY_COLOURS = "background:0,0,0\nred:128,128,128\ngreen:255,255,255"
PHOTO = Image.new("RGB", (16, 12))


def drawn(values, mode=None, dtype=np.uint8):
    def draw(ids):
        image = Image.fromarray(np.array(values, dtype)[ids])
        return image.convert(mode) if mode else image

    return draw


def packed(values):
    """As an optimiser does: only the colours in use, in its own order."""

    def draw(ids):
        used = np.unique(ids)[::-1]
        image = Image.fromarray((ids[..., None] == used).argmax(-1).astype(np.uint8))
        image.putpalette([int(level) for each in used for level in np.broadcast_to(values[each], 3)])
        return image

    return draw


def indexed(ids):
    image = Image.fromarray(ids)
    image.putpalette(np.array(RGB, np.uint8).tobytes())
    return image


def save(image, file, **options):
    file.parent.mkdir(parents=True, exist_ok=True)
    image.save(file, **options)


def write(folder, masks):
    for number, mask in enumerate(masks):
        save(PHOTO, folder / f"images/{number}.png")
        save(mask, folder / f"masks/{number}.png")
    return folder


def read(folder, classes, **options):
    (folder / "classes.txt").write_text(classes)
    config = SegmenterConfig(folder / "classes.txt")
    photos = MaskedPhotos.of(load_masked_images(folder, **options), config.legend)
    masks = [photos.mask(row) for row in range(len(photos))]
    counts = [[(mask == value).sum() for value in range(len(config.class_names))] for mask in masks]
    np.testing.assert_array_equal(photos.pixel_counts, counts)
    return masks


@pytest.mark.parametrize(
    ("classes", "draw"),
    [
        ("0,background\n1,red\n255,green", drawn([0, 1, 255])),
        ('{"green": 255, "background": 0, "red": 128}', drawn([0, 128, 255])),
        ("0,background\n128,red\n255,green", packed([0, 128, 255])),
        ("0,background\n1000,red\n65535,green", drawn([0, 1000, 65535], dtype=np.uint16)),
        ("0,background\n1,red\n255,green", palette_image),
        *[(GREY_COLOURS, drawn([0, 128, 255], mode)) for mode in ("L", "LA", "P", "RGB", "RGBA")],
        *[(NAMES, drawn([0, 1, 2], mode)) for mode in ("LA", "RGB", "RGBA")],
        (NAMES, indexed),
        (COLOURED, drawn([0, 1, 2])),
        (COLOURED, packed(RGB)),
        (COLOURED, drawn([(128, 0, 0, 0), (128, 0, 0, 255), (0, 128, 0, 100)])),
        (NAMES, drawn([(255, 0), (1, 255), (2, 255)])),
    ],
)
def test_each_pixel_gets_the_class_that_the_list_gives(classes, draw, tmp_path):
    np.testing.assert_array_equal(read(write(tmp_path, map(draw, TRUTH)), classes), TRUTH)
    assert SegmenterConfig(tmp_path / "classes.txt").class_names == NAMES.split()


@pytest.mark.parametrize("classes", ["background\nred", "0,background\n255,red", "background:0,0,0\nred:255,255,255"])
@pytest.mark.parametrize(
    "draw", [*(drawn([0, 255], mode) for mode in ("1", "L", "P", "RGB")), drawn([(255, 0), (255, 255)])]
)
def test_white_is_the_second_of_two_classes(classes, draw, tmp_path):
    np.testing.assert_array_equal(read(write(tmp_path, map(draw, TWO)), classes), TWO)


@pytest.mark.parametrize("classes", ["0,background\n255,red", "background:0,0,0\nred:255,255,255"])
def test_a_list_can_settle_a_palette_that_starts_with_white(classes, tmp_path):
    np.testing.assert_array_equal(read(write(tmp_path, map(packed([0, 255]), TWO)), classes), TWO)


@pytest.mark.parametrize("classes", ["background\nred", "0,background\n1,red\n255,void", "0 a\n1 b\n255 __ignore__"])
def test_255_stays_ignored_where_it_is_no_class(classes, tmp_path):
    draw = drawn([0, 1, 255])
    np.testing.assert_array_equal(read(write(tmp_path, map(draw, TRUTH)), classes), [draw(ids) for ids in TRUTH])


def smoothed(image):
    return image.resize((37, 29)).resize(image.size, Image.Resampling.BILINEAR)


@pytest.mark.parametrize(
    ("classes", "masks", "cause"),
    [
        (NAMES, map(packed(RGB), TRUTH[:1]), "palette in another order.*name:r,g,b"),
        (NAMES, map(packed(BRIGHT), TRUTH), r"palettes differ.*0\.png.*1\.png.*name:r,g,b"),
        (NAMES, map(packed(BRIGHT), TRUTH[1:3]), "palettes differ"),
        ("background\nred", map(packed([0, 255]), TWO[:2]), "white comes before black.*name:r,g,b"),
        ("intact\ncrack", [drawn([0, 255])(TWO[0]).quantize()], "white comes before black"),
        (NAMES, map(drawn([0, 128, 255]), TRUTH), "unknown value 128.*128,road"),
        (NAMES, map(drawn([0, 257, 514], dtype=np.uint16), TRUTH), "unknown value 257, 514.*128,road"),
        (NAMES, map(drawn(RGB), TRUTH), "'128,0,0'.*name:r,g,b"),
        (GREY_COLOURS, map(drawn([0, 1, 255]), TRUTH), "255,255,255 stands for"),
        ("background\nred", [drawn([0, 1])(TWO[0]), drawn([0, 255])(TWO[1])], "use one value"),
        ("background\nred", [smoothed(drawn([0, 255])(TWO[0]))], "anti-aliased"),
        (COLOURED, [smoothed(drawn(RGB)(BOTH))], "anti-aliased"),
        ("background\nred", map(drawn([(0, 0), (0, 255)]), TWO), "alpha channel"),
        ("sky\nroad", map(drawn([(0, 0), (1, 255)]), TWO), "transparent.*--background"),
    ],
)
def test_masks_of_unclear_meaning_are_refused(classes, masks, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read(write(tmp_path, masks), classes)


def test_a_mask_is_turned_as_its_exif_says(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(PHOTO, tmp_path / "images/a.png")
    save(Image.fromarray(np.rot90(BOTH)), tmp_path / "masks/a.png", exif=exif)
    np.testing.assert_array_equal(read(tmp_path, NAMES), [BOTH])


def test_a_saved_model_reads_masks_by_its_own_list(dinov2, tmp_path):
    write(tmp_path, map(drawn([0, 1, 255]), TRUTH))
    (tmp_path / "classes.txt").write_text("0,background\n1,red\n255,green")
    config = {"class_names": tmp_path / "classes.txt", "novel": [], "background": "background"}
    scenes.train(dinov2, tmp_path, tmp_path / "run", config).save_pretrained(tmp_path / "model")
    classes = FewShotSegmenter.from_pretrained(tmp_path / "model").evaluate(tmp_path).summary()["classes"]
    assert [classes[name]["pixels"] for name in NAMES.split()] == np.bincount(np.ravel(TRUTH)).tolist()


def test_an_export_of_roboflow(tmp_path):
    classes = "Pixel Value, Class\n0, background\n1, red\n2, green"
    for split, ids in (("train", TRUTH[0]), ("valid", TRUTH[1])):
        save(PHOTO, tmp_path / split / "a_jpg.rf.0a0.jpg")
        save(Image.fromarray(ids), tmp_path / split / "a_jpg.rf.0a0_mask.png")
        (tmp_path / split / "_classes.csv").write_text(classes)
    np.testing.assert_array_equal(read(tmp_path, classes), TRUTH[:1])
    np.testing.assert_array_equal(read(tmp_path / "train", classes), TRUTH[:1])
    np.testing.assert_array_equal(read(tmp_path, classes, split="valid"), TRUTH[1:2])
    np.testing.assert_array_equal(read(tmp_path, classes, default_split="test"), TRUTH[1:2])
    save(PHOTO, tmp_path / "train/b.jpg")
    with pytest.raises(InputError, match=r"missing for 'b\.jpg'.*'b_mask\.png'"):
        read(tmp_path, classes)


def test_pascal_voc_is_split_by_its_lists(tmp_path):
    for number, ids in enumerate(TRUTH):
        save(PHOTO, tmp_path / f"JPEGImages/{number}.jpg")
        save(indexed(ids), tmp_path / f"SegmentationClass/{number}.png")
    save(PHOTO, tmp_path / "JPEGImages/only boxes.jpg")
    lists = tmp_path / "ImageSets/Segmentation"
    lists.mkdir(parents=True)
    for name, text in {"train": "0\n1\n", "val": "2\r\n3\r\n", "trainval": "0\n1\n2\n3", "lost": "9"}.items():
        (lists / f"{name}.txt").write_text(text)
    np.testing.assert_array_equal(read(tmp_path, NAMES), TRUTH[:2])
    np.testing.assert_array_equal(read(tmp_path, NAMES, default_split="test"), TRUTH[2:])
    np.testing.assert_array_equal(read(tmp_path, NAMES, split="trainval"), TRUTH)
    with pytest.raises(InputError, match="lists the splits"):
        read(tmp_path, NAMES, split="test")
    with pytest.raises(InputError, match="lists '9', for which there is no photo"):
        read(tmp_path, NAMES, split="lost")


def test_the_output_of_labelme2voc(tmp_path):
    save(PHOTO, tmp_path / "JPEGImages/a.jpg")
    save(indexed(BOTH), tmp_path / "SegmentationClassPNG/a.png")
    (tmp_path / "SegmentationClass").mkdir()
    np.save(tmp_path / "SegmentationClass/a.npy", BOTH)
    np.testing.assert_array_equal(read(tmp_path, "_background_\nred\ngreen"), [BOTH])


COCO = json.dumps({"images": [{"file_name": "a.jpg"}], "annotations": [{"segmentation": [[1, 1, 5, 1, 5, 5]]}]})


@pytest.mark.parametrize(
    ("photo", "file", "text", "kind"),
    [
        ("images/a.jpg", "annotations/instances_default.json", COCO, "COCO polygons"),
        ("train/a.jpg", "train/_annotations.coco.json", COCO, "COCO polygons"),
        ("a.jpg", "a.json", '{"version": "5", "shapes": []}', "LabelMe polygons"),
        ("images/a.jpg", "masks/a.json", '{"version": "5", "shapes": []}', "LabelMe polygons"),
        ("train/images/a.jpg", "train/labels/a.txt", "0 0.1 0.1 0.5 0.1 0.5 0.5\n", "YOLO polygons"),
        ("images/train/a.jpg", "labels/train/a.txt", "0 0.5 0.5 0.2 0.2\n1 0.5 0.5 0.2 0.2", "YOLO boxes"),
        ("images/a.jpg", "annotations.xml", "<annotations><image/></annotations>", "CVAT polygons"),
        ("JPEGImages/a.jpg", "Annotations/a.xml", "<annotation><bndbox></bndbox></annotation>", "Pascal VOC boxes"),
    ],
)
def test_outlines_are_named_with_the_way_to_masks(photo, file, text, kind, tmp_path):
    save(PHOTO, tmp_path / photo)
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(text)
    with pytest.raises(InputError, match=f"holds {kind}.*drawn as masks first"):
        load_masked_images(tmp_path)
