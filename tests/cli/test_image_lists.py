import csv

import pytest

NAMES = ["red/1.png", "green/0.png"]


@pytest.mark.parametrize("lines", ["{} 0\n{} -1\n", "{}\n{}\n", "file,label\n{},a\n{},b\n"])
def test_predict_and_review_take_image_lists(run, saved, folders, tmp_path, lines):
    listed = tmp_path / "list.txt"
    listed.write_text(lines.format(*NAMES))
    files = [folders.test / name for name in NAMES]
    result = run("predict", saved, listed, "--root", folders.test)
    assert (result.status, result.out) == (0, run("predict", saved, *files).out)
    assert run("review", saved, listed, "--root", folders.test, "--output", tmp_path / "sheet.csv").status == 0
    _, *rows = csv.reader((tmp_path / "sheet.csv").open())
    assert {(tmp_path / row[0]).resolve() for row in rows} == set(files)
    assert "--root" in run("predict", saved, listed).err


def test_a_folders_own_table_and_notes_do_not_stop_or_repeat_its_photos(run, saved, folders, tmp_path):
    photo = folders.test / NAMES[0]
    (tmp_path / "labels.csv").write_text(f"file,label\n{photo},red\n")
    (tmp_path / "notes.txt").write_text("Taken on Monday.\n")
    result = run("predict", saved, tmp_path / "labels.csv", tmp_path / "notes.txt", photo)
    assert (result.status, result.out.count(str(photo))) == (1, 1)
    assert "no list was given" in run("predict", saved, photo, "--root", tmp_path).err


def test_review_advises_no_update_of_a_model_without_examples(run, model, clip, folders, tmp_path):
    model.save_pretrained(tmp_path / "shared", with_examples=False)
    result = run("review", tmp_path / "shared", folders.test, "--backbone", clip, "--output", tmp_path / "sheet.csv")
    assert "without its examples" in result.err and "`update" not in result.err
