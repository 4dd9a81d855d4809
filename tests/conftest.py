import os
from types import SimpleNamespace

import pytest
import torch
from huggingface_hub import constants

from hf_ood_prompt import IDLikeCLIP, load_images
from hf_ood_prompt.cli import main
from tests import tiny
from tests.loopback_hub import LoopbackHub

# `make test DEVICE=cuda` sets the variable. The processes that tests start inherit all of these.
DEVICE = os.environ["HF_OOD_PROMPT_DEVICE"] = os.environ.get("HF_OOD_PROMPT_DEVICE") or "cpu"
os.environ["ACCELERATE_USE_CPU"] = str(DEVICE == "cpu").lower()
# The same numbers on every machine; and models this small are slowed by threads.
os.environ |= {"HF_OOD_PROMPT_DTYPE": "float32", "NVIDIA_TF32_OVERRIDE": "0", "OMP_NUM_THREADS": "1"}
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests import ONNX Runtime themselves.
torch.set_num_threads(1)


def pytest_configure():
    try:
        torch.zeros(1, device=DEVICE)
    except (AssertionError, ImportError, RuntimeError) as error:
        raise pytest.UsageError(f"The tests cannot run on the device {DEVICE!r}: {error}") from error


@pytest.fixture(scope="session", autouse=True)
def _session_cache(tmp_path_factory):
    os.environ["HF_OOD_PROMPT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    constants.HF_ASSETS_CACHE = os.environ["HF_ASSETS_CACHE"] = str(tmp_path_factory.mktemp("assets"))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_OOD_PROMPT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    return tiny.save_clip(tmp_path_factory.mktemp("clip"))


@pytest.fixture(scope="session")
def siglip(tmp_path_factory):
    return tiny.save_siglip(tmp_path_factory.mktemp("siglip"))


@pytest.fixture(params=["clip", "siglip"])
def backbone(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("colours")
    return SimpleNamespace(
        train=tiny.save_photos(root / "train", tiny.KNOWN, 12, seed=0),
        test=tiny.save_photos(root / "test", tiny.KNOWN, 7, seed=1),
        unknown=tiny.save_photos(root / "unknown", tiny.UNKNOWN, 5, seed=2),
    )


@pytest.fixture(scope="session")
def photos(folders):
    return load_images(folders.train)


@pytest.fixture(scope="session")
def saved(clip, photos, tmp_path_factory):
    """The folder of a trained model. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("saved")
    tiny.train(clip, photos, folder).save_pretrained(folder)
    return folder


@pytest.fixture
def model(saved):
    return IDLikeCLIP.from_pretrained(saved)


@pytest.fixture
def hub(tmp_path):
    with LoopbackHub() as server, server.in_process(tmp_path / "hf-home"):
        yield server


@pytest.fixture
def run(capsys):
    """The command line, in this process."""

    def run_command(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err)

    return run_command
