import csv
import shutil
from pathlib import Path

import pytest

from hf_ood_prompt import InputError, OODPromptWarning, load_model
from hf_ood_prompt.analysis.answers import read_answers
from tests import tiny


def test_questions_are_doubtful_new_and_distinct(model, folders, new, tmp_path):
    for index in range(30):
        shutil.copy(folders.unknown / "grey/0.png", tmp_path / f"frame{index}.png")
    (tmp_path / "broken.png").write_text("no image")
    model.update(unknown=folders.unknown / "black/0.png")
    with pytest.warns(OODPromptWarning, match="broken.png"):
        questions = model.review([tmp_path, folders.test, new.test, folders.unknown / "black/0.png"], count=8)
    kinds = [Path(question).parent.name for question in questions]
    assert len(kinds) == 8 and kinds.count(tmp_path.name) == 1 and {"violet", "yellow"} < set(kinds)
    assert "black" not in kinds
    assert [q.guess for q in questions] == ["unknown" if p.is_ood else p.label for p in model.predict(questions)]
    assert len(model.review(folders.test / "red/0.png", count=5)) == 1


def test_rejected_photos_are_grouped_by_their_real_class(model, folders, new):
    groups = model.review([folders.test, new.test]).groups
    kinds = {"+".join({Path(each).parent.name for each in group}) for group in groups}
    # A group ends at the mean distance within a class, so not all of the 12 are in one.
    assert kinds == {"violet", "yellow"} and sum(map(len, groups)) > 6


def test_from_review_to_update_through_a_spreadsheet(run, saved, folders, new, decided, tmp_path):
    sheet = tmp_path / "answers.csv"
    command = ["review", saved, folders.test, folders.unknown, new.test, "--count", 9, "--output", sheet]
    assert "Likely new class" in run(*command, "--groups", tmp_path / "groups.csv").out
    assert "may hold answers" in run(*command).err
    assert "no answers yet" in run("update", saved, "--output", tmp_path / "out", "--answers", sheet).err
    header, *rows = csv.reader(sheet.read_text().splitlines())
    assert (header, len(rows), {row[2] for row in rows}) == (["path", "guess", "answer"], 9, {""})
    truth = {path: Path(path).parent.name for path, _, _ in rows[1:]}
    typed = {"grey": "Unknown ", "black": "unknown", "blue_sky": "Blue sky", "red": "RED"}
    lines = ["Path;Guess;Answer", f"{rows[0][0]};x;", *(f"{p};x;{typed.get(name, name)}" for p, name in truth.items())]
    sheet.write_bytes("\r\n".join([*lines, ";;", ""]).encode("utf-8-sig"))
    assert run("update", saved, "--output", tmp_path / "out", "--answers", sheet).status == 0
    expected = [None if name in tiny.UNKNOWN else name for name in truth.values()]
    assert decided(load_model(tmp_path / "out"), list(truth)) == expected


@pytest.mark.parametrize(
    ("row", "message"),
    [("a.png,red,yes", "is no answer"), ("a.png,red,#NAME?", "is no answer"), ("a.png,red,red,green", "3 columns")],
)
def test_what_is_no_class_is_refused(tmp_path, row, message):
    (tmp_path / "sheet.csv").write_text(f"path,guess,answer\n{row}\n")
    with pytest.raises(InputError, match=f"row 2.*{message}"):
        read_answers(tmp_path / "sheet.csv", ["red"])


def test_a_typing_slip_is_pointed_out_and_a_spreadsheets_number_is_no_new_class(model, folders, tmp_path):
    with pytest.warns(OODPromptWarning, match="'greeen' becomes a new class. Did you mean 'green'"):
        model.update(classes=["greeen", "007"])
    (tmp_path / "sheet.csv").write_text(f"path,answer\n{folders.unknown / 'grey/0.png'},7\n")
    assert model.update(answers=tmp_path / "sheet.csv").decisions[0].after == "007"
