import csv
import gzip
import io
import random
import shutil
import tarfile
import tracemalloc
import unicodedata
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image

from hf_ood_prompt import load_images
from hf_ood_prompt.errors import InputError, OODPromptWarning
from hf_ood_prompt.images import archives
from hf_ood_prompt.images.sources import image_sources
from hf_ood_prompt.runtime import ExportedDetector
from hf_ood_prompt.segmentation.loading import load_masked_images
from tests.released import SAVED

pytestmark = pytest.mark.usefixtures("empty_cache")
Image.new("RGB", (8, 8)).save(_buffer := io.BytesIO(), "PNG")
PNG = _buffer.getvalue()


def zipped(file, *names, **contents):
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in (dict.fromkeys(names, PNG) | contents).items():
            archive.writestr(name, content)
    return file


def packed(folder, into, form="zip"):
    return Path(shutil.make_archive(into / folder.name, form, folder.parent, folder.name))


def labels(data, **options):
    photos = load_images(data, **options)
    return photos.features["label"].int2str(list(photos["label"]))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["cat/1.png", "dog/1.png"], ["cat", "dog"]),
        (["a/b/cat/1.png", "a/b/dog/1.png", "README.txt"], ["cat", "dog"]),
        (["a/cat/1.png", "a/dog/1.png", "__MACOSX/a/cat/._1.png", "a/dog/._1.png", ".DS_Store"], ["cat", "dog"]),
        (["a\\", "a\\cat\\1.png", "a\\dog\\1.png"], ["cat", "dog"]),
        (["./猫/1.png", unicodedata.normalize("NFD", "./café/1.png")], ["café", "猫"]),
        (["kiwi/1.png"], ["kiwi"]),
        (["new/kiwi/1.png"], ["kiwi"]),
    ],
)
def test_zips_as_people_make_them(tmp_path, names, expected):
    with warnings.catch_warnings(action="error", category=OODPromptWarning):
        assert labels(zipped(tmp_path / "Photos.ZIP", *names)) == expected


def test_names_whose_encoding_is_not_stated(tmp_path):
    file = zipped(tmp_path / "a.zip", "cafXX/1.png", "dog/1.png")
    content = file.read_bytes()
    file.write_bytes(content.replace(b"cafXX", "café".encode()))
    assert labels(file) == ["café", "dog"]
    (file := tmp_path / "b.zip").write_bytes(content.replace(b"cafXX", "cafés".encode("cp437")))
    with pytest.warns(OODPromptWarning, match="encoded"):
        assert labels(file) == ["cafés", "dog"]


@pytest.mark.parametrize("form", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_is_its_folder_and_half_of_one_is_refused(folders, tmp_path, form):
    file = packed(folders.test, tmp_path, form)
    assert labels(file) == labels(folders.test) and load_images(file).info.dataset_name == file.name
    own, expected = ([path.read_bytes() for path in image_sources(each)] for each in (file, folders.test))
    assert own == expected
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(InputError, match="damaged"):
        load_images(file)


def test_tars_with_links_or_cut_between_two_files(folders, tmp_path):
    folder = shutil.copytree(folders.test, tmp_path / "test")
    (folder / "red/twin.png").hardlink_to(folder / "red/0.png")
    file = packed(folder, tmp_path, "tar")
    assert len(labels(file)) == 22
    with tarfile.open(file) as archive:
        end = archive.getmembers()[-1].offset
    file.write_bytes(file.read_bytes()[:end])
    with pytest.raises(InputError, match="not copied to its end"):
        load_images(file)
    (folder / "link.png").symlink_to(folders.test / "red/0.png")
    with pytest.raises(InputError, match=r"link\.png' in it is a link"):
        load_images(packed(folder, tmp_path, "gztar"))


def test_splits_tables_roots_and_masks(tmp_path):
    file = zipped(tmp_path / "a.zip", "set/train/cat/1.png", "set/train/dog/1.png", "set/test/cat/2.png")
    assert labels(file, split="test") == ["cat"]
    table = {"set/labels.csv": "file,label\n1.png,cat\n"}
    assert labels(file := zipped(tmp_path / "b.zip", "set/1.png", **table)) == ["cat"]
    for path in ("1.png", "set/1.png"):
        (tmp_path / "list.csv").write_text(f"file,label\n{path},dog\n")
        assert labels(tmp_path / "list.csv", root=file) == ["dog"]
    assert load_images(zipped(tmp_path / "flat.zip", "flat/1.png")).column_names == ["image"]
    assert len(load_masked_images(zipped(tmp_path / "c.zip", "set/images/1.png", "set/masks/1.png"))) == 1


@pytest.mark.parametrize("name", ["../1.png", "cat/../../1.png", "..\\1.png", "{}/1.png", "C:\\1.png"])
def test_nothing_is_written_outside_the_folder(tmp_path, name):
    with pytest.raises(InputError, match="leads out"):
        load_images(zipped(tmp_path / "a.zip", "cat/1.png", name.format(tmp_path)))
    assert not list(tmp_path.rglob("*.png"))


def test_faults_name_their_cause_and_leave_no_photos_behind(tmp_path, monkeypatch):
    content = zipped(tmp_path / "good.zip", "cat/1.png", "dog/1.png").read_bytes()
    flags = content.index(b"PK\1\2") + 8
    faults = {
        "a.zip": (content[:flags] + b"\1" + content[flags + 1 :], "password"),
        "b.zip": (content[::-1].replace(b"RDHI", b"XXXX", 1)[::-1], "damaged"),
        "c.zip": (content.replace(b"dog", b"cat"), "two files called"),
        "d.7z": (b"7z", "only zip and tar"),
        "e.RAR": (b"Rar!", "only zip and tar"),
    }
    for name, (bad, cause) in faults.items():
        (tmp_path / name).write_bytes(bad)
        with pytest.raises(InputError, match=cause):
            load_images(tmp_path / name)
    with zipfile.ZipFile(tmp_path / "zeros.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("1.png", bytes(10**6))
    for limit, file in (("MOST_ENTRIES", "good.zip"), ("MOST_BYTES", "good.zip"), ("ANY_GROWTH_UP_TO", "zeros.zip")):
        with monkeypatch.context() as patch, pytest.raises(InputError, match="the limit"):
            patch.setattr(archives, limit, 1)
            load_images(tmp_path / file)
    assert not list(tmp_path.rglob("*.png"))


@pytest.mark.parametrize("kind", [tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, tarfile.XHDTYPE, tarfile.XGLTYPE])
@pytest.mark.parametrize(("size", "repeats"), [(10**9, 1), (2**19, 3)])
def test_huge_tar_headers_are_refused_unread(tmp_path, kind, size, repeats):
    header = tarfile.TarInfo("header")
    header.type = kind
    header.size = size
    (tmp_path / "a.tgz").write_bytes(gzip.compress((header.tobuf() + bytes(2**19)) * repeats))
    with pytest.raises(InputError, match="header in it is over the limit"):
        load_images(tmp_path / "a.tgz")


def test_tar_headers_are_bounded_together_and_photos_are_not(tmp_path, monkeypatch):
    with tarfile.open(tmp_path / "a.tgz", "w:gz", pax_headers={"comment": "mine"}) as archive:
        photo = tarfile.TarInfo(f"{'a' * 200}/1.png")
        photo.size = 2**21
        archive.addfile(photo, io.BytesIO(bytes(photo.size)))
    for limit in ("MOST_LISTING_BYTES", "MOST_SHARED_HEADERS"):
        with monkeypatch.context() as patch, pytest.raises(InputError, match="names and headers"):
            patch.setattr(archives, limit, 0)
            archives.unpacked(tmp_path / "a.tgz")
    assert (archives.unpacked(tmp_path / "a.tgz") / photo.name).stat().st_size == photo.size


def test_a_zip_of_too_many_entries_is_refused_before_they_are_listed(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)  # so that it is written as a large one is
    file = zipped(tmp_path / "a.zip", "a/1.png", "b/1.png", "c/1.png")
    with monkeypatch.context() as patch, pytest.raises(InputError, match="limit of 2 files"):
        patch.setattr(archives, "MOST_ENTRIES", 2)
        patch.delattr(zipfile, "ZipFile")
        archives.unpacked(file)
    assert labels(file) == ["a", "b", "c"]


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_zip_member_is_never_expanded_beyond_its_stated_size(tmp_path, method):
    contents = {"empty.png": b"", "small.png": PNG, "large.png": random.Random(0).randbytes(200_000) + bytes(300_000)}
    with zipfile.ZipFile(tmp_path / "good.zip", "w", method) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    assert {file.name: file.read_bytes() for file in archives.unpacked(tmp_path / "good.zip").iterdir()} == contents

    size = 2**25
    with zipfile.ZipFile(tmp_path / "understated.zip", "w", method) as archive:
        archive.writestr("1.png", bytes(size))
        archive.getinfo("1.png").file_size = 100
    with zipfile.ZipFile(tmp_path / "cut.zip", "w", method) as archive:
        archive.writestr("1.png", contents["large.png"])
        archive.getinfo("1.png").compress_size //= 2
    tracemalloc.start()
    try:
        for name in ("understated.zip", "cut.zip"):
            with pytest.raises(InputError, match="damaged"):
                archives.unpacked(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < size / 2
    finally:
        tracemalloc.stop()


def test_runs_share_one_copy_and_see_a_new_archive(folders, tmp_path):
    file = packed(folders.test, tmp_path)
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(image_sources, [file] * 4)
    assert len(first) == 21 and others == [first] * 3
    assert labels(zipped(file, "a/1.png", "b/1.png")) == ["a", "b"] and first[0].is_file()


def test_an_export_takes_a_zip(tmp_path):
    assert len(ExportedDetector(SAVED / "v3-export").predict(zipped(tmp_path / "a.zip", "1.png", "2.png"))) == 2


@pytest.mark.slow
def test_the_commands_take_zips_and_their_paths_stay_usable(run, clip, folders, tmp_path):
    train, test, unknown = (packed(folder, tmp_path) for folder in vars(folders).values())
    model, sheet, quick = tmp_path / "model", tmp_path / "answers.csv", ["--crops", 0, "--words", 0, "--shots", 4]
    for command in (
        ["train", train, "--backbone", clip, "--output", model, *quick],
        ["evaluate", model, "--id", test, "--ood", unknown],
        ["compare", model, model, "--id", test, "--ood", unknown],
        ["drift", model, test],
        ["predict", model, test, "--copy-to", tmp_path / "sorted"],
        ["review", model, unknown, "--output", sheet],
        ["calibrate", model, test],
    ):
        assert (result := run(*command)).status == 0, result.err
    assert len(list((tmp_path / "sorted").glob("*/*.png"))) == 21
    path = list(csv.reader(sheet.read_text().splitlines()))[1][0]
    unknown.unlink(), sheet.write_text(f"path,answer\n{path},unknown\n")
    assert (
        result := run("update", model, "--answers", sheet, "--add", test, "--output", tmp_path / "new")
    ).status == 0, result.err
    unknown.write_bytes(b"half a download")
    result = run("predict", model, unknown, test)
    assert result.status == 1 and "damaged" in result.out and result.out.count(".png") == 21
