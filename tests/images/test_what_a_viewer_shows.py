"""Where the model would see another picture than its user does, the cause is named."""

import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin

from hf_ood_prompt import InputError, OODPromptWarning, fit
from hf_ood_prompt.embedding.copies import sketches_of
from hf_ood_prompt.images.decoding import decode_image, upright_size
from hf_ood_prompt.training.framing import warn_of_cut_sides
from tests.images.test_decoding import GREY, PIXELS, encoded, exif
from tests.images.test_losses import told, told_of

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def shape(colour, left=4):
    image = Image.new("RGBA", (48, 40))
    image.paste(colour, (left, 10, left + 12, 30))
    return image


def test_white_on_transparency_is_named():
    white = shape("white")
    for image in (white, encoded(white, "PNG"), encoded(white.convert("LA"), "PNG"), encoded(white, "GIF")):
        (message,) = told_of(image)
        assert "transparent background" in message
    assert not told_of(shape("black")) and not told_of(Image.new("RGBA", (8, 8), "white"))


def test_classes_of_white_shapes_are_refused(clip):
    photos = {"left": [shape("white", 2), shape("white", 4)], "right": [shape("white", 30), shape("white", 32)]}
    with pytest.warns(OODPromptWarning), pytest.raises(InputError, match=r"2 classes look blank.*transparent"):
        fit(photos, backbone=clip)


def test_colours_that_a_viewer_changes_are_named_and_read_as_stored():
    swapped = SRGB.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    red = Image.new("RGB", (8, 8), (200, 30, 30))
    linear = PngImagePlugin.PngInfo()
    linear.add(b"gAMA", (100_000).to_bytes(4))
    files = [encoded(red, form, icc_profile=swapped) for form in ("PNG", "JPEG", "TIFF")]
    files.append(encoded(red, "PNG", pnginfo=linear))
    for file in (*files, encoded(GREY * np.uint16(257), "TIFF", tiffinfo={262: 0})):
        (message,) = told_of(file)
        assert "other colours" in message
    assert decode_image(files[0]).getpixel((0, 0)) == (200, 30, 30)
    assert not any(told_of(encoded(PIXELS, "PNG", icc_profile=profile)) for profile in (SRGB, b"damaged"))


@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_the_size_is_that_of_the_upright_picture(form):
    assert upright_size(encoded(PIXELS, form, exif=exif(6))) == PIXELS.shape[:2]


def scenes(width, left, turned=False):
    rng = np.random.default_rng(0)
    images = []
    for colour in [(220, 30, 30)] * 6 + [(30, 220, 30)] * 6:
        pixels = rng.integers(100, 160, (48, width, 3), np.uint8)
        pixels[8:40, left : left + 8] = colour
        images.append(Image.fromarray(pixels.transpose(1, 0, 2) if turned else pixels))
    return images


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize(
    ("width", "left", "finding"),
    [(192, 0, "25%"), (85, 4, "differ mostly"), (64, 0, "differ mostly"), (85, 38, None), (48, 0, None)],
)
def test_the_crop_is_named_where_it_matters(width, left, finding, turned):
    images = scenes(width, left, turned)
    messages = told(warn_of_cut_sides, images, sketches_of(images), np.repeat([0, 1], 6))
    assert [finding in message for message in messages] == ([True] if finding else [])


def test_training_names_the_crop(clip):
    images = scenes(192, 0)
    with pytest.warns(OODPromptWarning, match="central square"):
        fit({"red": images[:6], "green": images[6:]}, backbone=clip, crops=0, words=0)
