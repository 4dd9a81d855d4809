"""The app, in real Chromium. With SCREENSHOTS set to a folder, each screen is saved there."""

import base64
import csv
import io
import os
import shutil
import socket
import threading
import zipfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pillow_heif
import pytest
import uvicorn
from fastapi.testclient import TestClient
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from hf_ood_prompt import load_model
from hf_ood_prompt.app import server
from hf_ood_prompt.app.opening import open_workspace
from hf_ood_prompt.fewshot.conditions import Conditions
from hf_ood_prompt.fewshot.suspects import Suspect
from tests import tiny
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


@pytest.fixture(scope="module")
def site():
    """One server, which shows whatever `site.app` is."""

    async def current(scope, receive, send):
        await site.app(scope, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        site = SimpleNamespace(url=f"http://127.0.0.1:{listener.getsockname()[1]}")
        running = uvicorn.Server(uvicorn.Config(current, log_level="error", lifespan="off"))
        thread = threading.Thread(target=running.run, args=([listener],))
        thread.start()
        yield site
        running.should_exit = True
        thread.join()


@pytest.fixture
def show(site, page):
    def open_page(space, model=None):
        site.app = server.create_app(space, model)
        page.goto(site.url)
        return space

    return open_page


@pytest.fixture
def space(saved, show, tmp_path):
    """The editor is open on a trained model."""
    return show(open_workspace(tmp_path / "project", str(saved), None))


@pytest.fixture
def empty(clip, show, tmp_path):
    return show(open_workspace(tmp_path / "project", None, None, backbone=clip))


@pytest.fixture
def reviewing(page, space, folders):
    tab(page, "Review")
    drag(page, page.locator("#folder"), folders.unknown, folders.test / "red")
    says(page, "It sorted 17 photos")
    return space


def look(page, name):
    for width, scheme in ((390, "dark"), (1280, "light")):
        if folder := os.environ.get("SCREENSHOTS"):
            page.set_viewport_size({"width": width, "height": 720})
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=Path(folder, f"{name}-{width}.png"), full_page=True)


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
    button = where.get_by_role("button", name=name, exact=True)
    button.click()
    # The page draws in a timer that the release starts.
    button.page.evaluate("new Promise((done) => setTimeout(done))")


def move_to(page, name):
    page.get_by_label("Move to").select_option(label=name)
    press(page, "Move")


def double_click(page, button, between):
    """With the page's reaction to the first click between the two."""
    button.click()
    between()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)


def hold(page, key, repeats):
    for _ in range(repeats):
        page.keyboard.down(key)
    page.keyboard.up(key)


def actions_of(page):
    """A list that gets each action that the page sends."""
    sent = []
    page.on("request", lambda request: "/api/do/" in request.url and sent.append(request.url.rpartition("/")[2]))
    return sent


def asked(page):
    """The photo in question, once it can be answered."""
    expect(page.get_by_role("button", name="Answer")).to_be_enabled()
    return page.locator("#question").get_attribute("data-photo")


def photos_in(where):
    return {each.get_attribute("data-photo") for each in where.locator(".tile[data-photo]").all()}


def table(page):
    with page.expect_download() as download:
        page.get_by_text("Download the table").click()
    return list(csv.reader(Path(download.value.path()).read_text("utf-8-sig").splitlines()))[1:]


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
        move_to(page, "green")
        says(page, "1 photo left its earlier card")
        page.get_by_label("Name of a new class").fill("none of these")
        page.keyboard.press("Enter")
        says(page, "sounds like no class")
        press(page, "Train")
        says(page, "Trained")
    with listening(*command, "--host", "::1" if has_ipv6() else "127.0.0.1") as (_, url):
        page.goto(url)
        expect(card(page, "green").locator(".strip img")).to_have_count(13)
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
    expect(page.locator("#question")).not_to_have_attribute("data-photo", first)
    second = page.locator("#question").get_attribute("data-photo")
    press(page.locator("#question"), "green")
    says(page, "now decided otherwise:")
    assert asked(other) == first
    other.get_by_label("Or type a new class").fill("None of these")
    other.keyboard.press("Enter")
    says(page, "1 photo is now in “None of these”")
    assert first != second and (space.cards["green"][-1], space.cards[""]) == (second, [first])
    press(page, "Undo")
    says(page, "Undone: 1 photo is now in “None of these”")
    assert space.cards[""] == []

    for photo in [photo for photo, name in space.project.file_names.items() if name.startswith("test/blue_sky/")][:2]:
        page.locator(f'.tile[data-photo="{photo}"]').click()
    move_to(page, "red")
    says(page, "2 photos are now in “red”")
    rows = table(page)
    assert len(rows) == 31 and sum(name.startswith("test/blue_sky/") and label == "red" for name, label, _ in rows) >= 2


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
    card(page, "green").locator(".strip .tile").last.click()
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
    expect(page.get_by_role("button", name="Save")).to_be_disabled()
    go_on.set()
    expect(page.locator("body.busy")).to_have_count(0)
    assert load_model("user/colours", backbone=clip).class_names == space.model.class_names


def test_a_read_only_page_names_its_classes_and_can_only_try(page, show, model, folders, monkeypatch):
    show(None, model)
    expect(page.locator("#about")).to_contain_text("blue_sky, green, red")
    choose(page.locator("#try"), folders.test / "green/0.png")
    expect(page.locator("#verdict")).to_have_text("green")
    look(page, "demo")
    Image.new("1", (9000, 9000)).save(bomb := io.BytesIO(), "PNG")
    client = TestClient(server.create_app(None, model), headers={"X-App": "1"})
    for content in (bomb.getvalue(), page.url.encode()):
        assert client.post("/api/try", content=content).status_code == 400
    assert client.post("/api/do/train", json={}).status_code in (404, 405)
    monkeypatch.setattr(server, "MAX_WAITING", 0)
    assert client.post("/api/try", content=b"x").status_code == 503


def test_a_double_click_or_a_held_key_answers_skips_and_undoes_once(page, reviewing):
    sent = actions_of(page)
    question = page.locator("#question")
    first = asked(page)

    def next_question():
        expect(question).not_to_have_attribute("data-photo", seen[-1])
        seen.append(asked(page))

    seen = [first]
    double_click(page, question.get_by_role("button", name="green"), next_question)
    double_click(page, question.get_by_role("button", name="Skip"), next_question)
    assert seen == reviewing.project.step.questions[:3] and asked(page) == seen[-1]
    question.get_by_role("button", name="red").focus()
    page.keyboard.down("Enter")
    next_question()
    hold(page, "Enter", 5)
    assert asked(page) == seen[-1] and sent == ["assign", "assign"]
    assert (reviewing.cards["green"][12:], reviewing.cards["red"][12:]) == ([first], [seen[2]])

    double_click(page, page.get_by_role("button", name="Undo"), lambda: says(page, "Undone: 1 photo is now in “red”"))
    assert (reviewing.cards["green"][12:], reviewing.cards["red"][12:]) == ([first], [])
    press(page, "Redo")
    says(page, "Redone: 1 photo is now in “red”")
    assert reviewing.cards["red"][12:] == [seen[2]] and sent[2:] == ["undo", "redo"]
    expect(page.get_by_role("button", name="Redo")).to_be_disabled()


def test_no_answer_is_taken_for_a_photo_that_is_not_on_screen_yet(page, reviewing):
    sent = actions_of(page)
    asked(page)
    # As two taps on a phone, which are no double click.
    page.evaluate("""async () => {
        const named = (text) => [...document.querySelectorAll("#question button")].find((b) => b.innerText === text);
        named("Skip").click();
        await Promise.resolve().then().then();
        named("red").click();
        named("Skip").click();
    }""")
    assert asked(page) == reviewing.project.step.questions[1] and sent == []


def test_photos_move_by_the_button_or_a_drag_and_show_their_names(page, space):
    sent = actions_of(page)
    tiles = card(page, "red").locator(".strip .tile")
    first, second = space.cards["red"][:2]
    name = space.project.file_names[first]
    expect(tiles.first).to_have_accessible_name(name)
    tiles.first.dblclick()
    expect(page.get_by_role("dialog")).to_contain_text(name)
    page.wait_for_function("() => document.querySelector('#enlarged img').naturalWidth")
    look(page, "enlarged")
    page.keyboard.press("Escape")
    expect(tiles.first).to_be_focused()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Space")
    page.get_by_label("Move to").focus()
    hold(page, "ArrowDown", 2)
    assert sent == []
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    says(page, "1 photo is now in “green”")
    assert page.evaluate("document.activeElement.id") == "screen"
    tiles.first.drag_to(card(page, "None of these"))
    says(page, "1 photo is now in “None of these”")
    assert second in space.cards["green"] and space.cards[""] == [first] and sent == ["assign", "assign"]


def test_a_run_of_presses_is_one_change_of_strictness(page, space):
    space.set_threshold(-3.0)
    steps = len(space.project.steps)
    sent = actions_of(page)
    tab(page, "Strictness")
    page.locator("#cut").fill("-4")
    page.keyboard.press("Enter")
    says(page, "Changed the strictness")
    page.locator("#slider").focus()
    for _ in range(10):
        page.keyboard.press("ArrowRight")
    page.keyboard.down("ArrowRight")
    page.wait_for_timeout(900)  # A keyboard waits before it repeats.
    with page.expect_response("**/set_threshold"):
        hold(page, "ArrowRight", 29)
    assert space.model.threshold == -2 and len(space.project.steps) == steps + 2
    expect(page.locator("#slider")).to_be_focused()
    page.locator("#cut").focus()
    with page.expect_response("**/set_threshold"):
        hold(page, "ArrowDown", 3)
    says(page, "Changed the strictness")
    expect(page.locator("#cut")).to_be_focused()
    assert space.model.threshold == -5
    page.locator("#cut").fill("-1")
    page.get_by_role("button", name="Make it automatic again").click(delay=100)
    says(page, "automatic again")
    assert not space.model.head.policy.chosen and len(sent) == 4


def test_the_slider_shows_the_photos_that_would_change_sides(page, reviewing):
    pool = reviewing.project.step.pool
    scores = [each.id_score for each in reviewing.model.predict(list(map(reviewing.project.photo, pool)))]
    before = reviewing.model.threshold
    tab(page, "Strictness")
    expect(page.locator("[data-crossing]")).to_have_count(2)
    box = page.locator("#slider").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.85, box["y"] + box["height"] / 2, steps=3)
    value = float(page.locator("#cut").input_value())
    expected = {photo for photo, score in zip(pool, scores, strict=True) if before <= score < value}
    assert expected and photos_in(page.locator('[data-crossing="Photos under Review"]')) == expected
    assert reviewing.model.threshold == before
    page.mouse.up()
    says(page, "Changed the strictness")
    look(page, "strictness")
    assert reviewing.model.threshold == value
    tab(page, "Review")
    expect(page.locator(".tile.marked")).to_have_count(len(expected))
    assert {each.get_attribute("data-photo") for each in page.locator(".tile.marked").all()} == expected
    look(page, "changed")


def test_an_answer_keeps_the_share_of_photos_that_the_user_chose(page, reviewing):
    def held_out():
        model = reviewing.model
        return sorted(model.head.score(model.examples.features_of(model.examples.calibration)).tolist())

    before = held_out()
    tab(page, "Strictness")
    page.locator("#cut").fill(str((before[5] + before[6]) / 2))
    tab(page, "Review")
    says(page, "Changed the strictness")
    for file, name in (("red/0.png", "red"), ("unknown/grey/0.png", "green")):
        page.get_by_role("button", name=file).click()
        move_to(page, name)
        says(page, f"1 photo is now in “{name}”")
        after = held_out()
        assert after != before
        assert reviewing.model.threshold == pytest.approx((after[5] + after[6]) / 2, abs=1e-4)


def test_remove_takes_one_photo_and_leaves_its_copies(page, space, tmp_path):
    original = np.asarray(tiny.photo(tiny.KNOWN["red"], np.random.default_rng(9)), dtype=int)
    original[:12] = 230  # Only a photo with some contrast can be told to be a copy.
    copies = [tmp_path / f"{brighter}.png" for brighter in (0, 2, 4, -3)]
    for file in copies:
        Image.fromarray((original + int(file.stem)).clip(0, 255).astype(np.uint8)).save(file)
    choose(card(page, "red"), copies[:3])
    says(page, "3 photos are now in “red”")
    choose(card(page, "green"), copies[3:])
    says(page, "1 photo is now in “green”")
    before = space.cards
    assert any(photo.role == "copy" for photo in space.model.examples.photos)
    gone = before["red"][12]
    page.locator(f'.tile[data-photo="{gone}"]').click()
    press(page.locator("#selection"), "Remove")
    says(page, "Removed 1 photo")
    assert space.cards == {name: [each for each in photos if each != gone] for name, photos in before.items()}
    page.once("dialog", lambda dialog: dialog.accept())
    press(card(page, "red"), "Remove")
    says(page, "Removed the class")
    assert space.cards["green"] == before["green"]


def test_a_photo_that_left_the_screen_is_no_longer_selected(page, reviewing):
    page.locator(".strip .tile").first.click()
    press(page, "Clear these photos")
    says(page, "out of Review")
    assert page.locator("#selection").inner_text() == ""
    tab(page, "Teach")
    before = reviewing.cards
    for name in ("red", "green"):
        card(page, name).locator(".strip .tile").first.click()
    page.once("dialog", lambda dialog: dialog.accept())
    press(card(page, "red"), "Remove")
    says(page, "Removed the class")
    move_to(page, "blue_sky")
    says(page, "now in “blue_sky”")
    assert set(reviewing.cards["blue_sky"]) == {*before["blue_sky"], before["green"][0]}


def test_review_loses_no_file_and_no_question(page, space, folders, tmp_path):
    first = shutil.copytree(folders.unknown / "grey", tmp_path / "first")
    shutil.copy(first / "0.png", first / "twin.png")
    tab(page, "Review")
    drag(page, page.locator("#folder"), first)
    says(page, "It sorted 6 photos")
    drag(page, page.locator("#folder"), folders.test / "red/0.png")
    says(page, "It sorted 7 photos (1 new, and 6 from before)")
    tab(page, "Try")
    choose(page.locator("#try"), first / "1.png")
    press(page, "None of these")
    says(page, "1 photo is now in")
    tab(page, "Review")
    assert sorted(row[0] for row in table(page)) == sorted(["0.png", *(f"first/{f.name}" for f in first.iterdir())])

    photo = asked(page)
    typed = page.get_by_label("Or type a new class")
    for doubt in ("not sure", "I don't know"):
        typed.fill(doubt)
        page.keyboard.press("Enter")
        says(page, f"“{doubt}” sounds like no class, so nothing was learned")
    assert asked(page) == photo and len(space.cards) == 4 and len(space.cards[""]) == 1
    typed.fill("half a na")
    others = [each for each in space.project.step.questions if each not in space.cards[""]]
    for expected in [*others[1:], photo]:
        press(page, "Skip")
        expect(page.locator("#question")).to_have_attribute("data-photo", expected)
        expect(typed).to_have_value("")
    press(page, "Clear these photos")
    says(page, "Took 7 photos out of Review")


def test_teach_before_the_first_training(page, empty, folders, tmp_path):
    train = page.get_by_role("button", name="Train", exact=True)
    page.get_by_label("Name of a new class").fill("later")
    page.keyboard.press("Enter")
    says(page, "Added the class")
    expect(train).to_be_disabled()
    expect(page.get_by_label("Name of a new class")).to_be_focused()
    root = shutil.copytree(folders.unknown, tmp_path / "all")
    (root / ".DS_Store").write_text("x")
    drag(page, page.locator("#fresh"), root)
    expect(page.locator(".strip .tile")).to_have_count(10)
    says(page, "5 photos are now in")
    expect(page.locator(".note.bad")).to_have_count(0)
    expect(train).to_be_enabled()

    card(page, "grey").get_by_label("Class name").fill("mistake")
    page.keyboard.press("Escape")
    expect(card(page, "grey").get_by_label("Class name")).to_have_value("grey")
    card(page, "later").get_by_label("Class name").fill("[a, b]")
    # The reply to the new name comes while the button is down.
    with page.expect_file_chooser() as chooser:
        card(page, "later").get_by_role("button", name="Add photos").click(delay=300)
    chooser.value.set_files(folders.test / "red/0.png")
    says(page, "1 photo is now in “[a, b]”")
    assert set(empty.cards) == {"[a, b]", "grey", "black", ""}
    train.click()
    says(page, "reads like a list. Give it a plain name.")


def test_failures_are_told_in_plain_words_and_change_no_choice(page, space, hub, tmp_path, monkeypatch):
    (tmp_path / "empty.jpg").touch()
    choose(card(page, "red"), tmp_path / "empty.jpg")
    says(page, "empty.jpg was left out, because it is empty")
    tab(page, "Share")
    expect(page.locator("#leaves")).to_contain_text("no photo and no file name")
    page.locator("#output").fill(str(tmp_path / "empty.jpg/model"))
    press(page, "Save")
    expect(page.locator(".note.bad")).to_contain_text("folder")
    expect(page.get_by_role("status")).not_to_contain_text("Errno")
    monkeypatch.setenv("HF_TOKEN", "hf_other")
    page.get_by_label("Keep it private").uncheck()
    page.locator("#repo").fill("user/colours")
    press(page, "Upload")
    says(page, "not logged in")
    expect(page.get_by_label("Keep it private")).not_to_be_checked()
    expect(page.get_by_role("button", name="Upload")).to_be_focused()

    page.route("**/api/**", lambda route: route.abort())
    press(page, "Upload")
    says(page, "The app does not answer")
    page.unroute("**/api/**")
    expect(page.get_by_role("status")).not_to_contain_text("does not answer")


def test_few_tabs_cross_a_card_and_large_text_fits_a_phone(page, space):
    card(page, "red").get_by_label("Class name").focus()
    for _ in range(3):
        page.keyboard.press("Tab")
    expect(card(page, "red").get_by_role("button", name="Add photos")).to_be_focused()
    page.set_viewport_size({"width": 360, "height": 720})
    page.add_style_tag(content="html { font-size: 200% }")
    for name in ("Try", "Review", "Strictness", "Share", "Teach"):
        tab(page, name)
        expect(page.locator("[aria-current=true]")).to_have_text(name)
        expect(page.get_by_role("link", name=name, exact=True)).to_be_focused()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, name


def test_a_photo_on_the_wrong_card_is_marked_and_one_click_moves_it(page, show, empty, folders):
    def stored(files):
        return [empty.project.store(file.read_bytes(), file.name) for file in sorted(files)]

    (wrong,) = stored([folders.test / "green/0.png"])
    for name in tiny.KNOWN:
        empty.add_class(name, stored(folders.train.glob(f"{name}/*")))
    empty.assign([wrong], "red")
    show(empty)
    press(page, "Train")
    says(page, "Trained")
    expect(card(page, "red").locator(f'.marked[data-photo="{wrong}"]')).to_be_visible()
    look(page, "suspect")
    press(page.locator(f'[data-suspect="{wrong}"]'), "Move to “green”")
    says(page, "1 photo is now in “green”")
    assert wrong in empty.cards["green"]
    expect(page.locator(f'[data-suspect="{wrong}"]')).to_have_count(0)


def test_a_photo_that_is_merely_unusual_gets_no_dot(page, space, monkeypatch):
    clear, weak = space.cards["red"][:2]
    found = [Suspect(None, "red", "green", 1.0, False, clear), Suspect(None, "red", "green", 0.9, False, weak)]
    monkeypatch.setattr(space.model, "suspects", lambda: found)
    page.reload()
    expect(page.locator(f'[data-suspect="{clear}"]')).to_be_visible()
    expect(page.locator(".tile.marked")).to_have_count(1)
    expect(page.locator("[data-suspect]")).to_have_count(1)


def test_review_leads_through_a_change_of_conditions(page, space, folders, monkeypatch):
    judge = Conditions.judge

    def unfamiliar(*arguments):
        """The tiny backbone knows no cameras."""
        found = judge(*arguments)
        return found._replace(familiarity=found.familiarity * 0 - 3, gate=found.gate * 0 + 1)

    monkeypatch.setattr(Conditions, "judge", unfamiliar)
    space.set_threshold(1000.0)
    tab(page, "Review")
    drag(page, page.locator("#folder"), folders.test)
    expect(page.locator("#conditions")).to_contain_text("it had 21 of the 21 photos at first, and has 21 now")
    look(page, "conditions")
    press(page.locator("#question"), "red")
    expect(page.locator("#conditions")).to_contain_text("at first, and has 20 now")
    press(page, "Clear these photos")
    expect(page.locator("#conditions")).to_have_count(0)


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
