"""Windows's redirected stdout, simulated."""

import io
import shutil
import sys
from pathlib import Path

import pytest

from hf_ood_prompt.cli import main
from hf_ood_prompt.data.label_table import read_label_table


def test_redirected_predictions_can_be_read_back(saved, model, folders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONIOENCODING", raising=False)
    photos = shutil.copytree(folders.test / "red", Path("@猫 café"))
    with monkeypatch.context() as patch, io.TextIOWrapper(open("out.csv", "wb"), "cp1252", newline="\r\n") as stdout:
        patch.setattr(sys, "stdout", stdout)
        with pytest.raises(SystemExit, match="0"):
            main(["predict", str(saved), str(photos), "--format", "csv"])
    accepted = [file for file in sorted(photos.iterdir()) if not model.predict(file)[0].is_ood]
    Path("powershell.csv").write_text(Path("out.csv").read_text("utf-8"), "utf-16")
    for table in ("out.csv", "powershell.csv"):
        assert read_label_table(Path(table)) == (accepted, ["red"] * len(accepted))
