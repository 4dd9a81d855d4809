import subprocess
import sys

import pytest

from hf_ood_prompt import __version__

SCRIPT = """
import sys
from hf_ood_prompt.cli import main
try:
    main(sys.argv[1:])
except SystemExit as stop:
    print(stop.code, *sys.modules)
"""


def imported_by(*arguments):
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, *arguments], text=True)
    status, *modules = output.splitlines()[-1].split()
    assert status == "0"
    return set(modules)


def test_help_imports_no_heavy_library():
    assert not imported_by("train", "--help") & {"torch", "transformers", "numpy", "huggingface_hub"}


@pytest.mark.slow
def test_predict_imports_nothing_for_training_or_reports(saved, folders):
    unwanted = {"datasets", "evaluate", "matplotlib", "onnx", "transformers", "peft", "accelerate"}
    unwanted |= {"hf_ood_prompt.metrics", "hf_ood_prompt.idlike", "scipy", "sklearn"}
    assert not imported_by("predict", "--device", "cpu", saved, folders.test / "red/0.png") & unwanted


@pytest.mark.slow
def test_the_whole_model_imports_nothing_for_training_or_reports(saved, folders):
    unwanted = {"datasets", "evaluate", "matplotlib", "onnx", "transformers.trainer", "transformers.pipelines"}
    unwanted |= {"hf_ood_prompt.metrics", "hf_ood_prompt.idlike.trainer", "transformers.models.clip.tokenization_clip"}
    assert not imported_by("predict", "--score", "mcm", saved, folders.test / "red/0.png") & unwanted


def test_the_version(run):
    assert run("--version").out == f"hf-ood-prompt {__version__}\n"
