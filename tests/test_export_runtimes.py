"""An export on each runtime, and on the Hub."""

import json
import os
import shutil
import subprocess
import sys
from base64 import b64decode
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from huggingface_hub import ModelCard
from PIL import Image

from hf_ood_prompt import ExportedDetector, InputError, export_onnx, load_model
from hf_ood_prompt.fewshot.conditions import Conditions
from hf_ood_prompt.runtime import open_vino
from hf_ood_prompt.runtime.libraries import import_openvino
from tests import tiny
from tests.released import IMAGES, SAVED

RUNTIMES = ("openvino", "onnxruntime")
EXPORT = SAVED / "v4-export"
PHOTOS = [Image.fromarray(pixels) for pixels in IMAGES]


def scores(predictions):
    return np.array([each.id_score for each in predictions])


def test_openvino_is_chosen_where_it_can_be_and_a_choice_is_honoured_or_refused(monkeypatch):
    assert load_model(EXPORT).runtime == "openvino"
    assert load_model(SAVED / "v3-export").runtime == "onnxruntime"
    with pytest.raises(InputError, match="Export the model again"):
        ExportedDetector(SAVED / "v3-export", runtime="openvino")
    with pytest.raises(InputError, match="Did you mean 'openvino'"):
        ExportedDetector(EXPORT, runtime="openvin")
    monkeypatch.setenv("HF_OOD_PROMPT_RUNTIME", "onnxruntime")
    assert load_model(EXPORT).runtime == "onnxruntime"
    assert ExportedDetector(EXPORT, runtime="openvino").runtime == "openvino"
    monkeypatch.delenv("HF_OOD_PROMPT_RUNTIME")
    monkeypatch.setitem(sys.modules, "openvino", None)
    assert load_model(EXPORT).runtime == "onnxruntime"
    with pytest.raises(InputError, match="needs the openvino extra"):
        ExportedDetector(EXPORT, runtime="openvino")


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_each_runtime_refuses_damaged_and_mixed_files(runtime, tmp_path):
    folder = shutil.copytree(EXPORT, tmp_path / "export")
    settings = json.loads((folder / "onnx_config.json").read_text())
    (folder / "onnx_config.json").write_text(json.dumps(settings | {"threshold": 9}))
    with pytest.raises(InputError, match="differ in threshold"):
        ExportedDetector(folder, runtime=runtime)
    (folder / "model.onnx").write_bytes(b"cut")
    with pytest.raises(InputError, match="missing or damaged"):
        ExportedDetector(folder, runtime=runtime)


@pytest.mark.parametrize("fault", [None, "wrong", "error"])
def test_openvino_uses_bfloat16_only_where_a_small_product_comes_out_right(fault, monkeypatch):
    expected = ExportedDetector(EXPORT, dtype="float32").predict(PHOTOS)
    core = import_openvino().Core
    compile_model = core.compile_model

    def with_mock_bfloat16(self, model, device, options):
        compiled = compile_model(self, model, device, options | {"INFERENCE_PRECISION_HINT": "f32"})
        if fault is None or options["INFERENCE_PRECISION_HINT"] != "bf16":
            return compiled
        if fault == "error":
            raise RuntimeError("could not create a primitive")
        return lambda x: [compiled(x)[0][:, ::-1]]

    monkeypatch.setattr(core, "compile_model", with_mock_bfloat16)
    monkeypatch.setattr(open_vino, "prefers_bfloat16", lambda _: True)
    export = ExportedDetector(EXPORT, dtype="bfloat16")
    assert ("bfloat16" in export._engine.description) == (fault is None)
    assert export.predict(PHOTOS) == expected


WATCHED = """
import sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and sys.exit("network"))
from hf_ood_prompt import load_model
model = load_model(sys.argv[1])
print(model.runtime, len(model.predict(sys.argv[2])), *(name for name in sys.modules if "telemetry" in name))
"""


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_no_runtime_loads_telemetry_or_writes_to_the_home(runtime, hub, folders, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    # Nothing is inherited, since a variable such as CI would turn telemetry off. The proxy refuses every request.
    env = hub.env(home) | {"HOME": str(home), "HF_OOD_PROMPT_RUNTIME": runtime, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", WATCHED, EXPORT, folders.test / "red/0.png"]
    assert subprocess.check_output(command, env=env, text=True).split() == [runtime, "1"]
    assert not list(home.iterdir()) and not hub.refused


@pytest.mark.slow
def test_the_relief_for_other_conditions_is_exported(model, folders, tmp_path):
    files = [*sorted(folders.test.glob("*/*.png")), *sorted(folders.unknown.glob("*/*.png"))]
    head = model.head
    # Every photo is unfamiliar to it, and every ramp is so wide that the photos lie on its slope.
    usual = torch.full((len(head.classes),), 50.0)
    ramps = {"open_until": 0.0, "closed_from": 2.0, "slight": 0.0, "marked": 1e3, "sure": 1.1, "unsure": 0.0}
    conditions = Conditions(head.support.class_means, usual, ["last_layer", "middle_layer"], **ramps)
    model._set_head(replace(head, fusion=replace(head.fusion, conditions=conditions)))
    relief = np.array([each.terms["other_conditions"] for each in model.explain(files)])
    assert relief.min() > 0.01 and relief.std() > 0.01
    export_onnx(model, tmp_path)
    for runtime in RUNTIMES:
        tiny.assert_same_predictions(ExportedDetector(tmp_path, runtime=runtime).predict(files), model.predict(files))


@pytest.mark.slow
def test_colours_and_scores_that_tie_in_float32_keep_their_precision(tmp_path):
    model = load_model(SAVED / "v4-default", backbone=SAVED / "backbone", device="cpu")
    assert model.embedder().extractor.with_descriptors
    file = export_onnx(model, tmp_path)
    metadata = {each.key: each.value for each in onnx.load(file).metadata_props}
    head = onnx.load_from_string(b64decode(metadata["head.onnx"]))
    assert not any("vision_model" in each.name for each in head.graph.initializer)
    for runtime in RUNTIMES:
        tiny.assert_same_predictions(ExportedDetector(tmp_path, runtime=runtime).predict(PHOTOS), model.predict(PHOTOS))

    export_onnx(model, tmp_path, score="energy", overwrite=True)
    found = scores(ExportedDetector(tmp_path, runtime="openvino").predict(PHOTOS))
    assert (found != found.astype(np.float32)).all()


@pytest.mark.slow
def test_both_runtimes_multiply_the_towers_in_integers(model, folders, tmp_path, monkeypatch):
    file = export_onnx(model, tmp_path / "export", quantize="int8")
    assert {node.domain for node in onnx.load(file).graph.node} == {""}
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(file, options)
    operators = [node.op_type for node in onnx.load(tmp_path / "optimized.onnx").graph.node]
    assert operators.count("MatMulIntegerToFloat") == 2 * 6

    exports = [ExportedDetector(file.parent, runtime="onnxruntime")]
    for kind in ("FullyConnected", "Convolution"):
        is_slow = Mock(return_value=kind == "Convolution")
        monkeypatch.setattr("hf_ood_prompt.runtime.open_vino.has_slow_products", is_slow)
        exports.append(ExportedDetector(file.parent, runtime="openvino"))
        layers = exports[-1]._engine._encoders.get_runtime_model().get_ops()
        products = [each for each in layers if each.rt_info["layerType"].astype(str) == kind]
        assert sum(each.get_input_element_type(0) == import_openvino().Type.u8 for each in products) == 2 * 6
    source = scores(model.predict(folders.test))
    for export in exports:
        assert np.abs(scores(export.predict(folders.test)) - source).max() < 0.3 * source.std()


@pytest.mark.slow
def test_an_export_is_pushed_and_predicts_by_its_id_without_torch(run, hub, model, folders, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_ood_prompt.export.graph.MOST_BYTES_A_FILE", 1000)
    folder = export_onnx(model, tmp_path / "export").parent
    (folder / "notes.txt").write_text("mine")
    result = run("push", folder, "user/small", "--license", "mit")
    assert result.status == 0 and "Pushed to" in result.err
    files = hub.files("user/small")
    assert set(files) == {"README.md", "model.onnx", "model.onnx.data", "onnx_config.json"}
    assert tmp_path.parent.name.encode() not in b"".join(files.values())
    card = ModelCard(files["README.md"].decode())
    assert card.data.license == "mit" and 'load_model("user/small")' in card.text and "green" in card.text

    first = hub.head("user/small")
    load_model(SAVED / "v3-export").push_to_hub("user/small")
    assert load_model("user/small").fingerprint == load_model(SAVED / "v3-export").fingerprint
    assert load_model("user/small", local_files_only=True).runtime == "onnxruntime"
    absent = "import sys; sys.modules.update(torch=None, transformers=None, onnx=None, safetensors=None); "
    command = [sys.executable, "-c", f"{absent}from hf_ood_prompt.cli import main; main()", "predict", "user/small"]
    command += [folders.test, "--revision", first, "--format", "jsonl", "--top-k", "2"]
    expected = scores(model.predict(folders.test))
    for runtime in RUNTIMES:
        env = os.environ | hub.env(tmp_path / "reader") | {"HF_OOD_PROMPT_RUNTIME": runtime}
        rows = map(json.loads, subprocess.check_output(command, env=env).splitlines())
        np.testing.assert_allclose([row["id_score"] for row in rows], expected, atol=1e-3)


def test_a_push_that_would_mislead_or_reveal_is_refused(run, hub, tmp_path):
    hub.add_repo("user/model", SAVED / "v5-default")
    before = hub.head("user/model")
    assert "holds a saved model" in run("push", EXPORT, "user/model").err
    assert "no examples to push" in run("push", EXPORT, "user/new", "--with-examples").err
    assert "pushed as it is" in run("push", EXPORT, "user/new", "--backbone", "other").err
    export = load_model(EXPORT)
    export.threshold = 9
    with pytest.raises(InputError, match="built-in threshold"):
        export.push_to_hub("user/new")
    assert hub.head("user/model") == before and list(hub.repos) == ["user/model"]


def test_a_misspelt_dtype_is_refused():
    with pytest.raises(InputError, match="Did you mean 'float32'"):
        ExportedDetector(EXPORT, dtype="flaot32")
