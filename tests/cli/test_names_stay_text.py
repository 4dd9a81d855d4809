import csv
import json

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from hf_ood_prompt import IDLikeCLIP
from tests import tiny

NAMES = ["=1+1", "[x](y) <b>*z*|`", "esc\x1b[31m\n# {{7*7}}", "猫 ü", "_a_", "10", "2", "train"]


@pytest.fixture
def trained(run, clip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    colours = {name: [255 * (index >> bit & 1) for bit in range(3)] for index, name in enumerate(NAMES)}
    tiny.save_photos(tmp_path / "@data", colours, 7, seed=0)
    flags = ["--backbone", clip, "--shots", 4, "--eval-id", "@data", "--eval-ood", "a|<i>\x1b=@data/2"]
    result = run("train", "@data", "--output", "out", *flags)
    assert result.status == 0 and "\x1b" not in result.out
    return tmp_path / "out"


def test_names_are_exact_in_jsonl_and_harmless_in_csv_and_the_terminal(trained, run):
    rows = [json.loads(line) for line in run("predict", trained, "@data", "--format", "jsonl").out.splitlines()]
    assert all(row["label"] == row["path"].split("/")[1] for row in rows) and len(rows) == 56
    table = run("predict", trained, "@data").out
    assert "\x1b" not in table and len(table.splitlines()) == 57
    cells = list(csv.DictReader(run("predict", trained, "@data", "--format", "csv").out.splitlines()))
    assert all(row["path"].startswith("'@data") for row in cells)
    assert {"'=1+1", "猫 ü", "10"} < {row["label"] for row in cells}
    assert IDLikeCLIP.from_pretrained(trained).class_names == sorted(NAMES)


def test_names_render_literally_in_the_card(trained):
    card = ModelCard.load(trained / "README.md")
    html = MarkdownIt("commonmark").enable("table").render(card.text)
    listed = html.partition("<h2>Classes</h2>\n<p>")[2].partition("</p>")[0]
    assert listed == "10, 2, =1+1, [x](y) &lt;b&gt;*z*|`, _a_, esc\\x1b[31m\\n# {{7*7}}, train, 猫 ü"
    assert "<td>a|&lt;i&gt;\\x1b</td>" in html
