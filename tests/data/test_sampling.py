import numpy as np
import pytest

from hf_ood_prompt.data.sampling import split_shots
from hf_ood_prompt.errors import InputError, OODPromptWarning

LABELS = np.repeat([0, 1, 2], [30, 9, 4])


def counts(rows):
    return np.bincount(LABELS[rows], minlength=3).tolist()


def test_shots_are_seeded_and_nested_and_the_rest_is_held_out():
    four = split_shots(LABELS, "abc", 4, seed=1)
    assert counts(four.shots) == [4, 4, 4]
    assert sorted([*four.shots, *four.held_out]) == list(range(len(LABELS)))
    assert set(split_shots(LABELS, "abc", 1, seed=1).shots) < set(four.shots)
    assert set(split_shots(LABELS, "abc", 4, seed=1).shots) == set(four.shots)
    assert set(split_shots(LABELS, "abc", 4, seed=2).shots) != set(four.shots)


def test_a_class_is_drawn_alike_without_the_others():
    alone = split_shots(np.zeros(9, int), "b", 4, seed=1).shots
    assert (alone + 30).tolist() == split_shots(LABELS, "abc", 4, seed=1).shots[4:8].tolist()


def test_without_shots_a_fifth_is_held_out():
    shots, held_out = split_shots(LABELS, "abc", None, seed=0)
    assert (counts(shots), counts(held_out)) == ([24, 8, 4], [6, 1, 0])
    assert not set(shots) & set(held_out)


@pytest.mark.parametrize(
    ("sizes", "needed", "expected"),
    [
        ([1000] * 10, 19, [20] * 10),
        ([1000] * 10, 1000, [100] * 10),
        ([15_000, 5_000, 5, 5, 4], 19, [149, 49, 1, 1, 0]),
        ([10] * 300, 19, [1] * 300),
        ([45, 45], 19, [0, 0]),
        ([45, 50], 19, [9, 10]),
    ],
)
def test_without_shots_all_is_learned_that_the_threshold_does_not_need(sizes, needed, expected):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    shots, held_out = split_shots(labels, list(map(str, range(len(sizes)))), None, seed=0, fewest_held_out=needed)
    assert sorted([*shots, *held_out]) == list(range(len(labels)))
    found = np.bincount(labels[held_out], minlength=len(sizes))
    assert found.sum() == sum(expected) and abs(found - expected).max() <= 1
    assert (found > 0).tolist() == [count > 0 for count in expected]


def test_small_and_empty_classes():
    with pytest.warns(OODPromptWarning, match=r"'b \(9\)', 'c \(4\)'") as caught:
        assert counts(split_shots(LABELS, "abc", 10, seed=0).shots) == [10, 9, 4]
    assert len(caught) == 1
    with pytest.raises(InputError, match="class 'd'"):
        split_shots(LABELS, "abcd", 1, seed=0)
    with pytest.raises(InputError, match="shots must be"):
        split_shots(LABELS, "abc", 0, seed=0)


def test_a_million_rows_in_21000_classes():
    labels = np.arange(1_000_000) % 21_000
    shots, held_out = split_shots(labels, [str(n) for n in range(21_000)], 2, seed=0)
    assert (np.bincount(labels[shots]) == 2).all()
    assert len(set(held_out) - set(shots)) == len(held_out) == 2_000
    assert abs(labels[held_out].mean() - 10_500) < 500
