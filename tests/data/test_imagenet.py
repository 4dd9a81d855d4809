"""ImageNet's names, image lists, and labels that are whole numbers."""

from pathlib import Path

import pytest
from datasets import ClassLabel, Dataset

import hf_ood_prompt.data
from hf_ood_prompt import InputError, OODPromptWarning, load_images
from hf_ood_prompt.data.labels import label_ids, warn_of_weak_names
from hf_ood_prompt.data.reader import DataReader, read_names
from tests.data.test_loading import here, listing, photos  # noqa: F401

pytestmark = pytest.mark.filterwarnings("error::hf_ood_prompt.errors.OODPromptWarning")

TABLE = Path(hf_ood_prompt.data.__file__).parent / "imagenet_names/classes.tsv"
IDS, USUAL, LONG = map(list, zip(*(line.split("\t") for line in TABLE.read_text().splitlines()), strict=True))
LONG[517] = "crane2"
NUMBERS = [str(number) for number in range(1000)]


def labelled(names):
    rows = Dataset.from_dict({"image": ["a.png"] * len(names), "label": range(len(names))})
    return load_images(rows.cast_column("label", ClassLabel(names=names)))


def test_the_list_is_aligned():
    assert sorted(set(IDS)) == IDS and len(IDS) == 1000
    assert [(IDS[label], USUAL[label]) for label in (0, 207, 517, 999)] == [
        ("n01440764", "tench"),
        ("n02099601", "Golden Retriever"),
        ("n03126707", "construction crane"),
        ("n15075141", "toilet paper"),
    ]


@pytest.mark.parametrize("classes", [IDS, NUMBERS, LONG])
def test_names_for_each_form(classes):
    names = read_names("imagenet", load_images(labelled(classes)))  # which loses the labels' order
    assert names == dict(zip(classes, USUAL, strict=True))
    warn_of_weak_names(classes, names)
    subset = labelled([classes[999], classes[10], "unknown"])
    assert read_names(Path("imagenet"), subset) == {classes[999]: "toilet paper", classes[10]: "brambling"}


def test_names_in_doubt():
    with pytest.warns(OODPromptWarning, match="in order"):
        assert read_names("imagenet", labelled([name.upper() for name in LONG]))["CRANE2"] == "construction crane"
    with pytest.warns(OODPromptWarning, match="numbered anew"):
        assert read_names("imagenet", labelled(["0", "1"])) == {"0": "tench", "1": "goldfish"}
    for classes, cause in ((["1", "1000"], "'1000'"), (sorted(f"c{n}" for n in NUMBERS), "'c0'")):
        with pytest.raises(InputError, match=f"not for {cause}"):
            read_names("imagenet", labelled(classes))


def test_a_file_called_imagenet_wins_and_follows_the_numbers():
    Path("imagenet").write_text("two\nten\n")
    with pytest.warns(OODPromptWarning, match="in order"):
        assert read_names("imagenet", labelled(["10", "2", "unknown"])) == {"2": "two", "10": "ten"}


@pytest.mark.parametrize("own", [IDS, NUMBERS, LONG])
@pytest.mark.parametrize("given", [IDS, NUMBERS, LONG])
def test_any_form_is_evaluated_on_any_other(own, given):
    classes, labels = sorted(own), [2, 10, 134, 517, 744, 999]
    found = label_ids(labelled([given[label] for label in labels]), classes)
    assert [classes[index] for index in found] == [own[label] for label in labels]


def test_numbers_in_a_table():
    assert label_ids(labelled(["999", "10"]), [IDS[10], IDS[999]]).tolist() == [1, 0]
    assert label_ids(labelled(["02", "10"]), ["10", "2"]).tolist() == [1, 0]
    with pytest.warns(OODPromptWarning, match="count the classes"):
        assert label_ids(labelled(["10", "2"]), list("abcdefghijk")).tolist() == [10, 2]
    for labels in (["1", "2"], ["hen"]):
        with pytest.raises(InputError, match="has no class"):
            label_ids(labelled(labels), ["0", "1", "8"])


@pytest.mark.parametrize(
    "text",
    [
        "p/a 1.png 10\np/b,c.PNG 2\np/d.png -1",
        '\ufeffpath label\r\n\r\n p\\a 1.png  10 \r\n"p/b,c.PNG 2",,\r\n,,\r\n# note\r\np/d.png\t-1\r\n',
    ],
)
def test_image_list(text):
    photos("p/a 1.png", "p/b,c.PNG", "p/d.png")
    Path("lists").mkdir()
    for file in ("l.txt", "lists/l.txt"):
        Path(file).write_bytes(text.encode())
    expected = [("a 1.png", "10"), ("b,c.PNG", "2"), ("d.png", "unknown")]
    assert listing(load_images("l.txt")) == listing(load_images("l.txt", root="lists")) == expected
    assert listing(DataReader(None, "breed", ".").read("lists/l.txt")) == expected
    assert len(DataReader(root=".").read_named(["far=lists/l.txt"])["far"]) == 3
    for root, cause in ((None, "--root"), ("nowhere", "is no folder")):
        with pytest.raises(InputError, match=cause):
            load_images("lists/l.txt", root=root)


@pytest.mark.parametrize("line", ["b.png", "b.png -2", "b.png 1.5", "b.png cat"])
def test_a_faulty_line_is_named(line):
    Path("l.txt").write_text(f"{line}\na.png 0\n")
    with pytest.raises(InputError, match="line 1: expected an image's path"):
        load_images("l.txt")


def test_a_table_is_no_list():
    photos("a.png", "b.png")
    Path("l.csv").write_text("a.png,type 2\nb.png, -1\n")
    with pytest.warns(OODPromptWarning, match="-1 is a class"):
        assert listing(load_images("l.csv")) == [("a.png", "type 2"), ("b.png", "-1")]
