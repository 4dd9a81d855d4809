import shutil
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
from PIL import Image
from transformers import AutoModel

from hf_ood_prompt import IDLikeCLIP, IDLikeConfig, InputError, OODPromptWarning, load_model
from tests import tiny
from tests.faults import at_write, run_child

SAVED = Path(__file__).parents[1] / "saved_models"
pytestmark = pytest.mark.filterwarnings("ignore::hf_ood_prompt.OODPromptWarning")


@pytest.mark.slow
@pytest.mark.parametrize("specific", [False, True])
def test_new_classes_make_a_whole_adapter_and_others_keep_their_shots(
    backbone, photos, new, decided, tmp_path, specific
):
    model = tiny.train(backbone, photos, tmp_path, {"class_specific_context": specific}, max_steps=1)
    shots = model.head.support.shots
    change = model.update(add=new.train, remove="Green")
    assert (change.added, change.removed) == (["violet", "yellow"], ["green"])
    assert model.class_names == ["blue_sky", "red", "violet", "yellow"]
    assert torch.equal(model.head.support.shots[:8], torch.cat([shots[:4], shots[8:]]))
    assert [p.label for p in model.predict(new.test)] == ["violet"] * 6 + ["yellow"] * 6
    model.save_pretrained(tmp_path)
    loaded = load_model(tmp_path)
    torch.testing.assert_close(loaded.encode_prompts().detach(), model.head.support.prompts, atol=1e-5, rtol=0)
    assert loaded.predict(new.test) == model.predict(new.test)
    plain = peft.PeftModel.from_pretrained(AutoModel.from_pretrained(backbone), tmp_path)
    torch.testing.assert_close(tiny.learned(plain), tiny.learned(model))


def test_a_retired_class_is_rejected_and_can_come_back(model, folders, decided):
    model.update(remove=["red"])
    assert decided(model, folders.test / "red") == [None] * 7 and list(model.examples.active_negatives.words) == ["red"]
    assert model.explain(folders.test / "red/0.png")[0].against.kind == "outlier"
    change = model.update(classes="red")
    assert "12 photos of a class that was retired are its shots again" in str(change)
    assert decided(model, folders.test / "red").count("red") >= 6 and list(model.examples.active_negatives.words) == []


def test_every_correction_holds_however_unlikely_and_for_a_copy(model, folders, decided, tmp_path):
    grey, red, green = folders.unknown / "grey/0.png", folders.test / "red/0.png", folders.test / "green/0.png"
    change = model.update(add={"red": [grey, green]}, unknown=[red])
    assert [(d.before, d.after) for d in change.decisions] == [(None, "red"), ("green", "red"), ("red", None)]
    assert "decides as you answered: 0 -> 3" in str(change)
    Image.open(red).save(tmp_path / "copy.bmp")
    assert decided(model, [grey, green, red, tmp_path / "copy.bmp"]) == ["red", "red", None, None]
    for value in (-50, 50):
        model.set_threshold(value)
        assert decided(model, [grey, red]) == ["red", None]


def test_an_outlier_given_in_training_is_itself_rejected(clip, photos, folders, decided, tmp_path):
    photo = folders.test / "red/0.png"
    model = tiny.train(clip, photos, tmp_path, trainer={"outlier_dataset": [photo]}, max_steps=1)
    assert decided(model, photo) == [None]
    with pytest.raises(InputError, match="All photos of 'near' were trained on"):
        model.evaluate(folders.test / "green", {"near": [photo]})


def test_contradictions_are_reported(model, folders, decided):
    photo, other = folders.unknown / "grey/0.png", folders.unknown / "black/0.png"
    with pytest.warns(OODPromptWarning, match="are the same photo, so neither was learned"):
        change = model.update(add={"red": [photo, other]}, unknown=[np.array(Image.open(photo))])
    assert (len(change.contradictions), len(model.head.support.shots), len(model.head.support.outliers)) == (1, 13, 0)
    change = model.update(unknown=other)
    assert "was learned as 'red' before" in change.contradictions[0]
    assert (len(model.head.support.shots), decided(model, other)) == (12, [None])


def test_the_guarantee_is_claimed_only_where_it_holds(model, folders, new):
    threshold = model.update(add=new.train, unknown=folders.unknown).threshold_after
    assert (threshold.guaranteed, threshold.photos, threshold.without) == (True, 24, ["violet", "yellow"])
    features = model.examples.features_of(model.examples.calibration)
    _, known, as_look_alikes = model.head.trial(features, model.examples.labels_of(model.examples.calibration))
    gap = known.min() - as_look_alikes.quantile(0.95) - 0.5
    assert threshold.value == pytest.approx(float(known.min() - (0.6 * gap).clamp(0, 1.5)), abs=1e-4)
    held_out = [
        file for file in sorted(folders.train.glob("red/*")) if model.explain(file)[0].nearest.similarity < 0.99999
    ]
    change = model.update(add={"red": held_out[:1]})
    assert (change.threshold_after.guaranteed, change.held_out) == (False, 23) and "no random sample" in str(change)
    assert not model.update(tpr=0.9).threshold_after.guaranteed
    model.calibrate(folders.test)
    threshold = model.update(negatives=["wolf"]).threshold_after
    assert (threshold.guaranteed, threshold.photos) == (True, 21)


def test_photos_that_were_unknown_do_not_count_against_their_class_later(model, new, decided):
    earlier = sorted(new.test.glob("yellow/*"))[:3]
    model.update(unknown=earlier)
    assert "look like a new class" in str(model.update(add=new.train, tpr=0.96))
    assert decided(model, earlier) == [None] * 3 and len(model.head.support.outliers) < 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"remove": "gren"}, "Did you mean 'green'"),
        ({"remove": ["red", "green", "blue sky"]}, "every class"),
        ({"remove": "red", "classes": "red"}, "both retired and added"),
        ({"classes": "x" * 200}, "too long"),
        ({"classes": " "}, "not blank"),
        ({"unknown": ["gone.png"], "remove": "red"}, "no such file"),
    ],
)
def test_a_refused_update_changes_nothing(model, folders, arguments, message):
    before = model.predict(folders.test)
    with pytest.raises(InputError, match=message):
        model.update(**arguments)
    assert model.predict(folders.test) == before


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_models_of_format_version_1_take_updates(recipe, new, folders, decided, tmp_path):
    model = load_model(SAVED / f"v1-{recipe}", backbone=SAVED / "backbone")
    change = model.update(add=new.train, unknown=folders.unknown / "grey", remove="red")
    assert all(d.after == d.answer for d in change.decisions) and not change.threshold_after.guaranteed
    model.save_pretrained(tmp_path)
    assert decided(load_model(tmp_path, backbone=SAVED / "backbone"), new.train) == ["violet"] * 4 + ["yellow"] * 4


def test_a_long_tail_model_says_what_to_do_instead(run, folders, tmp_path):
    command = ["update", SAVED / "v1-longtail", "--backbone", SAVED / "backbone", "--output", tmp_path]
    assert "longtail train" in run(*command, "--unknown", folders.unknown).err


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_any_order_of_add_remove_correct_save_and_load(saved, clip, decided, tmp_path, seed):
    rng, colours = np.random.default_rng(seed), tiny.KNOWN | tiny.UNKNOWN | {"pink": (250, 150, 200)}
    names = list(tiny.KNOWN)
    model = load_model(saved) if seed % 3 else IDLikeCLIP.from_backbone(clip, IDLikeConfig(class_names=names))
    images, answers = [], []
    for step in rng.choice(["add", "unknown", "remove", "change of mind", "save"], 12):
        name = str(rng.choice(list(colours)))
        if step == "save":
            before = model.predict(images)
            model.save_pretrained(tmp_path)
            model = load_model(tmp_path)
            assert model.predict(images) == before
        elif step == "remove":
            if name in names and len(names) > 1:
                model.update(remove=name)
                names.remove(name)
        else:
            row = int(rng.integers(len(images))) if step == "change of mind" and images else len(images)
            if row == len(images):
                images.append(tiny.photo(colours[str(rng.choice(list(colours)))], rng))
                answers.append(None)
            answers[row] = None if step == "unknown" else name
            model.update(**{"add": {name: images[row]}} if answers[row] else {"unknown": images[row]})
            names += [name] * (answers[row] is not None and name not in names)
        assert model.class_names == names
        assert decided(model, images) == [answer if answer in names else None for answer in answers]


def test_the_command_prints_the_change_and_never_overwrites_unasked(run, saved, new, folders, tmp_path):
    command = ["update", saved, "--output", tmp_path, "--add", new.train, "--remove", "red", "green"]
    result = run(*command, "--unknown", folders.unknown / "grey/0.png")
    assert "Classes: 3 -> 3; added 'violet', 'yellow'; retired 'green', 'red'" in result.out
    assert "Photos learned: 9" in result.out and "Threshold: " in result.out
    assert "--overwrite" in run(*command).err and "--overwrite" in run(*command[:3], saved, *command[4:]).err
    assert load_model(saved).class_names == list(tiny.KNOWN)


@pytest.mark.slow
@pytest.mark.parametrize("number", [1, 3, 6, 9])
def test_a_kill_during_update_leaves_a_whole_model(saved, new, tmp_path, number):
    folder = shutil.copytree(saved, tmp_path / "model")
    command = ["update", folder, "--output", folder, "--overwrite", "--add", new.train]
    assert run_child(tmp_path / "log", command, at_write, how="kill", folder=folder, number=number).status == -9
    model = load_model(folder)
    assert (len(model.class_names), len(model.head.support.shots)) in ([(3, 12)] if number < 4 else [(3, 12), (5, 20)])


def test_a_push_can_leave_out_the_held_out_photos(hub, run, saved, model, clip, folders):
    assert run("push", saved, "user/colours", "--with-examples", "--no-held-out").status == 0
    pushed = load_model("user/colours", backbone=clip)
    assert (len(pushed.examples.photos), len(load_model(saved).examples.photos)) == (12, 36)
    assert pushed.predict(folders.test) == model.predict(folders.test)
    assert not pushed.update(tpr=0.9).threshold_after.guaranteed


def test_names_alone_decide_by_the_stated_rule(run, clip, folders, tmp_path):
    (tmp_path / "classes.txt").write_text("red\ngreen\n")
    (tmp_path / "words.txt").write_text("wolf\n")
    start = ["train", "--classes", tmp_path / "classes.txt", "--backbone", clip, "--output"]
    result = run(*start, tmp_path / "a", "--negatives", tmp_path / "words.txt")
    assert "Known by name alone, with no guarantee" in result.err
    assert "no guarantee" in (tmp_path / "a/README.md").read_text()
    head = load_model(tmp_path / "a").head
    images = torch.nn.functional.normalize(
        head.support.names[:1] + 0.3 * torch.randn(300, 24, generator=torch.manual_seed(0))
    )
    name, word, negative, blank = (
        (head.scale * images @ texts.T).amax(1)
        for texts in (head.support.names, head.support.mined, head.support.negatives, head.support.null_prompt[None])
    )
    lead = name - torch.maximum(negative, (blank + 3 + torch.maximum(word, blank + 3)) / 2)
    scores = (
        head.score(torch.nn.functional.pad(images, (0, head.parts["regions"][1] - 24)))
        - head.thresholds["default"].value
    )
    torch.testing.assert_close(scores.float(), lead / 2.5, atol=1e-3, rtol=0)

    (tmp_path / "classes.txt").write_text("Red\nviolet\n")
    assert run(*start, tmp_path / "b", folders.train, "--shots", 4, "--crops", 0).status == 0
    model = load_model(tmp_path / "b")
    assert model.class_names == [*tiny.KNOWN, "violet"] and model.head.thresholds["default"].without == ["violet"]
    assert model.evaluate(folders.test).accuracy > 0.8


def test_sorted_folders_go_back_in_and_add_is_repeatable(run, saved, new, folders, tmp_path):
    run("predict", saved, folders.test / "red", folders.unknown, "--copy-to", tmp_path / "sorted")
    run("update", saved, "--output", tmp_path / "m", "--add", tmp_path / "sorted", "--add", new.train)
    model = load_model(tmp_path / "m")
    assert model.class_names == [*tiny.KNOWN, "violet", "yellow"] and len(model.head.support.outliers) == 10


@pytest.mark.parametrize("name", ["kiwi", "lemon", "fig"])
def test_a_name_alone_does_not_claim_the_other_classes(model, folders, name):
    model.update(classes=name)
    assert model.evaluate(folders.test).accuracy == 1


def test_numbers_that_differ_are_other_classes(clip):
    model = IDLikeCLIP.from_backbone(clip, IDLikeConfig(class_names=["1.1", "1", "100000000000000001"]))
    assert len(model.update(classes=["1.10", "-1", "100000000000000002"], words=0).added) == 3


@pytest.mark.parametrize("answer", ["unkown", "unsure", "not red"])
def test_a_slip_in_the_sheet_is_no_class(model, folders, tmp_path, answer):
    (tmp_path / "sheet.csv").write_text(f"path,answer\n{folders.test / 'red/0.png'},{answer}\n")
    with pytest.raises(InputError, match="is no answer"):
        model.update(answers=tmp_path / "sheet.csv")


def test_a_backbone_that_moved_is_recorded_anew(run, clip, photos, folders, tmp_path):
    tiny.train(shutil.copytree(clip, tmp_path / "old"), photos, tmp_path, crops=0).save_pretrained(tmp_path / "m")
    moved = (tmp_path / "old").rename(tmp_path / "new")
    run("update", tmp_path / "m", "--backbone", moved, "--output", tmp_path / "m2", "--remove", "red")
    assert run("predict", tmp_path / "m2", folders.test).status == 0
