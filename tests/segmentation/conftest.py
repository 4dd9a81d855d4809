from types import SimpleNamespace

import pytest

from hf_ood_prompt import FewShotSegmenter
from tests.segmentation import scenes


@pytest.fixture(scope="session")
def dinov2(tmp_path_factory):
    return scenes.save_dinov2(tmp_path_factory.mktemp("dinov2"))


@pytest.fixture(scope="session")
def resnet(tmp_path_factory):
    return scenes.save_resnet(tmp_path_factory.mktemp("resnet"))


@pytest.fixture(scope="session")
def boxes(tmp_path_factory):
    root = tmp_path_factory.mktemp("boxes")
    (root / "classes.txt").write_text("\n".join(scenes.CLASSES) + "\n")
    return SimpleNamespace(
        classes=root / "classes.txt",
        train=scenes.save_scenes(root / "train", 12, seed=0),
        test=scenes.save_scenes(root / "test", 3, seed=1, sizes=[(64, 48), (51, 70), (130, 97)]),
    )


@pytest.fixture(scope="session")
def base_folder(dinov2, boxes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    scenes.train(dinov2, boxes.train, folder, num_train_epochs=20).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def adapted_folder(base_folder, boxes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapted")
    FewShotSegmenter.from_pretrained(base_folder).adapt(boxes.train, shots=1).save_pretrained(folder)
    return folder


@pytest.fixture
def base(base_folder):
    return FewShotSegmenter.from_pretrained(base_folder)


@pytest.fixture
def adapted(adapted_folder):
    return FewShotSegmenter.from_pretrained(adapted_folder)
