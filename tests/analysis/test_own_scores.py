import pytest
from sklearn.metrics import roc_auc_score

from hf_ood_prompt import InputError


def test_an_own_score_gets_what_the_models_get(model, folders, tmp_path):
    scores = {"<b>$x^$": lambda features: features.mul_(2)[:, 0], "twin": lambda x: model.head.score(x).tolist()}
    evaluation = model.evaluate(folders.test, {"other": folders.unknown}, score=scores)
    figures, frame = evaluation.summary()["ood"]["other"]["scores"], evaluation.to_pandas()
    assert evaluation.score == "default" and figures["twin"]["intervals"] == figures["default"]["intervals"]
    assert figures["<b>$x^$"]["auroc"] == pytest.approx(roc_auc_score(frame["known"], frame["<b>$x^$"]))
    predictions = model.predict(list(frame["path"]))
    assert list(frame["predicted"]) == [p.label for p in predictions]
    assert list(frame["accepted"]) == [not p.is_ood for p in predictions]
    assert frame["label"].isna().sum() == 10 and frame["label"][0] == "blue_sky"
    evaluation.save_report(tmp_path / "report.html")
    for page in ((tmp_path / "report.html").read_text(), evaluation._repr_html_()):
        assert "&lt;b&gt;$x^$" in page and "<table>" in page and "data:image/png" in page
    assert repr(evaluation) == "Evaluation(score='default', images=21, accuracy=1.000, other_auroc=1.000)"


@pytest.mark.parametrize(
    ("score", "cause"),
    [
        ({"mine": lambda x: x}, "'mine' must be a flat list"),
        ({"mine": lambda x: x[0]}, "for each of 21 rows"),
        ({"mine": lambda x: x[:, 0] * float("nan")}, "'mine' hold NaN"),
        ({"mcm": len}, "'mcm' is taken"),
        (len, "with its name"),
    ],
)
def test_a_faulty_score_is_named(model, folders, score, cause):
    with pytest.raises(InputError, match=cause):
        model.evaluate(folders.test, score=score)
