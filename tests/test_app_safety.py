"""The app loses no work, hides no warning, and answers only its own page."""

import asyncio
import io
import json
import mimetypes
import shutil

import httpx2
import pytest
from fastapi.testclient import TestClient
from PIL import Image

from hf_ood_prompt import IDLikeConfig, InputError, load_images, load_model
from hf_ood_prompt.app import project as projects
from hf_ood_prompt.app import server
from hf_ood_prompt.app.opening import open_workspace
from hf_ood_prompt.data import labels
from hf_ood_prompt.errors import warn
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::hf_ood_prompt.OODPromptWarning")
BROKEN = "\ud800z"


@pytest.fixture
def origin(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "origin")


@pytest.fixture
def space(origin, tmp_path):
    return open_workspace(tmp_path / "project", str(origin), None)


@pytest.fixture
def empty(tmp_path):
    return open_workspace(tmp_path / "project", None, None)


def restarted(space, **loading):
    space.project.close()
    return open_workspace(space.project.folder, None, None, **loading)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.name != ".lock"}


def client_of(space, model=None):
    return TestClient(server.create_app(space, model), "http://localhost", headers={"x-app": "1"})


@pytest.mark.parametrize(
    "text",
    [
        b'{"name": "mine"}',
        b"{}",
        b"[]",
        b"\xff\x00\xfe",
        b'{"format_version": 1, "steps": [], "last_number": 0}',
        b'{"format_version": 2, "steps": [{"model": "../models/mine"}], "last_number": 1}',
    ],
)
def test_a_folder_with_another_project_json_is_left_alone(text, saved, tmp_path):
    shutil.copytree(saved, tmp_path / "models/mine")
    (tmp_path / "project.json").write_bytes(text)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="not this app's file"):
        open_workspace(tmp_path, None, None)
    assert contents(tmp_path) == before and len(list(tmp_path.iterdir())) == 2


def test_an_older_project_json_costs_no_later_model(space):
    file, models = space.project.folder / "project.json", space.project.folder / "models"
    older = file.read_bytes()
    space.set_threshold(-1.0)
    space.set_threshold(-2.0)
    before = contents(models)
    file.write_bytes(older)
    space = restarted(space)
    space.set_threshold(-3.0)
    assert restarted(space).model.threshold == -3.0
    space.undo(space.project.step.number)
    space.add_class("drops what Redo would restore")
    assert contents(models) == before


def test_only_the_apps_own_unchanged_models_are_deleted(space, saved, monkeypatch):
    models = space.project.folder / "models"
    shutil.copytree(saved, models / "mine")
    space.set_threshold(-1.0)
    space.set_threshold(-2.0)
    (models / "1/notes.txt").write_text("mine")
    other = load_model(models / "2")
    other.set_threshold(-7.0)
    other.save_pretrained(models / "2")
    monkeypatch.setattr(projects, "MOST_UNDONE", 1)
    space.set_threshold(-3.0)
    space.set_threshold(-4.0)
    assert sorted(each.name for each in models.iterdir()) == ["1", "2", "4", "5", "mine"]
    assert [each.name for each in (models / "1").iterdir()] == ["notes.txt"]
    assert load_model(models / "2").threshold == -7.0


@pytest.mark.parametrize("name", ["adapter_config.json", "detector.safetensors", "examples.safetensors"])
@pytest.mark.parametrize("fault", ["cut short", "overwritten", "gone"])
def test_a_damaged_last_model_gives_way_to_the_one_before(space, name, fault):
    space.set_threshold(-1.0)
    space.set_threshold(-2.0)
    space.add_class("later")
    file = space.project.folder / "models/3" / name
    file.write_bytes(file.read_bytes()[:-40] + (b"x" * 40 if fault == "overwritten" else b""))
    if fault == "gone":
        file.unlink()
    before = contents(space.project.folder / "models")
    space = restarted(space)
    assert space.model.threshold == -1.0 and "damaged" in space.project.step.news
    assert contents(space.project.folder / "models") == before
    assert "later" in next(space.project.folder.glob("project-*.json")).read_text()


def test_a_model_that_does_not_load_costs_no_other(space, tmp_path):
    space.set_threshold(-1.0)
    (space.project.folder / "models/1/detector.safetensors").write_bytes(b"")
    before = contents(space.project.folder)
    with pytest.raises(InputError, match="no earlier one"):
        space.undo(space.project.step.number)
    assert space.model.threshold == -1.0
    with pytest.raises(InputError, match="backbone"):
        restarted(space, backbone=tmp_path)
    assert contents(space.project.folder) == before


@pytest.mark.parametrize("then", ["nothing", "undo", "restart", "restart of an old project"])
@pytest.mark.parametrize("where", ["origin", "copy"])
def test_a_model_that_another_command_changed_is_not_saved_over(space, tmp_path, then, where):
    folder = tmp_path / where
    if then == "restart of an old project":
        folder = tmp_path / "origin"
    if where == "copy":
        space.save(str(folder), overwrite=True)
    other = load_model(folder)
    other.set_threshold(-7.0)
    other.save_pretrained(folder)
    space.set_threshold(-1.0)
    if then == "undo":
        space.undo(space.project.step.number)
    if then == "restart of an old project":
        file = space.project.folder / "project.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | {"stamps": {}, "models": {}}))
    if then.startswith("restart"):
        space = restarted(space)
    with pytest.raises(InputError, match="changed since"):
        space.save(str(folder), overwrite=True)
    assert load_model(folder).threshold == -7.0


def test_the_app_saves_over_its_own_saves(space, origin):
    for value in (-1.0, -2.0):
        space = restarted(space)
        space.set_threshold(value)
        space.save(str(origin), overwrite=True)
        assert load_model(origin).threshold == value


def test_warnings_reach_the_page_in_plain_words(clip, folders, tmp_path, monkeypatch):
    space = open_workspace(tmp_path / "project", None, None, backbone=clip)
    client = client_of(space)
    for name in ("red", "green"):
        files = sorted((folders.train / name).iterdir())[:4]
        space.add_class(name, [space.project.store(file.read_bytes(), file.name) for file in files])
    notices = client.post("/api/do/train", json={}).json()["notices"]
    assert notices == []

    frames = [Image.new("RGB", (40, 40), colour) for colour in ("red", "blue")]
    frames[0].save(film := io.BytesIO(), "GIF", save_all=True, append_images=frames[1:])
    assert "This photo holds several" in client.post("/api/try", content=film.getvalue()).json()["notices"][0]
    photo = client.post("/api/photos?name=film.gif", content=film.getvalue()).json()["photo"]
    notices = client.post("/api/do/assign", json={"photos": [photo], "to": "red"}).json()["notices"]
    assert any(each.startswith("“film.gif” holds several") for each in notices) and "`" not in "".join(notices)
    assert client.get("/api/state").json()["notices"] == notices

    monkeypatch.setattr(space, "train", lambda: warn("Something new (see --flag)."))
    assert client.post("/api/do/train", json={}).json()["notices"] == ["Something new."]


def test_the_page_runs_where_the_registry_calls_scripts_plain_text(empty, monkeypatch):
    mimetypes.init()
    for suffix in (".js", ".css", ".html"):
        monkeypatch.setitem(mimetypes.types_map, suffix, "text/plain")
    assert mimetypes.guess_type("page.js")[0] == "text/plain"
    client = client_of(empty)
    for path, kind in (("/", "text/html"), ("/page.js", "text/javascript"), ("/style.css", "text/css")):
        assert client.get(path).headers["content-type"].startswith(kind)


def test_a_malformed_host_is_refused_and_no_other_site_frames_the_page(empty, model):
    editor, demo = client_of(empty), client_of(None, model)
    for client in (editor, demo):
        for host in ("a{b.example", "", "localhost:99999", "a.example@localhost", "localhost/x", "localhost:1:2"):
            assert client.get("/api/state", headers={"Host": host}).status_code == 403
    for host, status in (("LOCALHOST:1", 200), ("[::1]:1", 200), ("127.0.0.1", 200), ("a.example", 403)):
        response = editor.get("/", headers={"Host": host})
        assert response.status_code == status and response.headers["x-frame-options"] == "DENY"
        assert response.headers["content-security-policy"].endswith("frame-ancestors 'none'")
        response = demo.get("/", headers={"Host": host})
        assert response.status_code == 200
        assert response.headers["content-security-policy"].endswith("frame-ancestors https://huggingface.co")


def test_an_action_is_a_json_object_of_limited_size(empty):
    client = client_of(empty)
    large = b'{"name": "a"' + b" " * server.MAX_ACTION_BYTES + b"}"
    for content, status in ((large, 413), (iter([large]), 413), (b"[]", 400), (b"[" * 100_000, 400), (b"", 400)):
        assert client.post("/api/do/add_class", content=content).status_code == status
    assert list(empty.cards) == [""]


def test_silent_connections_keep_no_visitor_out(model, folders):
    async def visit():
        reading = asyncio.Semaphore(0)

        async def silence():
            reading.release()
            await asyncio.Event().wait()
            yield b""

        transport = httpx2.ASGITransport(server.create_app(None, model))
        async with httpx2.AsyncClient(transport=transport, base_url="http://localhost", headers={"x-app": "1"}) as page:
            idle = [asyncio.create_task(page.post("/api/try", content=silence())) for _ in range(server.MAX_WAITING)]
            for _ in idle:
                await reading.acquire()
            response = await page.post("/api/try", content=(folders.test / "green/0.png").read_bytes())
            for task in idle:
                task.cancel()
            return response

    assert asyncio.run(visit()).json()["top"][0][0] == "green"


def test_a_name_with_a_lone_surrogate_is_refused_wherever_it_enters(space, folders):
    photo = folders.test / "green/0.png"
    for enter in (
        lambda: IDLikeConfig(class_names=[BROKEN]),
        lambda: IDLikeConfig(class_names=["a"], readable_names={"a": BROKEN}),
        lambda: load_images([(photo, BROKEN)]),
        lambda: space.model.update(add={BROKEN: [photo]}),
        lambda: space.model.update(classes=[BROKEN]),
        lambda: space.model.update(rename={"red": BROKEN}),
        lambda: space.model.update(negatives=[BROKEN]),
    ):
        with pytest.raises(InputError, match="broken character"):
            enter()
    client = client_of(space)
    for action, arguments in (("add_class", {}), ("rename", {"to": "a"}), ("remove_class", {})):
        response = client.post(f"/api/do/{action}", content=json.dumps({"name": BROKEN, **arguments}))
        assert response.status_code == 400 and response.json()["error"]
    assert [card["name"] for card in client.get("/api/state").json()["cards"]] == [*tiny.KNOWN, ""]


def test_a_project_that_such_a_name_disabled_opens(space, monkeypatch):
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(labels, "check_characters", lambda _: None)
        tokenize = space.model.backbone.tokenize
        earlier_release.setattr(space.model.backbone, "tokenize", lambda text: tokenize(text.replace("\ud800", "")))
        space.add_class("\udc80")
        space.rename("red", BROKEN)
    client = client_of(restarted(space))
    cards = {card["name"]: len(card["photos"]) for card in client.get("/api/state").json()["cards"]}
    assert cards == {"blue_sky": 12, "green": 12, r"\ud800z": 12, r"\udc80": 0, "": 0}
    assert client.post("/api/do/rename", json={"name": r"\ud800z", "to": "red"}).status_code == 200
