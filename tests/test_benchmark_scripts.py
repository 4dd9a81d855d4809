"""Each script in benchmarks/ runs at a tiny size, and prints its figures. Their values are not judged here."""

import importlib
import re
import runpy
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest
from PIL import Image
from transformers import CLIPConfig

from tests import tiny
from tests.segmentation import scenes
from tests.selective import test_model as selective

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("empty_cache")]
SCRIPTS = Path(__file__).parents[1] / "benchmarks"
KNOWN = tiny.KNOWN | {"yellow": (230, 220, 40)}
ON_A_SET = {
    "against_pytorch_ood": r"`relative_mahalanobis` \| [\d.]+ / [\d.]+ / [\d.]+ \|",
    "baselines": r"`default` \| [\d.]+ \|",
    "conditions": r"(?s)All photos, default, after the answers \| [\d.]+ / [\d.]+ / .*nearest neighbour \| [\d.]+ /",
    "corrections": r"1 shot beside 12 \| [\d.]+ / [\d.]+ \|",
    "decisions": r"Mean confidence / accuracy \| [\d.]+ / [\d.]+ \|",
    "detection": r"without the focus \| [\d.]+ / [\d.]+ \|",
    "drift": r"30%, any look-alikes \| [\d.]+ \|",
    "export": r"int8 \| [\d.]+ / [\d.]+ \|",
    "odin_and_outliers": r"`odin` \| [\d.]+ \|",
    "recipes": r"`locoop` \| [\d.]+ / [\d.]+",
    "suspects": r"(?s)Wrong labels, of 2 a set \| \d / \d \|.*After answering the sheet \| [\d.]+ /",
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("sets")
    folders = {"pets/train": (KNOWN, 9), "pets/test": (KNOWN, 4), "pets/near": (tiny.UNKNOWN, 6)}
    folders |= {"far": (tiny.UNKNOWN, 1), "birds/seen": (selective.COLOURS, 2), "birds/unseen": (selective.UNSEEN, 2)}
    dim = {name: tuple(value // 2 for value in colour) for name, colour in KNOWN.items()}
    folders |= {"pets/shifted": (dim, 4), "pets/shifted_near": (tiny.UNKNOWN, 2)}
    for seed, (name, (colours, count)) in enumerate(folders.items()):
        tiny.save_photos(root / name, colours, count, seed)
    selective.write_table(root / "birds/attributes.csv", selective.COLOURS | selective.UNSEEN)
    for (name, colour), count in zip(KNOWN.items(), (12, 8, 4, 2), strict=True):
        tiny.save_photos(root / "grocery-longtail/train", {name: colour}, count, seed=10)
    for name, source in (("test", "pets/test"), ("near", "pets/near")):
        shutil.copytree(root / source, root / "grocery-longtail" / name)
    tiny.save_photos(root / "grocery-longtail/outliers", tiny.UNKNOWN, 1, seed=11)
    scenes.save_scenes(root / "streets/train", 6, seed=0), scenes.save_scenes(root / "streets/test", 1, seed=1)
    (root / "streets/classes.txt").write_text("road\nsky\nsign\ncar\npedestrian")
    return root


@pytest.fixture
def load(siglip, hub, tmp_path, monkeypatch):
    """Imports a script. The loopback Hub answers for the real backbone with a tiny one."""
    hub.add_repo("google/siglip-base-patch16-224", siglip)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(SCRIPTS)
    yield importlib.import_module
    # The scripts have common names, and one of them puts stand-ins for packages among the modules.
    own = {file.stem for file in SCRIPTS.glob("*.py")} | {"pytorch_ood", "torchvision", "torchmetrics"}
    for name in [name for name in sys.modules if name.partition(".")[0] in own]:
        del sys.modules[name]


@pytest.fixture
def printed(load, capsys, monkeypatch):
    def run_script(name, *arguments, **smaller):
        """`smaller` replaces constants of a script that has a `main`."""
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        if smaller:
            vars(script := load(name)).update(smaller)
            script.main()
        else:
            runpy.run_path(str(SCRIPTS / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run_script


def test_no_script_is_left_out():
    others = {"app", "feeding", "longtail", "segmentation", "selective", "serving", "shipping"}
    others |= {"cpu_limit", "speed", "tasks", "training_time", "workloads"}
    assert {file.stem for file in SCRIPTS.glob("*.py")} == ON_A_SET.keys() | others


@pytest.mark.parametrize("name", ON_A_SET)
@pytest.mark.exhaustive
def test_the_scripts_on_a_data_set(name, printed, data):
    smaller = {"detection": {"DRAWS": 1}, "corrections": {"COUNTS": (5,)}, "decisions": {"DRAWS": 1}}.get(name, {})
    flags = {
        "baselines": ["--gl-mcm"],
        "drift": ["--batches", 1],
        "odin_and_outliers": ["--odin"],
        "recipes": ["--crops", 2, "--steps", 1],
    }.get(name, [])
    out = printed(name, data, "--sets", "pets", "--seeds", 1, "--work", data / "models", *flags, **smaller)
    assert re.search(ON_A_SET[name], out), out


def test_photos_are_moved_off_centre(load, tmp_path):
    dot = Image.new("RGB", (41, 41))
    dot.putpixel((20, 20), (255, 0, 0))
    (tmp_path / "far").mkdir(), (tmp_path / "dots/train/red").mkdir(parents=True)
    for index in range(20):
        dot.save(tmp_path / f"dots/train/red/{index}.png")
    moved = load("detection").off_centre(tmp_path, ["dots"], tmp_path / "moved")
    distances = [abs(at - 20) for file in moved.rglob("*.png") for at in Image.open(file).getbbox()[:2]]
    assert len(distances) == 40 and min(distances) < 3 and 7 < max(distances) <= 10


@pytest.mark.exhaustive
def test_longtail(printed, load, data):
    script = load("longtail")
    short = partial(script.LongTailTrainingArguments, max_steps=2)
    out = printed("longtail", data, "--seeds", 1, LongTailTrainingArguments=short)
    assert all(re.search(rf"{re.escape(title)} \| [\d.]+ \|", out) for title in script.VARIANTS)


@pytest.mark.exhaustive
def test_selective(printed, data):
    assert re.search(r"Ridge regression to the attributes \| [\d.]+ \|", printed("selective", data, "--seeds", 1))


@pytest.mark.exhaustive
def test_segmentation(printed, load, data, hub, tmp_path):
    hub.add_repo("facebook/dinov2-small", scenes.save_dinov2(tmp_path / "dinov2"))
    script = load("segmentation")
    smaller = {
        "SHOTS": (1,),
        "VARIANTS": {script.OURS: {}},
        "SegmenterConfig": partial(script.SegmenterConfig, **scenes.SIZES),
        "SegmenterTrainingArguments": partial(script.SegmenterTrainingArguments, max_steps=2),
    }
    assert re.search(r"and prototypes \| [\d.]+ \|", printed("segmentation", data, "--draws", 1, **smaller))


@pytest.mark.exhaustive
def test_cpu_limit(printed, saved, folders):
    out = printed("cpu_limit", saved, folders.test, SCRIPTS.parent, "--photos", 4, "--rounds", 1)
    assert re.search(r"Our `predict` \| [\d.]+ \|", out) and "0 of 4 decisions differ" in out, out


@pytest.mark.exhaustive
def test_app(printed):
    assert re.search(r"under review: [\d.]+ s", printed("app", "--classes", 3, "--photos", 30))


@pytest.mark.exhaustive
def test_shipping(printed, load):
    """Its processes would each spend seconds on imports, so they predict in this one."""
    script = load("shipping")
    out = printed("shipping", "--classes", 12, "--rounds", 1, in_new_process=script.predict_one)
    shipped, whole = map(float, re.search(r"\| 12 \| ([\d.]+) MB \| ([\d.]+) MB", out).groups())
    assert 0 < shipped < whole


@pytest.mark.exhaustive
def test_training_time(printed, data):
    out = printed("training_time", data, SCRIPTS.parent, "--nameless", "pets", "--named", "pets")
    assert re.search(r"pets: fit [\d.]+ s, encoding its 36 photos [\d.]+ s, ratio [\d.]+", out), out
    assert re.search(r"pets: fit [\d.]+ s, the other checkout's [\d.]+ s, ratio [\d.]+", out), out


@pytest.mark.exhaustive
def test_serving(load, saved, folders, tmp_path, capsys):
    script = load("serving")
    script.memory(tmp_path / "memory", rounds=1, reviewed=(10,))
    script.uploads(tmp_path / "uploads", count=4, mb=0.5, limits=(1,))
    script.speed(saved, folders.unknown)
    assert re.search(
        r"review of 10 photos.*the next request gets 200.*10 of 10 the same", capsys.readouterr().out, re.S
    )


@pytest.mark.exhaustive
def test_speed_and_feeding(load, tmp_path, capsys):
    workloads = load("workloads")
    names, photos = workloads.class_names, workloads.write_photos
    text, vision = {"num_hidden_layers": 1, "intermediate_size": 8}, tiny.TOWER | {"patch_size": 56}
    workloads.CLIPConfig = lambda **_: CLIPConfig(text_config=text, vision_config=vision)
    workloads.class_names = lambda count: names(min(count, 3))
    workloads.write_photos = lambda folder, classes, each, seed=0: photos(folder, classes, min(each, 6), seed)
    speed, feeding = load("speed"), load("feeding")
    speed.IDLikeConfig = partial(speed.IDLikeConfig, num_ood_prompts=2)
    speed.AuthorsManner = lambda classes, _: workloads.AuthorsManner(classes, 2)
    vars(feeding).update(
        CROPS=2, KEEP=1, ROUNDS=1, trainer_for=partial(speed.trainer_for, crops=2, keep=1, max_steps=1)
    )
    for number, part in enumerate([*speed.PARTS.values(), *feeding.PARTS.values()]):
        part(tmp_path / str(number))
        assert re.search(r"\d", capsys.readouterr().out), part
