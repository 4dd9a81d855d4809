"""The model travels alone. Its examples stay with its owner."""

import json
import shutil
from collections import Counter

import pytest
import safetensors.torch
import torch

from hf_ood_prompt import IDLikeCLIP, IDLikeConfig, IDLikeTrainer, IDLikeTrainingArguments, InputError, load_model
from hf_ood_prompt.fewshot.fusion import KINDS
from hf_ood_prompt.fewshot.terms.prototypes import whiten
from hf_ood_prompt.idlike import adapter
from tests.released import SAVED

pytestmark = pytest.mark.filterwarnings("ignore::hf_ood_prompt.OODPromptWarning")
EXAMPLES = "examples.safetensors"
WHERE = "They are in examples.safetensors, in the folder where the model was trained"


def photos_in(files, examples):
    """Those whose hash is in the files, or some part of whose features is, as it stands or whitened."""
    content = b"".join(files.values())
    tensors = [
        tensor.float()
        for name, file in files.items()
        if name.endswith(".safetensors")
        for tensor in safetensors.torch.load(file).values()
        if tensor.ndim == 2 and tensor.numel()
    ]

    def is_there(part):
        if any(part.to(dtype).numpy().tobytes() in content for dtype in (torch.float32, torch.float16)):
            return True
        alike = [tensor for tensor in tensors if tensor.shape[1] == len(part)]
        forms = [part[None], *(whiten(part[None], directions) for directions in alike)]
        return any(((tensor - form).abs().amax(1) < 1e-5).any() for tensor in alike for form in forms)

    return {
        photo
        for photo in examples.photos
        if photo.digest.encode() in content
        or any(is_there(photo.features[start:stop]) for start, stop in examples.parts.values())
    }


@pytest.fixture
def alone(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "alone", ignore=shutil.ignore_patterns(EXAMPLES))


@pytest.mark.parametrize("retired", [[], ["green"]])
def test_a_default_push_holds_no_photo_and_decides_as_the_original(hub, model, clip, folders, retired):
    if retired:
        model.update(remove=retired)
    model.push_to_hub("user/alone")
    assert EXAMPLES not in hub.files("user/alone")
    assert photos_in(hub.files("user/alone"), model.examples) == set()
    pushed = load_model("user/alone", backbone=clip)
    images = [folders.train, folders.test, folders.unknown]
    assert not pushed.has_examples and pushed.predict(images) == model.predict(images)
    model.push_to_hub("user/whole", with_examples=True)
    assert len(photos_in(hub.files("user/whole"), model.examples)) == 36


def test_the_exceptions_are_named_in_the_output_and_on_the_card(run, hub, model, saved, clip, folders, tmp_path):
    plain = run("push", saved, "user/plain")
    assert "holds the embedding" not in plain.out + plain.err + hub.files("user/plain")["README.md"].decode()
    given = [folders.test / "red/0.png", folders.unknown / "grey/0.png", folders.unknown / "black/0.png"]
    model.update(add={"red": given[0], "grey": given[1]}, unknown=given[2], words=0)
    model.save_pretrained(tmp_path / "model")
    result = run("push", tmp_path / "model", "user/m")
    files = hub.files("user/m")
    for text in (result.out + result.err, files["README.md"].decode()):
        for words in ("answered for (3 in all)", "thing to reject (1 in all)", "class of one photo"):
            assert words in " ".join(text.split())
    assert photos_in(files, model.examples) == set(model.examples.answered) and len(model.examples.answered) == 3
    assert not any(photo.digest.encode() in file for photo in model.examples.photos for file in files.values())
    assert load_model("user/m", backbone=clip).predict(given) == model.predict(given)


def test_what_needs_the_examples_says_where_to_get_them(run, alone, photos, folders, tmp_path):
    updated = run("update", alone, "--output", tmp_path / "new", "--add", folders.test)
    for result in (updated, run("predict", alone, folders.test, "--score", "knn")):
        assert result.status != 0 and WHERE in " ".join(result.err.split())
    model = load_model(alone, is_trainable=True)
    before = model.predict(folders.test)
    args = IDLikeTrainingArguments(tmp_path / "run", shots=4, save_strategy="no")
    with pytest.raises(InputError, match=WHERE):
        IDLikeTrainer(model, args, train_dataset=photos).train()
    assert model.predict(folders.test) == before


def test_the_examples_make_a_downloaded_model_whole(hub, model, saved, clip, folders, tmp_path):
    model.push_to_hub("user/m")
    folder = tmp_path / "downloaded"
    folder.mkdir()
    for name, content in hub.files("user/m").items():
        (folder / name).write_bytes(content)
    shutil.copy(saved / EXAMPLES, folder)
    whole = load_model(folder, backbone=clip)
    for each in (whole, model):
        each.update(remove="red")
    for score in ("default", "knn"):
        assert whole.predict(folders.test, score=score) == model.predict(folders.test, score=score)

    model.save_pretrained(tmp_path / "other")
    shutil.copy(tmp_path / "other" / EXAMPLES, folder)
    with pytest.raises(InputError, match="belongs to another model"):
        load_model(folder, backbone=clip)


@pytest.mark.parametrize("method", ["longtail", "segment"])
def test_no_held_out_is_honoured_or_refused(run, hub, method):
    push = ["push", SAVED / f"v5-{method}", "user/m", "--backbone", SAVED / "backbone", "--no-held-out"]
    refused = run(*push, "--with-examples")
    assert refused.status == 1 and "keeps no held-out photos" in refused.err
    assert hub.requests == []
    pushed = run(*push)
    assert pushed.status == 0 and "--no-held-out is not needed" in pushed.err
    assert EXAMPLES not in hub.files("user/m")


def test_a_lower_threshold_still_rejects_a_retired_class(run, model, folders, tmp_path):
    model.update(remove="green")
    model.save_pretrained(tmp_path)
    model.set_threshold(-1e4)
    expected = [each.is_ood for each in model.predict(folders.train / "green")]
    assert any(expected)
    printed = run("predict", tmp_path, folders.train / "green", "--threshold=-1e4", "--format", "jsonl")
    assert [json.loads(line)["is_ood"] for line in printed.out.splitlines()] == expected


def test_reading_the_head_never_encodes_or_fits(model, clip, monkeypatch):
    new = IDLikeCLIP.from_backbone(clip, IDLikeConfig(class_names=["red", "green"]))
    head = model.head
    work = []
    monkeypatch.setattr(adapter, "fit_head", lambda *_: work.append("fit"))
    for module in (*model.modules(), *new.modules()):
        module.register_forward_pre_hook(lambda *_: work.append("encode"))
    with torch.no_grad():
        next(value for name, value in model.named_parameters() if "idlike_" in name).add_(0.1)
    assert model.head is head
    with pytest.raises(InputError, match="no head yet"):
        _ = new.head
    assert work == []


def test_explain_evaluates_each_term_once(model, folders, monkeypatch):
    model.update(unknown=folders.unknown / "grey", negatives="wolf")
    calls = Counter()

    def counted(kind, evidence):
        def count(term, *args, **options):
            if type(term) is kind:
                calls[id(term)] += 1
            return evidence(term, *args, **options)

        return count

    for kind, evidence in [(kind, kind.evidence) for kind in KINDS.values()]:
        monkeypatch.setattr(kind, "evidence", counted(kind, evidence))
    model.explain(folders.unknown / "black/0.png")
    assert len(calls) >= 5 and set(calls.values()) == {1}
