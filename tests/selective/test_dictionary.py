import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import normalize

from hf_ood_prompt import InputError, OODPromptWarning
from hf_ood_prompt.metrics import aurcc, load_metric
from hf_ood_prompt.selective.dictionary import fit_defined, fit_residual, ridge, sweep_dictionary
from hf_ood_prompt.selective.head import fit_heads
from hf_ood_prompt.selective.tuning import abstention_threshold


def problem(seed):
    rng = np.random.default_rng(seed)
    classes, attributes, features = rng.integers(3, 9), rng.integers(2, 12), rng.integers(4, 20)
    labels, table = np.arange(5 * classes) % classes, rng.random((classes, attributes))
    embeddings = table[labels] @ rng.normal(size=(attributes, features)) + rng.normal(size=(len(labels), features))
    X, D_o = normalize(embeddings - embeddings.mean(0)).T, normalize(table - table.mean(0)).T
    return rng, embeddings, labels, table, X, np.eye(classes)[labels].T, D_o


@pytest.mark.parametrize("seed", range(15))
def test_the_objectives_never_rise(seed):
    rng, *_, X, H, D_o = problem(seed)
    alpha, beta, delta, eta, eps = 10 ** rng.uniform(-2, 1, 5)
    defined = fit_defined(X, H, D_o @ H, alpha=alpha, beta=beta, eps=eps, iterations=20, seed=seed)
    residual = fit_residual(
        X, H, defined.leftover, size=rng.integers(1, 30), delta=delta, eta=eta, eps=eps, iterations=20
    )
    for objectives in (defined.objectives, residual.objectives):
        assert np.diff(objectives).max() < 1e-9 and objectives[-1] < objectives[0]


def test_a_sweep_by_hand():
    # The first column's least-squares value is (3, 4), which is cut to unit length. The last one is unused.
    Y, Z = np.array([[6.0, 0.1], [8, 0.2]]), np.array([[2.0, 0], [0, 1], [0, 0]])
    np.testing.assert_allclose(sweep_dictionary(np.full((2, 3), 0.5), Y, Z), [[0.6, 0.1, 0.5], [0.8, 0.2, 0.5]])


def test_inference_matches_the_formulas_with_scikit_learn():
    rng, embeddings, labels, table, X, H, D_o = problem(0)

    def coefficients(A, v):
        return Ridge(alpha=1, fit_intercept=False).fit(A, v).coef_

    np.testing.assert_allclose(ridge(X, 1) @ X[:, 0], coefficients(X, X[:, 0]), atol=1e-9)
    defined = fit_defined(X, H, D_o @ H, alpha=1, beta=1, eps=1, iterations=30, seed=0)
    residual = fit_residual(X, H, defined.leftover, size=3, delta=1, eta=1, eps=1, iterations=30)
    images, candidates = rng.normal(size=(6, len(X))), rng.random((4, table.shape[1]))
    reading = fit_heads(embeddings, labels, table, [3], seed=0)[0].read(images, candidates)
    for index, x in enumerate(normalize(images - embeddings.mean(0))):
        d = defined.to_attributes @ x
        cosines = cosine_similarity([d], candidates - table.mean(0))[0]
        agreement = cosine_similarity(
            [coefficients(D_o, d)], [coefficients(residual.class_means, residual.to_residual @ x)]
        )
        assert reading.label[index] == cosines.argmax()
        assert reading.confidence(0.2)[index] == pytest.approx(0.8 * cosines.max() + 0.2 * agreement.item())


def test_thresholds_for_a_coverage_or_a_risk():
    confidences, correct = np.array([0.9, 0.8, 0.7, 0.6, 0.5]), np.array([1, 0, 1, 1, 0], bool)
    aims = [(None, None), (0.4, None), (1, None), (None, 0.25), (None, 0)]
    assert [abstention_threshold(confidences, correct, *aim) for aim in aims] == [0.5, 0.7, -2, 0.5, 0.8]
    assert abstention_threshold(np.full(5, 0.3), correct, 0.8, None) < 0.3
    with pytest.warns(OODPromptWarning, match="always abstains"):
        assert abstention_threshold(confidences, ~correct, None, 0.1) > 1
    with pytest.raises(InputError, match="contradicts"):
        abstention_threshold(confidences, correct, 0.5, 0.1)


def test_the_evaluate_module_by_hand():
    inputs = {"predictions": [0.9, 0.5, 0.5, 0.1], "references": [1, 1, 0, 0]}
    expected = {"coverage": 0.75, "selective_risk": 1 / 3, "aurcc": (0 + 1 / 4 + 1 / 3 + 1 / 2) / 4}
    assert load_metric("selective_risk").compute(**inputs, threshold=0.1) == pytest.approx(expected)
    for bad in (([], []), ([np.nan], [1]), ([0.5], [2])):
        with pytest.raises(InputError):
            aurcc(*bad)
