import os
from unittest.mock import Mock

import pytest

from hf_ood_prompt.data.label_table import read_label_table
from hf_ood_prompt.data.lists import read_name_map, read_words
from hf_ood_prompt.errors import InputError, OODPromptWarning


@pytest.fixture
def file(tmp_path):
    def write(content):
        (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "t.csv"

    return write


@pytest.mark.parametrize(
    "text",
    [
        "fox\nowl, barn\nlabel\ncafé",
        '\ufeffWord\r\n fox \r\n\r\n"owl, barn"\r\nlabel\r\ncafé\r\nfox\r\n',
        "My list;\n;\nWORDS;\nfox;\nowl, barn;\nlabel;\ncafé;\n",
        "```\n# Saved today\nid;word;note\n1;fox;red\n2;owl, barn;\n3;label;\n4;café;\n```\n",
        "Things to reject:\n- fox\n* owl, barn\n\u2022 label\n3. café\n",
        "fox; owl, barn\nlabel | café\n",
        'negatives:\n  - fox  # red\n  - "owl, barn"\n  - label\n  - café\n',
        '["fox", "owl, barn", "label", "café"]',
        'fox,,\n"owl, barn",,\n,,\nlabel,,\ncafé,,\n',
    ],
)
def test_words(file, text):
    assert read_words(file(text)) == ["fox", "owl, barn", "label", "café"]


@pytest.mark.parametrize(
    "text",
    [
        'n00000001,"owl, barn"\nn00000002,fox\n',
        "n00000001 owl, barn\nn00000002 fox\n",
        "sep=;\nn00000001;owl, barn\nn00000002;fox\n",
        "\ufeffNames\r\n\r\nNAME\t Folder \r\nowl, barn\tn00000001\r\n\t\r\nfox \tn00000002\r\n",
        ',Names\n\n,n00000001, "owl, barn"\n,n00000002, fox\n',
    ],
)
def test_name_map(file, text):
    assert read_name_map(file(text)) == {"n00000001": "owl, barn", "n00000002": "fox"}


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (read_words, "café".encode("cp1252"), "Save it as UTF-8"),
        (read_words, "fox".encode("utf-16-le"), "Save it as UTF-8"),
        (read_words, "\n \n", "is empty"),
        (read_words, "fox,1\nowl,2\n", "row 1: expected 1 column"),
        (read_words, "fox, owl, elk\n", "on one line"),
        (read_words, "negatives:\n- wolf\nmore:\n- car\n", "several lists"),
        (read_words, "fox, owl\n", "on one line"),
        (read_words, 'fox\n"owl\nelk\n', "row 2: a quote is never closed"),
        (read_name_map, "a,fox\n\nb\n", "row 3: column 2 is empty"),
        (read_name_map, "a,fox\na,owl\n", "row 2.*both 'fox' and 'owl'"),
    ],
)
def test_faults(file, read, content, message):
    with pytest.raises(InputError, match=message):
        read(file(content))


def test_missing_file(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_words(tmp_path / "none.txt")


@pytest.mark.parametrize("are_classes", [False, True])
@pytest.mark.parametrize("top", ["label", "Name", "class", "category", "wine list", "cork\n\nwords"])
def test_a_first_line_that_may_be_an_entry_is_never_dropped(file, top, are_classes):
    with pytest.raises(InputError, match=r"row 1: .* may be a title or"):
        read_words(file(f"{top}\nbottle\n"), are_classes)
    assert read_words(file(f"bottle\n{top}\n".replace("\n\n", "\n")), are_classes)[1] == top.split("\n")[0]


def test_a_class_called_negative_is_no_header(file):
    with pytest.raises(InputError, match="may be a title or a class"):
        read_words(file("negative\npositive\n"), are_classes=True)
    assert read_words(file("negative\nfox\n")) == ["fox"]


def test_a_list_of_names_loses_no_line_on_a_guess(file):
    with pytest.raises(InputError, match="'name' may be a title"):
        read_name_map(file("name\nfox\nowl\n"), ["a", "b"])
    with pytest.warns(OODPromptWarning, match="in order"):
        assert read_name_map(file("names\nfox\nowl\n"), ["a", "b"]) == {"a": "fox", "b": "owl"}


def test_missing_files_are_not_looked_for_one_by_one(file, monkeypatch):
    table = file("file,label\n" + "".join(f"{number}.png,fox\ngone/{number}.png,fox\n" for number in range(1000)))
    stat = Mock(wraps=os.stat)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="nor any other"):
        patch.setattr(os, "stat", stat)
        read_label_table(table)
    assert stat.call_count < 10


def test_names_with_their_classes_are_never_taken_in_order(file):
    for mark in (": ", " = ", " "):
        with pytest.raises(InputError, match="start with the classes"):
            read_name_map(file(f"red{mark}tomato\ngreen{mark}lime"), ["green", "red"])
