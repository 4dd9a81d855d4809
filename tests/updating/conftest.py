from types import SimpleNamespace

import pytest

from tests import tiny

NEW = {"yellow": (230, 220, 40), "violet": (150, 40, 200)}


@pytest.fixture(scope="session")
def new(tmp_path_factory):
    """Photos of two more classes."""
    root = tmp_path_factory.mktemp("new")
    return SimpleNamespace(
        train=tiny.save_photos(root / "train", NEW, 4, seed=7), test=tiny.save_photos(root / "test", NEW, 6, seed=8)
    )


@pytest.fixture
def decided():
    return lambda model, images: [None if p.is_ood else p.label for p in model.predict(images)]
