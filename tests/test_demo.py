from importlib import import_module
from pathlib import Path

import pytest
from PIL import Image

from hf_ood_prompt import load_model


@pytest.mark.slow
def test_the_demo_ends_with_a_few_lines_and_a_picture(siglip, tmp_path, capsys, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")
    example = import_module("train_idlike")
    example.make_demo_data(tmp_path / "photos")
    example.demo(tmp_path, siglip)
    out, err = capsys.readouterr()
    rejected = sum(each.is_ood for each in load_model(tmp_path / "model").predict(tmp_path / "photos/unknown"))
    assert len(out.strip().splitlines()) == 4 and f"it rejects {rejected / 30:.0%}" in out
    assert "{'" not in out + err and "AUROC" not in out + err
    with Image.open(out.split()[-1]) as picture:
        assert picture.width > 1000
