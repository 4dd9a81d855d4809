"""Which shots a large model leaves out to try itself on."""

from collections import Counter
from dataclasses import replace
from hashlib import sha256

import pytest

from hf_ood_prompt.detection.policy import ThresholdPolicy
from hf_ood_prompt.fewshot.fit import fit_head
from tests.fewshot.tasks import Task


def large(task):
    examples = task.examples(100)
    photos = tuple(replace(photo, digest=sha256(photo.features.numpy()).hexdigest()) for photo in examples.photos)
    return examples.changed(photos=photos)


def tried(examples):
    return set(fit_head(examples).validation.photos)


def test_it_leaves_out_only_enough_shots():
    task = Task(10)
    # At a stricter share than the default, the threshold stays out of the gap above the look-alikes.
    head = fit_head(large(task), ThresholdPolicy(tpr=0.94)).head
    assert head.quality["photos"] == head.thresholds["default"].photos == 200
    kept = (head.score(task.known(200)[0]) >= head.threshold_value("default")).double().mean()
    assert kept == pytest.approx(0.94, abs=0.03)


def test_the_same_shots_are_left_out_after_a_change():
    examples = large(Task(10))
    before, after = tried(examples), tried(examples.with_photos(examples.photos[1:]))
    assert len(before - after) <= 1


def test_every_shot_of_a_small_class_is_left_out():
    examples = large(Task(10))
    small = [photo for photo in examples.photos if photo.label == "0"][:4]
    photos = [*small, *(photo for photo in examples.photos if photo.label != "0")]
    assert Counter(photo.label for photo in tried(examples.with_photos(photos)))["0"] == 4
