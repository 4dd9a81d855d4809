import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.metrics import roc_auc_score

from hf_ood_prompt import IDLikeCLIP

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_train_gives_what_python_gives(run, clip, folders, model, tmp_path):
    evaluation = ["--eval-id", folders.test, "--eval-ood", f"other={folders.unknown}"]
    settings = ["--backbone", clip, "--shots", 4, "--steps", 5]
    result = run("train", folders.train, "--output", tmp_path, *settings, *evaluation)
    assert result.status == 0
    assert result.out.startswith("ID ") and "accuracy 100.0 [" in result.out and "loss" not in result.out
    files = "README.md adapter_config.json adapter_model.safetensors detector.safetensors examples.safetensors"
    assert sorted(file.name for file in tmp_path.iterdir()) == files.split()
    assert IDLikeCLIP.from_pretrained(tmp_path).predict(folders.test) == model.predict(folders.test)


def test_predict_in_each_format(run, saved, model, folders):
    files = sorted(folders.unknown.glob("*/*.png"))
    expected = [
        {"path": str(file), **p._asdict(), "action": "reject"}
        for file, p in zip(files, model.predict(files), strict=True)
    ]
    jsonl, table, comma = (
        run("predict", saved, folders.unknown, "--format", form) for form in ("jsonl", "table", "csv")
    )
    assert (jsonl.status, [json.loads(line) for line in jsonl.out.splitlines()]) == (0, expected)
    rows = list(csv.DictReader(comma.out.splitlines()))
    assert [(row["path"], float(row["id_score"]), row["is_ood"]) for row in rows] == [
        (row["path"], row["id_score"], "true") for row in expected
    ]
    first = expected[0]
    cells = [
        "unknown",
        f"({first['label']})",
        f"{first['confidence']:.3f}",
        f"{first['id_score']:.3f}",
        "yes",
        first["path"],
    ]
    assert table.out.splitlines()[1].split() == cells


def test_evaluate_matches_scikit_learn(run, saved, model, folders, tmp_path):
    file = tmp_path / "new/results.json"
    result = run("evaluate", saved, "--id", folders.test, "--ood", f"other={folders.unknown}", "--json", file)
    summary = json.loads(file.read_text())
    assert (result.status, summary["id"]["accuracy"], summary["ood"]["other"]["images"]) == (0, 1, 10)
    for name, metrics in summary["ood"]["other"]["scores"].items():
        scores = [prediction.id_score for prediction in model.predict([folders.test, folders.unknown], score=name)]
        assert metrics["auroc"] == pytest.approx(roc_auc_score([1] * 21 + [0] * 10, scores))


@pytest.mark.slow
def test_the_example_takes_the_flags_of_train_under_accelerate(clip, folders, tmp_path):
    flags = [folders.train, "--output", tmp_path, "--backbone", clip, "--shots", 4, "--recipe", "paper"]
    flags += ["--crops", 8, "--keep", 1, "--ood-prompts", 3]
    command = [sys.executable, "-m", "accelerate.commands.launch", ROOT / "examples/train_idlike.py", *flags]
    subprocess.run(list(map(str, command)), check=True, env=os.environ)
    settings = IDLikeCLIP.from_pretrained(tmp_path).head.training["settings"]
    assert (settings["recipe"], settings["steps"], settings["num_ood_prompts"]) == ("paper", 3 * 12, 3)
