"""The app, in real Chromium. With SCREENSHOTS set to a folder, each screen is saved there."""

import base64
import io
import os
import shutil
import socket
import threading
import zipfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pillow_heif
import pytest
import uvicorn
from fastapi.testclient import TestClient
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from hf_ood_prompt import load_model
from hf_ood_prompt.app import server
from hf_ood_prompt.app.opening import open_workspace
from tests.listening import listening

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = "<i>red</i> ${1+1} {{7}}"
expect.set_options(timeout=60_000)
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("Install Chromium, or name it in the variable CHROMIUM.")
    with sync_playwright() as playwright:
        flags = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        own = ("http://127.0.0.1:", "http://[::1]:", "data:")
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request))
        yield page
    assert not faults


@contextmanager
def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        running = uvicorn.Server(uvicorn.Config(app, log_level="error"))
        thread = threading.Thread(target=running.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            running.should_exit = True
            thread.join()


@pytest.fixture
def space(saved, page, tmp_path):
    """The editor is open on a trained model."""
    space = open_workspace(tmp_path / "project", str(saved), None)
    with serving(server.create_app(space)) as url:
        page.goto(url)
        yield space


def look(page, name):
    for width, scheme in ((390, "dark"), (390, "light"), (1280, "dark"), (1280, "light")):
        if folder := os.environ.get("SCREENSHOTS"):
            page.set_viewport_size({"width": width, "height": 720})
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=Path(folder, f"{name}-{width}-{scheme}.png"), full_page=True)


def has_ipv6():
    with suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False


def tab(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def card(page, name):
    return page.locator(f'[data-class="{name}"]')


def choose(where, files):
    where.locator("input[type=file]:not([webkitdirectory])").set_input_files(files)


def drag(page, where, *paths):
    """As from a file manager."""
    where.scroll_into_view_if_needed()
    box, session = where.bounding_box(), page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": box["x"] + 20, "y": box["y"] + 20, "data": data})


def says(page, text):
    expect(page.get_by_role("status")).to_contain_text(text)
    expect(page.locator("body.busy")).to_have_count(0)


def press(where, name):
    where.get_by_role("button", name=name, exact=True).click()


@pytest.mark.slow
def test_from_an_empty_page_through_a_kill_to_a_model(page, clip, folders, tmp_path, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:9")
    command, fresh = ["app", "--backbone", clip, "--project", tmp_path / "project"], page.locator("#fresh")
    (tmp_path / "notes.txt").write_text("text"), (tmp_path / "fake.jpg").write_text("text")
    pillow_heif.from_pillow(Image.open(folders.test / "red/0.png")).save(tmp_path / "phone.heic")
    with listening(*command) as (_, url):
        page.goto(url)
        expect(page.locator("#about")).to_contain_text(str(tmp_path / "project"))
        look(page, "empty")
        choose(fresh, [tmp_path / "notes.txt", tmp_path / "fake.jpg"])
        says(page, "fake.jpg was left out, because it cannot be used as a photo")
        expect(page.locator("[data-class]")).to_have_count(1)
        choose(fresh, [*sorted(folders.train.glob("red/*")), tmp_path / "phone.heic", folders.test / "green/0.png"])
        says(page, "14 photos are now in “Class 1”")
        page.wait_for_function("() => [...document.images].every(image => image.naturalWidth)")
        card(page, "Class 1").get_by_label("Class name").fill(MARKUP)
        page.keyboard.press("Enter")
        says(page, "Renamed")
        drag(page, fresh, folders.train / "green", folders.train / "blue_sky")
        expect(page.locator("[data-class]")).to_have_count(4)
        says(page, "12 photos are now in")
        card(page, MARKUP).locator(".tile").last.click()
        look(page, "selected")
        page.get_by_label("Move to").select_option("green")
        says(page, "1 photo left its earlier card")
        page.get_by_label("Name of a new class").fill("none of these")
        page.keyboard.press("Enter")
        says(page, "sounds like no class")
        press(page, "Train")
        says(page, "Trained")
    with listening(*command, "--host", "::1" if has_ipv6() else "127.0.0.1") as (_, url):
        page.goto(url)
        expect(card(page, "green").locator(".tile img")).to_have_count(13)
        page.wait_for_function("() => [...document.images].every(image => image.naturalWidth)")
        look(page, "teach")
        tab(page, "Share")
        with page.expect_download() as download:
            page.get_by_text("Download as a zip file").click()
        zipfile.ZipFile(download.value.path()).extractall(tmp_path)
        assert load_model(tmp_path / "model", backbone=clip).predict(folders.test / "red/1.png")[0].label == MARKUP
        press(page, "Undo")
        expect(page.get_by_role("button", name="Train", exact=True)).to_be_visible()


@pytest.mark.slow
def test_an_answer_goes_to_the_photo_on_screen_in_each_tab(page, space, folders):
    tab(page, "Review")
    drag(page, page.locator("#folder"), folders.unknown, folders.test)
    says(page, "It sorted 31 photos")
    look(page, "review")
    other = page.context.new_page()
    other.goto(page.url)
    first = other.locator("#question").get_attribute("data-photo")
    other.route("**/api/state*", lambda route: route.abort())  # It does not hear of the other tab's answer.
    press(page, "Skip")
    second = page.locator("#question").get_attribute("data-photo")
    press(page.locator("#question"), "green")
    says(page, "now decided otherwise:")
    other.get_by_label("Or type a new class").fill("None of these")
    other.keyboard.press("Enter")
    says(page, "1 photo is now in “None of these”")
    assert first != second and (space.cards["green"][-1], space.cards[""]) == (second, [first])
    press(page, "Undo")
    says(page, "1 photo is now in “green”")
    assert space.cards[""] == []

    for photo in [photo for photo, name in space.project.file_names.items() if name.startswith("test/blue_sky/")][:2]:
        page.locator(f'.tile[data-photo="{photo}"]').click()
    page.get_by_label("Move to").select_option("red")
    says(page, "2 photos are now in “red”")
    with page.expect_download() as download:
        page.get_by_text("Download the table").click()
    rows = Path(download.value.path()).read_text().splitlines()
    assert len(rows) == 32 and sum(row.startswith("test/blue_sky/") and ",red," in row for row in rows) >= 2


@pytest.mark.slow
def test_trying_correcting_removing_and_the_webcam(page, space, folders):
    tab(page, "Try")
    choose(page.locator("#try"), folders.unknown / "grey/0.png")
    expect(page.locator("#verdict")).to_have_text("None of these")
    look(page, "try")
    for name in ("red", "green"):
        press(page, name)
        expect(page.locator("#verdict")).to_have_text(name)
    assert [len(photos) for photos in space.cards.values()] == [12, 13, 12, 0]
    other = page.context.new_page()
    other.goto(page.url)
    press(other, "Undo")
    expect(page.locator("#verdict")).to_have_text("red")
    other.close()
    press(page, "green")
    expect(page.locator("#verdict")).to_have_text("green")
    tab(page, "Teach")
    page.once("dialog", lambda dialog: dialog.dismiss())
    press(card(page, "red"), "Remove")
    card(page, "green").locator(".tile").last.click()
    press(page.locator("#selection"), "Remove")
    says(page, "Removed 1 photo")
    tab(page, "Try")
    expect(page.locator("#verdict")).to_have_text("None of these")
    tab(page, "Teach")
    press(card(page, "red"), "Webcam")
    for count in (13, 14):
        start = page.evaluate("() => document.querySelector('video').currentTime")
        page.wait_for_function(f"() => document.querySelector('video').currentTime > {start} + 0.5")
        press(page, "Take a photo")
        expect(card(page, "red")).to_contain_text(f"{count} photos")
    look(page, "webcam")
    press(page, "Close")
    page.once("dialog", lambda dialog: dialog.accept())
    press(card(page, "red"), "Remove")
    says(page, "Removed the class")
    assert space.model.class_names == ["blue_sky", "green"]


def test_the_strictness_is_what_the_page_shows(page, space):
    before = space.model.head.thresholds["default"]
    tab(page, "Strictness")
    page.locator("#cut").click()
    page.locator("#cut").blur()
    page.locator("#cut").fill("")
    page.keyboard.press("Enter")
    says(page, "Type a number")
    assert space.model.head.thresholds["default"] == before
    page.locator("#cut").fill("-3.25")
    page.keyboard.press("Enter")
    expect(page.get_by_text("You chose this")).to_be_visible()
    assert space.model.threshold == -3.25
    page.locator("#slider").press("ArrowRight")
    expect(page.locator("#cut")).to_have_value("-3.2")
    look(page, "strictness")
    press(page, "Make it automatic again")
    says(page, "automatic again")
    assert space.model.head.thresholds["default"] == before


@pytest.mark.slow
def test_slow_work_shows_through_a_reload_and_the_push_arrives(page, space, clip, hub, monkeypatch):
    go_on, push = threading.Event(), space.model.push_to_hub
    monkeypatch.setattr(space.model, "push_to_hub", lambda *args, **more: go_on.wait(60) and push(*args, **more))
    tab(page, "Share")
    look(page, "share")
    page.locator("#repo").fill("user/colours")
    with page.expect_request("**/push"):
        press(page, "Upload")
    page.reload()
    expect(page.get_by_role("status")).to_contain_text("Working")
    expect(page.locator("#output")).to_have_js_property("inert", True)
    go_on.set()
    expect(page.locator("body.busy")).to_have_count(0)
    assert load_model("user/colours", backbone=clip).class_names == space.model.class_names


def test_a_read_only_page_names_its_classes_and_can_only_try(page, model, folders, monkeypatch):
    app, own = server.create_app(None, model), {"X-App": "1"}
    with serving(app) as url:
        page.goto(url)
        expect(page.locator("#about")).to_contain_text("blue_sky, green, red")
        choose(page.locator("#try"), folders.test / "green/0.png")
        expect(page.locator("#verdict")).to_have_text("green")
        look(page, "demo")
    Image.new("1", (9000, 9000)).save(bomb := io.BytesIO(), "PNG")
    client = TestClient(app, headers=own)
    for content in (bomb.getvalue(), url.encode()):
        assert client.post("/api/try", content=content).status_code == 400
    assert client.post("/api/do/train", json={}).status_code in (404, 405)
    monkeypatch.setattr(server, "MAX_WAITING", 0)
    assert client.post("/api/try", content=b"x").status_code == 503


def test_who_may_change_a_model(run, saved, tmp_path):
    assert "--password or --read-only" in run("app", "--host", "0.0.0.0", "--port", 0).err
    space = open_workspace(tmp_path, str(saved), None)
    guarded = TestClient(server.create_app(space, password="se:cret", local=False))
    for given, status in (("me:wrong", 401), (":se:cret", 200), ("me:se:cret", 200)):
        header = {"Authorization": f"Basic {base64.b64encode(given.encode()).decode()}"}
        assert guarded.get("/api/state", headers=header).status_code == status
    local = TestClient(server.create_app(space), "http://localhost")
    for host, status in (("localhost:1", 200), ("[::1]:1", 200), ("elsewhere.test", 403)):
        assert local.get("/api/state", headers={"Host": host}).status_code == status
    assert local.post("/api/do/train", json={}).status_code == 403
