"""Each way to set a threshold, against its formula worked by hand."""

import pytest
from pytest import approx

from hf_ood_prompt.detection.policy import Sample, ThresholdPolicy, threshold_for, thresholds_for

KNOWN = [float(score) for score in range(39, 0, -1)]
UNKNOWN = [score - 30.5 for score in KNOWN]  # from 8.5 down
Z_95 = 1.644854


def threshold(policy=None, **sample):
    return threshold_for("default", policy or ThresholdPolicy(), Sample(**sample))


@pytest.mark.parametrize(("tpr", "rank"), [(0.95, 2), (0.9, 4), (0.975, 1)])
def test_enough_held_out_photos_give_the_conformal_rank(tpr, rank):
    found = threshold(ThresholdPolicy(tpr), held_out=KNOWN, unknown=UNKNOWN, left_out=[-100.0], without=["rare"])
    assert rank - 1e-4 < found.value < rank  # floor(40 (1 - tpr))
    assert (found.tpr, found.photos, found.guaranteed, found.without, found.fpr) == (tpr, 39, True, ["rare"], None)


def test_an_unfair_or_doubted_sample_gives_the_same_value_and_no_guarantee():
    unfair = threshold(held_out=KNOWN, is_fair=False, without=["rare"])
    doubted = threshold(ThresholdPolicy(doubted=True), held_out=KNOWN)
    assert unfair.value == doubted.value == approx(2, abs=1e-4)
    assert (unfair.guaranteed, unfair.without, doubted.guaranteed, doubted.doubted) == (False, [], False, True)


def test_fpr_lies_just_over_an_unknown_photo_if_there_are_enough():
    found = threshold(ThresholdPolicy(fpr=0.1), held_out=KNOWN, unknown=UNKNOWN)
    assert 5.5 < found.value < 5.5 + 1e-4  # the 4th highest, floor(40 * 0.1)
    assert (found.tpr, found.fpr, found.guaranteed) == (34 / 39, 0.1, False)
    assert threshold(ThresholdPolicy(fpr=0.1), held_out=KNOWN, unknown=UNKNOWN[:9]).value == approx(8.5, abs=1e-4)
    assert threshold(ThresholdPolicy(fpr=0.1), held_out=KNOWN, unknown=UNKNOWN[:8]) == threshold(held_out=KNOWN)


def test_few_photos_give_an_estimate_that_accepts_each_held_out_one():
    tail = threshold(held_out=[3.0], left_out=[1.0, 2.0, 4.0, 5.0])
    assert tail.value == approx(3 - Z_95 * (2.5 * (1 + 1 / 5)) ** 0.5, abs=1e-5)
    assert (tail.photos, tail.guaranteed) == (5, False)
    ranked = threshold(left_out=KNOWN)
    assert (ranked.value, ranked.guaranteed) == (2, False)
    assert -7 - 1e-4 < threshold(held_out=[-7.0], left_out=KNOWN).value < -7


def test_without_photos_only_a_standardised_score_has_a_threshold():
    found = threshold(is_standardised=True, left_out=[0.0, 1.0, 2.0])
    assert (found.value, found.photos, found.guaranteed) == (approx(-1.25 * Z_95, abs=1e-5), 0, False)
    assert threshold() is None


def test_a_value_by_hand_comes_first_and_holds_for_its_score_alone():
    policy = ThresholdPolicy(chosen={"energy": 0.5, "odin": 0.25})
    found = thresholds_for(policy, {"default": Sample(KNOWN), "energy": Sample(KNOWN), "msp": Sample()})
    values = {name: each.value for name, each in found.items()}
    assert values == {"default": approx(2, abs=1e-4), "energy": 0.5, "odin": 0.25}
    assert found["energy"].chosen and not found["energy"].guaranteed and not found["default"].chosen
