import shutil
from dataclasses import replace
from functools import partial
from itertools import product

import pytest
import torch
import transformers as tf
from PIL import Image

from hf_ood_prompt import ODIN, IDLikeCLIP, InputError
from hf_ood_prompt.backbones.precision import best_device
from hf_ood_prompt.detection.odin import OdinSettings
from hf_ood_prompt.metrics import fpr_at_tpr


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resnet")
    torch.manual_seed(0)
    config = tf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], id2label=dict(enumerate("abcd")))
    tf.ResNetForImageClassification(config).save_pretrained(folder)
    tf.ConvNextImageProcessorPil(size={"shortest_edge": 32}, image_std=[0.1, 0.25, 0.6]).save_pretrained(folder)
    return folder


def direct_odin(classify, processor, file, temperature, epsilon):
    """The formula, on pixels in [0, 1]."""
    x = processor(Image.open(file), do_normalize=False, return_tensors="pt")["pixel_values"].requires_grad_()
    mean, std = (torch.tensor(values)[:, None, None] for values in (processor.image_mean, processor.image_std))

    def softmax(pixels):
        return (classify(((pixels - mean) / std).to(best_device()))[0].cpu().double() / temperature).softmax(-1)

    softmax(x).max().log().backward()
    return softmax(x + epsilon * x.grad.sign()).max().item()


@pytest.mark.parametrize(("temperature", "epsilon"), [(1, 0.002), (10, 0.005), (1000, 0.0014), (1000, 0)])
def test_odin_matches_its_formula_on_a_classifier_and_on_an_adapter(resnet, model, folders, temperature, epsilon):
    files = [folders.test / "red/0.png", folders.unknown / "grey/1.png"]
    odin = ODIN.from_pretrained(resnet, temperature=temperature, epsilon=epsilon)
    direct = [direct_odin(lambda x: odin.model(x).logits, odin.image_processor, f, temperature, epsilon) for f in files]
    assert odin.score(files) == pytest.approx(direct, abs=1e-5 / temperature)

    model._set_head(replace(model.head, odin=OdinSettings(temperature, epsilon)))
    processor = model.backbone.image_processor
    direct = [direct_odin(lambda x: model(x).logits[:, :3], processor, f, temperature, epsilon) for f in files]
    with torch.inference_mode():
        scores = model.evaluate(files, score="odin").known.scores["odin"]
    assert scores == pytest.approx(direct, abs=1e-4 / temperature)


def test_odin_is_msp_without_temperature_and_step(resnet, model, folders):
    odin = ODIN.from_pretrained(resnet, temperature=1, epsilon=0)
    odin.calibrate(folders.test)
    predictions = odin.predict(folders.test)
    assert [p.id_score for p in predictions] == pytest.approx([p.confidence for p in predictions])
    assert {p.label for p in predictions} <= set("abcd") and not any(p.is_ood for p in predictions)

    model._set_head(replace(model.head, odin=OdinSettings(1, 0)))
    scores = model.evaluate(folders.unknown / "grey", score=["odin", "msp"]).known.scores
    assert scores["odin"] == pytest.approx(scores["msp"], abs=1e-5)


def test_the_search_finds_the_lowest_fpr95(resnet, folders):
    def fpr(temperature, epsilon):
        odin = ODIN.from_pretrained(resnet, temperature=temperature, epsilon=epsilon)
        return fpr_at_tpr(odin.score(folders.test / "red"), odin.score(folders.unknown))

    grid = {pair: fpr(*pair) for pair in product([1, 1000], [0, 0.3])}
    assert len(set(grid.values())) > 1
    found = ODIN.from_pretrained(resnet).tune(
        folders.test / "red", folders.unknown, temperatures=[1, 1000], epsilons=[0, 0.3]
    )
    assert grid[found.temperature, found.epsilon] == min(grid.values())


def test_tuned_settings_and_their_threshold_are_saved(run, saved, folders, tmp_path):
    folder = shutil.copytree(saved, tmp_path / "model")
    assert run("tune-odin", folder, "--id", folders.train / "red", "--ood", folders.unknown).status == 0
    assert run("calibrate", folder, folders.test, "--score", "odin").status == 0
    model = IDLikeCLIP.from_pretrained(folder)
    assert model.head.odin != OdinSettings()
    assert model.head.thresholds["odin"].value == pytest.approx(
        min(p.id_score for p in model.predict(folders.test, score="odin")), abs=1e-4
    )
    model.tune_odin(folders.test / "red", folders.unknown, temperatures=[2], epsilons=[0])
    assert "odin" not in model.head.thresholds


@pytest.mark.parametrize("standalone", [True, False])
def test_tf32_is_off_in_both_passes_and_comes_back(resnet, model, folders, request, standalone):
    kinds, seen = (torch.backends.cuda.matmul, torch.backends.cudnn.conv), []
    for kind in kinds:
        request.addfinalizer(partial(setattr, kind, "fp32_precision", kind.fp32_precision))
        kind.fp32_precision = "tf32"

    def note(name):
        seen.append((name, *(kind.fp32_precision for kind in kinds)))

    def watch(_module, _inputs, output):
        if standalone or output.requires_grad:  # a detector's ordinary pass is free to use TF32
            note("forward")
        if output.requires_grad:
            output.register_hook(lambda _: note("backward"))

    odin, file = ODIN.from_pretrained(resnet), folders.test / "red/0.png"
    odin.threshold = 0.0
    score = odin.predict if standalone else lambda file: model.evaluate([file], score="odin")
    tower = odin.model if standalone else model.backbone.model
    convolution = next(module for module in tower.modules() if isinstance(module, torch.nn.Conv2d))
    convolution.register_forward_hook(watch)
    score(file)
    assert set(seen) == {("forward", "ieee", "ieee"), ("backward", "ieee", "ieee")}
    convolution.register_forward_hook(lambda _, __, output: 1 / 0 if output.requires_grad else None)
    with pytest.raises(ZeroDivisionError):
        score(file)
    assert [kind.fp32_precision for kind in kinds] == ["tf32", "tf32"]


def test_a_callers_autocast_does_not_reach_odin(resnet, folders):
    odin, file = ODIN.from_pretrained(resnet), folders.test / "red/0.png"
    with torch.autocast(best_device().type, torch.bfloat16):
        inside = odin.score(file)
    assert inside == pytest.approx(odin.score(file), abs=1e-9)


def test_a_model_without_a_classifier_is_refused(clip):
    with pytest.raises(InputError, match="lacks the weights"):
        ODIN.from_pretrained(clip)
