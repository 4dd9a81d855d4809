"""The user is told of whatever is not read."""

import shutil
import struct
import warnings
import zlib

import numpy as np
import pytest
from PIL import Image

from hf_ood_prompt import fit, load_images
from hf_ood_prompt.errors import InputError, OODPromptWarning
from hf_ood_prompt.images.decoding import UnreadableImageError, decode_image
from hf_ood_prompt.images.sources import image_sources, readable_rows
from hf_ood_prompt.runtime import ExportedDetector
from tests.hub.test_storage_promise import SAVED
from tests.images.test_decoding import GREY, PIXELS, encoded, ramp

OTHER = Image.fromarray(255 - PIXELS)


def told(work, *arguments):
    with warnings.catch_warnings(record=True, action="always") as caught:
        work(*arguments)
    return [str(each.message) for each in caught if each.category is OODPromptWarning]


def told_of(image):
    return told(readable_rows, image_sources([image] * 3), range(3), False)


def narrow(seed=0, left=4):
    values = np.random.default_rng(seed).normal(29_490, 20, (40, 48))
    values[10:30, left : left + 12] += 140
    return values.astype(np.uint16)


def colour_png(values):
    """Pillow does not write 16-bit colour."""
    rows = b"".join(b"\0" + np.repeat(row, 3).astype(">u2").tobytes() for row in values)
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", *values.shape[::-1], 16, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(rows),
        b"IEND",
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)


def test_recordings_and_documents_are_named_wherever_a_folder_is_read(folders, run, saved, tmp_path):
    folder = shutil.copytree(folders.test, tmp_path / "camera")
    for name in ("a.MP4", "b.mp4", "c.AVI", "d.mov", "e.MTS", "f.pdf", "g.wav", "h.PEF", "i.zip", "j.ico"):
        (folder / "red" / name).write_bytes(b"\0\1")
    for name in ("notes.txt", "desktop.ini", "a.xmp", "Thumbs.db", "sort.py"):
        (folder / "red" / name).write_bytes(b"\0\1")
    for read in (load_images, image_sources):
        (message,) = told(read, folder)
        assert "Left out 10 file(s)" in message and "2 MP4, 1 AVI, 1 MOV" in message and "a.MP4" in message
    assert run("predict", saved, folder).err.count("2 MP4") == 1


@pytest.mark.parametrize("form", ["TIFF", "GIF", "WEBP", "PNG", "HEIF", "AVIF", "MPO"])
def test_further_frames_are_told_of_once(form):
    (message,) = told_of(file := encoded(PIXELS, form, save_all=True, append_images=[OTHER.copy()]))
    assert "several pages or frames" in message and not told_of(encoded(PIXELS, form))
    assert np.abs(np.asarray(decode_image(file)).astype(int) - PIXELS).mean() < 6


def test_previews_and_gain_maps_are_no_further_pictures():
    assert not told_of(encoded(PIXELS, "MPO", save_all=True, append_images=[OTHER.convert("L").reduce(2)]))
    preview = OTHER.reduce(2)
    preview.encoderinfo = {"tiffinfo": {254: 1}}
    assert not told_of(encoded(PIXELS, "TIFF", save_all=True, append_images=[preview]))


def test_further_channels():
    (message,) = told_of(encoded(OTHER.convert("RGBX"), "TIFF"))
    assert "more channels" in message
    assert not any(told_of(encoded(OTHER.convert(mode), "TIFF")) for mode in ("RGBA", "CMYK", "LA", "P", "1"))


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "AVIF", "HEIF", "JPEG2000"])
def test_a_file_that_is_cut_short_is_never_read_in_part(form):
    file = encoded(ramp(200, 200), form)
    with pytest.raises(UnreadableImageError):
        decode_image(file[: len(file) * 3 // 4])


def test_each_command_tells_once(run, clip, folders, tmp_path):
    folder, model = shutil.copytree(folders.test, tmp_path / "pages"), tmp_path / "model"
    for file in folder.glob("*/*.png"):
        file.write_bytes(encoded(decode_image(file), "TIFF", save_all=True, append_images=[OTHER.copy()]))
    for command in (
        ["train", folder, "--backbone", clip, "--output", model, "--crops", 0, "--words", 0],
        ["predict", model, folder],
        ["evaluate", model, "--id", folder, "--ood", folders.unknown],
    ):
        assert run(*command).err.count("several pages") == 1
    assert len(told(ExportedDetector(SAVED / "v3-export").predict, folder)) == 1


def test_a_narrow_range_is_named_and_read_as_before():
    hot = narrow()
    hot[0, 0] = 65_535
    files = [encoded(narrow(), "TIFF"), encoded(hot, "PNG"), colour_png(narrow()), encoded(GREY * np.uint16(16), "PNG")]
    for image in (*files, narrow(), Image.fromarray(narrow())):
        (message,) = told_of(image)
        assert "16-bit" in message and "narrow range" in message
    assert "narrow range" in told(load_images, [(narrow(), "a"), (narrow(), "b")])[0]
    assert (np.asarray(decode_image(files[0]))[..., 0] == narrow() // 256).all()
    full = GREY * np.uint16(257)
    assert not any(map(told_of, (full, encoded(full, "TIFF"), colour_png(full), encoded(GREY // 64, "PNG"))))


def test_training_on_a_narrow_range_names_the_cause_and_not_the_labels(clip, tmp_path):
    for left in (4, 18, 32):
        (tmp_path / f"at {left}").mkdir()
        for seed in range(4):
            Image.fromarray(narrow(seed, left)).save(tmp_path / f"at {left}/{seed}.tif")
    with pytest.warns(OODPromptWarning) as caught, pytest.raises(InputError, match=r"blank.*16-bit.*Stretch"):
        fit(tmp_path, backbone=clip)
    assert not any("label" in str(each.message) or "copies" in str(each.message) for each in caught)


def test_tables_that_are_read_in_part(tmp_path):
    for name in "abc":
        OTHER.save(tmp_path / f"{name}.png")
    (table := tmp_path / "labels.csv").write_text("a.png,cat\nfile,label\nb.png,dog\n")
    above, unlisted = told(load_images, tmp_path)
    assert "'a.png'" in above and "above the header" in above and "2 image(s)" in unlisted and "c.png" in unlisted
    with pytest.raises(InputError, match="workbook"):
        load_images(table.rename(tmp_path / "labels.xlsx"))
