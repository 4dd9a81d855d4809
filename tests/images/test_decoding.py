import hashlib
import io
import pickle
import struct
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

from hf_ood_prompt.images.decoding import UnreadableImageError, content_digest, decode_image, source_name, source_path


def ramp(height=24, width=40):
    y, x = np.mgrid[:height, :width]
    return np.stack([x * 255 // width, y * 255 // height, np.full_like(x, 90)], axis=-1).astype(np.uint8)


PIXELS = ramp()
GREY = PIXELS[..., 0]


def encoded(image, format, **options):
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(buffer, format, **options)
    return buffer.getvalue()


def distance(image, expected):
    assert image.mode == "RGB"
    expected = np.dstack([expected] * 3) if expected.ndim == 2 else expected
    assert np.asarray(image).shape == expected.shape
    return np.abs(np.asarray(image).astype(int) - expected).mean()


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags.tobytes()


@pytest.mark.parametrize(
    ("format", "loss"),
    [("PNG", 0), ("TIFF", 0), ("BMP", 0), ("JPEG", 4), ("WEBP", 4), ("GIF", 6), ("AVIF", 4), ("HEIF", 4)],
)
def test_format_is_told_by_content_not_extension(tmp_path, format, loss):
    (tmp_path / "a.JPG").write_bytes(encoded(PIXELS, format))
    assert distance(decode_image(tmp_path / "a.JPG"), PIXELS) <= loss


STORED = {
    2: PIXELS[:, ::-1],
    3: PIXELS[::-1, ::-1],
    4: PIXELS[::-1],
    5: PIXELS.swapaxes(0, 1),
    6: np.rot90(PIXELS),
    7: PIXELS[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(PIXELS, -1),
}


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", STORED)
def test_turned_upright_exactly_once(tmp_path, format, orientation):
    path = tmp_path / "a"
    path.write_bytes(encoded(STORED[orientation], format, exif=exif(orientation)))
    with Image.open(path) as opened:
        for source in (path, path.read_bytes(), opened, opened, decode_image(path)):
            assert distance(decode_image(source), PIXELS) < 4


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damaged_exif():
    assert distance(decode_image(encoded(PIXELS, "JPEG", exif=b"Exif\0\0garbage!")), PIXELS) < 4
    entries = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHII", 0x8769, 4, 1, 99999)
    half_good = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    assert distance(decode_image(encoded(STORED[6], "JPEG", exif=half_good)), PIXELS) < 4


def test_modes():
    deep = GREY.astype(np.uint16) * 257
    palette = Image.fromarray(PIXELS).quantize()
    assert distance(decode_image(encoded(GREY, "PNG")), GREY) == 0
    assert distance(decode_image(encoded(palette, "PNG")), np.asarray(palette.convert("RGB"))) == 0
    assert distance(decode_image(encoded(Image.fromarray(PIXELS).convert("CMYK"), "JPEG")), PIXELS) < 4
    for format in ("PNG", "TIFF", "PPM"):
        assert distance(decode_image(encoded(deep, format)), GREY) == 0
    assert distance(decode_image(encoded(GREY.astype(np.float32) / 255, "TIFF")), GREY) == 0
    for mode in "IF":
        assert distance(decode_image(Image.fromarray(GREY).convert(mode)), GREY) == 0


def test_transparency_lies_on_white():
    rgba = np.array([[[9, 9, 9, 0], [0, 0, 0, 128], [1, 2, 3, 255]]], np.uint8)
    assert np.asarray(decode_image(encoded(rgba, "PNG"))).tolist() == [[[255] * 3, [127] * 3, [1, 2, 3]]]
    for image in (Image.new("P", (2, 2)), Image.new("L", (2, 2)), Image.new("I;16", (2, 2))):
        assert decode_image(encoded(image, "PNG", transparency=0)).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("shape", [(24, 40), (1, 1), (3, 3), (1, 500), (500, 2)])
def test_every_container_gives_the_same_pixels(shape):
    pixels = ramp(*shape)
    tensor = torch.from_numpy(pixels).permute(2, 0, 1)
    file = encoded(pixels, "PNG")
    forms = [pixels, pixels / 255, pixels.astype(np.uint16) * 257, pixels.astype(int), tensor, tensor / 255]
    for source in [*forms, Image.fromarray(pixels), file, {"path": "x.png", "bytes": file}]:
        assert distance(decode_image(source, min_side=224), pixels) == 0


def test_array_layouts():
    assert distance(decode_image(PIXELS.transpose(2, 0, 1)), PIXELS) == 0
    assert distance(decode_image(torch.from_numpy(PIXELS)), PIXELS) == 0
    for grey in (GREY, GREY[None], GREY[..., None]):
        assert distance(decode_image(grey), GREY) == 0


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (PIXELS.astype(float), "scale is unclear"),
        (PIXELS / 127.5 - 1, "scale is unclear"),
        (np.full((8, 8), np.nan), "scale is unclear"),
        (np.zeros((8, 8, 8)), "shape"),
        (None, "not a path"),
        (b"", "damaged"),
        (encoded(PIXELS, "EPS"), "supported format"),
        (encoded(ramp(300, 300), "JPEG")[:-600], "truncated"),
        ("nowhere.jpg", "no such file"),
    ],
    ids=range(9),
)
def test_unreadable(source, reason):
    with pytest.raises(UnreadableImageError, match=reason) as caught:
        decode_image(source)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.name, copy.reason) == (source_name(source), caught.value.reason)


@pytest.mark.parametrize(
    ("min_side", "size"), [(None, (900, 600)), (301, (900, 600)), (300, (450, 300)), (32, (57, 38))]
)
def test_min_side(min_side, size):
    file = encoded(ramp(600, 900), "JPEG", quality=95)
    from_file = decode_image(file, min_side)
    assert from_file.size == size
    loss = distance(decode_image(Image.open(io.BytesIO(file)), min_side), np.asarray(from_file))
    assert loss <= (1 if min_side == 32 else 0)


def test_200_megapixels_pass_and_more_is_refused_from_the_header():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        image = decode_image(encoded(Image.new("L", (16320, 12240), 77), "JPEG"), min_side=224)
    assert (image.size, image.getpixel((5, 5))) == ((340, 255), (77, 77, 77))
    for side in (16_000, 60_000):
        with warnings.catch_warnings(), pytest.raises(UnreadableImageError, match="250 megapixels"):
            warnings.simplefilter("ignore")
            decode_image(f"P5 {side} {side} 255 ".encode())


def test_one_lazy_image_in_many_threads():
    pixels = ramp(600, 900)
    image = Image.open(io.BytesIO(encoded(pixels, "PNG")))
    with ThreadPoolExecutor(4) as pool:
        assert [distance(result, pixels) for result in pool.map(decode_image, [image] * 8)] == [0] * 8


def test_paths_and_digests(tmp_path):
    path, file = tmp_path / "a.png", encoded(PIXELS, "PNG")
    with pytest.raises(UnreadableImageError, match="no such file"):
        content_digest(path)
    path.write_bytes(file)
    stored, embedded = {"path": str(path), "bytes": None}, {"path": "b.png", "bytes": file}
    assert [source_path(s) for s in (path, stored, embedded, PIXELS)] == [str(path), str(path), None, None]
    assert source_name(embedded) == "b.png"
    assert {content_digest(s) for s in (path, stored, embedded, file)} == {hashlib.sha256(file).hexdigest()}


def test_digest_sees_all_that_changes_the_picture():
    images = [Image.new("P", (2, 3)) for _ in range(4)] + [Image.new("P", (3, 2)), Image.new("L", (2, 3))]
    images[1].putpalette([255, 0, 0])
    images[2].info["transparency"] = 0
    images[3].info["exif"] = exif(6)
    assert len({content_digest(image) for image in images}) == 6
    assert content_digest(PIXELS) == content_digest(Image.fromarray(PIXELS))


def test_light_modules_import_no_heavy_library():
    # The package's own __init__ is passed over: it is free to import what it likes.
    code = (
        "import sys, types, importlib.util as u; p = types.ModuleType('hf_ood_prompt');"
        "p.__path__ = u.find_spec('hf_ood_prompt').submodule_search_locations; sys.modules['hf_ood_prompt'] = p;"
        "from hf_ood_prompt.images import decoding, sources, files;"
        "from hf_ood_prompt.data import folders, tables, sampling, labels;"
        "assert not {'torch', 'datasets'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
