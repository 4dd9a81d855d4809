from collections import Counter

import pytest
from matplotlib.ft2font import FT2Font
from PIL import Image

from examples.demo_data import FONT, KNOWN, UNKNOWN, make_demo_data


@pytest.mark.slow
def test_demo_data_is_complete_distinct_and_seeded(tmp_path):
    def draw(name, seed):
        make_demo_data(tmp_path / name, seed)
        return {path.relative_to(tmp_path / name): path.read_bytes() for path in (tmp_path / name).rglob("*.jpg")}

    photos = draw("first", 0)
    assert Counter(path.parts[:2] for path in photos) == {
        **{("train", name): 10 for name in KNOWN},
        **{("test", name): 8 for name in KNOWN},
        **{("unknown", name): 6 for name in UNKNOWN},
    }
    assert len(set(photos.values())) == 102
    with Image.open(tmp_path / "first/train/anchor/00.jpg") as photo:
        assert (photo.format, photo.size) == ("JPEG", (224, 224))
    assert draw("again", 0) == photos != draw("other", 1)
    # A symbol that the font lacks would be drawn as an empty box.
    assert {ord(symbol) for symbol in (KNOWN | UNKNOWN).values()} <= FT2Font(str(FONT)).get_charmap().keys()
