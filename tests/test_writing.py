import errno
from pathlib import Path

import pytest

from hf_ood_prompt.writing import write_whole


@pytest.mark.parametrize("flag", ["--report", "--json"])
def test_a_full_disk_leaves_the_old_result(run, saved, folders, tmp_path, monkeypatch, flag):
    def fill_up(file, text, **_):
        file.write_bytes(text[:10].encode())
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "result").write_text("old")
    monkeypatch.setattr(Path, "write_text", fill_up)
    result = run("evaluate", saved, "--id", folders.test, flag, tmp_path / "result")
    assert result.status == 1 and "No space left" in result.err
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_links_modes_and_standard_output_stay(tmp_path, capfd):
    file = tmp_path / "file"
    file.touch(0o600)
    (tmp_path / "link").symlink_to(file)
    write_whole(tmp_path / "link", "new")
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("new", 0o600)
    write_whole("/dev/stdout", "shown")
    assert capfd.readouterr().out == "shown"
