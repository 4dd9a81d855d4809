"""Other conditions move every photo in one direction, which tells no class from another."""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from hf_ood_prompt.analysis.review import Pool, review_pool
from hf_ood_prompt.detection.memory import Memory
from hf_ood_prompt.detection.policy import Sample, ThresholdPolicy, threshold_for
from hf_ood_prompt.detection.shift import conditions_differ, rejected_for_conditions
from hf_ood_prompt.fewshot.fit import fit_head
from hf_ood_prompt.fewshot.fusion import Weighted
from hf_ood_prompt.fewshot.terms.names_alone import NamesAlone
from hf_ood_prompt.fewshot.terms.prototypes import Prototypes
from tests.fewshot.tasks import SIZE, Task


def moved(task, features, last=0.25, middle=2.0):
    """As under another camera, which the middle layer notices most."""
    directions = normalize(torch.randn(2, SIZE, generator=torch.Generator().manual_seed(7)), dim=-1)
    directions = normalize(directions - (directions * task.common).sum(-1, keepdim=True) * task.common, dim=-1)
    parts = zip(features.split(SIZE, dim=1), (last, middle), directions, strict=True)
    return torch.cat([normalize(part + amount * direction, dim=-1) for part, amount, direction in parts], dim=1)


@pytest.fixture(scope="module")
def task():
    return Task(last=0.3, middle=0.2)


@pytest.fixture(scope="module")
def head(task):
    return task.head(shots=10, names="codes", held_out=8)


def without_relief(head):
    return replace(head, fusion=replace(head.fusion, conditions=None))


def kept(head, features):
    return float((head.score(features) >= head.threshold_value("default")).float().mean())


def test_known_photos_are_kept_under_other_conditions_and_unrelated_ones_are_not(task, head):
    known = moved(task, task.known()[0])
    unrelated = task.directions(100, 2).flatten(1)
    assert kept(without_relief(head), known) < 0.2
    assert kept(head, known) > 0.6
    assert kept(head, unrelated) == 0
    assert kept(head, moved(task, task.unknown())) < kept(head, known) - 0.3


def test_familiarity_is_the_weighted_mean_cosine_and_the_terms_sum_to_the_score(task, head):
    rows = torch.cat([task.known()[0], moved(task, task.known()[0])])
    decisions = head.decide(rows)
    by_hand = sum(
        each.weight.mean() * (1 - each.term.contrast) * each.term.cosines(rows).mean(-1)
        for each in head.fusion.terms.values()
        if isinstance(each.term, Prototypes)
    )
    offsets = decisions.familiarity - by_hand
    labels = decisions.logits.argmax(-1)
    assert max(float(offsets[labels == label].std()) for label in range(task.classes)) < 1e-4
    assert abs(decisions.familiarity[:100].mean()) < 0.2
    torch.testing.assert_close(sum(decisions.terms.values()).double(), decisions.scores, atol=1e-4, rtol=0)


def test_a_class_by_name_alone_gets_no_relief():
    task = Task(last=0.3, middle=0.2)
    examples = task.examples(shots=[10, 10, 10, 10, 0], names="telling")
    head = fit_head(examples.changed(declared=("4",))).head
    # It has the best score on every photo, and never the label.
    alone = head.fusion.terms["names_alone"]
    always = SimpleNamespace(applies=lambda _: True, evidence=lambda rows, _: torch.full((len(rows), 5), 100.0))
    terms = head.fusion.terms | {"names_alone": Weighted(always, alone.weight, -alone.weight)}
    fusion = replace(head.fusion, terms=terms)
    rows = moved(task, task.known([20, 20, 20, 20, 0])[0])
    decisions = fusion.decide(rows, head.texts)
    assert (decisions.familiarity < -1.5).any() and decisions.clarity.max() > 0.5
    torch.testing.assert_close(decisions.scores.float(), 100 * alone.weight[4].expand(len(rows)))


def test_a_class_by_name_alone_does_not_win_the_label_by_other_conditions():
    task = Task(last=0.3, middle=0.2)
    head = fit_head(task.examples(shots=[10, 10, 10, 10, 0], names="codes").changed(declared=("4",))).head
    known, labels = task.known([20, 20, 20, 20, 0])
    rows = moved(task, known)
    alone = head.fusion.terms["names_alone"]
    # Its name leads the best other class by one unit of the score, and every photo has lost more than that.
    assert head.decide(rows).familiarity.max() < -1
    best = without_relief(head).decide(rows).logits[:, :4].amax(-1, keepdim=True)
    term = Mock(spec=NamesAlone, evidence=lambda *_: best / alone.label_weight[4] + 1 / alone.weight[4])
    terms = head.fusion.terms | {"names_alone": replace(alone, term=term)}
    head = replace(head, fusion=replace(head.fusion, terms=terms))
    assert (without_relief(head).predict(rows).labels == 4).all()
    assert (head.predict(rows).labels == labels).float().mean() > 0.9


def test_the_checksum_covers_the_relief(head):
    other = replace(head.fusion.conditions, usual=head.fusion.conditions.usual + 1)
    heads = (head, without_relief(head), replace(head, fusion=replace(head.fusion, conditions=other)))
    assert len({each.checksum() for each in heads}) == 3


def test_forgetting_the_held_out_photos_keeps_the_room_under_the_known_ones():
    examples = Task(last=1.0, middle=1.0).examples(shots=10, names="codes", held_out=8)
    never_held_out = fit_head(examples.with_photos(examples.shots))
    threshold = never_held_out.head.threshold_value("default")
    assert threshold < never_held_out.validation.scores["default"].quantile(0.05) - 1
    assert fit_head(examples.without_calibration()).head.threshold_value("default") == pytest.approx(threshold)


def test_one_class_has_only_familiarity_to_go_by():
    assert Task(classes=1).head(shots=6).fusion.conditions is None


def test_a_change_of_conditions_is_told_from_look_alikes_and_unrelated_photos(task, head):
    known = task.known()[0]
    assert conditions_differ(head.signs(moved(task, known)))
    for others in (known, task.unknown(), task.directions(100, 2).flatten(1)):
        assert not conditions_differ(head.signs(others))
    strict = replace(head, thresholds={"default": replace(head.thresholds["default"], value=5.0)})
    assert rejected_for_conditions(strict.signs(moved(task, known)))
    assert not rejected_for_conditions(strict.signs(known))


def test_review_asks_about_each_class_under_other_conditions(task, head):
    known, labels = task.known()
    rows = moved(task, torch.cat([known, task.unknown()]))
    names = [f"{row}.png" for row in range(len(rows))]
    review = review_pool(Memory(head), head.classes, names, range(len(rows)), Pool.of(head, iter(rows), len(rows)), 10)
    assert review.conditions_changed
    assert {int(labels[each.index]) for each in review if each.index < len(known)} == set(range(task.classes))


def test_review_passes_over_what_is_rejected_by_far(task, head):
    rows = torch.cat([task.known()[0], task.directions(200, 2).flatten(1)])
    names = [f"{row}.png" for row in range(len(rows))]
    review = review_pool(Memory(head), head.classes, names, range(len(rows)), Pool.of(head, iter(rows), len(rows)), 10)
    assert not review.conditions_changed
    assert len(review) == 10
    assert sum(each.index >= 100 for each in review) <= 1


@pytest.mark.parametrize(
    ("look_alike", "tpr", "lowered"), [(-0.4, 0.95, 0), (-1.5, 0.95, 0.6), (-9, 0.95, 1.5), (-9, 0.8, 0)]
)
def test_the_threshold_moves_into_a_wide_gap_unless_a_stricter_one_was_asked_for(look_alike, tpr, lowered):
    sample = Sample(np.linspace(0, 1, 19).tolist())
    plain = threshold_for("default", ThresholdPolicy(tpr), sample)
    found = threshold_for("default", ThresholdPolicy(tpr), replace(sample, look_alikes=[look_alike] * 19))
    assert plain.value - found.value == pytest.approx(lowered, abs=1e-3)
    assert found.guaranteed
