import json
import shutil
from itertools import product

import numpy as np
import pytest
from huggingface_hub import ModelCard
from transformers import pipeline

from hf_ood_prompt import InputError, OODPromptWarning, SelectiveZeroShot
from hf_ood_prompt.backbones.loading import open_backbone
from hf_ood_prompt.embedding.embedder import ImageEmbedder
from hf_ood_prompt.metrics import aurcc
from hf_ood_prompt.selective import modeling
from tests import tiny

# A class is a colour, and its attributes are its channels.
COLOURS = {f"c_{r}_{g}_{b}": (r, g, b) for r, g, b in product((20, 130, 240), repeat=3) if (r + g + b) % 220 == 60}
UNSEEN = {"Red": (230, 30, 30), "Green": (30, 230, 30), "<b>Blue": (30, 30, 230)}


def write_table(file, colours):
    rows = [
        f"{name.replace('_', ' ').upper() if '_' in name else name},{r},{g},{b}" for name, (r, g, b) in colours.items()
    ]
    file.write_text("\n".join(["class,reddish,greenish,bluish", *rows]))
    return file


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("selective")
    tiny.save_photos(root / "seen", COLOURS, 4, seed=0)
    tiny.save_photos(root / "unseen", UNSEEN, 4, seed=1)
    write_table(root / "table.csv", COLOURS | UNSEEN)
    return root


@pytest.fixture(scope="module")
def fitted(clip, data):
    model = SelectiveZeroShot.fit(data / "seen", data / "table.csv", clip)
    model.save_pretrained(data / "model")
    return model


def test_the_pipeline_gives_what_predict_gives(fitted, data):
    table, photos = data / "table.csv", data / "unseen"
    for source in (str(data / "model"), fitted):
        classify = pipeline("selective-classification", model=source, attributes=table, coverage=0.2)
        assert classify(photos) == [each._asdict() for each in fitted.predict(photos, table, coverage=0.2)]
    (expected,) = fitted.predict(photos / "Red/0.png", table, risk=0.9, explain=1)
    assert classify(photos / "Red/0.png", risk=0.9, explain=1) == expected._asdict()
    with pytest.raises(InputError, match="attributes="):
        pipeline("selective-classification", model=fitted)(photos)


def test_it_names_classes_that_it_never_saw_and_says_why(fitted, data):
    predictions = fitted.predict(data / "unseen", data / "table.csv", explain=2)
    expected = [("<b>Blue", ["bluish"]), ("Green", ["greenish"]), ("Red", ["reddish"])]
    assert [(p.label, p.attributes) for p in predictions[::4]] == expected
    assert all(p.abstained == (p.confidence <= fitted.config.threshold) for p in predictions)
    assert not any(p.abstained for p in fitted.predict(data / "seen", data / "table.csv", coverage=1))


def test_a_new_table_needs_only_the_new_classes_with_columns_in_any_order(fitted, data, tmp_path):
    rows = [f"{name};{b},0;9;{r};{g}" for name, (r, g, b) in UNSEEN.items()]
    (tmp_path / "new.csv").write_text("\n".join(["Paints", "Class;Bluish;price;Reddish;Greenish", *rows]))
    assert fitted.predict(data / "unseen", tmp_path / "new.csv") == fitted.predict(data / "unseen", data / "table.csv")


def test_the_commands_give_what_python_gives(fitted, data, clip, run, hub, tmp_path):
    table, folder = ["--attributes", data / "table.csv"], tmp_path / "model"
    trained = run(
        "selective", "train", data / "seen", *table, "--output", folder, "--backbone", clip, "--push-to-hub", "user/s"
    )
    assert (trained.status, trained.out.strip()) == (0, fitted.validation_text())
    expected = fitted.predict(data / "unseen", data / "table.csv")
    flags = [*table, "--backbone", clip, "--format", "jsonl"]
    lines = run("selective", "predict", "user/s", data / "unseen", *flags).out.splitlines()
    rows = [json.loads(line) for line in lines]
    assert list(rows[0]) == ["path", "label", "confidence", "abstained"]
    assert [list(row.values())[1:] for row in rows] == [list(p[:3]) for p in expected]
    assert "reddish" in run("selective", "predict", folder, data / "unseen/Red", *table, "--explain", 1).out

    files = ["--json", tmp_path / "r.json", "--report", tmp_path / "r.html"]
    assert run("selective", "evaluate", folder, data / "unseen", *table, *files).status == 0
    summary, page = json.loads((tmp_path / "r.json").read_text()), (tmp_path / "r.html").read_text()
    right = [p.label == name for p, name in zip(expected, sorted([*UNSEEN] * 4), strict=True)]
    assert summary["aurcc"] == pytest.approx(aurcc([p.confidence for p in expected], right))
    assert (summary["accuracy"], summary["coverage"]) == (sum(right) / 12, sum(not p.abstained for p in expected) / 12)
    assert list(summary["confidences"]) == ["mix", "defined", "residual", "zero_shot"]
    assert "&lt;b&gt;Blue" in page and 'alt="Risk against coverage"' in page
    assert {result.metric_type for result in ModelCard.load(folder / "README.md").data.eval_results} == {
        "accuracy",
        "aurcc",
    }
    assert "hf-ood-prompt selective predict" in run("predict", folder, data / "unseen").err


def test_faults_are_named(fitted, data, clip, tmp_path):
    only_seen = write_table(tmp_path / "seen.csv", COLOURS)
    with pytest.raises(InputError, match="only classes that were trained on"):
        fitted.predict(data / "unseen", only_seen)
    with pytest.raises(InputError, match="no row for the class 'c_130_130_20'"):
        SelectiveZeroShot.fit(data / "seen", write_table(tmp_path / "new.csv", UNSEEN), clip)
    with pytest.raises(InputError, match="at least 6 seen classes"):
        SelectiveZeroShot.fit(data / "unseen", data / "table.csv", clip)
    with pytest.raises(InputError, match="unseen classes only"):
        fitted.evaluate(data / "seen", data / "table.csv")
    broken = shutil.copytree(data / "model", tmp_path / "broken")
    (broken / "detector.safetensors").unlink()
    with pytest.raises(InputError, match=r"lacks detector\.safetensors"):
        SelectiveZeroShot.from_pretrained(broken)


def test_tables_that_would_mislead(fitted, data, clip, tmp_path):
    def table(colours):
        return write_table(tmp_path / "table.csv", colours)

    def scaled(colours):
        return {name: [100 * value for value in colour] for name, colour in colours.items()}

    with pytest.raises(InputError, match="same units"):
        fitted.candidates(table(scaled(COLOURS | UNSEEN)))
    with pytest.raises(InputError, match="all seen classes have the same"):
        SelectiveZeroShot.fit(data / "seen", table(dict.fromkeys(COLOURS, (1, 2, 3))), clip)
    for colours, message in [
        (scaled(UNSEEN), "another scale"),
        (UNSEEN | {"Crimson": UNSEEN["Red"]}, "Red = Crimson"),
        (dict(list(COLOURS.items())[1:]) | UNSEEN, "lacks the seen class 'c_20_20_20'"),
    ]:
        with pytest.warns(OODPromptWarning, match=message):
            assert "Red" in fitted.candidates(table(colours))
    with pytest.warns(OODPromptWarning, match="'reddish' varies far more"):
        SelectiveZeroShot.fit(data / "seen", table({k: (50 * r, g, b) for k, (r, g, b) in COLOURS.items()}), clip)


def test_names_that_fit_decide_between_twins_and_codes_change_nothing(clip, data, tmp_path, monkeypatch):
    """The tiny text tower knows no word, so each name is given the direction of its own photos."""
    files = sorted(data.glob("*seen/*/*.png"))
    embeddings = ImageEmbedder(open_backbone(clip)).embed(files)[:, :24].double().numpy()
    means = {f.parent.name: embeddings[[g.parent == f.parent for g in files]].mean(0) for f in files}

    def directions(_, names):
        """Each name leads by 12 logits on the mean of its photos, and by none on the others."""
        known = np.array([means.get(name, np.zeros(24)) for name in names])
        return 12 * np.linalg.pinv(known, rcond=0.01)

    monkeypatch.setattr(modeling, "name_directions", directions)
    vague = write_table(tmp_path / "vague.csv", {name: (r, g, 0) for name, (r, g, _) in COLOURS.items()})
    paper = SelectiveZeroShot.fit(data / "seen", vague, clip, recipe="paper")
    SelectiveZeroShot.fit(data / "seen", vague, clip).save_pretrained(tmp_path / "model")
    model = SelectiveZeroShot.from_pretrained(tmp_path / "model", inference_only=True)
    assert model.config.uses_names and model.backbone.has_text_tower and not paper.config.uses_names
    twins = write_table(tmp_path / "twins.csv", UNSEEN | {"Green": UNSEEN["Red"]})
    with pytest.warns(OODPromptWarning, match="same attributes"):
        accuracies = [each.evaluate(data / "unseen", twins).summary()["accuracy"] for each in (model, paper)]
    assert accuracies[0] == 1 and accuracies[1] < 0.7
    codes = write_table(tmp_path / "codes.csv", dict(zip("xyz", UNSEEN.values(), strict=True)))
    assert [p[:2] for p in model.predict(data / "unseen", codes)] == [
        p[:2] for p in paper.predict(data / "unseen", codes)
    ]
