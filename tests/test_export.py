import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import hf_ood_prompt
from hf_ood_prompt import InputError, Prediction, export_onnx
from tests import tiny

EXAMPLE = Path(__file__).parents[1] / "examples/predict_onnx.py"
WITHOUT_TORCH = "import runpy, sys; sys.modules.update(torch=None, transformers=None, hf_ood_prompt=None); "


def test_the_example_agrees_with_pytorch_and_needs_no_torch(backbone, photos, folders, run, tmp_path):
    model = tiny.train(
        backbone, photos, tmp_path, trainer={"negatives": ["0"], "outlier_dataset": folders.unknown / "grey"}
    )
    model.save_pretrained(tmp_path / "model")
    export = ["export", tmp_path / "model", "--output", tmp_path / "onnx"]
    result = run(*export)
    assert (result.status, result.out) == (0, "")
    assert sorted(file.name for file in (tmp_path / "onnx").iterdir()) == ["model.onnx", "onnx_config.json"]
    assert "--overwrite" in run(*export).err

    Image.open(folders.test / "red/0.png").resize((37, 91)).save(tmp_path / "tall.png")
    files = [*folders.test.glob("*/[01].png"), *folders.unknown.glob("*/0.png"), tmp_path / "tall.png"]
    code = f"{WITHOUT_TORCH}runpy.run_path({str(EXAMPLE)!r}, run_name='__main__')"
    lines = subprocess.check_output([sys.executable, "-c", code, tmp_path / "onnx", *files], text=True).splitlines()
    found, expected = [Prediction(*list(json.loads(line).values())[1:]) for line in lines], model.predict(files)
    tiny.assert_same_predictions(found, expected)
    assert [p.confidence for p in found] == pytest.approx([p.confidence for p in expected], abs=1e-4)
    assert {p.is_ood for p in found} == {True, False}


def test_any_batch_size_and_another_score_without_text_weights_or_paths(model, folders, tmp_path):
    file = export_onnx(model, tmp_path, score="idlike")
    assert not any("text_model" in tensor.name for tensor in onnx.load(file).graph.initializer)
    assert str(Path(hf_ood_prompt.__file__).parent).encode() not in file.read_bytes()
    files = sorted(folders.unknown.glob("grey/*.png"))
    pixels = model.backbone.preprocess([Image.open(file) for file in files]).numpy()
    (scores,) = onnxruntime.InferenceSession(file).run(["id_score"], {"pixel_values": pixels})
    np.testing.assert_allclose(scores, [p.id_score for p in model.predict(files, score="idlike")], atol=1e-4)
    with pytest.raises(InputError, match="needs gradients"):
        export_onnx(model, tmp_path / "odin", score="odin")
