"""A model is a function of its examples, and keeps its word through every change."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import hf_ood_prompt
from hf_ood_prompt import IDLikeTrainer, IDLikeTrainingArguments, InputError, OODPromptWarning, load_model
from hf_ood_prompt.fewshot.fit import fit_head
from hf_ood_prompt.formats.fewshot import saved_head
from tests import tiny
from tests.marks import exhaustive

SAVED = Path(__file__).parents[1] / "saved_models"
ROSE = (220, 42, 44)
pytestmark = pytest.mark.filterwarnings("ignore::hf_ood_prompt.OODPromptWarning")


def drawn(colour, count, seed):
    rng = np.random.default_rng(seed)
    return [tiny.photo(colour, rng) for _ in range(count)]


def decisions(model, features, score=None):
    """One by one, as `predict` decides. An old model's photos lack columns that it does not read."""
    rows = torch.nn.functional.pad(features, (0, model.embedder().extractor.width - features.shape[1]))
    return [None if p.is_ood else p.label for row in rows for p in model.predict_embeddings(row, score=score)]


def accepted(model, features, score=None):
    return np.mean([label is not None for label in decisions(model, features, score)])


def assert_same_model(found, expected, images):
    assert found.class_names == expected.class_names and found.mined_words == expected.mined_words
    assert found.threshold == pytest.approx(expected.threshold, abs=1e-3)
    tiny.assert_same_predictions(found.predict(images), expected.predict(images))


def assert_keeps_its_word(model):
    head = model.head
    tensors, record = saved_head(head)
    fresh_tensors, fresh_record = saved_head(fit_head(replace(model.examples), head.policy).head)
    # No fit makes these: the checksum of a file, and ODIN's tuned settings.
    carried = ["examples", "odin"]
    if head.reference is not None and not model.examples.calibration:
        # `forget_held_out` keeps what was measured on those photos.
        carried += ["thresholds", "reference", "quality", "training"]
        # Those photos also kept the answers' radii short.
        assert (tensors.pop("corrections.radii") <= fresh_tensors.pop("corrections.radii")).all()
    assert record == fresh_record | {name: record[name] for name in carried}
    torch.testing.assert_close(tensors, fresh_tensors, rtol=0, atol=0)
    examples = model.examples
    counted = {(photo.digest, photo.label) for photo in examples.photos if photo.role == "support"}
    assert all((photo.original, photo.label) in counted for photo in examples.photos if photo.original)
    known, unknown = map(examples.features_of, (examples.calibration, examples.unknown_calibration))
    for score, threshold in head.thresholds.items():
        if not threshold.chosen and len(known):
            assert accepted(model, known, score) >= threshold.tpr - 1e-9, score
        if threshold.fpr is not None and len(unknown):
            assert accepted(model, unknown, score) <= threshold.fpr, score
    expected = [photo.label if photo.label in model.class_names else None for photo in examples.answered]
    assert decisions(model, examples.features_of(examples.answered)) == expected, head.thresholds["default"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [*range(3), *map(exhaustive, range(3, 6))])
def test_any_sequence_of_verbs(saved, clip, folders, tmp_path, seed):
    rng, colours, given = np.random.default_rng(seed), [*tiny.KNOWN.values(), ROSE, (230, 220, 40)], []
    starts = [{"photos": folders.test, "crops": 0}, {"classes": ["red", "green"]}]
    model = load_model(saved) if seed % 3 == 0 else hf_ood_prompt.fit(backbone=clip, words=8, **starts[seed % 3 - 1])
    probe = model.embed([folders.test, folders.unknown])

    def some(count):
        return drawn(colours[rng.integers(len(colours))], count, rng.integers(10**6))

    def kept(count):
        given.extend(images := some(count))
        return images

    def a_class():
        return str(rng.choice(model.class_names))

    def train_further():
        args = IDLikeTrainingArguments(tmp_path / "run", crops=0, words=0, save_strategy="no", disable_tqdm=True)
        IDLikeTrainer(
            model, args, train_dataset=[{"image": i, "label": n} for n in model.class_names for i in some(3)]
        ).train()

    verbs = [
        lambda: model.update(add={a_class(): kept(3)}),
        lambda: model.update(add={f"new {rng.integers(3)}": kept(2)}, words=4),
        lambda: model.update(unknown=kept(5)),
        lambda: model.update(classes=f"named {rng.integers(2)}", words=4),
        lambda: len(model.class_names) > 1 and model.update(remove=a_class()),
        lambda: model.update(rename={a_class(): f"class {rng.integers(10**6)}"}),
        lambda: given and model.update(forget=given.pop(rng.integers(len(given)))),
        lambda: given and model.update(unknown=given[rng.integers(len(given))]),
        lambda: model.update(negatives=[f"w{rng.integers(9)}"], veto=model.mined_words[:1]),
        lambda: model.update(tpr=float(rng.choice([0.8, 0.9]))),
        lambda: model.calibrate(some(12) + some(12), tpr=0.9, all_known=True),
        lambda: model.calibrate(some(10), unknown=some(19), fpr=0.1, all_known=True),
        lambda: model.set_threshold(rng.normal()),
        lambda: model.forget_held_out(),
        train_further,
    ]
    for index in rng.permutation(len(verbs)):
        verbs[index]()
        assert_keeps_its_word(model)
        if index % 2:
            before = model.predict_embeddings(probe)
            model.save_pretrained(tmp_path / "model")
            model = load_model(tmp_path / "model", is_trainable=True)
            assert model.predict_embeddings(probe) == before
        model.set_adapter("default")


def test_close_look_alikes_leave_the_promise_whole(model):
    threshold = model.update(unknown=drawn(ROSE, 20, 1)).threshold_after
    examples = model.examples
    assert threshold.guaranteed and accepted(model, examples.features_of(examples.calibration)) >= 0.95
    assert accepted(model, model.embed(drawn(tiny.KNOWN["red"], 100, 2))) > 0.8


def test_no_score_depends_on_the_threshold(model, folders):
    added = {name: drawn(colour, 10, 3) for name, colour in tiny.KNOWN.items()}
    model.update(add=added)
    near = drawn((220, 50, 55), 100, 4)
    images = [*near, *added["red"], folders.test]
    scores = [p.id_score for p in model.predict(images)]
    model.calibrate(folders.test, unknown=near, fpr=0.05)
    assert sum(not p.is_ood for p in model.predict(near)) <= 5
    assert len({model.calibrate(folders.test).value for _ in range(3)}) == 1
    model.set_threshold(7)
    assert [p.id_score for p in model.predict(images)] == scores


@pytest.fixture
def copied(tmp_path):
    """Three photos a class, each saved ten times: as the same file, and at other qualities and sizes."""
    for name, colour in tiny.KNOWN.items():
        (tmp_path / "copies" / name).mkdir(parents=True)
        for index, photo in enumerate(drawn(colour, 3, 5)):
            for copy in range(10):
                file = tmp_path / "copies" / name / f"{index}-{copy}.{'png' if copy < 3 else 'jpg'}"
                (photo.resize((96, 80)) if copy == 9 else photo).save(file, quality=100 - 2 * copy)
    return tmp_path / "copies"


@pytest.mark.parametrize("shots", [None, 2])
def test_copies_count_once_in_training(clip, copied, folders, shots):
    with pytest.warns(OODPromptWarning, match="81 training photos are copies"):
        model = hf_ood_prompt.fit(copied, clip, crops=0, words=0, shots=shots)
    originals = {name: sorted(copied.glob(f"{name}/*-0.png")) for name in tiny.KNOWN}
    assert_same_model(model, hf_ood_prompt.fit(originals, clip, crops=0, words=0, shots=shots), folders.test)
    assert not model.head.thresholds["default"].guaranteed


def test_copies_count_once_in_updates_and_calibration(model, copied, decided):
    with pytest.raises(InputError, match="there are 9"):
        model.calibrate(copied)
    with pytest.warns(OODPromptWarning, match="copies of others"):
        model.update(add={"red": sorted(copied.glob("red/*"))})
    assert model.head.support.counts.tolist() == [4, 4, 7] and set(decided(model, copied / "red")) == {"red"}
    assert model.update(forget=copied / "red/0-5.jpg").forgotten == 8
    assert model.head.support.counts.tolist() == [4, 4, 6]


def test_training_further_keeps_answers_outliers_and_added_classes(model, photos, folders, new, decided, tmp_path):
    red, grey = folders.test / "red/0.png", folders.unknown / "grey/0.png"
    model.update(add={"green": grey, "yellow": new.train / "yellow"}, unknown=red, remove="blue_sky")
    model.save_pretrained(tmp_path)
    model = load_model(tmp_path, is_trainable=True)
    args = IDLikeTrainingArguments(tmp_path, shots=4, max_steps=1, save_strategy="no")
    IDLikeTrainer(model, args, train_dataset=photos.select(range(12, 36))).train()
    assert decided(model, [red, grey, folders.train / "blue_sky/0.png"]) == [None, "green", None]
    assert model.head.support.counts.tolist() == [5, 4, 4] and len(model.examples.outliers) == 1
    assert len(model.examples.retired) == 12 and len(model.head.support.outliers) == 2


def test_it_says_that_answers_hold_for_the_default_score(model, folders):
    assert "the default score decides as you answered" in str(model.update(unknown=folders.test / "red/0.png"))
    with pytest.warns(OODPromptWarning, match="against your answer"):
        model.predict(folders.test / "red/0.png", score="knn")


def test_the_card_follows_the_threshold(model, folders, tmp_path):
    for value, shown in ((-1e4, "-10000.0000"), (50, "50.0000")):
        model.set_threshold(value)
        model.save_pretrained(tmp_path)
        assert f"its score is at least {shown}." in (tmp_path / "README.md").read_text()


def test_the_choice_of_threshold_outlasts_an_update(model, folders):
    near = drawn((220, 50, 55), 40, 4)
    model.calibrate(folders.test, unknown=near, fpr=0.1)
    assert model.update(add={"red": drawn(tiny.KNOWN["red"], 5, 6)}).threshold_after.fpr == 0.1
    assert sum(not p.is_ood for p in model.predict(near)) <= 4
    model.forget_held_out()
    assert "now aims to accept 95% of known photos" in str(model.update(negatives="wolf"))
    model.set_threshold(-2)
    assert "chose by hand stays" in str(model.update(negatives="fox")) and model.threshold == -2
    assert not model.update(tpr=0.9).threshold_after.chosen


def test_names_and_renaming_reach_a_known_class(run, saved, clip, folders, tmp_path):
    (tmp_path / "names.csv").write_text("folder,name\nred,crimson\n")
    run("update", saved, "--output", tmp_path / "a", "--names", tmp_path / "names.csv")
    result = run("update", saved, "--output", tmp_path / "b", "--rename", "red=crimson", "--rename", "green=a=b")
    assert "renamed 'red' to 'crimson'" in result.out and "retired" not in result.out
    named, renamed = load_model(tmp_path / "a"), load_model(tmp_path / "b")
    assert (named.class_names, renamed.class_names) == (list(tiny.KNOWN), ["blue_sky", "a=b", "crimson"])
    for model in (named, renamed):
        expected = model.backbone.embed_names(["crimson"], "a photo of a {}.")[0]
        torch.testing.assert_close(model.head.zero_shot[2], expected)
        torch.testing.assert_close(model.encode_prompts().detach(), model.head.support.prompts, atol=1e-5, rtol=0)
    assert [p.label for p in renamed.predict(folders.test / "red")] == ["crimson"] * 7


@pytest.mark.parametrize(
    "kind", ["v1-default", "v1-paper", "v2-default", "v2-paper", "v3-default", "v4-default", "v4-paper"]
)
def test_an_old_model_keeps_its_scores_until_its_evidence_changes(kind, folders, new, decided):
    model = load_model(SAVED / kind, backbone=SAVED / "backbone")
    images = [np.array(pixels, np.uint8) for pixels in json.loads((SAVED / "images.json").read_text())]
    before = model.predict(images)
    model.update(rename={"red": "Red"})
    assert model.predict(images) == [p._replace(label=p.label.replace("red", "Red")) for p in before]
    model.calibrate(folders.test)
    assert [p.id_score for p in model.predict(images)] == [p.id_score for p in before]
    assert "fitted by today's rules" in str(model.update(add=new.train, remove="green"))
    assert not {"colour", "edges"} & {*model.head.parts, *model.head.fusion.terms}
    assert "today's rules" not in str(model.update(negatives="fox"))
    assert decided(model, new.train) == ["violet"] * 4 + ["yellow"] * 4
    assert_keeps_its_word(model)


@pytest.mark.parametrize(("version", "answer"), [(2, "green"), (2, None), (2, "retired"), (3, "green"), (4, "green")])
def test_an_old_model_that_is_trained_further_keeps_its_answers(version, answer, folders, decided, tmp_path, recwarn):
    model = load_model(SAVED / f"v{version}-default", backbone=SAVED / "backbone", is_trainable=True)
    grey, parts = folders.unknown / "grey/0.png", model.head.parts
    model.update(**{"add": {answer: grey}} if answer else {"unknown": grey})
    if answer == "retired":
        model.update(remove=answer)
    args = IDLikeTrainingArguments(tmp_path, shots=3, crops=0, words=0, save_strategy="no")
    data = [{"image": image, "label": name} for name in model.class_names for image in drawn(tiny.KNOWN[name], 4, 0)]
    IDLikeTrainer(model, args, train_dataset=data).train()
    # An answer with a class is a shot, or may become one again, and its photo cannot be described anew.
    sees_less = version == 2 and answer is not None
    assert any("saw less of each photo" in str(each.message) for each in recwarn) == sees_less
    assert list(model.head.parts) == (list(parts) if sees_less else ["last_layer", "middle_layer", "centre", "regions"])
    model.save_pretrained(tmp_path)
    assert decided(load_model(tmp_path, backbone=SAVED / "backbone"), [grey]) == [
        None if answer == "retired" else answer
    ]


@pytest.mark.parametrize(
    ("rename", "message"),
    [
        ({"rde": "a"}, "Did you mean 'red'"),
        ({"red": "Green"}, "is a class"),
        ({"red": " "}, "not blank"),
        ({"red": "unknown"}, "retire it"),
        ({"red": "none"}, "sounds like"),
    ],
)
def test_a_refused_renaming(model, rename, message):
    with pytest.raises(InputError, match=message):
        model.update(rename=rename)


def test_forgetting_what_an_update_taught_gives_the_model_before(model, saved, folders, new):
    model.update(unknown=new.test / "yellow/0.png")
    before, images = load_model(saved), [folders.test, folders.unknown, new.test]
    before.update(unknown=new.test / "yellow/0.png")
    model.update(add=new.train)
    model.update(add={"red": folders.unknown / "grey/0.png"}, unknown=folders.test / "red/0.png")
    change = model.update(forget=[new.train, folders.unknown / "grey/0.png", Image.open(folders.test / "red/0.png")])
    assert (change.forgotten, change.removed) == (10, ["violet", "yellow"])
    assert_same_model(model, before, images)
    with pytest.warns(OODPromptWarning, match="nothing of that to forget"):
        model.update(forget=new.train)


def test_forgetting_a_shot_gives_the_model_that_never_saw_it(run, clip, folders, tmp_path):
    data = shutil.copytree(folders.test, tmp_path / "data")
    hf_ood_prompt.fit(data, clip, crops=0, output=tmp_path / "all")
    gone = (data / "red/3.png").rename(tmp_path / "gone.png")
    assert "Photos forgotten: 1" in run("update", tmp_path / "all", "--output", tmp_path / "less", "--forget", gone).out
    assert_same_model(load_model(tmp_path / "less"), hf_ood_prompt.fit(data, clip, crops=0), [folders.train, gone])


def test_forgetting_says_what_the_learned_prompts_keep(model, folders):
    assert "keep a trace" in str(model.update(forget=sorted(folders.train.glob("red/*"))[:10]))


def test_an_update_says_which_class_got_worse(model):
    with pytest.warns(OODPromptWarning, match="made a class worse. Right and accepted: red"):
        change = model.update(add={"rose": drawn(tiny.KNOWN["red"], 30, 8)})
    examples = model.examples
    reds = examples.features_of([photo for photo in examples.calibration if photo.label == "red"])
    right = sum(p.label == "red" and not p.is_ood for p in model.predict_embeddings(reds))
    assert f"({8} -> {right} of 8), worse" in str(change) and "green: 100% -> " in str(change)


def test_no_answered_photo_sets_a_threshold(clip, folders, tmp_path):
    data = shutil.copytree(folders.train, tmp_path / "data")
    shutil.copytree(data / "red", data / "unknown", ignore=shutil.ignore_patterns("[2-9].png"))
    model = hf_ood_prompt.fit(data, clip, shots=4, crops=0, words=0)
    assert abs(model.threshold) < 100 and all(p.is_ood for p in model.predict(folders.unknown))
    for file in folders.test.glob("*/*"):
        (tmp_path / "again" / file.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(file).save(tmp_path / "again" / file.parent.name / f"{file.stem}.jpg", quality=90)
    model.update(add=tmp_path / "again")
    model.set_adapter("default")
    args = IDLikeTrainingArguments(tmp_path, shots=2, crops=0, words=0, tpr=0.9)
    IDLikeTrainer(model, args, train_dataset=folders.test).train()
    assert model.head.support.counts.tolist() == [7, 7, 7] and not model.examples.calibration


def test_answering_for_unknown_calibration_photos_withdraws_their_promise(model, folders):
    near = drawn((220, 50, 55), 40, 4)
    kept = model.calibrate(folders.test, unknown=near, fpr=0.1).tpr
    change = model.update(unknown=near[:5])
    assert change.threshold_after.fpr is None and "no longer a fair sample" in str(change)
    assert change.threshold_after.tpr == (kept if 0 < kept < 1 else 0.95)


def test_unknown_calibration_photos_do_not_count_against_their_class_later(model, saved, folders):
    yellow, plain = (230, 220, 40), load_model(saved)
    plain.calibrate(folders.test)
    model.calibrate(folders.test, unknown=drawn(yellow, 30, 1), fpr=0.05)
    for each in (model, plain):
        each.update(add={"yellow": drawn(yellow, 12, 2)})
    assert_same_model(model, plain, drawn((220, 220, 60), 20, 3))  # too far off to pass for answered photos


def test_a_photo_given_again_with_its_copy_still_counts(model, copied):
    model.update(add={"new": sorted(copied.glob("red/*-0.png"))})
    model.update(add={"new": sorted(copied.glob("red/*"), reverse=True)})
    assert model.head.support.counts.tolist() == [4, 4, 4, 3]
    assert_keeps_its_word(model)


def test_forgetting_and_retiring_together(model, folders):
    with pytest.raises(InputError, match="no class"):
        model.update(remove=["red", "green"], forget=folders.train / "blue_sky")
    assert model.update(remove="red", forget=folders.train / "red").removed == ["red"]
    assert not len(model.head.support.outliers)


def test_a_class_gives_back_the_words_that_name_it(model, new, folders):
    model.update(negatives="yellow", readable_names={"red": "crimson"})
    model.update(add={"yellow": new.train / "yellow"}, remove="red")
    assert model.examples.active_negatives.words == ("crimson",)
    model.calibrate([folders.test / "green", folders.test / "blue_sky", new.test / "yellow"])
    model.update(forget=new.train / "yellow", classes="red")
    assert model.examples.active_negatives.words == ("yellow",)
    assert model._adapter.class_texts == {"blue_sky": "blue sky", "green": "green", "red": "crimson"}
