import pytest
from datasets import ClassLabel, Dataset

from hf_ood_prompt.data.labels import label_ids, readable_name
from hf_ood_prompt.errors import InputError

CLASSES = ["dog", "café", "ox"]


def test_matched_by_name():
    named = Dataset.from_dict({"label": [0, 2, 2]}).cast_column("label", ClassLabel(names=["ox", "unused", "dog"]))
    assert label_ids(named, CLASSES).tolist() == [2, 0, 0]
    assert label_ids(named.select([2, 0]).with_format("torch"), CLASSES).tolist() == [0, 2]
    assert label_ids(Dataset.from_dict({"label": ["cafe\u0301", "dog"]}), CLASSES).tolist() == [1, 0]
    ids = label_ids(Dataset.from_dict({"label": [2, 0]}), CLASSES)
    assert (ids.tolist(), ids.dtype) == ([2, 0], "int64")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"label": ["Dogs"]}, "no class 'Dogs'. Did you mean 'dog'"),
        ({"label": [3]}, "out of range"),
        ({"label": [-1]}, "no label"),
        ({"kind": [0]}, "no 'label' column"),
    ],
)
def test_faults(columns, message):
    with pytest.raises(InputError, match=message):
        label_ids(Dataset.from_dict(columns), CLASSES)


def test_readable_name():
    assert readable_name("_Big__red-fox ") == "Big red fox"
