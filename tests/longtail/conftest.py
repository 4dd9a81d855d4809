import pytest

from tests import tiny
from tests.longtail.training import COLOURS, COUNTS


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("longtail")
    for name, count in COUNTS.items():
        tiny.save_photos(root / "train", {name: COLOURS[name]}, count, seed=count)
    tiny.save_photos(root / "test", COLOURS, 4, seed=1)
    tiny.save_photos(root / "outliers", tiny.UNKNOWN, 6, seed=3)
    return root
