import numpy as np
import pytest
import torch
from scipy.linalg import fractional_matrix_power
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

from hf_ood_prompt import InputError
from hf_ood_prompt.fewshot import weights
from hf_ood_prompt.fewshot.examples import Photo
from hf_ood_prompt.fewshot.fit import fit_head, fit_terms
from hf_ood_prompt.fewshot.quality import quality_lines, quality_warnings
from hf_ood_prompt.fewshot.support import ID_LIKE_SCORES
from hf_ood_prompt.fewshot.terms import negatives, prototypes
from hf_ood_prompt.formats.fewshot import head_from_saved, saved_head
from hf_ood_prompt.hub.formats import read_record, read_tensors, write_tensors
from tests.fewshot.tasks import SIZE, Task, words


def measure(task, head):
    """Accuracy, and AUROC on the look-alikes."""
    (known, labels), unknown = task.known(), task.unknown()
    auroc = roc_auc_score([1] * len(known) + [0] * len(unknown), head.score(torch.cat([known, unknown])))
    return (head.predict(known).labels == labels).double().mean().item(), auroc


@pytest.mark.parametrize("counts", [(3, 2, 1), (4, 3), (1, 1, 1), (3,)])
def test_prototypes_match_the_documented_formula(counts):
    task, classes = Task(len(counts)), range(len(counts))
    head, images = task.head(counts), task.unknown()
    shots, labels = head.support.shots[:, SIZE:].double().numpy(), head.support.shot_labels.numpy()
    means = np.stack([shots[labels == k].mean(0) for k in classes])
    scatter = (shots - means[labels]).T @ (shots - means[labels])
    matrix = fractional_matrix_power(scatter + (5 * np.trace(scatter) / SIZE + 1e-9) * np.eye(SIZE), -0.5).real
    centres = normalize([normalize(shots @ matrix)[labels == k].mean(0) for k in classes])
    pairs = [(shots[labels == k] @ shots[labels == k].T)[np.triu_indices(n, 1)] for k, n in enumerate(counts) if n > 1]
    alike = (1 + np.mean([each.mean() for each in pairs] or [1])) / 2
    cosines = (
        normalize(images[:, SIZE:].numpy() @ matrix) @ centres.T * np.sqrt(1 + (1 - alike) / alike / np.array(counts))
    )
    expected = [
        [row[k] - 0.7 * np.mean([row[j] for j in classes if j != k] or [0]) for k in classes] for row in cosines
    ]
    term = prototypes.Prototypes.fit(head.support, (SIZE, 2 * SIZE))
    np.testing.assert_allclose(term.evidence(images, head.support), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("strengths", "names", "telling"),
    [
        ({"last": 0}, "misleading", {"middle_layer"}),
        ({"middle": 0}, "codes", {"last_layer"}),
        ({"middle": 0}, "misleading", {"last_layer"}),
        ({"middle": 0}, "telling", {"names", "prompts", "ood_prompts", "last_layer"}),
    ],
)
def test_a_term_that_tells_nothing_gets_next_to_no_weight(strengths, names, telling):
    task = Task(8, **strengths)
    head = task.head(names=names)
    assert sum(share for name, share in head.quality["relies_on"].items() if name in telling) > 0.95
    accuracy, auroc = measure(task, head)
    assert accuracy == 1 and auroc > 0.97


@pytest.mark.parametrize("names", ["telling", "codes"])
@pytest.mark.parametrize("shots", [1, 2, 5])
@pytest.mark.parametrize("classes", [1, 2, 3, 6])
def test_few_shots_few_classes_and_codes_hold(classes, shots, names):
    task = Task(classes, seed=classes + shots)
    accuracy, auroc = measure(task, task.head(shots, names))
    assert accuracy > 0.97 and auroc > 0.93


def test_a_class_of_one_photo_does_not_take_over_its_neighbour():
    """Most of what photos of a class differ in lies in a few directions, such as pose, which whitening removes."""
    lost, found = [], []
    for seed in range(8):
        task = Task(4, last=0.3, middle=0.3, seed=seed, pose=0.6)
        known, labels = task.known(40)
        even, uneven = (task.head(shots, "codes").predict(known).labels == labels for shots in (12, (1, 12, 12, 12)))
        lost.append((even.float() - uneven.float()).reshape(4, 40).mean(1)[1:].max())
        found.append(uneven[:40].float().mean())
    assert np.mean(lost) <= 0.1 and np.mean(found) >= 0.5


@pytest.mark.parametrize("shots", [2, 8, 40])
def test_a_fold_has_the_cosines_of_a_fit(shots):
    task = Task(pose=0.5)
    support, images = task.head(shots).support, task.known()[0]
    term = prototypes.Prototypes.fit(support, (0, SIZE))
    torch.testing.assert_close(term.refit(support).cosines(images), term.cosines(images), atol=1e-4, rtol=0)


def test_a_trial_gives_what_separate_passes_give():
    task = Task(last=0.2, middle=0.2)
    head, (images, labels) = task.head(), task.known()
    predicted, scores, as_look_alike = head.trial(images, labels)
    present = labels[:, None] != torch.arange(5)
    terms = [each for each in head.fusion.terms.values() if each.term.applies(head.support)]
    total = torch.stack([each.weight * each.term.evidence(images, head.support, present) for each in terms]).sum(0)
    without_own = total.double().masked_fill(~present, -torch.inf).amax(-1)
    torch.testing.assert_close(
        (predicted, scores, as_look_alike), (head.predict(images).labels, head.score(images), without_own)
    )


def test_an_ablation_is_a_list_of_terms():
    task = Task(last=0)
    head = task.head(names="codes")
    without = head.changed(terms=["names", "last_layer"])
    assert set(without.decide(task.unknown()).terms) <= {"names", "last_layer", "other_conditions"}
    assert measure(task, without)[1] < 0.7 < 0.97 < measure(task, head)[1]


@pytest.mark.parametrize(
    ("terms", "message"), [(["last_layer", "midle_layer"], "'middle_layer'"), (["words"], "one of")]
)
def test_terms_that_cannot_be_used_are_refused(terms, message):
    with pytest.raises(InputError, match=message):
        Task().head().changed(terms=terms)


def test_a_saved_head_decides_the_same_after_the_constants_are_retuned(monkeypatch):
    task = Task()
    examples = task.examples()
    photos = (*examples.photos, *(Photo(row, None, answered=True) for row in task.unknown()[:2]))
    examples = examples.changed(
        candidates=words(task.directions(9)), negatives=words(task.centres[0, -1:]), photos=photos
    )
    head = fit_head(examples).head
    (tensors, record), images = saved_head(head), task.unknown()
    for module, name in [(weights, "WORD_SHARE"), (prototypes, "CONTRAST"), (negatives, "MARGIN_LOGITS")]:
        monkeypatch.setattr(module, name, 0.123)
    loaded = head_from_saved(tensors, record, ID_LIKE_SCORES)
    assert torch.equal(loaded.score(images), head.score(images))
    assert torch.equal(loaded.decide(images).logits, head.decide(images).logits)
    assert not torch.equal(fit_head(examples).head.score(images), head.score(images))
    record["fusion"]["words"]["kind"] = "from_the_future"
    with pytest.raises(InputError, match="Upgrade"):
        head_from_saved(tensors, record, ID_LIKE_SCORES)


@pytest.mark.parametrize("kind", ["candidates", "negatives"])
def test_a_long_list_of_words_does_not_push_known_photos_down(kind):
    task = Task()
    examples, (known, _) = task.examples(), task.known()
    texts = torch.nn.functional.normalize(0.5 * task.common[0] + task.directions(20_000), dim=-1)
    few, many = (
        fit_terms(examples.changed(**{kind: words(texts[:count])})).score(known).mean().item() for count in (5, 20_000)
    )
    assert many == pytest.approx(few, abs=0.25)


def test_the_summary_foretells_the_accuracy_and_gives_no_figure_for_look_alikes():
    for strength in (0.5, 0.12):
        task = Task(8, last=strength, middle=strength)
        head = task.head(names="codes", held_out=10)
        quality = head.quality
        assert quality["accuracy"] == pytest.approx(measure(task, head)[0], abs=0.1)
        assert "lookalike_auroc" not in quality
        old_record = quality | {"lookalike_auroc": 0.6}
        text = " ".join([*quality_lines(old_record), *quality_warnings(old_record)])
        assert "AUROC" not in text and "run `evaluate`" in text
        assert "80 held-out photos" in quality_lines(quality)[1]


def test_what_cannot_be_estimated_is_said():
    quality = Task(5).head(1).quality
    assert quality["accuracy"] is None and "one photo a class" in quality_lines(quality)[1]


@pytest.mark.parametrize("shots", [4, 30])
def test_mahalanobis_matches_the_inverted_scatter(shots):
    task = Task()
    head, images = task.head(shots), task.unknown()
    rows, labels, x = (
        head.support.shots[:, :SIZE].double().numpy(),
        head.support.shot_labels.numpy(),
        images[:, :SIZE].double().numpy(),
    )

    def distance(labels):
        means = np.stack([rows[labels == k].mean(0) for k in np.unique(labels)])
        inverse = np.linalg.inv((rows - means[labels]).T @ (rows - means[labels]) + 1e-6 * np.eye(SIZE))
        return np.min([((x - mean) @ inverse * (x - mean)).sum(1) for mean in means], axis=0)

    np.testing.assert_allclose(head.score(images, "mahalanobis"), -distance(labels), rtol=1e-5)
    relative = distance(0 * labels) - distance(labels)
    np.testing.assert_allclose(head.score(images, "relative_mahalanobis"), relative, rtol=1e-4, atol=1e-4)


def test_a_large_head_is_saved_in_float16_and_decides_exactly_as_before(tmp_path):
    task = Task()
    many = words(torch.nn.functional.normalize(0.5 * task.common[0] + task.directions(6000), dim=-1))
    outliers = [Photo(row, None) for row in task.photos(torch.full([6000], task.classes))]
    examples = task.examples(held_out=5)
    head = fit_head(examples.changed(negatives=many, photos=(*examples.photos, *outliers))).head
    write_tensors(tmp_path / "head.safetensors", *saved_head(head))
    tensors = read_tensors(tmp_path / "head.safetensors")
    assert tensors["negatives"].dtype == tensors["terms.outliers.outliers"].dtype == torch.float16
    loaded = head_from_saved(tensors, read_record(tmp_path / "head.safetensors"), ID_LIKE_SCORES)
    images = torch.cat([task.known()[0], task.unknown()])
    torch.testing.assert_close(tuple(loaded.predict(images)), tuple(head.predict(images)), rtol=0, atol=0)
    assert loaded.thresholds == head.thresholds
