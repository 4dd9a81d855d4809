import socket
import subprocess
import sys

import evaluate
import pytest
import torch

from hf_ood_prompt.errors import InputError
from hf_ood_prompt.metrics import detection_metrics, load_metric, metric_path

# In float32 all of these are 1.
ID, OOD = [1 - 1e-12 * n for n in (1, 2, 4, 4, 7)], [1 - 1e-12 * n for n in (3, 4, 6, 9)]
INPUTS = {"predictions": ID + OOD, "references": [1] * len(ID) + [0] * len(OOD)}
EXPECTED = detection_metrics(ID, OOD)


@pytest.fixture(autouse=True)
def no_network(monkeypatch, tmp_path):
    monkeypatch.setattr(evaluate.config, "HF_METRICS_CACHE", tmp_path)
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: pytest.fail(f"Looked up {host}"))


@pytest.mark.parametrize("name", EXPECTED)
def test_each_module_reports_its_metric(name):
    metric = evaluate.load(metric_path(name))
    assert metric.name == name
    assert metric.compute(**INPUTS) == {name: EXPECTED[name]}


def test_batches_and_single_inputs_add_up():
    metric = load_metric("ood_detection")
    metric.add_batch(predictions=torch.tensor(ID, dtype=torch.float64), references=torch.ones(len(ID), dtype=bool))
    metric.add_batch(predictions=[], references=[])
    for score in OOD:
        metric.add(prediction=score, reference=0)
    assert metric.compute() == EXPECTED


def test_combined_modules_take_single_inputs_and_options():
    combined = evaluate.combine([metric_path(name) for name in EXPECTED])
    for score, reference in zip(*INPUTS.values(), strict=True):
        combined.add(score, reference)
    assert combined.compute(tpr=0.5, positive="ood") == detection_metrics(ID, OOD, 0.5, "ood") != EXPECTED


@pytest.mark.parametrize(
    ("score", "reference", "message"), [(0.5, 0.7, "not 0.7"), (0.5, 2, "not 2"), (float("nan"), 1, "NaN")]
)
def test_bad_values_are_refused_on_every_way_in_and_not_kept(score, reference, message):
    metric = load_metric("ood_detection")
    with pytest.raises(InputError, match=message):
        metric.add(prediction=score, reference=reference)
    for method in (metric.add_batch, metric.compute):
        with pytest.raises(InputError, match=message):
            method(predictions=[0.1, score], references=[1, reference])
    assert metric.compute(**INPUTS) == EXPECTED


@pytest.mark.parametrize(
    ("scores", "references", "message"),
    [([], [], "at least one"), ([1, 2], [1, 1], "0 OOD"), ([1, 2], [1], "2 predictions and 1 references")],
)
def test_incomplete_input_is_refused_and_the_module_stays_usable(scores, references, message):
    metric = load_metric("ood_detection")
    with pytest.raises(InputError, match=message):
        metric.compute(predictions=scores, references=references)
    assert metric.compute(**INPUTS) == EXPECTED


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'auroc'"):
        load_metric("aurocc")


def test_the_plain_functions_do_not_import_evaluate():
    code = "import sys, hf_ood_prompt.metrics; print('evaluate' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
