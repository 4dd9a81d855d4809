from pathlib import Path

import datasets
import pytest
from PIL import Image

from hf_ood_prompt.data.loading import load_images
from hf_ood_prompt.errors import InputError, OODPromptWarning
from hf_ood_prompt.images.decoding import decode_image, source_path
from hf_ood_prompt.images.files import iter_image_paths
from hf_ood_prompt.images.sources import image_sources


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """Work in an empty folder, with no way to the Hub."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets, "load_dataset", lambda *args, **options: pytest.fail("asked the Hub"))
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / ".cache")


def photos(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4)).save(path, "PNG")


def labels(dataset):
    return dataset.features["label"].int2str(list(dataset["label"]))


def listing(dataset):
    return list(zip([Path(source_path(s)).name for s in image_sources(dataset)], labels(dataset), strict=True))


def test_walk_passes_over_junk_and_follows_links_without_looping():
    photos("p/b.JPG", "p/a/no extension", "other/c.png", "p/._b.jpg", "p/.git/x.png", "p/__MACOSX/x.png", "up.png")
    for name in ("Thumbs.db", ".DS_Store", "notes.txt", "README"):
        Path("p", name).write_text("BMW photos")
    for link, target in {"a/loop": "..", "above": "..", "linked": "../other", "lost.jpg": "gone", "me": "me"}.items():
        Path("p", link).symlink_to(target)
    found = [str(path) for path in iter_image_paths(["p", "missing.txt"])]
    assert found == ["p/a/no extension", "p/b.JPG", "p/linked/c.png", "p/lost.jpg", "missing.txt"]


def test_raw_files_are_left_out_with_a_warning():
    photos("p/a.jpg", "p/a.NEF")
    with pytest.warns(OODPromptWarning, match="a.NEF"):
        assert list(iter_image_paths(["p"])) == [Path("p/a.jpg")]


def test_awkward_class_names():
    names = ["10", "2", "bullet train", "test", "test_tube", "train", "猫 [1]"]
    photos(*(f"p [1]/{name}/{index}_val_.png" for index, name in enumerate(names)), "p [1]/2/deep/er.png")
    dataset = load_images("p [1]")
    assert dataset.features["label"].names == names
    assert dict(listing(dataset)) == {"er.png": "2"} | {f"{i}_val_.png": name for i, name in enumerate(names)}
    assert (dataset.info.dataset_name, dataset[0]["image"].size) == ("p [1]", (4, 4))


def test_flat_and_mixed_folders():
    photos("p/a.png", "p/b.png")
    assert load_images("p").column_names == ["image"]
    photos("p/cat/c.png")
    assert load_images("p", labelled=False).shape == (3, 1)
    with pytest.warns(OODPromptWarning, match="2 image.*'a.png'"):
        assert listing(load_images("p")) == [("c.png", "cat")]


@pytest.mark.parametrize(
    "files", [["train/a/1", "test/a/2"], ["train/1", "Test/2"], ["train/a/1"], ["train/a/1", "val/a/2", "far/3"]]
)
def test_splits_are_not_taken_for_classes(files):
    photos(*(f"p/{name}.png" for name in files))
    with pytest.raises(InputError, match=r"holds the splits.*'p/train'"):
        load_images("p")
    dataset = load_images("p", split="train")
    assert (len(dataset), dataset.info.dataset_name) == (1, "p/train")


def test_folder_faults():
    photos("p/cat/a.png")
    Path("p/dog").mkdir()
    for data, split, message in [
        ("p", None, "no images in 'dog'"),
        ("p/dog", None, "No images in"),
        ("p/catt", None, "no folder or file.*Did you mean 'cat'"),
        ("photos", None, "no folder or file"),
        ("", None, "no folder or file"),
        ("p", "test", "no folder for the split"),
        ("p/cat/a.png", None, "is one image"),
    ]:
        with pytest.raises(InputError, match=message):
            load_images(data, split=split)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("file,label\nimg/a.png,dog\nimg/b.png,cat\n", {}),
        ("\ufeffMy pets;;\r\n;;\r\nNote; Label ;FILE_NAME\r\n1,5;dog ;img\\a.png\r\n;;\r\n;cat; img/b.png\r\n", {}),
        ("img/a.png\tdog\nimg/b.png\tcat\nimg/b.png\tcat", {}),
        ("x,y\nimg/a.png,dog\nimg/b.png,cat\n", {"image_column": "X", "label_column": "y"}),
        ("file,label,split\nimg/a.png,dog,test\nc.png,ox,train\nimg/b.png,cat,Test\n", {"split": "test"}),
    ],
)
def test_label_table(text, options):
    photos("p/img/a.png", "p/img/b.png")
    Path("p/l.csv").write_bytes(text.encode())
    dataset = load_images("p/l.csv", **options)
    assert listing(dataset) == [("a.png", "dog"), ("b.png", "cat")]
    assert dataset.features["label"].names == ["cat", "dog"]
    assert decode_image(image_sources(dataset)[0]).size == (4, 4)
    assert load_images("p/l.csv", labelled=False, **options).shape == (2, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\n\na.png,\n", "row 3: column 2 is empty"),
        ("file,label\na.png,cat\na.png,dog\n", "row 3.*both 'cat' and 'dog'"),
        ("file,label\na.png,cat, big\n", "row 2: expected 2 columns"),
        ("file,label\nb.png,cat\n", "no file 'b.png'"),
        ("file,label,Label\na.png,cat,dog\n", "two columns"),
        ("x,y\na.png,cat\n", "--label-column"),
        ("file,label\n", "no rows"),
        ("file,label,split\na.png,cat,train\nb.png,cat,test\n", "holds the splits"),
    ],
)
def test_label_table_faults(text, message):
    photos("a.png")
    Path("l.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load_images("l.csv")


def test_labels_that_differ_in_case_only():
    photos("a.png", "b.png")
    Path("l.csv").write_text("file,label\na.png,Cat\nb.png,cat\n")
    with pytest.warns(OODPromptWarning, match="letter case"):
        assert labels(load_images("l.csv")) == ["Cat", "cat"]


def table(**columns):
    return datasets.Dataset.from_dict({"img": [Image.new("L", (4, 4), shade) for shade in range(4)], **columns})


def test_columns_are_guessed_and_names_sorted():
    named = table(kind=[0, 1, 1, 0]).cast_column("kind", datasets.ClassLabel(names=["dog", "cat"]))
    named.to_parquet("a [1].parquet")
    strings = table(kind=["dog", "cat", "cat", "dog"], caption=list("abcd"))
    for data in (named, strings, "a [1].parquet"):
        dataset = load_images(data)
        assert dataset.features == {"image": datasets.Image(), "label": datasets.ClassLabel(names=["cat", "dog"])}
        assert labels(dataset) == ["dog", "cat", "cat", "dog"]
    picked = load_images(named.select([2, 0]))
    assert [(row["image"].getpixel((0, 0)), row["label"]) for row in picked] == [(2, 0), (0, 1)]
    assert load_images(table(caption=list("abcd"))).column_names == ["image"]
    with pytest.warns(OODPromptWarning, match="--names"):
        assert labels(load_images(table(label=[10, 2, 2, 7]))) == ["10", "2", "2", "7"]


def test_column_faults():
    unclear = table(a=list("xxyy"), b=list("uvuv"))
    assert labels(load_images(unclear, label_column="b")) == list("uvuv")
    for data, options, message in [
        (unclear, {}, "--label-column"),
        (unclear, {"image_column": "imgs"}, "Did you mean 'img'"),
        (table(label=[0, -1, 1, -1]), {}, "2 of 4 rows have no label"),
        (table(label=["a", None, "", "b"]), {}, "2 of 4 rows have no label"),
        (table(label=[[0], [1], [0], [1]]), {}, "one name or whole number"),
    ]:
        with pytest.raises(InputError, match=message):
            load_images(data, **options)
    assert load_images(table(label=[-1] * 4), labelled=False).shape == (4, 1)


def test_hub_splits(monkeypatch):
    def load(names, **options):
        splits = datasets.DatasetDict({name: table(label=[name] * 4) for name in names})
        monkeypatch.setattr(datasets, "load_dataset", lambda *args, **options: splits)
        dataset = load_images("user/pets", **options)
        assert dataset.info.dataset_name == "user/pets"
        return labels(dataset)[0]

    assert load(["test", "train"]) == "train"
    assert load(["other"]) == "other"
    assert load(["train", "other"], split="other") == "other"
    assert load(["train", "validation", "test"], default_split="test") == "test"
    assert load(["train", "validation"], default_split="test") == "validation"
    with pytest.raises(InputError, match="no 'train' split"):
        load(["a", "b"])


@pytest.mark.parametrize(
    ("error", "message"),
    [(datasets.exceptions.DatasetNotFoundError("x"), "missing or private"), (ConnectionError("x"), "out of reach")],
)
def test_hub_faults(monkeypatch, error, message):
    def fail(*args, **options):
        raise error

    monkeypatch.setattr(datasets, "load_dataset", fail)
    with pytest.raises(InputError, match=message):
        load_images("user/pets")
