import pytest

from hf_ood_prompt import InputError
from hf_ood_prompt.selective.attributes import read_attributes


def read(tmp_path, text):
    (tmp_path / "table.csv").write_bytes(text.encode())
    return read_attributes(tmp_path / "table.csv")


@pytest.mark.filterwarnings("ignore:.*looks like no class")
@pytest.mark.parametrize(
    "text",
    [
        "class,fur,wings\nred fox,0.5,-2\nowl,1200,0\n",
        "\ufeffAnimals, 2026;;\r\n;;\r\nClass ; fur; wings\r\nred fox;0,5;-2\r\n;;\r\n owl ;1200;0,0\r\n",
        'Animals\nanimal,fur,wings\nred fox,"0,5",-2\nowl,1200,0\n',
        ",fur,wings\nred fox,50%,\u22122\nowl,1.2E+05%,FALSE\nTotal,1200.5,-2\nAverage,600,-1",
        ",class,fur,wings\n0,red fox,.5,-2\n1,owl,1200,0\n",
        "Birds;;Exported;2024\n;;Body\nNr;species;fur;wings\n1;red fox;0,5;-2\n2;owl;1200;0\n",
        "label,name,id,fur,wings\n0,red fox,7,0.5,-2\n1,owl,8,1200,0\n",
        "Birds, 2024\n,species,fur,wings\n0,red fox,0.5,-2\n1,owl,1200,0\n",
        "class,fur,Remarks,wings\nred fox,0.5,seen in 2019,-2\nowl,1200,,no\n",
        "notes,animal,fur,wings,who\nshy,red fox,0.5,-2,Ann\n2019,owl,1200,0,\n",
        "fur\twings\tname\n0.5\t-2\tred fox\n1200\t0\towl\n",
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    table = read(tmp_path, text)
    assert (table.classes, table.attributes) == (["red fox", "owl"], ["fur", "wings"])
    assert table.values.tolist() == [[0.5, -2], [1200, 0]]
    assert table.rows_of(["Owl", "red_fox"]) == [1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("class,fur,wings\nfox,,1\nowl,0,1", r"row 2: column 2 \('fur'\) is empty"),
        ("class,fur,wings\nfox,1,1\n\nowl,0,", r"row 4: column 3 \('wings'\) is empty"),
        ("class,fur,wings\nfox,1,none\nowl,0,1", r"row 2: column 3 \('wings'\) holds 'none'"),
        ("class,fur,wings\nfox,1,nan\nowl,0,1", "holds 'nan'"),
        ("class;fur;wings\nfox;1,200;1\nowl;0;1", "may or may not be a decimal"),
        ("class;fur;wings\nfox;1,5;1\nowl;0.5;1", "one kind of decimal mark"),
        ("class,fur,wings\nfox,1,5,1\nowl,0,1\nbat,1,1", "row 2: it has 4 cells"),
        ("class,fur,wings\nfox,1,1\nfox,0,1", "row 3: the class 'fox' is already in row 2"),
        ("class,fur,wings\nfox,1,1\n,0,1", "row 3: the class in column 1 is empty"),
        ("class,fur,fur\nfox,1,1", "two columns are called 'fur'"),
        ("fox,1,1\nowl,0,1", "needs a header row"),
        ("class;fur;wings\nfox;1.250;1\nowl;950;1", "may or may not be a decimal"),
        ("class,fur,wings\nfox,50%,1\nowl,40,1", "row 3: column 2 .* Use % in all"),
    ],
)
def test_faults_are_named_by_row_and_column(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_a_column_named_number_is_an_attribute_unless_it_counts_the_rows(tmp_path):
    assert read(tmp_path, "class,fur,number,no\nfox,1,4,0\nowl,0,2,0\n").attributes == ["fur", "number", "no"]
    with pytest.warns(UserWarning, match="'number' is no attribute: it numbers the rows"):
        assert read(tmp_path, "class,fur,number,legs\nfox,1,1,4\nowl,0,2,2\n").attributes == ["fur", "legs"]
    assert read_attributes(tmp_path / "table.csv", known=["number"]).attributes == ["fur", "number", "legs"]
