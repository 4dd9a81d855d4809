"""The app, in real Chromium. With SCREENSHOTS set to a folder, each screen is saved there."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from hf_ood_prompt import load_model
from hf_ood_prompt.app.page import launch
from hf_ood_prompt.app.workspace import Workspace
from tests.listening import listening

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = "<i>red</i> ${1+1} {{7}}"
expect.set_options(timeout=30_000)


@pytest.fixture
def page():
    if not CHROMIUM:
        pytest.skip("Install Chromium, or name it in the variable CHROMIUM.")
    with sync_playwright() as playwright:
        flags = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=flags).new_page()
        page.set_default_timeout(30_000)
        page.elsewhere = []
        page.route(
            lambda url: not url.startswith("http://127.0.0.1:"),
            lambda route: page.elsewhere.append(route.request.url) or route.abort(),
        )
        yield page


def look(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        for width in (390, 1280):
            page.set_viewport_size({"width": width, "height": 720})
            page.wait_for_timeout(600)
            page.screenshot(path=Path(folder, f"{name}-{width}.png"), full_page=True)


def tab(page, name):
    page.get_by_role("tab", name=name).click()


def drop(page, where, files):
    page.locator(f"#{where} input[type=file]").first.set_input_files(files)


def test_from_an_empty_page_to_a_corrected_and_saved_model(page, clip, folders, tmp_path, run):
    grey, status = folders.unknown / "grey/0.png", page.get_by_role("status").first
    with listening("app", "--backbone", clip) as (_, url):
        page.goto(url)
        expect(page.get_by_text("Teach it your classes")).to_be_visible()
        look(page, "empty")
        page.get_by_role("button", name="Train", exact=True).click()
        expect(status).to_contain_text("nothing new to learn")
        for name, folder in ((MARKUP, "red"), ("green", "green"), ("blue", "blue_sky")):
            page.locator("#class input").fill(name)
            drop(page, "photos", sorted((folders.train / folder).iterdir()))
            expect(page.get_by_role("heading", name=name, exact=True)).to_be_visible()
        page.reload()
        expect(page.get_by_text("12 new")).to_have_count(3)
        page.get_by_role("button", name="Train", exact=True).click()
        expect(status).to_contain_text("Trained")
        look(page, "teach")

        tab(page, "Try")
        drop(page, "photo", grey)
        expect(page.locator("#verdict")).to_have_text("None of these")
        look(page, "try")
        page.locator("#correction").get_by_text(MARKUP).click()
        expect(page.locator("#verdict")).to_have_text(MARKUP)
        page.reload()
        expect(page.get_by_text("Not saved")).to_be_visible()

        tab(page, "Review")
        drop(page, "folder", folders.unknown / "black")
        expect(page.get_by_text("to go")).to_be_visible()
        look(page, "review")
        page.locator("#answer").get_by_text("None of these").click()
        expect(status).to_contain_text("Learned 1 photo")

        tab(page, "Threshold")
        page.locator("#cut input[type=number]").fill("-3.25")
        page.locator("#cut input[type=number]").blur()
        expect(page.get_by_text("chosen by hand")).to_be_visible()
        look(page, "threshold")

        tab(page, "Save")
        page.locator("#output input").fill(str(tmp_path / "model"))
        page.get_by_role("button", name="Save the model").click()
        expect(status).to_contain_text("Saved the model")
        page.get_by_role("button", name="Download as").click()
        with page.expect_download() as download:
            page.locator("a[download='model.zip']").click()
        assert "model/detector.safetensors" in zipfile.ZipFile(download.value.path()).namelist()
        look(page, "save")

        tab(page, "Teach")
        page.locator("#class input").fill("camera")
        page.get_by_text("Use the webcam").click()
        page.get_by_text("Click to Access Webcam").first.click()
        page.wait_for_function("[...document.querySelectorAll('video')].some(video => video.currentTime > 0)")
        page.get_by_label("capture photo").click()
        expect(page.get_by_text("1 new")).to_be_visible()
    row = json.loads(run("predict", tmp_path / "model", grey, "--format", "jsonl").out)
    saved = load_model(tmp_path / "model")
    assert (row["label"], row["is_ood"], saved.threshold, len(saved.head.support.outliers)) == (MARKUP, False, -3.25, 1)
    assert not page.elsewhere


def test_a_read_only_page_can_only_try_and_a_password_guards_the_other(page, model, folders):
    demo = launch(Workspace(model, None, "auto"), "127.0.0.1", None, True, None, True)
    guarded = launch(Workspace(model, None, "auto"), "127.0.0.1", None, False, "secret", False)
    try:
        page.goto(demo.local_url)
        drop(page, "photo", folders.test / "green/0.png")
        expect(page.locator("#verdict")).to_have_text("green")
        look(page, "demo")
        assert [each.name for each in demo.fns.values()] == ["decide"] and not page.locator(".nearest img").count()
        assert page.request.get(f"{guarded.local_url}config").status == 401
        for password, status in (("wrong", 400), ("secret", 200)):
            form = {"username": "me", "password": password}
            assert page.request.post(f"{guarded.local_url}login", form=form).status == status
    finally:
        demo.close(), guarded.close()


def test_beyond_this_machine_changes_need_a_password(run):
    assert "--password or --read-only" in run("app", "--host", "0.0.0.0", "--port", 0).err
