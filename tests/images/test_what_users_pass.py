import base64
import io
import json
import os
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import datasets
import numpy as np
import pytest
from PIL import Image, ImageSequence
from transformers import pipeline

from hf_ood_prompt import InputError, UnreadableImageError, load_images
from hf_ood_prompt.images import urls
from hf_ood_prompt.images.files import images_in_folder
from tests import tiny

FRAMES = [Image.new("RGB", (40, 40), colour) for colour in [*tiny.KNOWN.values(), (255, 255, 255)]]


def test_each_frame_of_a_gif_and_of_a_reused_buffer_is_its_own(model):
    FRAMES[0].save(gif := io.BytesIO(), "GIF", save_all=True, append_images=FRAMES[1:])

    def camera():
        buffer = np.empty((40, 40, 3), np.uint8)
        for frame in FRAMES:
            buffer[:] = np.asarray(frame)
            yield buffer

    def closed_afterwards():
        for frame in FRAMES:
            with frame.copy() as image:
                yield image
            image.close()

    expected = model.predict(FRAMES)
    assert len({each.id_score for each in expected}) == 4
    for images in (lambda: ImageSequence.Iterator(Image.open(gif)), camera, closed_afterwards):
        tiny.assert_same_predictions(model.predict(images()), expected)
        tiny.assert_same_predictions([result for _, result in model.predict_each(images())], expected)


def test_a_stream_takes_its_images_at_the_call_and_gives_back_the_callers_own(model):
    array = np.array(FRAMES[0])
    results = model.predict_each(array)
    array[:] = 0
    ((source, prediction),) = results
    assert source is array and [prediction] == model.predict(FRAMES[0])


def test_a_live_source_is_answered_before_its_next_image_is_asked_for(model):
    for delay, options in ((0.03, {}), (0, {"batch_size": 1})):
        asked = []
        camera = (time.sleep(delay) or asked.append(frame) or frame for frame in FRAMES)
        assert [len(asked) for _ in model.predict_each(camera, **options)] == [1, 2, 3, 4]


def test_open_files_and_base64_are_the_file(model, folders):
    file = folders.test / "red/0.png"
    text, written = base64.b64encode(file.read_bytes()).decode(), io.BytesIO()
    written.write(file.read_bytes())
    with file.open("rb") as opened:
        for image in (written, opened, f"data:image/png;base64,{text}", text, memoryview(file.read_bytes())):
            assert model.predict(image) == model.predict([image]) == model.predict(file)


@pytest.mark.parametrize("image", ["data:image/jpeg;base64," + "A" * 10**5, "x" * 10**5, "x y" * 10**5])
def test_no_message_echoes_a_whole_image(model, image):
    with pytest.raises(UnreadableImageError) as caught:
        model.predict(image)
    assert len(str(caught.value)) < 1200


@pytest.fixture
def site(folders):
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folders.test)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}/red/0.png", asked=asked)
        server.shutdown()


def test_a_url_works_in_the_pipeline_and_the_command_within_limits(site, model, saved, folders, run, monkeypatch):
    detect, expected = pipeline("ood-detection", model=model), model.predict(folders.test / "red/0.png")[0]._asdict()
    expected["action"] = "accept"
    assert detect(site.url) == expected and detect([site.url]) == [expected] and len(site.asked) == 2
    assert json.loads(run("predict", saved, site.url, "--format", "jsonl").out) == {"path": site.url, **expected}
    assert "404" in run("predict", saved, site.url + "x").out
    with pytest.raises(InputError, match="timed out"):
        detect(site.url, timeout=1e-6)
    monkeypatch.setattr(urls, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="over the limit"):
        detect(site.url)


def test_a_url_in_data_is_never_fetched(site, model, tmp_path):
    (tmp_path / "photos.csv").write_text(f"file,label\n{site.url},red\n")
    with pytest.raises(InputError, match="no file"):
        load_images(tmp_path / "photos.csv")
    for path in (site.url, f"zip://a.png::{site.url}"):
        rows = datasets.Dataset.from_dict({"image": [path], "label": ["red"]}).cast_column("image", datasets.Image())
        for data in (rows, rows.to_iterable_dataset()):
            for work in (model.evaluate, pipeline("ood-detection", model=model)):
                with pytest.raises(InputError, match="Cannot read"):
                    work(data)
    assert not site.asked


def test_folders_of_any_depth(tmp_path):
    folders = [tmp_path]
    for _ in range(1100):
        folders.append(folders[-1] / "d")
        folders[-1].mkdir()
    FRAMES[0].save(file := folders[-1] / "a.png")
    try:
        assert images_in_folder(tmp_path) == [file]
    finally:  # which shutil.rmtree is too recursive for
        file.unlink()
        for folder in folders[:0:-1]:
            folder.rmdir()


def test_a_drive_without_inodes(folders, monkeypatch):
    stat = os.stat
    monkeypatch.setattr(os, "stat", lambda *a, **k: os.stat_result(((s := stat(*a, **k))[0], 0, *s[2:])))
    assert len(load_images(folders.test)) == 21
