"""Each page's examples run, in order. The loopback Hub answers for the real backbones with tiny ones."""

import csv
import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import datasets
import pytest
import typer

import hf_ood_prompt
from hf_ood_prompt import cli, load_images, metrics
from tests import tiny
from tests.marks import exhaustive
from tests.segmentation import scenes
from tests.selective import test_model as selective

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(?<!<!-- not run -->\n)^```(sh|python)\n(.*?)^```", re.M | re.S)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())]
LONG_PAGES = ("export.md", "evaluation.md")
# These install, measure, or need a running server.
NOT_RUN = ("pip ", "make ", "python -m venv", "python benchmarks/", "git ", "curl ")
# The same examples, on fewer steps and pixels.
QUICKER = {
    "segment train": "segment train --epochs 1 --pixels 3072",
    'novel=["boat", "dog"]': 'novel=["boat", "dog"], pixels=3072',
    'SegmenterTrainingArguments("base")': 'SegmenterTrainingArguments("base", num_train_epochs=1)',
    "--shots 1,4 --seeds 3": "--shots 1,4 --seeds 1",
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What the pages take their reader to have."""
    root, fruit = (
        tmp_path_factory.mktemp("reader"),
        dict(zip(["apple", "lemon", "orange"], tiny.KNOWN.values(), strict=True)),
    )
    folders = {"photos/train": (fruit, 12), "photos/test": (fruit, 7), "shop/start": (fruit, 12)}
    folders |= {
        "photos/near": (tiny.UNKNOWN, 10),
        "photos/new": ({"apple": fruit["apple"]}, 2),
        "photos/far": (tiny.UNKNOWN, 1),
        "photos/other-things": (tiny.UNKNOWN, 2),
    }
    folders |= {"shop/new": ({"kiwi": (150, 120, 40)}, 4), "shop/camera": (fruit | tiny.UNKNOWN, 3)}
    folders |= {"validation/known": (fruit, 1), "validation/unknown": (tiny.UNKNOWN, 1)}
    folders |= {"photos/seen": (selective.COLOURS, 2), "photos/unseen": (selective.UNSEEN, 2)}
    folders |= {"photos/recent": (fruit, 7)}
    dim = {name: tuple(value * 3 // 4 for value in colour) for name, colour in fruit.items()}
    folders |= {"webcam/recent": (dim, 7), "webcam/test": (dim, 3), "webcam/near": (tiny.UNKNOWN, 2)}
    folders |= {"webcam/later": (dim, 7)}
    for seed, (name, (colours, count)) in enumerate(folders.items()):
        tiny.save_photos(root / name, colours, count, seed)
    for name, source in (("a.jpg", "apple"), ("b.jpg", "lemon")):
        shutil.copy(root / "validation/known" / source / "0.png", root / name)
    selective.write_table(root / "table.csv", selective.COLOURS | selective.UNSEEN)
    scenes.save_scenes(root / "scenes/train", 6, seed=0), scenes.save_scenes(root / "scenes/test", 2, seed=1)
    for name, text in {"words.txt": "wolf", "fruit.txt": "apple\nlemon", "classes.txt": "a\nb\nboat\nc\ndog"}.items():
        (root / name).write_text(text)
    rows = load_images(root / "photos/test").rename_column("label", "breed").cast_column("image", datasets.Image())
    rows.to_parquet(root / "set/data/test-00000-of-00001.parquet")
    scenes.save_dinov2(root / "dinov2"), scenes.save_resnet(root / "resnet")
    return root


def answer_a_question():
    with open("answers.csv") as sheet:
        header, first, *_ = csv.reader(sheet)
    Path("answers.csv").write_text(f"{','.join(header)}\n{first[0]},,unknown\n")


def run_line(line, run):
    program, *arguments = shlex.split(line, comments=True)
    if program == "python":
        runpy.run_path(str(ROOT / arguments[0]))["make_demo_data"](Path(arguments[1]))
    elif program != "hf-ood-prompt":
        subprocess.run(line, shell=True, check=True)
    elif arguments[0] in ("serve", "app"):  # They would not return, so only their flags are read.
        typer.main.get_command(cli.app).commands[arguments[0]].make_context(arguments[0], arguments[1:])
    else:
        if "--answers" in arguments:
            answer_a_question()
        result = run(*arguments)
        assert result.status == 0, (line, result.err)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "page", [exhaustive(page) if page.name in LONG_PAGES else page for page in PAGES], ids=lambda page: page.name
)
def test_the_examples_run(page, files, siglip, hub, run, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "reader"))
    backbones = {"google/siglip-base-patch16-224": siglip, "facebook/dinov2-small": "dinov2"}
    for name, folder in (backbones | {"microsoft/resnet-50": "resnet"}).items():
        hub.add_repo(name, folder)
    hub.add_repo("user/pets", "set", repo_type="dataset")
    blocks, names = BLOCK.findall(page.read_text()), {}
    if page.name != "README.md" and any(re.search(r' out\s|"out"', code) for _, code in blocks):
        run_line("hf-ood-prompt train photos/train --output out --shots 4 --steps 1 --words 0", run)
    for language, code in blocks:
        for slow, quick in QUICKER.items():
            code = code.replace(slow, quick)
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            for line in code.replace("\\\n", "").splitlines():
                if line.strip() and not line.startswith(NOT_RUN):
                    run_line(line, run)


def test_the_reference_has_every_public_name_and_command():
    listed = set(re.findall(r"::: hf_ood_prompt\.(\S+)", "".join(page.read_text() for page in ROOT.glob("docs/api/*"))))
    assert {*hf_ood_prompt.__all__, *(f"metrics.{name}" for name in metrics.__all__)} <= listed
    assert typer.main.get_command(cli.app).commands.keys() <= set(
        re.findall(r"`([\w-]+) ", (ROOT / "docs/cli.md").read_text())
    )
