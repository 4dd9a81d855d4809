import inspect
import shutil
import warnings

import pytest

import hf_ood_prompt
from hf_ood_prompt import InputError, OODPromptWarning, load_model
from hf_ood_prompt.cli.train import train
from hf_ood_prompt.fewshot.quality import quality_text
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::hf_ood_prompt.OODPromptWarning")


def test_fit_has_every_option_of_train_and_gives_the_trainers_model(
    clip, folders, model, tmp_path, monkeypatch, capsys
):
    assert set(inspect.signature(train).parameters) - {"data"} <= set(inspect.signature(hf_ood_prompt.fit).parameters)
    monkeypatch.chdir(tmp_path)
    fitted = hf_ood_prompt.fit(
        folders.train, backbone=clip, shots=4, steps=5, eval_id=folders.test, eval_ood={"o": folders.unknown}
    )
    assert fitted.predict(folders.test) == model.predict(folders.test) and "o" in fitted.head.results["ood"]
    assert not list(tmp_path.iterdir()) and not capsys.readouterr().out


def test_too_few_photos_for_a_guarantee_are_all_learned(clip, folders):
    with warnings.catch_warnings(record=True, action="always", category=OODPromptWarning) as caught:
        head = hf_ood_prompt.fit(folders.test, clip, crops=0, words=0).head
    assert not [each for each in caught if "threshold" in str(each.message)]
    assert "with no guarantee: it is estimated from 21 photos" in quality_text(head)
    threshold = head.thresholds["default"]
    assert (head.support.counts.tolist(), threshold.photos, threshold.guaranteed) == ([7, 7, 7], 21, False)
    head = hf_ood_prompt.fit(folders.train, clip, crops=0, words=0, tpr=0.8).head
    assert (head.support.counts.tolist(), head.thresholds["default"].guaranteed) == ([10, 10, 10], True)


@pytest.fixture
def with_folder(folders, tmp_path):
    def make(name):
        data = shutil.copytree(folders.test, tmp_path / "data")
        shutil.copytree(folders.unknown / "grey", data / name / "grey")
        return data

    return make


@pytest.mark.slow
@pytest.mark.parametrize("name", ["unknown", "_Unknown"])
def test_a_folder_called_unknown_holds_photos_to_reject_everywhere(run, clip, model, with_folder, tmp_path, name):
    data = with_folder(name)
    assert model.evaluate(data).summary()["ood"]["unknown"]["images"] == 5
    assert model.calibrate(data).photos == 21
    model.update(add=data)
    for each in (model, hf_ood_prompt.fit(data, clip, crops=0, words=0)):
        assert (each.class_names, len(each.head.support.outliers)) == (list(tiny.KNOWN), 5)
    run("longtail", "train", data, "--backbone", clip, "--epochs", 1, "--output", tmp_path / "tail")
    tail = load_model(tmp_path / "tail")
    outliers = len(tail._photo_digests) - tail.head.training["photos"]
    assert (tail.class_names, outliers) == (list(tiny.KNOWN), 5)


@pytest.mark.parametrize("name", ["none", "None_of_these", "other", "unkown"])
def test_a_folder_that_only_sounds_unknown_is_a_class_only_when_listed(clip, model, with_folder, name):
    data = with_folder(name)
    with pytest.raises(InputError, match="sounds like photos of no class"):
        model.calibrate(data)
    for work in (
        lambda **more: hf_ood_prompt.fit(data, clip, crops=0, words=0, **more),
        lambda **more: model.update(data, **more) and model,
    ):
        with pytest.raises(InputError, match="sounds like photos of no class"):
            work()
        assert name in work(classes=[name]).class_names


def test_yes_and_no_are_fine_classes(clip, folders):
    photos = {"yes": folders.test / "red", "no": folders.test / "green"}
    assert hf_ood_prompt.fit(photos, clip, crops=0, words=0).class_names == ["no", "yes"]
