import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from fastapi.testclient import TestClient
from PIL import Image
from transformers import pipeline

import hf_ood_prompt
from hf_ood_prompt import InputError, Prediction, export_onnx, load_model
from hf_ood_prompt.detection.certificate import Certificate
from hf_ood_prompt.serving.routes import create_app
from tests import tiny
from tests.marks import exhaustive
from tests.released import IMAGES, SAVED

EXAMPLE = Path(__file__).parents[1] / "examples/predict_onnx.py"
WITHOUT_TORCH = "import runpy, sys; sys.modules.update(torch=None, transformers=None, hf_ood_prompt=None); "


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["clip", exhaustive("siglip")], indirect=True)
def test_the_example_and_the_runtime_agree_with_pytorch(backbone, photos, folders, run, tmp_path):
    model = tiny.train(
        backbone, photos, tmp_path, trainer={"negatives": ["0"], "outlier_dataset": folders.unknown / "grey"}
    )
    model.save_pretrained(tmp_path / "model")
    export = ["export", tmp_path / "model", "--output", tmp_path / "onnx"]
    result = run(*export)
    assert (result.status, result.out) == (0, "")
    assert "holds the embedding of each thing to reject" in result.err
    assert sorted(file.name for file in (tmp_path / "onnx").iterdir()) == ["model.onnx", "onnx_config.json"]
    assert "--overwrite" in run(*export).err

    Image.open(folders.test / "red/0.png").resize((37, 91)).save(tmp_path / "tall.png")
    files = [*folders.test.glob("*/[01].png"), *folders.unknown.glob("*/0.png"), tmp_path / "tall.png"]
    code = f"{WITHOUT_TORCH}runpy.run_path({str(EXAMPLE)!r}, run_name='__main__')"
    lines = subprocess.check_output([sys.executable, "-c", code, tmp_path / "onnx", *files], text=True).splitlines()
    found, expected = [Prediction(*list(json.loads(line).values())[1:5]) for line in lines], model.predict(files)
    tiny.assert_same_predictions(found, expected)
    assert [p.confidence for p in found] == pytest.approx([p.confidence for p in expected], abs=1e-4)
    assert {p.is_ood for p in found} == {True, False}
    assert len(subprocess.check_output([sys.executable, EXAMPLE, tmp_path / "onnx", folders.test]).splitlines()) == 21

    red, exif = Image.open(folders.test / "red/0.png"), Image.Exif()
    exif[0x0112] = 6
    red.resize((1100, 1500)).save(tmp_path / "large.jpg", exif=exif)
    red.save(tmp_path / "phone.heic")
    images = [*files, tmp_path / "large.jpg", tmp_path / "phone.heic", red.resize((900, 3)), red.convert("LA")]
    export = load_model(tmp_path / "onnx")
    tiny.assert_same_predictions(export.predict(images), model.predict(images))
    for ours, theirs in zip(export.explain(images), model.explain(images), strict=True):
        assert {e.label: e.confidence for e in ours.top} == pytest.approx(
            {e.label: e.confidence for e in theirs.top}, abs=1e-3
        )


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_files_are_as_the_manual_says(model, folders, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_ood_prompt.export.graph.MOST_BYTES_A_FILE", 1000)
    graph = onnx.load(export_onnx(model, tmp_path))
    assert {each.domain: each.version for each in graph.opset_import}[""] == 20
    types = {each.name: onnx.TensorProto.DataType.Name(each.type.tensor_type.elem_type) for each in graph.graph.output}
    assert types == {"label": "INT64", "confidence": "FLOAT", "id_score": "DOUBLE", "is_ood": "BOOL"}
    assert (tmp_path / "model.onnx.data").is_file()
    assert load_model(tmp_path).explain(folders.test / "red/0.png")[0].label == "red"
    data = (tmp_path / "model.onnx.data").read_bytes()
    (tmp_path / "model.onnx.data").write_bytes(data[:-4] + bytes(4))
    with pytest.raises(InputError, match="damaged, or of another export"):
        load_model(tmp_path)
    monkeypatch.undo()
    export_onnx(model, tmp_path, overwrite=True)
    assert not (tmp_path / "model.onnx.data").exists()
    manual = (EXAMPLE.parents[1] / "docs/export.md").read_text()
    assert all(fact in manual for fact in ("float64", "opset 20", "model.onnx.data"))


@pytest.mark.slow
def test_int8_is_close_independent_of_the_batch_and_calibrated_on_its_own_scores(run, saved, model, folders, tmp_path):
    flags = ["--quantize", "int8", "--check", folders.unknown, "--calibrate", folders.test]
    printed = run("export", saved, "--output", tmp_path, *flags).out
    assert "Runtime: OpenVINO" in printed and "Same decision: 10 of 10" in printed
    graph, export = onnx.load(tmp_path / "model.onnx").graph, load_model(tmp_path)
    assert sum(each.data_type == onnx.TensorProto.INT8 for each in graph.initializer) == 2 * 6
    ours, theirs = ([p.id_score for p in each.predict(folders.test)] for each in (export, model))
    assert 0 < np.abs(np.subtract(ours, theirs)).max() < 0.3 * np.std(theirs)
    assert export.fingerprint != model.fingerprint and export.reference.scores == sorted(ours)
    assert export.threshold == min(ours)  # the first of 21 + 1 ranks
    files = [*sorted(folders.test.glob("*/*.png")), folders.unknown / "grey/0.png"]
    pixels = model.backbone.preprocess([Image.open(file) for file in files]).numpy()
    _, _, scores, is_ood = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"pixel_values": pixels})
    np.testing.assert_allclose(scores[:-1], ours, atol=0.02)
    assert is_ood.tolist() == (scores < export.threshold).tolist() and is_ood[-1]


def photos_in(file, model):
    """How many of the model's photos have their embedding in the graph, as a row or a column of some weight."""
    embeddings = model.head.embeddings(model.examples.features_of(model.examples.photos)).numpy()
    width = embeddings.shape[1]
    weights = [onnx.numpy_helper.to_array(each) for each in onnx.load(file).graph.initializer]
    matrices = [side for each in weights if each.ndim == 2 for side in (each, each.T)]
    rows = np.concatenate([each[:, :width] for each in matrices if each.shape[1] >= width])
    return int((np.abs(embeddings[:, None] - rows).max(-1).min(-1) < 1e-4).sum())


@pytest.mark.slow
def test_python_the_pipeline_the_server_and_the_export_decide_alike(model, folders, tmp_path, tmp_path_factory):
    files = [*sorted(folders.test.glob("*/[01].png")), folders.unknown / "grey/0.png"]
    scores = sorted(each.id_score for each in model.predict(files))
    # Its bar falls between two of the accepted photos.
    certificate = Certificate(0.9, 0.05, bar=0.3, centre=(scores[3] + scores[4]) / 2, spread=1e-4)
    threshold = replace(model.head.thresholds["default"], certificate=certificate)
    model._set_head(replace(model.head, thresholds={"default": threshold}))
    file = export_onnx(model, tmp_path)
    export = load_model(tmp_path)

    def predicted(predictor):
        return [each._asdict() | {"action": predictor.action(each)} for each in predictor.predict(files)]

    def served(predictor):
        with TestClient(create_app(predictor)) as client:
            return [client.post("/predict", content=each.read_bytes()).json()[0] for each in files]

    expected = predicted(model)
    assert {row["action"] for row in expected} == {"accept", "ask", "reject"}
    assert pipeline("ood-detection", model=model)(files) == expected
    # The server sees them one at a time, and so rounds otherwise.
    assert served(model) == [pytest.approx(row, abs=1e-5) for row in expected]
    assert served(export) == predicted(export) == [pytest.approx(row, abs=1e-2) for row in expected]
    assert export._rule() == model._rule()  # so the app is "not sure" of the same photos
    assert photos_in(file, model) == 0
    assert (export.fingerprint, export.reference) == (model.fingerprint, model.head.reference)
    asked = next(each for each, row in zip(files, expected, strict=True) if row["action"] == "ask")
    with TestClient(create_app(export)) as client:
        assert client.get("/health").json() == {"status": "ok", "model": model.fingerprint}
        ranking = client.post("/", content=asked.read_bytes()).json()
        assert client.post("/?top_k=1", content=asked.read_bytes()).json() == [{"label": "unsure", "score": 0.5}]
    assert [each["label"] for each in ranking[:2]] == ["unsure", asked.parent.name]
    assert sum(each["score"] for each in ranking) == pytest.approx(1)
    with pytest.warns(hf_ood_prompt.OODPromptWarning, match="no longer asks"):
        export.set_threshold(-9)
    assert export.fingerprint != model.fingerprint
    assert tmp_path_factory.getbasetemp().name.encode() not in b"".join(map(Path.read_bytes, tmp_path.iterdir()))


@pytest.mark.parametrize("score", ["knn", "mahalanobis", "Relative-Mahalanobis"])
def test_a_score_that_would_carry_the_examples_is_refused(model, score, tmp_path):
    with pytest.raises(InputError, match="allow it with --with-examples"):
        export_onnx(model, tmp_path / "export", score=score)
    assert not (tmp_path / "export").exists()


@pytest.mark.slow
def test_an_export_holds_photos_only_if_its_owner_asks(run, saved, model, folders, hub, tmp_path):
    assert "no use for the examples" in run("export", saved, "--output", tmp_path, "--with-examples").err
    for score, flags, count in (("prototype", [], 0), ("knn", ["--with-examples"], len(model.examples.shots))):
        result = run("export", saved, "--output", tmp_path / score, "--score", score, *flags)
        assert result.status == 0 and ("holds the training photos" in result.err) == bool(count)
        assert photos_in(tmp_path / score / "model.onnx", model) == count
        found = load_model(tmp_path / score).predict(folders.unknown)
        tiny.assert_same_predictions(found, model.predict(folders.unknown, score=score))
    assert "allow it with --with-examples" in run("push", tmp_path / "knn", "user/knn").err and not hub.repos
    assert run("push", tmp_path / "knn", "user/knn", "--with-examples").status == 0
    assert b"holds the training photos" in hub.files("user/knn")["README.md"]


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_each_version_of_export_predicts_without_torch(version, tmp_path):
    for number, pixels in enumerate(IMAGES):
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
    absent = "import sys; sys.modules.update(torch=None, transformers=None, huggingface_hub=None, onnx=None); "
    command = [sys.executable, "-c", f"{absent}from hf_ood_prompt.cli import main; main()", "predict"]
    flags = [SAVED / f"v{version}-export", tmp_path, "--format", "jsonl", "--top-k", "2"]
    rows = map(json.loads, subprocess.check_output([*command, *flags]).splitlines())
    source = SAVED / f"v{5 if version == 4 else version}-default"
    expected = json.loads((source / "expected.json").read_text())["predictions"]["default"]
    for row, own in zip(rows, expected, strict=True):
        assert [row[name] for name in Prediction._fields] == pytest.approx(own, abs=1e-3)
        assert (row["top"][0]["label"], len(row["top"])) == (row["label"], min(version, 2))


EACH_COMMAND = """
import json, sys
sys.modules.update(dict.fromkeys(sys.argv[2:]))
from hf_ood_prompt.cli import main
for arguments in json.loads(sys.argv[1]):
    try:
        main(arguments)
    except SystemExit as stop:
        print(stop.code)
"""


@pytest.mark.parametrize("absent", [[], ["torch", "transformers", "huggingface_hub", "datasets", "pandas", "scipy"]])
def test_commands_that_need_the_saved_model_say_so_with_or_without_torch(absent, folders, tmp_path):
    export, data = str(SAVED / "v3-export"), str(folders.test)
    commands = [
        ["evaluate", export, "--id", data],
        ["compare", export, export, "--id", data],
        ["export", export, "--output", str(tmp_path)],
        ["words", export],
        ["update", export, "--remove", "red"],
        ["calibrate", export, data],
        ["segment", "predict", export, data, "--output", str(tmp_path)],
    ]
    causes = ["is an export, which can only predict"] * len(commands) + ["Give the folder that holds it"]
    commands.append(["predict", f"{export}/model.onnx", data])
    if absent:
        commands.append(["predict", str(SAVED / "v3-default"), data])
        causes.append("needs the full install")
    command = [sys.executable, "-c", EACH_COMMAND, json.dumps(commands), *absent]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout.split() == ["2" if each[0] == "compare" else "1" for each in commands], result.stderr
    assert all(cause in line for cause, line in zip(causes, result.stderr.splitlines(), strict=True)), result.stderr


def test_what_an_export_cannot_do_and_its_damage_are_named(run, folders, tmp_path):
    folder = shutil.copytree(SAVED / "v2-export", tmp_path / "export")
    assert "can only predict" in run("calibrate", folder, folders.test).err
    assert "--score energy" in run("predict", folder, folders.test, "--score", "energy").err
    (folder / "model.onnx").write_bytes(b"cut")
    assert "model.onnx' is missing or damaged" in run("predict", folder, folders.test).err
    (folder / "onnx_config.json").write_text('{"format_version": 99}')
    assert "Upgrade" in run("predict", folder, folders.test).err
