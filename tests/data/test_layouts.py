"""Data as other tools leave it."""

import json
import shutil
import warnings
from pathlib import Path

import datasets
import numpy as np
import pytest
from PIL import Image, ImageOps

from hf_ood_prompt import InputError, OODPromptWarning, load_images
from hf_ood_prompt.data.labels import label_ids
from tests import tiny
from tests.data.test_loading import here, listing, photos  # noqa: F401


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["training_set/cats/1", "training_set/dogs/2", "test_set/cats/3"], "holds the splits.*'p/training_set'"),
        (["seg_train/a/1", "seg_test/a/2", "seg_pred/3"], "holds the splits"),
        (["train2017/1", "val2017/2"], "holds the splits"),
        (["TrainSet/a/1", "testset/a/2"], "holds the splits"),
        (["PetImages/cat/1", "PetImages/dog/2"], "give 'p/PetImages'"),
        (["images/1", "images/2"], "'images' where class folders were expected"),
        (["images/1", "masks/1"], "where class folders were expected"),
    ],
)
def test_the_wrong_level_of_folders_is_refused(files, cause):
    photos(*(f"p/{name}.png" for name in files))
    with pytest.raises(InputError, match=cause):
        load_images("p")


def test_classes_with_the_same_subfolders_get_a_warning_and_others_none():
    photos(*(f"p/{outer}/{inner}/1.png" for outer in ("monday", "tuesday") for inner in ("cats", "dogs")))
    with pytest.warns(OODPromptWarning, match="wrong level"):
        load_images("p")
    photos("q/mask/1.png", "q/no_mask/1.png", "r/1/a.png", "r/2/b.png", "s/test_tube/1.png", "s/bullet train/1.png")
    with warnings.catch_warnings(action="error"):
        assert [len(load_images(name)) for name in "qrs"] == [2, 2, 2]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", "file_name,label\nimages/a.png,dog\nimages/b.png,cat\n"),
        (
            "metadata.jsonl",
            '{"file_name": "images/a.png", "label": "dog"}\n{"label": "cat", "file_name": "images/b.png"}',
        ),
        ("_classes.csv", "filename, cat, dog\nimages/a.png, 0, 1\nimages/b.png, 1, 0\n"),
    ],
)
def test_the_labels_beside_the_photos_are_used(name, text):
    photos("p/images/a.png", "p/images/b.png")
    Path("p", name).write_text(text)
    assert listing(load_images("p")) == listing(load_images(f"p/{name}")) == [("a.png", "dog"), ("b.png", "cat")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("filename, cat, dog\na.png, 1, 1\n", "row 2: it marks 'cat', 'dog'"),
        ("filename, cat, dog\na.png, 0, 0\n", "row 2: it marks no class"),
        *(
            (f'file,label\na.png,"{cell}"\nb.png,cat\nc.png,dog', "is a list")
            for cell in ("['cat']", "cat|ox", "cat, dog")
        ),
    ],
)
def test_a_photo_has_one_label(text, cause):
    photos("a.png", "b.png", "c.png")
    Path("l.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_images("l.csv")


def test_numbers_mean_the_classes_that_they_name():
    assert label_ids(datasets.Dataset.from_dict({"label": [2, 10]}), ["10", "2"]).tolist() == [1, 0]
    assert label_ids(datasets.Dataset.from_dict({"label": [2, 1]}), ["0", "1", "10", "2"]).tolist() == [3, 1]
    assert label_ids(datasets.Dataset.from_dict({"label": [1, 0]}), ["10", "2"]).tolist() == [1, 0]


def rows_of(folder, change=lambda image: image, column="label"):
    return ({"image": change(Image.open(file)), column: file.parent.name} for file in sorted(folder.glob("*/*.png")))


def channels_first(image):
    return np.asarray(image, np.float32).transpose(2, 0, 1) / 255


def test_rows_from_anywhere_give_the_same_figures(model, folders):
    loaded = load_images(folders.test)
    expected = model.evaluate(loaded)
    for data in (
        loaded.rename_column("label", "labels"),
        loaded.to_iterable_dataset(),
        rows_of(folders.test),
        list(rows_of(folders.test, column="labels")),
        load_images(rows_of(folders.test, channels_first)),
        load_images(datasets.Dataset.from_list(list(rows_of(folders.test, channels_first)))),
        load_images([tuple(row.values()) for row in rows_of(folders.test)]),
    ):
        found = model.evaluate(data)
        assert found.accuracy == expected.accuracy == 1
        np.testing.assert_allclose(found.known.scores["default"], expected.known.scores["default"], atol=1e-3)


def test_a_transform_is_kept(model, folders):
    inverted = load_images(folders.test).with_transform(
        lambda rows: rows | {"image": list(map(ImageOps.invert, rows["image"]))}
    )
    expected = model.predict(row["image"] for row in rows_of(folders.test, ImageOps.invert))
    tiny.assert_same_predictions(model.predict(load_images(inverted)), expected)


def test_a_stream_trains_the_same_model(clip, model, folders):
    loaded = load_images(folders.train)
    data = {"eval_dataset": rows_of(folders.test), "eval_ood_datasets": {"other": rows_of(folders.unknown)}}
    streamed = tiny.train(clip, loaded.to_iterable_dataset(), "out", trainer=data)
    tiny.assert_same_predictions(streamed.predict(folders.test), model.predict(folders.test))
    assert streamed.head.results["id"]["accuracy"] == 1


@pytest.mark.parametrize("put", [shutil.copy, lambda source, target: target.symlink_to(source)], ids=["copy", "link"])
def test_one_photo_under_two_classes_is_named(clip, folders, put):
    root = shutil.copytree(folders.test, Path("p").absolute())
    put(root / "red/0.png", root / "green/twin.png")
    with pytest.warns(OODPromptWarning, match=r"twin.png' \(green\).*same photo|same photo.*twin"):
        tiny.train(clip, load_images(root), "out", crops=0, words=0)


def test_names_in_the_order_of_a_data_sets_labels(run, clip, folders):
    rows = datasets.Dataset.from_list(list(rows_of(folders.test)))
    rows.cast_column("label", datasets.ClassLabel(names=["red", "blue_sky", "green"])).to_parquet("set.parquet")
    Path("names.txt").write_text("crimson\nazure\nazure\n")
    run("train", "set.parquet", "--names", "names.txt", "--backbone", clip, "--crops", 0, "--output", "out")
    names = json.loads(Path("out/adapter_config.json").read_text())["readable_names"]
    assert names == {"red": "crimson", "blue_sky": "azure", "green": "azure"}


def test_folders_are_checked_before_any_download(run):
    Path("ood/empty").mkdir(parents=True)
    for folder, cause in (("ood/SUN", "no folder"), ("ood/empty", "No images")):
        sets = ["--eval-id", "user/big:validation", "--eval-ood", "a=user/other", "--eval-ood", f"b={folder}"]
        assert cause in run("train", "user/big", *sets, "--output", "out").err


def test_bare_numbers_say_how_they_were_read():
    for names, reading in ((["b", "a", "c"], "count the classes 'b', 'a'"), (["1", "2", "3"], "of those names")):
        with pytest.warns(OODPromptWarning, match=reading):
            label_ids(datasets.Dataset.from_dict({"label": [1, 2]}), names)


def test_a_faulty_table_beside_the_photos_is_named():
    photos("p/photos/a.png", "p/photos/b.png")
    Path("p/metadata.csv").write_text("file_name,breed\nphotos/a.png,dog\nphotos/b.png,cat\n")
    with pytest.raises(InputError, match="--label-column"):
        load_images("p")
    assert listing(load_images("p", label_column="breed")) == [("a.png", "dog"), ("b.png", "cat")]


def test_a_lone_split_gets_a_warning_and_numbered_classes_none():
    photos("p/train/cats/1.png", "p/train/dogs/1.png", "p/predict/1.png", "q/Set 1/a.png", "q/Set 2/b.png")
    with pytest.warns(OODPromptWarning, match="If it is a split"):
        load_images("p")
    assert listing(load_images("q")) == [("a.png", "Set 1"), ("b.png", "Set 2")]


def test_other_columns_and_narrow_transforms_keep_the_labels(folders):
    loaded = load_images(folders.test)
    for data in (
        loaded.rename_column("image", "photo").add_column("boxes", [[[1, 2], [3, 4]]] * 21),
        loaded.with_transform(lambda rows: rows, columns=["image"]),
        {folder.name: folder for folder in sorted(folders.test.iterdir())},
    ):
        assert list(load_images(data)["label"]) == list(loaded["label"])
    with pytest.raises(InputError, match="no label"):
        load_images([(Image.new("L", (4, 4)), label) for label in ("cat", float("nan"))])
