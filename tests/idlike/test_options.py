"""Features in and out, the quick way without crops, and a second encoder."""

import shutil

import pytest
import torch
from PIL import Image
from torch.nn.functional import adaptive_avg_pool2d, layer_norm, normalize
from transformers import AutoModel, BitImageProcessorPil, Dinov2Config, Dinov2Model

from hf_ood_prompt import InputError, load_model
from tests import tiny


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dinov2")
    torch.manual_seed(0)
    Dinov2Model(Dinov2Config(**tiny.VISION)).save_pretrained(folder)
    BitImageProcessorPil(do_resize=False, do_center_crop=False).save_pretrained(folder)
    return folder


def test_embed_gives_the_last_and_the_middle_layer_and_decides_as_predict(backbone, photos, folders, tmp_path):
    model, files = tiny.train(backbone, photos, tmp_path, max_steps=1), sorted(folders.test.glob("*/[01].png"))
    pixels = model.backbone.preprocess([Image.open(file) for file in files])
    stock = AutoModel.from_pretrained(backbone).get_image_features(pixel_values=pixels, output_hidden_states=True)
    middle = layer_norm(stock.hidden_states[1][:, -16:], (32,)).mean(1)
    features = model.embed(files)
    tokens = layer_norm(stock.hidden_states[1][:, -16:], (32,)).mT.reshape(-1, 32, 4, 4)
    regions = adaptive_avg_pool2d(tokens, 7).flatten(2).mT.flatten(1) / 32**0.5
    summary, _, pooled = features.tensor_split([-32 - 1568, -1568], dim=1)
    torch.testing.assert_close(summary, torch.cat([normalize(stock.pooler_output), normalize(middle)], 1))
    torch.testing.assert_close(pooled, regions, atol=1e-3, rtol=0)
    for score in ("default", "knn"):
        for rows in (features, features.numpy(), features.tolist()):
            tiny.assert_same_predictions(model.predict_embeddings(rows, score=score), model.predict(files, score=score))
    assert model.predict_embeddings(features[:0]) == []
    with pytest.raises(InputError, match="its own `embed`"):
        model.predict_embeddings(features[:, :24])


def test_without_crops_nothing_is_cut_or_learned(run, clip, folders, tmp_path):
    result = run("train", folders.train, "--output", tmp_path, "--backbone", clip, "--shots", 4, "--crops", 0)
    model = load_model(tmp_path)
    assert (model.head.training["settings"]["steps"], model.head.training["crops"]) == (0, [])
    assert not {"prompts", "ood_prompts"} & set(model.head.fusion.terms)
    assert model.evaluate(folders.test).accuracy == 1 and all(p.is_ood for p in model.predict(folders.unknown))
    for text in (result.err, (tmp_path / "README.md").read_text()):
        assert "The score relies on the photos" in text and "Accuracy on 24 held-out photos: 100.0%" in text
        assert "run `evaluate`" in text and "It was set on 24 held-out photos" in text


def test_a_second_encoder_is_one_more_term(run, clip, encoder, folders, tmp_path):
    moving = shutil.copytree(encoder, tmp_path / "encoder")
    arguments = ["--backbone", clip, "--shots", 4, "--steps", 1, "--encoder", moving]
    assert run("train", folders.train, "--output", tmp_path / "out", *arguments).status == 0
    model, file = load_model(tmp_path / "out"), folders.test / "red/0.png"
    square = Image.open(file).resize((38, 32), Image.Resampling.BICUBIC).crop((3, 0, 35, 32))
    stock = AutoModel.from_pretrained(encoder)(
        **BitImageProcessorPil.from_pretrained(encoder)(square, return_tensors="pt")
    )
    torch.testing.assert_close(model.embed(file)[:, 56:88], normalize(stock.pooler_output), atol=1e-4, rtol=0)
    assert model.head.training["quality"]["relies_on"]["encoder"] > 0
    expected = model.predict(folders.test)
    moving.rename(tmp_path / "moved")
    assert load_model(tmp_path / "out", encoder=tmp_path / "moved").predict(folders.test) == expected
    with pytest.raises(InputError, match="not those this model was trained on"):
        load_model(tmp_path / "out", encoder=clip).predict(file)
